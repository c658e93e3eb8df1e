"""Encoders from images to sets of object features."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn

ATTENTION_LOGIT_SCALE = 3
"""Inverse softmax temperature. Nearly uniform attention would give the slots almost no initial gradient."""


class ImageCells(nn.Module):
    """A CNN whose output grid is a set of objects: each cell's features, followed by its x and y in [-1, 1].

    Args:
        channels: Output channels of each convolution. Each has stride 2, and halves the image.
        input_channels: Channels of the input image.

    Attributes:
        features: Output features per cell, `channels[-1] + 2`.
    """

    def __init__(self, channels: Sequence[int], input_channels: int = 3) -> None:
        super().__init__()
        self.features = channels[-1] + 2
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise([input_channels, *channels]):
            self.layers.extend([nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()])

    def forward(
        self, images: Float[Tensor, "batch row column channel"]
    ) -> Float[Tensor, "batch cell feature"]:
        """Encode channels-last `images`. Cells are in row-major order."""
        cells = self.layers(images.movedim(3, 1)).movedim(1, 3)
        rows = torch.linspace(-1, 1, cells.shape[1]).to(cells)
        columns = torch.linspace(-1, 1, cells.shape[2]).to(cells)
        coordinates = torch.cartesian_prod(rows, columns).flip(1)
        return torch.cat([cells.flatten(1, 2), coordinates.expand(len(cells), -1, -1)], -1)


class Slots(nn.Module):
    """Attention pooling of image cells into a fixed number of objects, with one learned query per slot.

    On the output of `ImageCells`, a slot's last two features are a position with sub-cell resolution.
    A slot can locate only an object whose appearance is unique in the image.

    Args:
        features: Features per cell.
        slots: Number of output objects.
    """

    def __init__(self, features: int, slots: int) -> None:
        super().__init__()
        self.match = nn.Linear(features, slots, bias=False)

    def forward(self, cells: Float[Tensor, "batch cell feature"]) -> Float[Tensor, "batch slot feature"]:
        """Return the attention-weighted mean of `cells` for each slot."""
        return (ATTENTION_LOGIT_SCALE * self.match(cells)).mT.softmax(-1) @ cells
