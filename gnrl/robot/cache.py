"""Constants derived from a robot, built once for each dtype and device."""

from operator import attrgetter
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from gnrl.robot.robot import Robot, get_parameter_shapes
from gnrl.robot.topology import WORLD

TENSORS = "tensors"
"""The key of a robot's own tensors in `Robot.derived`."""
get_tensor_version = attrgetter("_version")
"""Returns the count of in-place edits, which has no public accessor. Values cannot be traced."""


class RobotCache:
    """The base class of per-robot constants. Subclasses compute them in `__init__`.

    Args:
        robot: The description.
        like: A tensor with the dtype and device of the constants.
    """

    def __init__(self, robot: Robot, like: Tensor) -> None:
        self.topology = robot.topology
        self.dtype = like.dtype
        self.device = like.device
        shapes = get_parameter_shapes(robot.topology)
        self.robot = robot.replace(
            **{
                name: (tensor if tensor.ndim > len(shapes[name]) else tensor[None]).to(like)
                for name, tensor in robot.tensors().items()
            }
        )
        """The robot with a batch axis on every tensor, of length 1 where it is shared."""

    @classmethod
    def get_or_build(cls, robot: Robot, like: Tensor) -> Self:
        """Return the cached instance for `robot`, and rebuild it after an in-place edit of a tensor."""
        if TENSORS not in robot.derived:
            tensors = list(robot.tensors().values())
            # An inference tensor has no version counter.
            robot.derived[TENSORS] = tensors, [tensor for tensor in tensors if not tensor.is_inference()]
        tensors, versioned = robot.derived[TENSORS]
        # Constants with an autograd graph are valid for only one backward pass.
        if any(map(attrgetter("requires_grad"), tensors)):
            return cls(robot, like)
        key = (cls, like.dtype, like.device)
        versions = list(map(get_tensor_version, versioned))
        if key not in robot.derived or robot.derived[key][0] != versions:
            with torch.inference_mode(False):
                robot.derived[key] = (versions, cls(robot, like))
        return robot.derived[key][1]

    def make_index_tensor(self, values: object) -> Tensor:
        """Return `values` as an int64 tensor on the cache's device."""
        return torch.tensor(values, dtype=torch.long, device=self.device)

    def make_mask(self, values: object) -> Tensor:
        """Return `values` as a bool tensor on the cache's device."""
        return torch.tensor(values, dtype=torch.bool, device=self.device)

    def make_float_tensor(self, values: object) -> Tensor:
        """Return `values` as a tensor with the cache's dtype and device."""
        return torch.tensor(values, dtype=self.dtype, device=self.device)

    def get_transform_indices(self, bodies: tuple[int, ...] | list[int]) -> Tensor:
        """Return the index of each of `bodies` in `compute_dof_transforms`. The world's is the last."""
        last_dofs = self.make_index_tensor([self.topology.last_dof[body] for body in bodies])
        return last_dofs % (self.topology.nv + 1)


class KinematicTree(RobotCache):
    """The kinematic tree as masks and indices, so that no computation loops over bodies."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        topology = self.topology
        robot = self.robot
        dof_count = topology.nv
        self.is_slide = self.make_mask([kind == "slide" for kind in topology.dof_kind])
        self.dof_qpos = self.make_index_tensor(topology.dof_qpos)
        balls = [dof for dof, kind in enumerate(topology.dof_kind) if kind == "ball"]
        self.ball_dofs = self.make_index_tensor(balls).view(-1, 3)
        self.ball_qpos = self.dof_qpos[self.ball_dofs[:, :1]] + self.make_index_tensor([-1, 0, 1, 2])

        parents = self.make_index_tensor([*topology.dof_parent, WORLD]) % (dof_count + 1)
        ancestors = torch.eye(dof_count + 1, dtype=torch.bool, device=self.device)
        self.pointer_jumps = []
        """For each round k of pointer jumping, each dof's ancestor at distance 2^k."""
        while (parents != dof_count).any():
            self.pointer_jumps.append(parents)
            ancestors = ancestors | ancestors[parents]
            parents = parents[parents]
        moved_by = ancestors[:, :dof_count].to(self.dtype)
        self.half_ancestors = moved_by[:-1] - torch.eye(dof_count).to(moved_by) / 2
        """[dof, dof]: 1 where the column is an ancestor of the row, and 0.5 on the diagonal."""
        self.body_transform_indices = self.get_transform_indices(list(range(len(topology.bodies))))
        self.body_dof_mask = moved_by[functional.pad(self.body_transform_indices, (0, 1), value=dof_count)]
        """[body + 1, dof]: whether the dof moves the body. The last row is the world."""
        self.row_dof_mask = self.body_dof_mask[:-1].T.repeat_interleave(6, 1)
        last_dof_by_joint = {joint: dof for dof, joint in enumerate(topology.dof_joint)}
        self.axis_dof_mask = moved_by[
            self.make_index_tensor([last_dof_by_joint[joint] for joint in topology.dof_joint])
        ]
        """[dof, dof]: whether the column moves the axis of the row."""

        axis, anchor = torch.broadcast_tensors(robot.axis, robot.anchor)
        rotation_axis = axis * ~self.is_slide[:, None]
        moment = torch.linalg.cross(anchor, rotation_axis) + axis * self.is_slide[:, None]
        identity = torch.eye(4, dtype=self.dtype, device=self.device)
        skew = torch.linalg.cross(identity[None, None, :3, :3], rotation_axis[:, :, None])
        twists = functional.pad(torch.cat([skew, moment[..., None]], -1), (0, 0, 0, 1, 0, 1))
        self.ball_twists = move_batch_last(twists)[:, :, self.ball_dofs]
        twists = twists * self.make_float_tensor(
            [kind != "ball" for kind in (*topology.dof_kind, "world")]
        ).view(-1, 1, 1)
        self.identity = identity[:, :, None, None]
        self.twists = move_batch_last(twists)
        self.twists_squared = move_batch_last(twists @ twists)
        # The padded tensors have a last entry for the world.
        self.padded_qpos = functional.pad(self.dof_qpos, (0, 1))
        self.padded_reference = functional.pad(robot.reference, (0, 1)).T
        self.padded_is_slide = functional.pad(self.is_slide, (0, 1))[:, None]
        self.body_pose = to_homogeneous(robot.body_pose)

        self.effective_gravity = robot.gravity[:, None] * (1 - robot.lift[..., None])
        self.has_gravcomp_offset = bool(robot.gravcomp_offset.any())
        inertia, mass = torch.broadcast_tensors(robot.inertia, robot.mass[..., None])
        self.row_inertia = torch.cat([inertia, mass], -1).flatten(1)
        """[batch, 6 body]: the three moments and the mass three times, in each body's principal frame."""
        self.screws = move_batch_last(
            functional.pad(torch.stack([rotation_axis, axis - rotation_axis, anchor], -1), (0, 0, 0, 1))
            + identity[:, 3:] * identity[2, :3]
        )
        """Columns: the rotation axis, the translation axis, and the anchor as a point."""

    def get_relative_dof_signs(self, bodies: Tensor) -> Tensor:
        """Return [pair, dof]: 1 where a dof moves only a pair's second body, and -1 only its first."""
        return self.body_dof_mask[bodies[..., 1]] - self.body_dof_mask[bodies[..., 0]]


def move_batch_last(matrices: Tensor) -> Tensor:
    """Permute [batch, entity, row, column] to [row, column, entity, batch], which vectorizes better."""
    return matrices.permute(2, 3, 1, 0).contiguous()


def to_homogeneous(poses: Tensor) -> Tensor:
    """Convert [batch, entity, 3, 4] poses to [4, 4, entity, batch] homogeneous transforms."""
    last_row = poses.new_tensor([0, 0, 0, 1]).expand(*poses.shape[:2], 1, 4)
    return move_batch_last(torch.cat([poses, last_row], -2))
