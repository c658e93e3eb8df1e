"""Batching graphs of different topologies as one disjoint union."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from gnrl.graph.graph import Graph


def batch_graphs(graphs: Sequence[Graph]) -> Graph:
    """Join `graphs` into a disjoint union, whose globals have shape `[*batch, graph, global_dim]`.

    Raises:
        ValueError: If `graphs` is empty, contains a union, or differs in batch axes or feature widths.
    """
    if not graphs:
        raise ValueError("batch_graphs needs at least one graph.")
    expected_layout = _get_layout(graphs[0])
    for index, graph in enumerate(graphs):
        if graph.node_graph is not None:
            raise ValueError(f"Graph {index} is already a union. Split it with unbatch_graphs first.")
        layout = _get_layout(graph)
        if layout != expected_layout:
            raise ValueError(f"Cannot batch graph {index}, {layout}, with graph 0, {expected_layout}.")

    device = graphs[0].senders.device
    node_counts = [graph.nodes.shape[-2] for graph in graphs]
    edge_counts = [graph.edges.shape[-2] for graph in graphs]
    edge_graph = torch.repeat_interleave(torch.tensor(edge_counts)).to(device)
    node_offsets = torch.tensor([0, *accumulate(node_counts)], device=device)[edge_graph]
    all_globals = [graph.globals for graph in graphs if graph.globals is not None]
    return Graph(
        nodes=torch.cat([graph.nodes for graph in graphs], -2),
        edges=torch.cat([graph.edges for graph in graphs], -2),
        senders=torch.cat([graph.senders for graph in graphs]) + node_offsets,
        receivers=torch.cat([graph.receivers for graph in graphs]) + node_offsets,
        globals=torch.stack(all_globals, -2) if all_globals else None,
        node_graph=torch.repeat_interleave(torch.tensor(node_counts)).to(device),
        edge_graph=edge_graph,
        graph_count=len(graphs),
    )


def from_padded(
    nodes: Float[Tensor, "graph node node_dim"],
    present: Bool[Tensor, "graph node"],
    adjacency: Bool[Tensor, "graph sender receiver"],
    globals: Float[Tensor, "graph global_dim"] | None = None,
) -> Graph:
    """Build a disjoint union from graphs that are padded to the same number of nodes.

    Args:
        nodes: Node features, including the padding.
        present: Node mask, False for padding.
        adjacency: Which ordered pairs have an edge. Pairs with a padding node are ignored.
        globals: Features of each graph.

    Returns:
        The union. Its edges have no features, and are sorted by graph, sender and receiver.
    """
    edge_graph, senders, receivers = (adjacency & present[:, :, None] & present[:, None]).nonzero().T
    node_indices = present.flatten().cumsum(0).view_as(present) - 1
    return Graph(
        nodes=nodes[present],
        edges=nodes.new_zeros(len(senders), 0),
        senders=node_indices[edge_graph, senders],
        receivers=node_indices[edge_graph, receivers],
        globals=globals,
        node_graph=present.nonzero()[:, 0],
        edge_graph=edge_graph,
        graph_count=len(nodes),
    )


def unbatch_graphs(graph: Graph) -> list[Graph]:
    """Split a disjoint union into its graphs: the inverse of `batch_graphs`. A non-union gives `[graph]`."""
    if graph.node_graph is None or graph.edge_graph is None:
        return [graph]
    node_order = graph.node_graph.argsort(stable=True)
    edge_order = graph.edge_graph.argsort(stable=True)
    node_counts = graph.node_graph.bincount(minlength=graph.graph_count)
    edge_counts = graph.edge_graph.bincount(minlength=graph.graph_count).tolist()
    node_offsets = node_counts.cumsum(0) - node_counts
    local_indices = node_order.argsort() - node_offsets[graph.node_graph]
    fields_per_graph = zip(
        graph.nodes[..., node_order, :].split(node_counts.tolist(), -2),
        graph.edges[..., edge_order, :].split(edge_counts, -2),
        local_indices[graph.senders[edge_order]].split(edge_counts),
        local_indices[graph.receivers[edge_order]].split(edge_counts),
        [None] * graph.graph_count if graph.globals is None else graph.globals.unbind(-2),
        strict=True,
    )
    return [Graph(*fields) for fields in fields_per_graph]


def _get_layout(graph: Graph) -> dict[str, object]:
    return {
        "batch axes": list(graph.graph_shape),
        "node width": graph.nodes.shape[-1],
        "edge width": graph.edges.shape[-1],
        "globals width": None if graph.globals is None else graph.globals.shape[-1],
    }
