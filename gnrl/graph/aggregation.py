"""Permutation-invariant aggregation and broadcasting between edges, nodes and globals."""

from typing import Literal, get_args

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.graph.graph import Graph

Aggregation = Literal["sum", "mean", "max"]


def check_aggregation(aggregation: str) -> None:
    """Raise `ValueError` unless `aggregation` is "sum", "mean" or "max"."""
    valid_names = get_args(Aggregation)
    if aggregation not in valid_names:
        raise ValueError(f"Unknown aggregation {aggregation!r}. Choose from {', '.join(valid_names)}.")


def aggregate_groups(
    values: Float[Tensor, "*batch item feature"],
    groups: Int[Tensor, " item"],
    group_count: int,
    aggregation: Aggregation = "sum",
) -> Float[Tensor, "*batch group feature"]:
    """Reduce the items of each group to one row (a segment reduction). An empty group gives 0.

    Args:
        values: Features of each item.
        groups: Group index of each item, in `[0, group_count)`.
        group_count: Number of output rows.
        aggregation: The reduction.

    Raises:
        ValueError: If `aggregation` is unknown.
    """
    if values.dtype in (torch.bfloat16, torch.float16):
        # Half-precision sums saturate after a few hundred items.
        return aggregate_groups(values.float(), groups, group_count, aggregation).to(values.dtype)
    zeros = values.new_zeros(*values.shape[:-2], group_count, values.shape[-1])
    if aggregation == "sum":
        return zeros.index_add_(-2, groups, values)
    check_aggregation(aggregation)
    if aggregation == "mean":
        group_sizes = groups.new_zeros(group_count).index_add_(0, groups, torch.ones_like(groups))
        return zeros.index_add_(-2, groups, values) / group_sizes.clamp(min=1)[:, None]
    # With include_self=False, the backward pass would split the gradient with the zeros when a maximum is 0.
    initial = zeros.index_fill_(-2, groups.long(), -torch.inf)
    return initial.scatter_reduce(-2, groups.long()[:, None].expand_as(values), values, "amax")


def aggregate_incoming(
    graph: Graph, aggregation: Aggregation = "sum"
) -> Float[Tensor, "*batch node edge_dim"]:
    """Reduce the features of each node's incoming edges by `aggregation`. A node with none gets 0."""
    return aggregate_groups(graph.edges, graph.receivers, graph.nodes.shape[-2], aggregation)


def aggregate_outgoing(
    graph: Graph, aggregation: Aggregation = "sum"
) -> Float[Tensor, "*batch node edge_dim"]:
    """Reduce the features of each node's outgoing edges by `aggregation`. A node with none gets 0."""
    return aggregate_groups(graph.edges, graph.senders, graph.nodes.shape[-2], aggregation)


def pool_nodes(graph: Graph, aggregation: Aggregation = "sum") -> Float[Tensor, "... node_dim"]:
    """Reduce the nodes of each graph by `aggregation`, to shape `[*graph.graph_shape, node_dim]`."""
    return _pool(graph.nodes, graph.node_graph, graph.graph_count, aggregation)


def pool_edges(graph: Graph, aggregation: Aggregation = "sum") -> Float[Tensor, "... edge_dim"]:
    """Reduce the edges of each graph by `aggregation`, to shape `[*graph.graph_shape, edge_dim]`."""
    return _pool(graph.edges, graph.edge_graph, graph.graph_count, aggregation)


def broadcast_to_nodes(graph: Graph, values: Float[Tensor, "... feature"]) -> Float[Tensor, "... feature"]:
    """Give each node its graph's row of `values`, which has shape `[*graph.graph_shape, feature]`.

    Returns:
        `[*batch, node, feature]` for a disjoint union, and otherwise `[*batch, 1, feature]`.
    """
    if graph.node_graph is None:
        return values.unsqueeze(-2)
    return values.index_select(-2, graph.node_graph)


def _pool(
    values: Float[Tensor, "*batch item feature"],
    graph_indices: Int[Tensor, " item"] | None,
    graph_count: int,
    aggregation: Aggregation,
) -> Float[Tensor, "... feature"]:
    if graph_indices is not None:
        return aggregate_groups(values, graph_indices, graph_count, aggregation)
    check_aggregation(aggregation)
    if aggregation == "sum" or values.shape[-2] == 0:
        return values.sum(-2)
    return values.mean(-2) if aggregation == "mean" else values.amax(-2)
