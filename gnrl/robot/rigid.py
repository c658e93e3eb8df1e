"""Rigid-body terms at one configuration: Jacobians, the mass matrix and the bias force."""

from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor
from torch.linalg import cross
from torch.nn import functional

from gnrl.compiler import solve_positive_definite
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import compute_dof_positions
from gnrl.robot.jacobian import DenseJacobian, DofVector, Jacobian, RowVector, TreeJacobian
from gnrl.robot.kinematics import compose_transforms, compute_body_poses, compute_dof_transforms
from gnrl.robot.robot import Robot

MAX_DENSE_DOFS = 40
"""Up to this many dofs, `DenseJacobian` is faster than `TreeJacobian`."""
MAX_STEP_DISPLACEMENT = 2.0
"""In radians or meters. With more motion in one step, explicit Coriolis terms gain energy without bound."""


class RigidBodies:
    """The kinematics and rigid-body terms of a batch of configurations.

    Each body has six Jacobian rows: angular and then linear velocity, at its center of mass and along its
    principal axes. Its inertia is diagonal in that frame, so the mass matrix is a weighted sum over rows.

    Args:
        robot: The description.
        qpos: Joint positions.
        inertia_factors: Multipliers of the inertia of each row.

    Attributes:
        axes: [batch, body, 3, 3]: the principal axes, as rows, in the world frame.
        centres: [batch, body, 1, 3]: the centers of mass, in meters.
        screws: [batch, dof, 6]: the spatial velocity for a unit velocity of each dof, about `origin`.
        wrenches: [batch, row, 6]: the spatial force for a unit force on each row, about `origin`.
        rows: The operator for products with `jacobian`.
    """

    def __init__(
        self, robot: Robot, qpos: Float[Tensor, "batch nq"], inertia_factors: RowVector | None = None
    ) -> None:
        tree = KinematicTree.get_or_build(robot, qpos)
        self.tree = tree
        self.row_inertia = tree.row_inertia if inertia_factors is None else tree.row_inertia * inertia_factors
        self.qpos = qpos
        self.transforms = compute_dof_transforms(tree, qpos)
        self.axes, self.centres = compute_body_poses(tree, self.transforms).split([3, 1], 2)
        # Moments about a point on the robot keep their precision far from the world's origin.
        self.origin = self.centres[:, :1].detach()
        joint_frames = compose_transforms(self.transforms[:, :, :-1], tree.screws)
        angular, linear, anchors = joint_frames.permute(1, 3, 2, 0)
        self.screws = torch.cat([angular, cross(anchors - self.origin[:, 0], angular) + linear], -1)
        torques = functional.pad(self.axes, (0, 3))
        self.wrenches = torch.cat([torques, self._compute_unit_wrenches(self.centres, self.axes)], 2).flatten(
            1, 2
        )
        self.rows: DenseJacobian | TreeJacobian
        if robot.topology.nv <= MAX_DENSE_DOFS:
            self.rows = DenseJacobian(self.jacobian)
        else:
            self.rows = TreeJacobian(tree, self.wrenches.unflatten(1, (-1, 6)), self.screws)

    @cached_property
    def jacobian(self) -> Jacobian:
        """The dense Jacobian of the bodies' rows."""
        return ((self.screws @ self.wrenches.mT) * self.tree.row_dof_mask).mT

    def _compute_unit_wrenches(
        self, points: Tensor, directions: Tensor
    ) -> Float[Tensor, "batch entity direction 6"]:
        return torch.cat([cross(points - self.origin, directions), directions], -1)

    def compute_relative_jacobian(
        self,
        points: Float[Tensor, "batch pair 3"],
        directions: Tensor,
        dof_signs: Float[Tensor, "*batch pair dof"],
    ) -> Float[Tensor, "batch pair direction dof"]:
        """Return the Jacobian of the relative velocity of pairs of bodies.

        Args:
            points: Where the velocity is measured, in the world frame.
            directions: [batch, pair, direction, 3]: the unit vectors along which it is measured.
            dof_signs: From `KinematicTree.get_relative_dof_signs`.
        """
        wrenches = self._compute_unit_wrenches(points[:, None], directions.transpose(1, 2))
        columns = (self.screws @ wrenches.flatten(1, 2).mT).unflatten(2, wrenches.shape[1:3])
        return (columns * dof_signs.mT[..., None, :]).transpose(1, 3)

    @cached_property
    def angles(self) -> DofVector:
        """The position of each dof, in radians or meters."""
        return compute_dof_positions(self.tree, self.qpos)

    @cached_property
    def gravity(self) -> Float[Tensor, "batch body 3"]:
        """The uncompensated gravity in each body's principal frame, in m/s²."""
        return (self.axes * self.tree.effective_gravity[:, :, None]).sum(-1)

    def compute_gravity_force(self) -> DofVector:
        """Return the joint forces of gravity plus gravity compensation."""
        return self.rows.apply_transpose(self._compute_weight_rows(self.gravity))

    def compute_gravcomp_force(self) -> DofVector:
        """Return the joint forces of gravity compensation alone: MuJoCo's `qfrc_gravcomp`."""
        return self.rows.apply_transpose(self._compute_weight_rows(self.gravity - self._local_gravity))

    @cached_property
    def _local_gravity(self) -> Float[Tensor, "batch body 3"]:
        return (self.axes * self.tree.robot.gravity[:, None, None]).sum(-1)

    def _compute_weight_rows(self, acceleration: Float[Tensor, "batch body 3"]) -> RowVector:
        """Return each body's mass times `acceleration`, and the torque of off-center gravity compensation."""
        rows = self.row_inertia * functional.pad(acceleration, (3, 0)).flatten(1)
        if self.tree.has_gravcomp_offset:
            return rows + self._compute_gravcomp_torque_rows()
        return rows

    def _compute_gravcomp_torque_rows(self) -> RowVector:
        mass = self.row_inertia.unflatten(1, (-1, 6))[..., 3:]
        torque = mass * cross(self._local_gravity, self.tree.robot.gravcomp_offset)
        return functional.pad(torque, (0, 3)).flatten(1)

    def compute_twists(self, qvel: DofVector) -> Float[Tensor, "batch body 6"]:
        """Return each body's angular and linear velocity in its principal frame."""
        return self.rows.apply(qvel[:, None])[:, 0].unflatten(1, (-1, 6))

    def compute_mass_matrix(self) -> Float[Tensor, "batch dof dof"]:
        """Return MuJoCo's `M`, armature included."""
        return self.rows.compute_weighted_gram(self.row_inertia) + self.tree.robot.armature.diag_embed()

    def compute_bias_force(self, qvel: DofVector) -> DofVector:
        """Return the gravity, Coriolis and centrifugal terms: MuJoCo's `qfrc_bias` minus `qfrc_gravcomp`."""
        return self.rows.apply_transpose(self.compute_bias_rows(qvel))

    def compute_bias_rows(self, qvel: DofVector) -> RowVector:
        """Return the bias force on each row, before the projection onto the dofs."""
        tree = self.tree
        motions = self.screws * qvel[..., None]
        axis_angular, axis_linear = (tree.axis_dof_mask @ motions).split(3, -1)
        angular, linear = motions.split(3, -1)
        screw_rates = torch.cat(
            [cross(axis_angular, angular), cross(axis_angular, linear) + cross(axis_linear, angular)], -1
        )
        spatial_accelerations = (tree.body_dof_mask[:-1] @ screw_rates)[:, :, None]
        accelerations = (self.wrenches.unflatten(1, (-1, 6)) * spatial_accelerations).sum(-1)
        accelerations = (accelerations - functional.pad(self.gravity, (3, 0))).flatten(1)
        twists = self.compute_twists(qvel).unflatten(2, (2, 3))
        gyroscopic = cross(twists[:, :, :1], self.row_inertia.unflatten(1, (-1, 2, 3)) * twists).flatten(1)
        rows = torch.addcmul(gyroscopic, self.row_inertia, accelerations)
        if tree.has_gravcomp_offset:
            return rows - self._compute_gravcomp_torque_rows()
        return rows


def solve_mass_matrix(matrix: Float[Tensor, "batch dof dof"], right_side: Tensor) -> Tensor:
    """Solve `matrix @ x = right_side`. A singular sample gives non-finite values and does not raise."""
    return solve_positive_definite(matrix, right_side)
