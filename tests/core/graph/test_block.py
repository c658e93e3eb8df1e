from itertools import product

import pytest
import torch
from torch.testing import assert_close

from gnrl.graph import Graph
from gnrl.nn import GNBlock, Widths


@pytest.mark.parametrize("outputs", [Widths(*sizes) for sizes in product([0, 5], [0, 6], [0, 7])], ids=str)
@pytest.mark.parametrize("widths", [Widths(3, 2, 4), Widths(3, 0), Widths(0, 2)], ids=str)
def test_zero_output_width_passes_attribute_through(random_graph, widths, outputs):
    graph = random_graph(batch=(2,))
    result = GNBlock(widths, outputs, [8]).double()(graph)
    for name, width in outputs.to_dict().items():
        if width:
            assert getattr(result, name).shape[-1] == width
        else:
            assert getattr(result, name) is getattr(graph, name)


@pytest.mark.parametrize("outputs", [Widths(3, 0, 0), Widths(0, 2, 0), Widths(0, 0, 4)], ids=str)
def test_residual_update_is_added_to_input(random_graph, widths, outputs):
    plain = GNBlock(widths, outputs, [8]).double()
    residual = GNBlock(widths, outputs, [8], residual=True).double()
    residual.load_state_dict(plain.state_dict())
    graph = random_graph()
    for name, width in outputs.to_dict().items():
        update = getattr(plain(graph), name) if width else 0
        assert_close(getattr(residual(graph), name), getattr(graph, name) + update)


def test_parallel_edges_and_self_loops_are_aggregated():
    block = GNBlock(Widths(1, 1), Widths(1, 0), [], outgoing=True)
    # The weights of a node's own feature, its incoming sum and its outgoing sum.
    block.updates["nodes"].from_local.load_state_dict(
        {"weight": torch.tensor([[0.0, 1.0, 10.0]]), "bias": torch.zeros(1)}
    )
    graph = Graph(
        nodes=torch.zeros(3, 1),
        edges=torch.tensor([[1.0], [2.0], [4.0]]),
        senders=torch.tensor([0, 0, 1]),
        receivers=torch.tensor([1, 1, 1]),
    )
    assert block(graph).nodes.flatten().tolist() == [30, 47, 0]


def test_block_rejects_invalid_arguments(random_graph, widths):
    with pytest.raises(ValueError, match="sum, mean, max"):
        GNBlock(widths, widths, [8], aggregate="median")
    with pytest.raises(ValueError, match="residual block cannot"):
        GNBlock(widths, Widths(1, 1), [8], residual=True)
    with pytest.raises(ValueError, match=r"built for .*globals=4.* has .*globals=0"):
        GNBlock(widths, widths, [8])(random_graph().replace(globals=None))
    with pytest.raises(ValueError, match="negative"):
        Widths(1, -1)
