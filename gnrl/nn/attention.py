"""Self-attention as a GN block, after Battaglia et al. (2018), over an arbitrary edge set."""

import torch
from torch import Tensor, nn

from gnrl.graph import Aggregation, Graph, aggregate_incoming


class SelfAttention(nn.Module):
    """Multi-head attention of each node over its incoming edges.

    On a complete graph with self-edges it equals `torch.nn.MultiheadAttention`, whose `state_dict` it loads.

    Args:
        width: Number of node features.
        heads: Number of attention heads.

    Raises:
        ValueError: If `heads` is not a positive divisor of `width`.
    """

    def __init__(self, width: int, heads: int = 1) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"heads must be a positive divisor of width={width}, got {heads}.")
        self.heads = heads
        self.out_proj = nn.Linear(width, width)
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))

    def forward(self, graph: Graph) -> Graph:
        """Return `graph` with updated nodes, and the attention weights `[*batch, edge, head]` as edges."""
        projected = nn.functional.linear(graph.nodes, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        queries = self._gather_heads(projected[0], graph.receivers)
        keys = self._gather_heads(projected[1], graph.senders)
        values = self._gather_heads(projected[2], graph.senders)

        def reduce_by_receiver(edges: Tensor, aggregation: Aggregation) -> Tensor:
            reduced = aggregate_incoming(graph.replace(edges=edges), aggregation)
            return reduced.index_select(-2, graph.receivers)

        # Softmax over the edges that have the same receiver.
        scores = (queries * keys).sum(-1) / keys.shape[-1] ** 0.5
        weights = (scores - reduce_by_receiver(scores.detach(), "max")).exp()
        weights = weights / reduce_by_receiver(weights, "sum")
        attended = aggregate_incoming(graph.replace(edges=(weights[..., None] * values).flatten(-2)))
        return graph.replace(nodes=self.out_proj(attended), edges=weights)

    def _gather_heads(self, nodes: Tensor, indices: Tensor) -> Tensor:
        """Return the rows `indices` of `nodes` as `[*batch, edge, head, head_dim]`."""
        return nodes.index_select(-2, indices).unflatten(-1, (self.heads, nodes.shape[-1] // self.heads))
