"""Products with a Jacobian. A *row* is one velocity that is linear in `qvel`."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.robot.cache import KinematicTree

DofVector = Float[Tensor, "batch dof"]
DofMatrix = Float[Tensor, "batch dof dof"]
RowVector = Float[Tensor, "batch row"]
Jacobian = Float[Tensor, "batch row dof"]
"""In memory, rows should be the last axis: they outnumber the dofs, so they vectorize better."""


def apply_jacobian(rows: Jacobian, qvel: DofVector) -> RowVector:
    """Return J v."""
    return torch.bmm(qvel[:, None], rows.mT)[:, 0]


def apply_jacobian_transpose(rows: Jacobian, forces: RowVector) -> DofVector:
    """Return Jᵀ f."""
    return torch.bmm(forces[:, None], rows)[:, 0]


def compute_weighted_gram(rows: Jacobian, weights: RowVector) -> Tensor:
    """Return Jᵀ diag(w) J."""
    return torch.bmm(rows.mT * weights[:, None], rows)


def stack_jacobians(*parts: Float[Tensor, "batch _ dof"]) -> Jacobian:
    """Concatenate the rows of `parts`, with rows as the last axis in memory."""
    return torch.cat([part.mT for part in parts], 2).mT


@dataclass(frozen=True)
class DenseJacobian:
    """A Jacobian operator that stores its matrix."""

    jacobian: Jacobian

    def with_coordinates(self, rows: Jacobian) -> DenseJacobian:
        """Append `rows`: the identity, and then the rows of any couplings."""
        return DenseJacobian(stack_jacobians(self.jacobian, rows))

    def apply(self, qvels: Float[Tensor, "batch motion dof"]) -> Float[Tensor, "batch motion row"]:
        """Return J v for each of `qvels`."""
        return torch.bmm(qvels, self.jacobian.mT)

    def apply_transpose(self, forces: RowVector) -> DofVector:
        """Return Jᵀ f."""
        return apply_jacobian_transpose(self.jacobian, forces)

    def compute_weighted_gram(self, weights: RowVector) -> Tensor:
        """Return Jᵀ diag(w) J."""
        return compute_weighted_gram(self.jacobian, weights)


@dataclass(frozen=True)
class TreeJacobian:
    """A matrix-free Jacobian of the bodies' rows. Its cost is quadratic in the dof count, and not cubic."""

    tree: KinematicTree
    wrenches: Float[Tensor, "batch body 6 6"]
    screws: Float[Tensor, "batch dof 6"]
    couplings: Jacobian | None = None
    """If set, the bodies' rows are followed by one row for each dof, and then by these rows."""

    def with_coordinates(self, rows: Jacobian) -> TreeJacobian:
        """Append `rows`: the identity, and then the rows of any couplings."""
        return replace(self, couplings=rows[:, rows.shape[2] :])

    def apply(self, qvels: Float[Tensor, "batch motion dof"]) -> Float[Tensor, "batch motion row"]:
        """Return J v for each of `qvels`."""
        twists = self.tree.body_dof_mask[:-1] @ (self.screws[:, None] * qvels[..., None])
        body_velocities = (self.wrenches[:, None] * twists[..., None, :]).sum(-1).flatten(2)
        if self.couplings is None:
            return body_velocities
        return torch.cat([body_velocities, qvels, qvels @ self.couplings.mT], 2)

    def apply_transpose(self, forces: RowVector) -> DofVector:
        """Return Jᵀ f."""
        wrenches, dof_forces, coupling_forces = self._split(forces)
        subtree_wrenches = self.tree.body_dof_mask[:-1].T @ wrenches.sum(2)
        total = (subtree_wrenches * self.screws).sum(-1)
        if self.couplings is None:
            return total
        return total + dof_forces + apply_jacobian_transpose(self.couplings, coupling_forces)

    def compute_weighted_gram(self, weights: RowVector) -> Tensor:
        """Return Jᵀ diag(w) J, by the composite rigid body algorithm."""
        weighted_wrenches, dof_weights, coupling_weights = self._split(weights)
        composite_inertias = self.tree.body_dof_mask[:-1].T @ (weighted_wrenches.mT @ self.wrenches).flatten(
            2
        )
        momenta = (composite_inertias.unflatten(2, (6, 6)) * self.screws[:, :, None]).sum(-1)
        lower_triangle = (momenta @ self.screws.mT) * self.tree.half_ancestors
        total = lower_triangle + lower_triangle.mT
        if self.couplings is None:
            return total
        return total + dof_weights.diag_embed() + compute_weighted_gram(self.couplings, coupling_weights)

    def _split(self, values: RowVector) -> tuple[Tensor, DofVector, RowVector]:
        """Return the wrenches scaled by the bodies' `values`, and the dofs' and couplings' `values`."""
        body_row_count = 6 * self.wrenches.shape[1]
        boundaries = [body_row_count, body_row_count + self.screws.shape[1]]
        body_values, dof_values, coupling_values = values.tensor_split(boundaries, 1)
        return self.wrenches * body_values.unflatten(1, (-1, 6, 1)), dof_values, coupling_values
