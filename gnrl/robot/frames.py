"""The poses and velocities of a robot's named frames, for use in reward functions."""

from collections.abc import Sequence
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor
from torch.linalg import cross

from gnrl.robot.cache import KinematicTree, RobotCache, to_homogeneous
from gnrl.robot.kinematics import apply_transforms, compose_transforms, compute_dof_transforms
from gnrl.robot.robot import Robot
from gnrl.robot.state import State
from gnrl.robot.topology import FrameKind

Vector = Float[Tensor, "*batch 3"]


class Frames:
    """Differentiable forward kinematics in world coordinates.

    Each instance computes the kinematics once, so use one instance for all queries about a state. A method
    that takes a name raises ValueError, listing the valid names, if the robot has no such part.

    Args:
        robot: The description.
        state: With any leading axes, which the results keep.
    """

    def __init__(self, robot: Robot, state: State) -> None:
        state = state.map(torch.as_tensor)
        self.robot = robot
        self.state = state
        self.tree = KinematicTree.get_or_build(robot, state.qpos)
        self._lookup = FrameLookup.get_or_build(robot, state.qpos)

    def position(self, kind: FrameKind, name: str) -> Vector:
        """Return the origin in meters. `kind` is "body", "geom", "site", or "inertial" (center of mass)."""
        return self._unflatten(self._compute_position(self._lookup.get_frame_index(kind, name)))

    def rotation(self, kind: FrameKind, name: str) -> Float[Tensor, "*batch 3 3"]:
        """Return the rotation matrix, whose columns are the frame's x, y and z axes."""
        axes = self._transform_frame(self._lookup.get_frame_index(kind, name), slice(0, 3))
        return self._unflatten(axes.permute(2, 0, 1))

    def velocity(self, kind: FrameKind, name: str) -> Vector:
        """Return the time derivative of `position`, in m/s."""
        frame = self._lookup.get_frame_index(kind, name)
        twist = self._twists[:, self.robot.topology.frame_body[frame]]
        return self._unflatten(
            _compute_point_velocity(self._compute_position(frame) - self._origin[:, 0], twist)
        )

    def angular_velocity(self, kind: FrameKind, name: str) -> Vector:
        """Return the frame's angular velocity, in rad/s."""
        body = self.robot.topology.frame_body[self._lookup.get_frame_index(kind, name)]
        return self._unflatten(self._twists[:, body, :3])

    def com(self, body: str | None = None) -> Vector:
        """Return the center of mass of the subtree of `body`, or of all moving bodies, in meters."""
        return self._unflatten((self._centers * self._lookup.get_mass_fractions(body)).sum(1))

    def com_velocity(self, body: str | None = None) -> Vector:
        """Return the time derivative of `com`, in m/s."""
        velocities = _compute_point_velocity(self._centers - self._origin, self._twists[:, :-1])
        return self._unflatten((velocities * self._lookup.get_mass_fractions(body)).sum(1))

    def joint_position(self, name: str) -> Float[Tensor, "*batch"]:
        """Return the position of a hinge in radians, or of a slide in meters."""
        return self.state.qpos[..., self.robot.topology.dof_qpos[self._lookup.get_dof_index(name)]]

    def joint_velocity(self, name: str) -> Float[Tensor, "*batch"]:
        """Return the velocity of a hinge in rad/s, or of a slide in m/s."""
        return self.state.qvel[..., self._lookup.get_dof_index(name)]

    def centres(self) -> Float[Tensor, "*batch body 3"]:
        """Return the center of mass of each of `topology.bodies`, in meters."""
        return self._unflatten(self._centers)

    def geom_poses(self) -> Float[Tensor, "*batch geom 3 4"]:
        """Return each geom's rotation matrix, with its position as a fourth column."""
        return self.compute_attached_poses(self.robot.topology.geom_body, self.tree.robot.geom_pose)

    def compute_attached_poses(
        self, bodies: Sequence[int], poses: Tensor
    ) -> Float[Tensor, "*batch entity 3 4"]:
        """Transform `poses` [1 or batch, entity, 3, 4], fixed to `bodies` in the reference pose."""
        transformed = apply_transforms(
            self._transforms, self.tree.get_transform_indices(list(bodies)), to_homogeneous(poses)
        )
        return self._unflatten(transformed.permute(3, 2, 0, 1))

    @cached_property
    def _transforms(self) -> Tensor:
        return compute_dof_transforms(self.tree, self.state.qpos.reshape(-1, self.robot.topology.nq))

    @cached_property
    def _centers(self) -> Float[Tensor, "batch body 3"]:
        transformed = apply_transforms(
            self._transforms, self.tree.body_transform_indices, self.tree.body_pose[:, 3:]
        )
        return transformed[:, 0].permute(2, 1, 0)

    @cached_property
    def _screws(self) -> Float[Tensor, "3 batch dof 3"]:
        return compose_transforms(self._transforms[:, :, :-1], self.tree.screws).permute(1, 3, 2, 0)

    @cached_property
    def _origin(self) -> Float[Tensor, "batch 1 3"]:
        """Moments about a point on the robot keep their precision far from the world's origin."""
        return self._screws[2, :, :1].detach()

    @cached_property
    def _twists(self) -> Float[Tensor, "batch body+1 6"]:
        """Each body's angular velocity, and its linear velocity at `_origin`. The last is the world's."""
        angular, linear, anchors = self._screws
        screws = torch.cat([angular, cross(anchors - self._origin, angular) + linear], -1)
        return self.tree.body_dof_mask @ (screws * self.state.qvel.reshape(-1, self.robot.topology.nv, 1))

    def _compute_position(self, frame: int) -> Float[Tensor, "batch 3"]:
        return self._transform_frame(frame, slice(3, 4))[:, 0].T

    def _transform_frame(self, frame: int, columns: slice) -> Float[Tensor, "3 column batch"]:
        topology = self.robot.topology
        transform = self._transforms[:, :, topology.last_dof[topology.frame_body[frame]]]
        return compose_transforms(transform, self._lookup.frame_pose[:, columns, frame])

    def _unflatten(self, values: Tensor) -> Tensor:
        return values.reshape((*self.state.qpos.shape[:-1], *values.shape[1:]))


def _compute_point_velocity(offset: Tensor, twist: Tensor) -> Tensor:
    return twist[..., 3:] + cross(twist[..., :3], offset)


class FrameLookup(RobotCache):
    """Maps the names of frames, joints and subtrees to indices and constants."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        topology = self.topology
        self.frame_pose = to_homogeneous(self.robot.frame_pose)
        self._frames = {frame: index for index, frame in enumerate(topology.frames)}
        self._dofs = {
            topology.joints[joint]: dof
            for dof, joint in enumerate(topology.dof_joint)
            if topology.joint_kind[joint] != "ball"
        }
        self._subtrees = {name: index for index, name in enumerate(topology.bodies)}
        tree = KinematicTree.get_or_build(robot, like)
        # The row of each body marks the bodies that its last dof moves. The last row marks all of them.
        members = torch.cat(
            [tree.body_dof_mask[:-1, tree.body_transform_indices].T, like.new_ones(1, len(topology.bodies))]
        )
        masses = members[:, None] * self.robot.mass
        self._mass_fractions = (masses / masses.sum(-1, keepdim=True))[..., None]

    def get_frame_index(self, kind: FrameKind, name: str) -> int:
        """Return the index in `topology.frames`, or raise ValueError."""
        if (kind, name) in self._frames:
            return self._frames[kind, name]
        if kind not in ("body", "geom", "site", "inertial"):
            raise ValueError(f'There is no kind {kind!r}. Use "body", "geom", "site" or "inertial".')
        raise self._make_lookup_error(
            kind, name, [known for known_kind, known in self._frames if known_kind == kind]
        )

    def get_dof_index(self, name: str) -> int:
        """Return the dof of a hinge or slide joint, or raise ValueError."""
        if name not in self._dofs:
            raise self._make_lookup_error("hinge or slide", name, list(self._dofs))
        return self._dofs[name]

    def get_mass_fractions(self, body: str | None) -> Float[Tensor, "batch body 1"]:
        """Return each body's fraction of the mass of the subtree of `body`, or raise ValueError."""
        if body is not None and body not in self._subtrees:
            raise self._make_lookup_error("jointed body", body, list(self._subtrees))
        return self._mass_fractions[-1 if body is None else self._subtrees[body]]

    def _make_lookup_error(self, kind: str, name: str, known: list[str]) -> ValueError:
        return ValueError(f"{self.robot.name} has no {kind} {name!r}. It has: {', '.join(known) or 'none'}.")
