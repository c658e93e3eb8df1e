"""One-sided SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's input side.

It takes three matrix products per step where Muon takes fifteen, and its eigendecompositions are amortized.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

BETAS = (0.9, 0.99)
"""Decay rates of the first and second moments."""
COVARIANCE_DECAY = 0.95
"""Decay rate of the gradients' covariance, per accumulation."""
COVARIANCE_INTERVAL = 2
"""Steps between two accumulations of the covariance."""
BASIS_INTERVAL = 40
"""Steps between two eigendecompositions."""
EARLY_BASIS_STEPS = (1, 5, 15)
"""Further steps with an eigendecomposition, while the covariance is changing quickly."""
EPSILON = 1e-16
"""Added to the second moments and to the diagonal of the covariance."""


@dataclass
class Moments:
    """The state of one matrix. The moments are those of `gradient @ basis`."""

    first: Float[Tensor, "output input"]
    second: Float[Tensor, "output input"]
    covariance: Float[Tensor, "input input"]
    basis: Float[Tensor, "input input"]
    step_count: int = 0

    @classmethod
    def create(cls, weight: Tensor) -> Moments:
        """Return the state of `weight` before its first step."""
        basis = torch.eye(weight.shape[1]).to(weight)
        return cls(torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros_like(basis), basis)

    def add_gradient(self, gradient: Tensor) -> None:
        """Update the moments, and the covariance and the basis if they are due."""
        self.step_count += 1
        is_basis_due = self.step_count % BASIS_INTERVAL == 0 or self.step_count in EARLY_BASIS_STEPS
        if is_basis_due or self.step_count % COVARIANCE_INTERVAL == 0:
            self.covariance.addmm_(gradient.T, gradient, beta=COVARIANCE_DECAY)
        if is_basis_due:
            self._update_basis()
        rotated = gradient @ self.basis
        self.first.lerp_(rotated, 1 - BETAS[0])
        self.second.lerp_(rotated.square_(), 1 - BETAS[1])

    def _update_basis(self) -> None:
        # In float32, the decomposition of a covariance of low rank can fail to converge.
        covariance = self.covariance.double()
        covariance.diagonal().add_(EPSILON)
        basis = torch.linalg.eigh(covariance).eigenvectors.to(self.basis)
        rotation = self.basis.T @ basis
        self.first = self.first @ rotation
        self.second = self.second @ rotation.square()
        self.basis = basis


class Soap(torch.optim.Optimizer):
    """Adam on gradients that are rotated to decorrelate their columns.

    Args:
        matrices: 2-D parameters of shape [output, input].
        lr: Learning rate.
        weight_decay: Decoupled weight decay.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float = 1e-3, weight_decay: float = 0.0) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.moments = [[Moments.create(weight) for weight in group["params"]] for group in self.param_groups]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group, group_moments in zip(self.param_groups, self.moments, strict=True):
            for weight, moments in zip(group["params"], group_moments, strict=True):
                if weight.grad is None:
                    continue
                moments.add_gradient(weight.grad)
                first_correction, second_correction = (1 - beta**moments.step_count for beta in BETAS)
                weight.addmm_(
                    (moments.second + EPSILON).rsqrt_().mul_(moments.first),
                    moments.basis.T,
                    beta=1 - group["lr"] * group["weight_decay"],
                    alpha=-group["lr"] * second_correction**0.5 / first_correction,
                )
