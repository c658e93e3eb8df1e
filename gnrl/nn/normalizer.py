"""Feature standardization, with statistics stored as module buffers."""

from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor, nn

CONSTANT_TOLERANCE = 1e-6
"""Relative standard deviation at which a feature is constant. Scaling it would amplify float32 rounding."""


class Normalizer(nn.Module):
    """Standardizes each of `size` features to mean 0 and standard deviation 1. The identity until fitted."""

    mean: Float[Tensor, " size"]
    std: Float[Tensor, " size"]

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    @torch.no_grad()
    def fit(self, values: Float[Tensor, "... size"]) -> Self:
        """Compute the statistics of `values` over all leading axes, and return `self`.

        A constant column is centered but not scaled. Empty input, such as the edges of an edgeless graph,
        leaves the statistics unchanged.

        Raises:
            ValueError: If the last axis is not `size`, or a value is NaN or infinite.
        """
        if values.shape[-1:] != self.mean.shape:
            raise ValueError(f"Expected {len(self.mean)} features, but the shape is {list(values.shape)}.")
        if values.numel() == 0:
            return self
        rows = values.reshape(-1, len(self.mean))
        std, mean = torch.std_mean(rows, dim=0, correction=0)
        if invalid_columns := (~rows.isfinite().all(0)).nonzero().flatten().tolist():
            raise ValueError(
                f"Columns {invalid_columns} hold NaN or infinity. Drop those rows before fitting."
            )
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > CONSTANT_TOLERANCE * mean.abs().clamp(min=1), std, 1))
        return self

    def forward(self, values: Float[Tensor, "*batch size"]) -> Float[Tensor, "*batch size"]:
        """Standardize `values`."""
        return (values - self.mean) / self.std

    def inverse(self, values: Float[Tensor, "*batch size"]) -> Float[Tensor, "*batch size"]:
        """Convert standardized `values` back to the original units."""
        return values * self.std + self.mean
