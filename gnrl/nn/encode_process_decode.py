"""Several rounds of message passing with shared weights."""

from collections.abc import Sequence

import torch
from torch import nn

from gnrl.graph import Aggregation, Graph
from gnrl.nn.block import GNBlock
from gnrl.nn.layers import Activation, mlp
from gnrl.nn.widths import Widths


class EncodeProcessDecode(nn.Module):
    """An encoder and a decoder per attribute, around a recurrent `GNBlock` (Battaglia et al., 2018).

    At every step the core reads the encoded input concatenated with its previous output.

    Args:
        inputs: Feature widths of the input graph. An attribute of width 0 is encoded as a learned constant.
        latent: Feature widths inside the core.
        outputs: Output widths. An attribute of width 0 is returned unchanged.
        hidden: Hidden layer sizes of each MLP.
        steps: Number of message-passing steps.
        aggregate: As in `GNBlock`.
        outgoing: As in `GNBlock`.
        activation: As in `GNBlock`.

    Raises:
        ValueError: If `steps` is below 1, or an attribute with inputs or outputs has a latent width of 0.
    """

    def __init__(
        self,
        inputs: Widths,
        latent: Widths,
        outputs: Widths,
        hidden: Sequence[int],
        steps: int,
        *,
        aggregate: Aggregation = "sum",
        outgoing: bool = False,
        activation: Activation = nn.SiLU,
    ) -> None:
        super().__init__()
        if steps < 1:
            raise ValueError(f"steps must be at least 1, but is {steps}.")
        self.inputs = inputs
        self.steps = steps
        self.encoders = nn.ModuleDict()
        self.decoders = nn.ModuleDict()
        for name, width in latent.to_dict().items():
            input_width = inputs.to_dict()[name]
            output_width = outputs.to_dict()[name]
            if width:
                self.encoders[name] = mlp([input_width or 1, *hidden, width], activation)
            elif input_width or output_width:
                raise ValueError(f"The {name} are read or predicted, so their latent width cannot be 0.")
            if output_width:
                self.decoders[name] = mlp([width, *hidden, output_width], activation)
        core_inputs = Widths(2 * latent.node, 2 * latent.edge, 2 * latent.globals)
        self.core = GNBlock(
            core_inputs, latent, hidden, aggregate=aggregate, outgoing=outgoing, activation=activation
        )

    def forward(self, graph: Graph) -> Graph:
        """Return the decoded graph. Raise `ValueError` if the widths of `graph` differ from `inputs`."""
        self.inputs.check(graph)
        encoded = {name: encode(_get_features(graph, name)) for name, encode in self.encoders.items()}
        latent = graph.replace(**encoded)
        for _ in range(self.steps):
            concatenated = {
                name: torch.cat([value, getattr(latent, name)], -1) for name, value in encoded.items()
            }
            latent = self.core(graph.replace(**concatenated))
        decoded = {name: decode(getattr(latent, name)) for name, decode in self.decoders.items()}
        return graph.replace(**decoded)


def _get_features(graph: Graph, name: str) -> torch.Tensor:
    """Return the attribute `name`, or a column of ones if it has no features."""
    features = getattr(graph, name)
    if features is None:
        return graph.nodes.new_ones(*graph.graph_shape, 1)
    return features if features.shape[-1] else features.new_ones(*features.shape[:-1], 1)
