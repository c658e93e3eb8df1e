"""The symmetries of the dynamics with respect to `qpos`."""

import torch
from torch import Tensor

from gnrl.robot.cache import KinematicTree, RobotCache
from gnrl.robot.coordinates import get_ball_quaternions
from gnrl.robot.robot import Robot
from gnrl.robot.topology import FREE_JOINT_KINDS, WORLD


class PositionKinds(RobotCache):
    """Partitions the indices of `qpos`, except those of quaternions, by their symmetry.

    Attributes:
        raw: Entries with no symmetry.
        circular: Hinge angles in which the dynamics are periodic.
        planar_translation: Horizontal positions of a floating root, on which the dynamics do not depend.
    """

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        topology = self.topology
        robot = self.robot
        raw: list[int] = []
        circular: list[int] = []
        planar_translation: list[int] = []
        # A spring, servo, tendon or equality makes the dynamics aperiodic in a hinge's angle.
        is_constrained = (robot.stiffness[0] != 0) | robot.coupling_weights[0].any(0)
        is_constrained |= (robot.gear[0] * robot.force_law[0, :, 2:3]).any(0)
        # Obstacles, tendons to the world and other trees all break the translation symmetry.
        world_shapes = [
            shape
            for shape, body in zip(topology.geom_shape, topology.geom_body, strict=True)
            if body == WORLD
        ]
        is_isolated = world_shapes in ([], ["plane"]) and topology.body_parent.count(WORLD) == 1
        is_isolated = is_isolated and all(WORLD not in pair for pair in topology.span_bodies)
        for dof, kind in enumerate(topology.dof_kind):
            is_free = robot.limits[0, dof].isinf().all() and not is_constrained[dof]
            is_root = topology.body_parent[topology.dof_body[dof]] == WORLD
            is_horizontal = robot.axis[0, dof, 2].abs() < 1e-6
            if kind == "hinge" and is_free:
                circular.append(topology.dof_qpos[dof])
            elif kind == "slide" and is_free and is_root and is_horizontal and is_isolated:
                planar_translation.append(topology.dof_qpos[dof])
            elif kind != "ball":
                raw.append(topology.dof_qpos[dof])
        self.raw = self.make_index_tensor(raw)
        self.circular = self.make_index_tensor(circular)
        self.planar_translation = self.make_index_tensor(planar_translation)


def compute_position_features(robot: Robot, qpos: Tensor) -> Tensor:
    """Return [*batch, feature] network inputs that are equal for all `qpos` with the same dynamics."""
    kinds = PositionKinds.get_or_build(robot, qpos)
    tree = KinematicTree.get_or_build(robot, qpos)
    circular = qpos[..., kinds.circular]
    parts = [qpos[..., kinds.raw], circular.sin(), circular.cos()]
    if len(tree.ball_dofs):
        quaternions = get_ball_quaternions(tree, qpos)
        parts.append((quaternions[..., None] * quaternions[..., None, :]).flatten(-3))
    return torch.cat(parts, -1)


def is_free_floating(robot: Robot) -> bool:
    """Return whether `robot` is one tree on a free joint, with no obstacle, tether or slope to orient it."""
    like = torch.zeros(1)
    plane_normals = robot.geom_pose[[shape == "plane" for shape in robot.topology.geom_shape]][..., 2]
    return (
        robot.topology.joint_kind[:4] == FREE_JOINT_KINDS
        and PositionKinds.get_or_build(robot, like).planar_translation.tolist() == [0, 1]
        and bool(torch.cat([plane_normals, robot.gravity[None]])[:, :2].abs().max() < 1e-6)
        and torch.equal(KinematicTree.get_or_build(robot, like).robot.axis[0, :6], torch.eye(3).repeat(2, 1))
    )
