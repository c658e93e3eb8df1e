"""GNBlock against PyTorch Geometric's MetaLayer, whose MLPs read plain concatenations."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import MetaLayer
from torch_geometric.utils import scatter

from gnrl.graph import batch_graphs
from gnrl.nn import GNBlock, Widths


def apply_concatenated_mlp(parts, tail, features):
    weight = torch.cat([part.weight for part in parts], 1)
    return tail(nn.functional.linear(torch.cat(features, 1), weight, parts[0].bias))


def make_meta_layer(block, aggregation, outgoing):
    """Build a MetaLayer that shares the parameters of `block`, so that gradients can be compared directly."""

    def edge_model(sender, receiver, edges, globals, edge_graph):
        update = block.updates["edges"]
        parts = [update.from_edge, update.from_sender, update.from_receiver, update.from_globals]
        return apply_concatenated_mlp(parts, update.tail, [edges, sender, receiver, globals[edge_graph]])

    def node_model(nodes, edge_index, edges, globals, node_graph):
        update = block.updates["nodes"]
        ends = [edge_index[1], edge_index[0]] if outgoing else [edge_index[1]]
        messages = [scatter(edges, end, 0, len(nodes), aggregation) for end in ends]
        features = [nodes, *messages, globals[node_graph]]
        return apply_concatenated_mlp([update.from_local, update.from_globals], update.tail, features)

    def global_model(nodes, edge_index, edges, globals, node_graph):
        pooled_nodes = scatter(nodes, node_graph, 0, len(globals), aggregation)
        pooled_edges = scatter(edges, node_graph[edge_index[0]], 0, len(globals), aggregation)
        return block.updates["globals"].layers(torch.cat([pooled_nodes, pooled_edges, globals], 1))

    return MetaLayer(edge_model, node_model, global_model)


@pytest.mark.parametrize("aggregation", ["sum", "mean", "max"])
@pytest.mark.parametrize("outgoing", [False, True])
@pytest.mark.parametrize("hidden", [[], [8, 7]])
def test_outputs_and_gradients_match_meta_layer(random_graph, widths, aggregation, outgoing, hidden):
    block = GNBlock(widths, Widths(5, 6, 2), hidden, aggregate=aggregation, outgoing=outgoing).double()
    graphs = [random_graph(5, 9), random_graph(2, 0), random_graph(7, 4), random_graph(1, 3)]
    inputs = [value.requires_grad_() for g in graphs for value in (g.nodes, g.edges, g.globals)]
    data = Batch.from_data_list(
        [Data(g.nodes, torch.stack([g.senders, g.receivers]), g.edges, u=g.globals[None]) for g in graphs]
    )

    expected = make_meta_layer(block, aggregation, outgoing)(
        data.x, data.edge_index, data.edge_attr, data.u, data.batch
    )
    output = block(batch_graphs(graphs))
    actual = (output.nodes, output.edges, output.globals)

    assert_close(actual, expected)
    leaves = [*inputs, *block.parameters()]
    directions = [torch.randn_like(value) for value in expected]
    assert_close(
        torch.autograd.grad(actual, leaves, directions), torch.autograd.grad(expected, leaves, directions)
    )
