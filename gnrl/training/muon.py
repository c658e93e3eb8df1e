"""The Muon optimizer (Jordan et al., 2024), with the step size of Liu et al. (2025), which matches AdamW's.

`torch.optim.Muon` computes in bfloat16, one matrix at a time. On a CPU without bfloat16 instructions, that
takes many times longer than the backward pass.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor

MOMENTUM = 0.95
"""Decay rate of the Nesterov momentum."""
UPDATE_RMS = 0.2
"""Root mean square of an update at a learning rate of 1."""
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
"""Linear, cubic and quintic coefficients of one Newton-Schulz iteration."""
NEWTON_SCHULZ_ITERATIONS = 5
"""Number of Newton-Schulz iterations in one step."""
PADDING_MULTIPLE = 32
"""Matrices are zero-padded to a multiple of this size, so that they can be orthogonalized in batches."""


class Muon(torch.optim.Optimizer):
    """Momentum optimizer that orthogonalizes the update of each matrix.

    Args:
        matrices: 2-D parameters.
        lr: Learning rate.
        weight_decay: Decoupled weight decay.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float = 1e-3, weight_decay: float = 0.0) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.workspaces: dict[tuple[int, ...], tuple[Tensor, list[Tensor]]] = {}
        """For each batch of weights, the padded updates and each weight's view of them."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    weights_by_shape[get_padded_shape(weight)].append(weight)
            for shape, weights in weights_by_shape.items():
                self._update_batch(weights, shape, group["lr"], group["weight_decay"])

    def _update_batch(
        self, weights: list[Tensor], padded_shape: tuple[int, ...], learning_rate: float, weight_decay: float
    ) -> None:
        key = tuple(map(id, weights))
        if key not in self.workspaces:
            padded = weights[0].new_zeros(len(weights), *padded_shape)
            views = [get_unpadded_view(*pair) for pair in zip(padded, weights, strict=True)]
            self.workspaces[key] = padded, views
        padded, updates = self.workspaces[key]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_copy_(updates, torch._foreach_lerp(gradients, momenta, MOMENTUM))
        # Rows and columns of zeros stay zero, so the padding needs no reset.
        padded.copy_(orthogonalize_matrices(padded))
        step_sizes = [learning_rate * UPDATE_RMS * max(weight.shape) ** 0.5 for weight in weights]
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        torch._foreach_sub_(weights, torch._foreach_mul(updates, step_sizes))


def get_padded_shape(weight: Tensor) -> tuple[int, ...]:
    """Return the dimensions of `weight` rounded up to `PADDING_MULTIPLE`, with the smaller one first."""
    return tuple(sorted(math.ceil(size / PADDING_MULTIPLE) * PADDING_MULTIPLE for size in weight.shape))


def get_unpadded_view(padded: Tensor, weight: Tensor) -> Tensor:
    """Return the view of `padded` that has the shape of `weight`. It is transposed for a tall `weight`."""
    row_count, column_count = weight.shape
    return (padded if row_count <= column_count else padded.T)[:row_count, :column_count]


def orthogonalize_matrices(matrices: Float[Tensor, "matrix row column"]) -> Tensor:
    """Return `matrices` with their singular values near 1. It is fastest with fewer rows than columns."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
