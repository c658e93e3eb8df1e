"""The multilayer perceptron of the actor, the critic and the learned reward."""

import math

import torch
from torch import Tensor, nn

from gnrl.nn import mlp

OUTPUT_INIT_SCALE = 0.1
"""The factor on the last layer's initial weights, which keeps the first outputs small."""
SINE_FREQUENCY = 2.0
"""The factor on the inputs of a sine activation."""


class Sine(nn.Module):
    """A periodic activation, which fits rapidly varying functions in fewer updates than SiLU does."""

    def forward(self, values: Tensor) -> Tensor:
        """Return the sine of `SINE_FREQUENCY` times `values`."""
        return (SINE_FREQUENCY * values).sin()


def make_dense_network(input_size: int, width: int, output_size: int) -> nn.Sequential:
    """Build an MLP with two hidden layers of `width` units. Layer norm stabilizes bootstrapped targets."""
    sizes = [input_size, width, width, output_size]
    network = mlp(sizes, lambda: nn.Sequential(nn.LayerNorm(width), nn.SiLU()))
    with torch.no_grad():
        for weight in network[-1].parameters():
            weight.mul_(OUTPUT_INIT_SCALE)
    return network


def make_periodic_network(input_size: int, width: int, output_size: int) -> nn.Sequential:
    """Build the MLP of `make_dense_network` with a sine as its first activation, at random phases."""
    network = make_dense_network(input_size, width, output_size)
    network[1] = Sine()
    nn.init.uniform_(network[0].get_parameter("bias"), -math.pi / SINE_FREQUENCY, math.pi / SINE_FREQUENCY)
    return network
