"""The immutable graph type that every graph network takes and returns."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Graph:
    """A directed attributed multigraph: edge `k` runs from node `senders[k]` to node `receivers[k]`.

    All leading batch axes share one topology. To batch different topologies, use `batch_graphs`: its disjoint
    union has the last three fields set, and `globals` of shape `[*batch, graph, global_dim]`.

    Raises:
        ValueError: If the shapes of the fields are inconsistent. Index values are not checked.
    """

    nodes: Float[Tensor, "*batch node node_dim"]
    edges: Float[Tensor, "*batch edge edge_dim"]
    senders: Int[Tensor, " edge"]
    receivers: Int[Tensor, " edge"]
    globals: Float[Tensor, "... global_dim"] | None = None
    node_graph: Int[Tensor, " node"] | None = None
    """In a union, the graph index of each node."""
    edge_graph: Int[Tensor, " edge"] | None = None
    """In a union, the graph index of each edge."""
    graph_count: int = 1
    """In a union, the number of graphs."""

    def __post_init__(self) -> None:
        # Check shapes only: reading tensor values would synchronize with the GPU at every layer.
        node_shape = self.nodes.shape
        edge_shape = self.edges.shape
        if len(node_shape) < 2 or len(edge_shape) != len(node_shape) or node_shape[:-2] != edge_shape[:-2]:
            raise ValueError(
                "nodes and edges must be [*batch, count, feature] with the same batch axes, "
                f"but are {list(node_shape)} and {list(edge_shape)}."
            )
        if not self.senders.shape == self.receivers.shape == (edge_shape[-2],):
            raise ValueError(
                f"senders and receivers must each list the {edge_shape[-2]} edges, "
                f"but have shapes {list(self.senders.shape)} and {list(self.receivers.shape)}."
            )
        if self.node_graph is None or self.edge_graph is None:
            if self.node_graph is not self.edge_graph or self.graph_count != 1:
                raise ValueError("A union needs both node_graph and edge_graph. Make one with batch_graphs.")
        elif self.node_graph.shape != (node_shape[-2],) or self.edge_graph.shape != (edge_shape[-2],):
            raise ValueError(
                f"node_graph and edge_graph must list the {node_shape[-2]} nodes and {edge_shape[-2]} edges, "
                f"but have shapes {list(self.node_graph.shape)} and {list(self.edge_graph.shape)}."
            )
        if self.globals is not None and self.globals.shape[:-1] != self.graph_shape:
            raise ValueError(
                f"globals must have the axes {list(self.graph_shape)} before its features, "
                f"but has shape {list(self.globals.shape)}."
            )

    @property
    def graph_shape(self) -> tuple[int, ...]:
        """Leading axes of per-graph values: `[*batch]`, or `[*batch, graph]` in a union."""
        batch_shape = self.nodes.shape[:-2]
        return batch_shape if self.node_graph is None else (*batch_shape, self.graph_count)

    def replace(self, **fields: Any) -> Self:
        """Return a shallow copy with `fields` replaced."""
        return dataclasses.replace(self, **fields)

    def to(self, device: str | torch.device) -> Self:
        """Return a copy with every tensor on `device`."""
        tensors = {name: values for name, values in vars(self).items() if isinstance(values, Tensor)}
        return self.replace(**{name: values.to(device) for name, values in tensors.items()})
