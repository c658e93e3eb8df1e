"""Invariants that every graph network satisfies for any weights."""

import pytest
import torch
from torch.testing import assert_close

from gnrl.graph import Graph, batch_graphs, unbatch_graphs
from gnrl.nn import EncodeProcessDecode, GNBlock, RecurrentGN, Widths

OUTPUTS = Widths(2, 3, 1)
LATENT = Widths(4, 3, 2)


class TwoStepRecurrentGN(RecurrentGN):
    def forward(self, graph):
        _, memory = super().forward(graph)
        return super().forward(graph, memory)[0]


NETWORKS = {
    "block": lambda inputs, aggregation: GNBlock(inputs, OUTPUTS, [6], aggregate=aggregation),
    "residual": lambda inputs, aggregation: GNBlock(
        inputs, inputs, [6], aggregate=aggregation, outgoing=True, residual=True
    ),
    "recurrent": lambda inputs, aggregation: TwoStepRecurrentGN(
        inputs, LATENT, OUTPUTS, [6], aggregate=aggregation
    ),
    "deep": lambda inputs, aggregation: EncodeProcessDecode(
        inputs, LATENT, OUTPUTS, [6], 2, aggregate=aggregation
    ),
}

pytestmark = pytest.mark.parametrize("aggregation", ["sum", "mean", "max"])


@pytest.fixture(params=NETWORKS)
def network(request, widths, aggregation):
    return NETWORKS[request.param](widths, aggregation).double()


def get_attributes(graph):
    return graph.nodes, graph.edges, graph.globals


def permute_graph(graph, node_order, edge_order):
    new_indices = node_order.argsort()
    return Graph(
        graph.nodes[node_order],
        graph.edges[edge_order],
        new_indices[graph.senders[edge_order]],
        new_indices[graph.receivers[edge_order]],
        graph.globals,
    )


def test_network_is_permutation_equivariant(network, random_graph):
    graph = random_graph(6, 11)
    orders = torch.randperm(6), torch.randperm(11)
    assert_close(vars(network(permute_graph(graph, *orders))), vars(permute_graph(network(graph), *orders)))


def test_batched_equals_single(network, random_graph):
    graph = random_graph(batch=(2, 3))
    batched_output = network(graph)
    for index in [(0, 0), (0, 2), (1, 1)]:
        single = graph.replace(
            nodes=graph.nodes[index], edges=graph.edges[index], globals=graph.globals[index]
        )
        assert_close(
            [value[index] for value in get_attributes(batched_output)], get_attributes(network(single))
        )


@pytest.mark.parametrize("batch", [(), (2,)])
def test_union_equals_single(network, random_graph, batch):
    graphs = [random_graph(nodes, edges, batch) for nodes, edges in [(4, 6), (3, 0), (1, 2), (2, 0)]]
    for part, graph in zip(unbatch_graphs(network(batch_graphs(graphs))), graphs, strict=True):
        assert_close(vars(part), vars(network(graph)))


def test_edgeless_graphs_give_finite_outputs_and_gradients(network, random_graph):
    output = network(random_graph(3, 0, batch=(2,)))
    total = sum(value.sum() for value in get_attributes(output))
    total.backward()
    assert total.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_gradients_match_finite_differences(network, random_graph):
    graph = random_graph(4, 5, batch=(2,))

    def run_network(nodes, edges, globals):
        return get_attributes(network(graph.replace(nodes=nodes, edges=edges, globals=globals)))

    inputs = [value.requires_grad_() for value in get_attributes(graph)]
    assert torch.autograd.gradcheck(run_network, inputs, fast_mode=True)
