import pytest
import torch
from torch.testing import assert_close

from gnrl.graph import Graph
from gnrl.nn import GraphGRU, RecurrentGN, Widths


def test_memory_defaults_to_zeros(random_graph, widths):
    gru = GraphGRU(widths, Widths(5, 6, 7)).double()
    graph = random_graph(batch=(2,))
    first = gru(graph)
    zeros = first.replace(nodes=0 * first.nodes, edges=0 * first.edges, globals=0 * first.globals)
    assert_close(vars(gru(graph, zeros)), vars(first))


def test_attributes_without_memory_reach_block(random_graph, widths):
    network = RecurrentGN(widths, Widths(5, 0), Widths(1, 0), [8]).double()
    graph = random_graph()
    output, memory = network(graph, None)
    assert memory.edges.shape == (9, 0) and memory.globals is None
    assert not torch.allclose(network(graph.replace(edges=-graph.edges), None)[0].nodes, output.nodes)


def test_gru_rejects_invalid_memory(random_graph, widths):
    gru = GraphGRU(widths, widths).double()
    with pytest.raises(ValueError, match="start a new memory"):
        gru(random_graph(batch=(2, 3)), gru(random_graph(batch=(3, 2))))
    with pytest.raises(ValueError, match="globals have no input features"):
        GraphGRU(Widths(1, 1), Widths(1, 1, 1))


def test_learns_neighbor_input_from_two_steps_earlier():
    network = RecurrentGN(Widths(1, 0), Widths(8, 0), Widths(1, 8), [16])
    receivers = torch.arange(4)
    senders = receivers.roll(1)

    def compute_error():
        signal = torch.randn(3, 32, 4, 1)
        memory = None
        for nodes in signal:
            output, memory = network(Graph(nodes, torch.zeros(32, 4, 0), senders, receivers), memory)
        return (output.nodes - signal[0][:, senders]).square().mean()

    optimizer = torch.optim.Adam(network.parameters(), 2e-2)
    for _ in range(120):
        optimizer.zero_grad()
        compute_error().backward()
        optimizer.step()
    assert compute_error() < 0.1  # Without memory, or without messages, the minimum expected error is 1.
