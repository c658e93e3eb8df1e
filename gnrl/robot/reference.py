"""Rigid-body terms in the reference pose, which approximate those of other poses."""

from functools import cached_property

import torch
from torch import Tensor

from gnrl.robot.cache import KinematicTree, RobotCache
from gnrl.robot.couplings import compute_couplings
from gnrl.robot.rigid import RigidBodies, solve_mass_matrix
from gnrl.robot.robot import Robot

MAX_CONDITION_NUMBER = 1e6
"""At this condition number, a float32 solve has an error of about 1%."""


def get_reference_qpos(robot: Robot, like: Tensor) -> Tensor:
    """Return the reference `qpos` as [batch, nq]. The batch size is 1 unless `robot` is batched."""
    tree = KinematicTree.get_or_build(robot, like)
    qpos = like.new_zeros(max(map(len, tree.robot.tensors().values())), robot.topology.nq)
    qpos[:, tree.dof_qpos] = tree.robot.reference
    qpos[:, tree.ball_qpos[:, 0]] = 1
    return qpos


class ReferencePoseCache(RobotCache):
    """The actuator and coupling Jacobians and the inverse mass matrix in the reference pose."""

    @torch.no_grad()
    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        bodies = RigidBodies(robot, get_reference_qpos(robot, like))
        self.coupling_rows = compute_couplings(robot, bodies)[1]
        self.actuator_rows = self.robot.gear + self.robot.body_gear @ bodies.jacobian
        self.actuator_rows += self.robot.coupling_gear @ self.coupling_rows
        matrix = bodies.compute_mass_matrix().double()
        self.mass_matrix = matrix
        # Joint axes that are parallel in this pose would make the matrix singular.
        matrix = matrix + 1e-6 * matrix.diagonal(dim1=1, dim2=2).diag_embed()
        self.inverse_mass_matrix = solve_mass_matrix(
            matrix, torch.eye(self.topology.nv).to(matrix).expand_as(matrix)
        ).to(like)

    @cached_property
    def needs_double(self) -> bool:
        """Whether solves need float64. A chain's condition number grows with its length to the fourth."""
        scales = self.mass_matrix[0].diagonal().rsqrt()
        eigenvalues = torch.linalg.eigvalsh(self.mass_matrix[0] * scales * scales[:, None])
        return bool(eigenvalues[0] * MAX_CONDITION_NUMBER < eigenvalues[-1])

    def compute_inverse_mass(self, rows: Tensor) -> Tensor:
        """Return `J M⁻¹ Jᵀ` for each of `rows`: the inverse of its effective mass."""
        return (rows @ self.inverse_mass_matrix * rows).sum(-1)
