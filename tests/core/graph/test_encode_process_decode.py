import pytest
import torch

from gnrl.graph import Graph
from gnrl.nn import EncodeProcessDecode, Widths


def make_ring_graph(nodes):
    receivers = torch.arange(nodes.shape[-2])
    return Graph(nodes, nodes[..., :0], receivers.roll(1), receivers)


@pytest.mark.parametrize("steps", [1, 3])
def test_receptive_field_grows_one_hop_per_step(steps):
    network = EncodeProcessDecode(Widths(1, 0), Widths(8, 8), Widths(1, 0), [8], steps)
    nodes = torch.randn(6, 1, requires_grad=True)
    network(make_ring_graph(nodes)).nodes[-1].backward()
    assert nodes.grad.flatten().nonzero().flatten().tolist() == list(range(5 - steps, 6))


def test_predicts_globals_without_input_globals():
    network = EncodeProcessDecode(Widths(1, 0), Widths(4, 4, 4), Widths(0, 0, 2), [8], 2)
    graph = make_ring_graph(torch.randn(3, 5, 1))
    output = network(graph)
    assert output.globals.shape == (3, 2)
    assert output.nodes is graph.nodes


def test_encode_process_decode_rejects_invalid_arguments(widths):
    with pytest.raises(ValueError, match="at least 1"):
        EncodeProcessDecode(widths, widths, widths, [8], 0)
    with pytest.raises(ValueError, match="globals are read or predicted"):
        EncodeProcessDecode(widths, Widths(4, 4), widths, [8], 2)


def test_learns_value_two_hops_away():
    network = EncodeProcessDecode(Widths(1, 0), Widths(8, 8), Widths(1, 0), [16], 2)

    def compute_error():
        nodes = torch.randn(32, 5, 1)
        return (network(make_ring_graph(nodes)).nodes - nodes.roll(2, -2)).square().mean()

    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(150):
        optimizer.zero_grad()
        compute_error().backward()
        optimizer.step()
    assert compute_error() < 0.1  # With one hop, the minimum expected error is 1.
