import pytest
import torch

from gnrl.graph import Graph
from gnrl.graph.geometric import import_pyg
from gnrl.nn import Widths

import_pyg()


@pytest.fixture
def widths():
    return Widths(node=3, edge=2, globals=4)


@pytest.fixture
def random_graph(widths):
    """A factory of float64 graphs, in which the order of summation causes little rounding error."""

    def make_graph(nodes=5, edges=9, batch=(), widths=widths):
        return Graph(
            nodes=torch.randn(*batch, nodes, widths.node).double(),
            edges=torch.randn(*batch, edges, widths.edge).double(),
            senders=torch.randint(nodes, (edges,)),
            receivers=torch.randint(nodes, (edges,)),
            globals=torch.randn(*batch, widths.globals).double() if widths.globals else None,
        )

    return make_graph
