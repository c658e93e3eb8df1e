"""Dense layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import nn

Activation = Callable[[], nn.Module]


def mlp(sizes: Sequence[int], activation: Activation = nn.SiLU, activate_last: bool = False) -> nn.Sequential:
    """Build a multilayer perceptron.

    Args:
        sizes: The input size, the hidden sizes and the output size.
        activation: Factory for the activation between linear layers.
        activate_last: Whether an activation also follows the last layer.

    Raises:
        ValueError: If `sizes` has fewer than two entries.
    """
    if len(sizes) < 2:
        raise ValueError(f"An MLP needs an input size and an output size, but sizes is {list(sizes)}.")
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*(layers if activate_last else layers[:-1]))


def make_mlp_tail(sizes: Sequence[int], activation: Activation) -> nn.Sequential:
    """Build the part of an MLP that follows its first linear layer, whose output size is `sizes[0]`."""
    return nn.Sequential(activation(), *mlp(sizes, activation)) if len(sizes) > 1 else nn.Sequential()


class PartialLinear(nn.Linear):
    """A block of input columns of a larger linear layer, initialized like that layer.

    Args:
        inputs: Input features of this block.
        outputs: Output features.
        fan_in: Input features of the whole layer.
        bias: Whether this block holds the layer's bias.
    """

    def __init__(self, inputs: int, outputs: int, fan_in: int, *, bias: bool = False) -> None:
        self.init_bound = max(fan_in, 1) ** -0.5
        super().__init__(inputs, outputs, bias)

    def reset_parameters(self) -> None:
        """Sample the parameters uniformly within `1 / sqrt(fan_in)` of zero."""
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -self.init_bound, self.init_bound)
