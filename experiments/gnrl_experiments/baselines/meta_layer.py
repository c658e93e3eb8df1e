"""PyTorch Geometric's GN block, `MetaLayer`."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MetaLayer
from torch_geometric.utils import scatter

from gnrl.nn import GNBlock


def make_meta_layer(block: GNBlock) -> nn.Module:
    """Return a `MetaLayer` with a copy of the weights of `block`.

    `block` must have all three updates, aggregate by sum, and not aggregate outgoing edges.
    """
    edge_update = copy.deepcopy(block.updates["edges"])
    node_update = copy.deepcopy(block.updates["nodes"])
    global_update = copy.deepcopy(block.updates["globals"])
    edge_input_layer = merge_linear_layers(
        [edge_update.from_edge, edge_update.from_sender, edge_update.from_receiver, edge_update.from_globals]
    )
    node_input_layer = merge_linear_layers([node_update.from_local, node_update.from_globals])
    return MetaLayer(
        _EdgeModel(edge_input_layer, edge_update.tail),
        _NodeModel(node_input_layer, node_update.tail),
        _GlobalModel(global_update.layers),
    )


def merge_linear_layers(layers: list[Any]) -> nn.Linear:
    """Return one layer on the concatenated inputs that equals the sum of `layers`. The first has the bias."""
    merged = nn.Linear(sum(layer.in_features for layer in layers), layers[0].out_features)
    merged.load_state_dict(
        {"weight": torch.cat([layer.weight for layer in layers], 1), "bias": layers[0].bias}
    )
    return merged


class _UpdateModel(nn.Module):
    """An update function of `MetaLayer`, whose `u` is the globals and `batch` a graph index."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        self.mlp = nn.Sequential(*layers)


class _EdgeModel(_UpdateModel):
    def forward(self, senders: Tensor, receivers: Tensor, edges: Tensor, u: Tensor, batch: Tensor) -> Tensor:
        return self.mlp(torch.cat([edges, senders, receivers, u[batch]], 1))


class _NodeModel(_UpdateModel):
    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor, u: Tensor, batch: Tensor) -> Tensor:
        return self.mlp(torch.cat([nodes, scatter(edges, edge_index[1], 0, len(nodes)), u[batch]], 1))


class _GlobalModel(_UpdateModel):
    def forward(self, nodes: Tensor, edge_index: Tensor, edges: Tensor, u: Tensor, batch: Tensor) -> Tensor:
        pooled_nodes = scatter(nodes, batch, 0, len(u))
        pooled_edges = scatter(edges, batch[edge_index[0]], 0, len(u))
        return self.mlp(torch.cat([pooled_nodes, pooled_edges, u], 1))
