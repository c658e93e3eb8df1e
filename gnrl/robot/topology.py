"""A robot's parts and their connections. Robots that differ only in parameters have equal topologies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

JointKind = Literal["hinge", "slide", "ball"]
FrameKind = Literal["body", "inertial", "geom", "site"]
CouplingKind = Literal["tendon", "equality"]
WORLD = -1
"""The body index of the world."""
GROUND_SHAPES = ("plane", "hfield")
"""The geom types that can be the ground."""
FREE_JOINT_KINDS: tuple[JointKind, ...] = ("slide", "slide", "slide", "ball")
"""The joints that represent a free joint."""


@dataclass(frozen=True)
class Topology:
    """Parents come before their children, and a body's joints apply in order.

    Every body has a joint: welded ones are merged into their parents and remain as frames.
    A free joint is three slides and a ball, which keeps MuJoCo's `qpos` and `qvel`.
    """

    bodies: tuple[str, ...]
    body_parent: tuple[int, ...]
    joints: tuple[str, ...]
    joint_kind: tuple[JointKind, ...]
    joint_body: tuple[int, ...]
    actuators: tuple[str, ...] = ()
    stateful: tuple[int, ...] = ()
    """The actuators that have an entry in `act`."""
    couplings: tuple[str, ...] = ()
    """Lengths that couple dofs: a tendon's length, or one component of an equality's error."""
    coupling_kind: tuple[CouplingKind, ...] = ()
    coupling_bodies: tuple[tuple[int, int], ...] = ()
    span_coupling: tuple[int, ...] = ()
    """A span is the segment between points on two bodies, and adds to the length of this coupling."""
    span_bodies: tuple[tuple[int, int], ...] = ()
    geom_shape: tuple[str, ...] = ()
    geom_body: tuple[int, ...] = ()
    geom_pairs: tuple[tuple[int, int], ...] = ()
    """Geoms that can touch each other. A plane or height field comes first."""
    vertex_geom: tuple[int, ...] = ()
    """The mesh that each of the robot's `vertices` belongs to."""
    terrain_shape: tuple[int, int] = (0, 0)
    frames: tuple[tuple[FrameKind, str], ...] = ()
    frame_body: tuple[int, ...] = ()

    @property
    def nq(self) -> int:
        """The length of `qpos`."""
        return self.nv + self.joint_kind.count("ball")

    @property
    def nv(self) -> int:
        """The length of `qvel`: the number of dofs."""
        return len(self.dof_joint)

    @property
    def nu(self) -> int:
        """The number of actuators."""
        return len(self.actuators)

    @property
    def na(self) -> int:
        """The length of `act`: the number of stateful actuators."""
        return len(self.stateful)

    @cached_property
    def floor_geoms(self) -> tuple[int, ...]:
        """The geoms that can collide with a plane or a height field."""
        return tuple(
            sorted({geom for other, geom in self.geom_pairs if self.geom_shape[other] in GROUND_SHAPES})
        )

    @cached_property
    def dof_joint(self) -> tuple[int, ...]:
        """The joint of each dof."""
        widths = [3 if kind == "ball" else 1 for kind in self.joint_kind]
        return tuple(joint for joint, width in enumerate(widths) for _ in range(width))

    @cached_property
    def dof_kind(self) -> tuple[JointKind, ...]:
        """The joint type of each dof."""
        return tuple(self.joint_kind[joint] for joint in self.dof_joint)

    @cached_property
    def dof_body(self) -> tuple[int, ...]:
        """The body of each dof."""
        return tuple(self.joint_body[joint] for joint in self.dof_joint)

    @cached_property
    def dof_qpos(self) -> tuple[int, ...]:
        """Each dof's index in `qpos`. Those of a ball joint are its quaternion's x, y and z."""
        return tuple(
            dof + self.joint_kind[: joint + 1].count("ball") for dof, joint in enumerate(self.dof_joint)
        )

    @cached_property
    def last_dof(self) -> dict[int, int]:
        """Each body's last dof, whose transform is the body's."""
        return {WORLD: WORLD} | {body: dof for dof, body in enumerate(self.dof_body)}

    @cached_property
    def dof_parent(self) -> tuple[int, ...]:
        """Each dof's predecessor in the kinematic tree, or `WORLD`."""
        return tuple(
            dof - 1 if dof and self.dof_body[dof - 1] == body else self.last_dof[self.body_parent[body]]
            for dof, body in enumerate(self.dof_body)
        )
