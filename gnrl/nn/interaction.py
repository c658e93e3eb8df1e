"""The Interaction Network of Battaglia et al. (2016)."""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor, nn

from gnrl.graph import Graph, pool_nodes
from gnrl.nn.block import GNBlock
from gnrl.nn.layers import Activation, mlp
from gnrl.nn.widths import Widths

SUMMARY_INPUT_WIDTH = 10
"""Outputs per node that are summed over the graph if `summary` is set."""
SUMMARY_HIDDEN_WIDTH = 25
"""Hidden layer size of the MLP that follows that sum."""


class InteractionNetwork(nn.Module):
    """An MLP computes an effect per edge, and another maps each node and its summed effects to outputs.

    The default sizes are the paper's.

    Args:
        inputs: Feature widths of the input graph.
        outputs: Number of outputs per node, or per graph if `summary` is set.
        summary: Whether to sum over the nodes and predict a property of the graph, such as its energy.
        effect: Features per effect.
        relation_hidden: Hidden layer sizes of the edge MLP.
        object_hidden: Hidden layer sizes of the node MLP.
        activation: Factory for the activation after each hidden layer.
    """

    def __init__(
        self,
        inputs: Widths,
        outputs: int,
        *,
        summary: bool = False,
        effect: int = 50,
        relation_hidden: Sequence[int] = (150,) * 4,
        object_hidden: Sequence[int] = (100,),
        activation: Activation = nn.SiLU,
    ) -> None:
        super().__init__()
        effect_widths = Widths(0, effect)
        self.relations = GNBlock(inputs, effect_widths, relation_hidden, activation=activation)
        self.objects = GNBlock(
            inputs.with_outputs(effect_widths),
            Widths(SUMMARY_INPUT_WIDTH if summary else outputs, 0),
            object_hidden,
            activation=activation,
        )
        self.summary = (
            mlp([SUMMARY_INPUT_WIDTH, SUMMARY_HIDDEN_WIDTH, outputs], activation) if summary else None
        )

    def forward(self, graph: Graph) -> Float[Tensor, "... output"]:
        """Return `[*batch, node, output]`, or `[*graph.graph_shape, output]` if `summary` is set."""
        return self.predict_from_effects(self.relations(graph))

    def predict_from_effects(self, graph: Graph) -> Float[Tensor, "... output"]:
        """Complete the forward pass from `graph`, the output of `self.relations`.

        This lets a caller penalize the effects, which improves generalization to other graph sizes.
        """
        graph = self.objects(graph)
        return graph.nodes if self.summary is None else self.summary(pool_nodes(graph))
