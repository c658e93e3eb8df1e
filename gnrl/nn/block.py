"""The graph network (GN) block: one round of message passing."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from gnrl.graph.aggregation import Aggregation, check_aggregation
from gnrl.graph.graph import Graph
from gnrl.nn.layers import Activation
from gnrl.nn.updates import EdgeUpdate, GlobalUpdate, NodeUpdate
from gnrl.nn.widths import Widths


class GNBlock(nn.Module):
    """The full GN block of Battaglia et al. (2018): update the edges, then the nodes, then the globals.

    Each update is an MLP with a linear output, and reads the results of the preceding updates.

    Args:
        inputs: Feature widths of the input graph.
        outputs: Output widths. A width of 0 disables that update, and the attribute passes through.
        hidden: Hidden layer sizes of each MLP.
        aggregate: Reduction over edges and nodes: "sum", "mean" or "max".
        outgoing: Whether each node also reads a separate aggregate of its outgoing edges.
        residual: Whether each update is added to its input, before the next update reads it.
        activation: Factory for the activation after each hidden layer.

    Raises:
        ValueError: If `aggregate` is unknown, or `residual` is set and a width changes.
    """

    def __init__(
        self,
        inputs: Widths,
        outputs: Widths,
        hidden: Sequence[int],
        *,
        aggregate: Aggregation = "sum",
        outgoing: bool = False,
        residual: bool = False,
        activation: Activation = nn.SiLU,
    ) -> None:
        super().__init__()
        check_aggregation(aggregate)
        updated = inputs.with_outputs(outputs)
        if residual and updated != inputs:
            raise ValueError(
                f"A residual block cannot turn {inputs} into {outputs}. "
                "Make each output width equal to its input width, or 0."
            )
        self.inputs = inputs
        self.residual = residual
        self.updates = nn.ModuleDict()
        if outputs.edge:
            self.updates["edges"] = EdgeUpdate(inputs, [*hidden, outputs.edge], activation)
        if outputs.node:
            node_inputs = replace(inputs, edge=updated.edge)
            self.updates["nodes"] = NodeUpdate(
                node_inputs, [*hidden, outputs.node], activation, aggregate, outgoing
            )
        if outputs.globals:
            global_inputs = replace(updated, globals=inputs.globals)
            self.updates["globals"] = GlobalUpdate(
                global_inputs, [*hidden, outputs.globals], activation, aggregate
            )

    def forward(self, graph: Graph) -> Graph:
        """Return the updated graph. Raise `ValueError` if the widths of `graph` differ from `inputs`."""
        self.inputs.check(graph)
        for name, update in self.updates.items():
            features = update(graph)
            if self.residual:
                features = getattr(graph, name) + features
            graph = graph.replace(**{name: features})
        return graph
