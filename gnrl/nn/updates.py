"""The three updates of a GN block. Each is an MLP on a concatenation of graph attributes.

A linear layer on a concatenation is a sum of linear layers on its parts. So each part is projected
where it has the fewest rows, and is only then gathered or broadcast.

In each constructor, `sizes` lists the hidden and output sizes, and the other arguments are as in `GNBlock`.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gnrl.graph import (
    Aggregation,
    Graph,
    aggregate_incoming,
    aggregate_outgoing,
    broadcast_to_nodes,
    pool_edges,
    pool_nodes,
)
from gnrl.nn.layers import Activation, PartialLinear, make_mlp_tail, mlp
from gnrl.nn.widths import Widths


class EdgeUpdate(nn.Module):
    """An MLP on the edge, its sender, its receiver and the globals."""

    def __init__(self, inputs: Widths, sizes: Sequence[int], activation: Activation) -> None:
        super().__init__()
        fan_in = inputs.edge + 2 * inputs.node + inputs.globals
        self.from_edge = PartialLinear(inputs.edge, sizes[0], fan_in, bias=True)
        self.from_sender = PartialLinear(inputs.node, sizes[0], fan_in)
        self.from_receiver = PartialLinear(inputs.node, sizes[0], fan_in)
        self.from_globals = PartialLinear(inputs.globals, sizes[0], fan_in) if inputs.globals else None
        self.tail = make_mlp_tail(sizes, activation)

    def forward(self, graph: Graph) -> Float[Tensor, "*batch edge output"]:
        """Return the new edge features."""
        sender_terms = self.from_sender(graph.nodes)
        receiver_terms = self.from_receiver(graph.nodes)
        if self.from_globals is not None:
            # An edge is in the same graph as its receiver, so one gather serves both.
            receiver_terms = receiver_terms + broadcast_to_nodes(graph, self.from_globals(graph.globals))
        node_terms = sender_terms.index_select(-2, graph.senders)
        node_terms = node_terms + receiver_terms.index_select(-2, graph.receivers)
        return self.tail(self.from_edge(graph.edges) + node_terms)


class NodeUpdate(nn.Module):
    """An MLP on the node, its incoming edges, optionally its outgoing edges, and the globals."""

    def __init__(
        self,
        inputs: Widths,
        sizes: Sequence[int],
        activation: Activation,
        aggregate: Aggregation,
        outgoing: bool,
    ) -> None:
        super().__init__()
        self.aggregate = aggregate
        self.outgoing = outgoing
        local_width = inputs.node + inputs.edge * (2 if outgoing else 1)
        fan_in = local_width + inputs.globals
        self.from_local = PartialLinear(local_width, sizes[0], fan_in, bias=True)
        self.from_globals = PartialLinear(inputs.globals, sizes[0], fan_in) if inputs.globals else None
        self.tail = make_mlp_tail(sizes, activation)

    def forward(self, graph: Graph) -> Float[Tensor, "*batch node output"]:
        """Return the new node features."""
        local_features = [graph.nodes, aggregate_incoming(graph, self.aggregate)]
        if self.outgoing:
            local_features.append(aggregate_outgoing(graph, self.aggregate))
        hidden = self.from_local(torch.cat(local_features, -1))
        if self.from_globals is not None:
            hidden = hidden + broadcast_to_nodes(graph, self.from_globals(graph.globals))
        return self.tail(hidden)


class GlobalUpdate(nn.Module):
    """An MLP on the pooled nodes, the pooled edges and the globals."""

    def __init__(
        self, inputs: Widths, sizes: Sequence[int], activation: Activation, aggregate: Aggregation
    ) -> None:
        super().__init__()
        self.aggregate = aggregate
        self.layers = mlp([inputs.node + inputs.edge + inputs.globals, *sizes], activation)

    def forward(self, graph: Graph) -> Float[Tensor, "... output"]:
        """Return the new global features."""
        parts = [pool_nodes(graph, self.aggregate), pool_edges(graph, self.aggregate)]
        if graph.globals is not None:
            parts.append(graph.globals)
        return self.layers(torch.cat(parts, -1))
