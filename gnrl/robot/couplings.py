"""The lengths and Jacobians of tendons and equality constraints."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from gnrl.robot.cache import KinematicTree, RobotCache, move_batch_last
from gnrl.robot.coordinates import compute_safe_norm
from gnrl.robot.kinematics import apply_transforms
from gnrl.robot.rigid import RigidBodies
from gnrl.robot.robot import Robot


class SpanCache(RobotCache):
    """The endpoints of the spans: the straight segments of spatial tendons and equalities."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        tree = KinematicTree.get_or_build(robot, like)
        topology = self.topology
        robot = self.robot
        self.coupling = self.make_index_tensor(topology.span_coupling)
        self.dof_signs = tree.get_relative_dof_signs(self.make_index_tensor(topology.span_bodies).view(-1, 2))
        self.start_transform_indices = self.get_transform_indices(
            [first for first, _ in topology.span_bodies]
        )
        self.end_transform_indices = self.get_transform_indices(
            [second for _, second in topology.span_bodies]
        )
        points = functional.pad(robot.span_points, (0, 1), value=1)
        columns = torch.broadcast_tensors(points[:, :, 0], functional.pad(robot.span_axis, (0, 1)))
        self.start_and_axis = move_batch_last(torch.stack(columns, -1))
        self.end = move_batch_last(points[:, :, 1, :, None])
        self.is_euclidean = (robot.span_axis == 0).all(-1, keepdim=True)


def compute_couplings(
    robot: Robot, bodies: RigidBodies
) -> tuple[Float[Tensor, "batch coupling"], Float[Tensor, "batch coupling dof"]]:
    """Return each coupling's length and its Jacobian in the configuration of `bodies`."""
    spans = SpanCache.get_or_build(robot, bodies.qpos)
    jacobian = spans.robot.coupling_weights.expand(len(bodies.qpos), -1, -1)
    lengths = (jacobian * bodies.angles[:, None]).sum(-1)
    if not len(spans.coupling):
        return lengths, jacobian
    start_and_axis = apply_transforms(bodies.transforms, spans.start_transform_indices, spans.start_and_axis)
    start, axis = start_and_axis.permute(1, 3, 2, 0)
    (end,) = apply_transforms(bodies.transforms, spans.end_transform_indices, spans.end).permute(1, 3, 2, 0)
    offset = end - start
    direction = torch.where(spans.is_euclidean, offset / compute_safe_norm(offset), axis)
    span_jacobian = bodies.compute_relative_jacobian(end, direction[:, :, None], spans.dof_signs)[:, :, 0]
    span_lengths = (offset * direction).sum(-1)
    return lengths.index_add(1, spans.coupling, span_lengths), jacobian.index_add(
        1, spans.coupling, span_jacobian
    )
