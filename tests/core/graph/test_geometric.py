import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import SimpleConv

from gnrl.graph import Graph, aggregate_incoming, batch_graphs, from_pyg, to_pyg, unbatch_graphs


def make_random_graph(nodes, edges, batch=(), with_globals=True):
    senders, receivers = torch.randint(nodes, (2, edges))
    globals = torch.randn(*batch, 4) if with_globals else None
    return Graph(torch.randn(*batch, nodes, 3), torch.randn(*batch, edges, 2), senders, receivers, globals)


@pytest.mark.parametrize("with_globals", [True, False])
def test_pyg_round_trip_preserves_graphs_and_unions(with_globals):
    graphs = [make_random_graph(*sizes, with_globals=with_globals) for sizes in ((4, 7), (1, 0), (3, 2))]
    for graph in (*graphs, batch_graphs(graphs), batch_graphs(graphs[:1])):
        assert to_pyg(graph).validate()
        assert_close(vars(from_pyg(to_pyg(graph))), vars(graph))


def test_batch_axes_convert_to_union():
    graph = make_random_graph(4, 7, batch=(2, 3))
    parts = unbatch_graphs(from_pyg(to_pyg(graph)))
    for field in ("nodes", "edges", "globals"):
        assert_close(
            torch.stack([getattr(part, field) for part in parts]), getattr(graph, field).flatten(0, 1)
        )


def test_edge_direction_matches_pyg():
    graph = make_random_graph(5, 9)
    data = to_pyg(graph)
    expected = aggregate_incoming(graph.replace(edges=graph.nodes[graph.senders]))
    assert_close(SimpleConv()(data.x, data.edge_index), expected)


def test_missing_features_have_zero_width():
    graph = from_pyg(Data(edge_index=torch.tensor([[0], [2]]), edge_attr=torch.ones(1), num_nodes=3))
    assert (graph.nodes.shape, graph.edges.shape, graph.globals) == ((3, 0), (1, 1), None)
    assert from_pyg(Data(torch.ones(2, 1))).edges.shape == (0, 0)
    with pytest.raises(ValueError, match="to_homogeneous"):
        from_pyg(HeteroData())
