"""A robot's description: a topology, and tensors that may each have a leading batch axis."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.robot.source import RobotSource
from gnrl.robot.topology import Topology

ROBOT_PARAM_PREFIX = "robot_"
"""A task parameter named `robot_gear` is that episode's value of the robot's `gear`, and so on."""


@dataclass(frozen=True, eq=False)
class Robot:
    """Geometry is in world coordinates, with every joint at its `reference`. Units are SI.

    A pose is a rotation matrix with the position as a fourth column.
    """

    name: str
    topology: Topology
    mass: Float[Tensor, "*batch body"]
    inertia: Float[Tensor, "*batch body 3"]
    """Principal moments."""
    body_pose: Float[Tensor, "*batch body 3 4"]
    """Principal axes, at the center of mass."""
    lift: Float[Tensor, "*batch body"]
    """The fraction of each body's weight that is compensated: MuJoCo's `gravcomp`."""
    axis: Float[Tensor, "*batch dof 3"]
    anchor: Float[Tensor, "*batch dof 3"]
    reference: Float[Tensor, "*batch dof"]
    limits: Float[Tensor, "*batch dof 2"]
    """Where the limit forces begin: the joint's range, minus its margin. Infinite where it has none."""
    armature: Float[Tensor, "*batch dof"]
    damping: Float[Tensor, "*batch dof"]
    stiffness: Float[Tensor, "*batch dof"]
    spring_reference: Float[Tensor, "*batch dof"]
    gear: Float[Tensor, "*batch actuator dof"]
    """Joint force for one unit of the actuator's force."""
    body_gear: Float[Tensor, "*batch actuator row"]
    """The same for a thruster: torque and force on each body, in its principal axes."""
    coupling_gear: Float[Tensor, "*batch actuator coupling"]
    """The same for the tension in a tendon that runs through sites."""
    force_law: Float[Tensor, "*batch actuator 4"]
    """An actuator's force is the dot product of these with (signal, 1, length, velocity)."""
    force_range: Float[Tensor, "*batch actuator 2"]
    control_range: Float[Tensor, "*batch actuator 2"]
    act_law: Float[Tensor, "*batch act 2"]
    """`gain` and `decay` in `d act / dt = gain · control - decay · act`."""
    act_range: Float[Tensor, "*batch act 2"]
    coupling_weights: Float[Tensor, "*batch coupling dof"]
    """A coupling's length is the dot product of these with the joint positions, plus its spans."""
    coupling_limits: Float[Tensor, "*batch coupling 2"]
    """For an equality, both are its target length."""
    coupling_slack: Float[Tensor, "*batch coupling 2"]
    """The lengths between which a tendon's spring exerts no force."""
    coupling_stiffness: Float[Tensor, "*batch coupling"]
    coupling_damping: Float[Tensor, "*batch coupling"]
    span_points: Float[Tensor, "*batch span 2 3"]
    span_axis: Float[Tensor, "*batch span 3"]
    """The direction on the first body along which the span is measured. Zero means Euclidean distance."""
    geom_pose: Float[Tensor, "*batch geom 3 4"]
    geom_size: Float[Tensor, "*batch geom 3"]
    """As in MuJoCo: a capsule has its radius and half length, along z. A mesh has its bounding box's."""
    geom_margin: Float[Tensor, "*batch geom"]
    """How far outside its surface a geom's contacts begin."""
    vertices: Float[Tensor, "*batch vertex 3"]
    """The outermost points of meshes, in their geoms' frames."""
    terrain: Float[Tensor, "*batch y x"]
    """A height field's grid, as fractions of its height."""
    frame_pose: Float[Tensor, "*batch frame 3 4"]
    gravity: Float[Tensor, "*batch 3"]
    gravcomp_offset: Float[Tensor, "*batch body 3"]
    """The point at which gravity compensation acts, in the body's principal frame, times `lift`."""
    joint_force_range: Float[Tensor, "*batch dof 2"]
    """Limits on the sum of the actuators' forces on each dof. Infinite where `force_range` implies them."""
    actuator_gravcomp: Float[Tensor, "*batch dof"]
    """1 where gravity compensation counts towards `joint_force_range`, and otherwise 0."""
    servo_period: Float[Tensor, "*batch actuator"]
    """The length of a full turn for a position servo on a ball joint, whose error wraps. Otherwise 0."""
    act_lead_time: Float[Tensor, "*batch act"]
    """Seconds by which each `act` is advanced before it sets the force: MuJoCo's `actearly`."""
    pair_margin: Float[Tensor, "*batch pair"]
    """What each of `geom_pairs` adds to the sum of its two `geom_margin` values."""
    source: RobotSource | None = None
    """The file that `gnrl_envs.load_robot` read. It affects neither the dynamics nor `equals`."""
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """The cache of `RobotCache`."""

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"derived": {}}

    @property
    def floor_height(self) -> float:
        """The height of the lowest horizontal plane in meters, or 0 if there is none."""
        poses = self.geom_pose[..., [shape == "plane" for shape in self.topology.geom_shape], :, :]
        return min(poses[..., 2, 3][poses[..., 2, 2] > 0.999].tolist(), default=0.0)

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensor fields by name."""
        return {name: getattr(self, name) for name in PARAMETER_NAMES}

    def replace(self, **changes: Any) -> Robot:
        """Return a copy with the fields in `changes` replaced, and an empty cache."""
        return replace(self, **changes)

    def apply_overrides(self, params: Mapping[str, Any]) -> Robot | None:
        """Return a copy with the `robot_*` entries of the task's `params`, or None if there are none."""
        changes = extract_robot_overrides(params)
        return self.replace(**changes) if changes else None

    def equals(self, other: Robot) -> bool:
        """Return whether the topology and all tensor values are equal. The names may differ."""
        return self.topology == other.topology and all(
            torch.equal(getattr(self, name), getattr(other, name)) for name in PARAMETER_NAMES
        )

    def shares_dynamics_with(self, other: Robot) -> bool:
        """Return whether `other` has the same tensor objects, except `frame_pose`, which affects no force."""
        return all(
            getattr(self, name) is getattr(other, name) for name in PARAMETER_NAMES if name != "frame_pose"
        )

    def controls(self, action: Tensor) -> Tensor:
        """Map `action` [*batch, actuator] from [-1, 1] to `control_range`."""
        low, high = self.control_range.to(action).unbind(-1)
        return torch.addcmul((high + low) / 2, (high - low) / 2, action)


def get_parameter_shapes(topology: Topology) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of a robot's tensors, without a batch axis."""
    body = len(topology.bodies)
    dof = topology.nv
    geom = len(topology.geom_body)
    actuator = topology.nu
    coupling = len(topology.couplings)
    span = len(topology.span_coupling)
    per_dof = ("reference", "armature", "damping", "stiffness", "spring_reference")
    return {
        "mass": (body,),
        "lift": (body,),
        "inertia": (body, 3),
        "body_pose": (body, 3, 4),
        "axis": (dof, 3),
        "anchor": (dof, 3),
        "limits": (dof, 2),
        **dict.fromkeys(per_dof, (dof,)),
        "gear": (actuator, dof),
        "body_gear": (actuator, 6 * body),
        "coupling_gear": (actuator, coupling),
        "force_law": (actuator, 4),
        **dict.fromkeys(("force_range", "control_range"), (actuator, 2)),
        **dict.fromkeys(("act_law", "act_range"), (topology.na, 2)),
        "coupling_weights": (coupling, dof),
        **dict.fromkeys(("coupling_limits", "coupling_slack"), (coupling, 2)),
        **dict.fromkeys(("coupling_stiffness", "coupling_damping"), (coupling,)),
        "span_points": (span, 2, 3),
        "span_axis": (span, 3),
        "geom_pose": (geom, 3, 4),
        "geom_size": (geom, 3),
        "geom_margin": (geom,),
        "vertices": (len(topology.vertex_geom), 3),
        "terrain": topology.terrain_shape,
        "frame_pose": (len(topology.frames), 3, 4),
        "gravity": (3,),
        "gravcomp_offset": (body, 3),
        "joint_force_range": (dof, 2),
        "actuator_gravcomp": (dof,),
        "servo_period": (actuator,),
        "act_lead_time": (topology.na,),
        "pair_margin": (len(topology.geom_pairs),),
    }


def make_default_parameters(topology: Topology) -> dict[str, Tensor]:
    """Return float64 zeros, except that all ranges are infinite and each actuator's force is its control."""
    return {name: make_blank_parameter(name, shape) for name, shape in get_parameter_shapes(topology).items()}


def make_blank_parameter(name: str, shape: tuple[int, ...]) -> Tensor:
    """Return the entry of `make_default_parameters` for the tensor `name`, which has `shape`."""
    tensor = torch.zeros(shape, dtype=torch.float64)
    if name in ("limits", "force_range", "joint_force_range", "act_range", "coupling_limits"):
        tensor[:] = torch.tensor([-torch.inf, torch.inf])
    if name == "force_law":
        tensor[:, 0] = 1
    return tensor


def extract_robot_overrides(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `robot_*` entries of a task's `params`, keyed by the field names of `Robot`."""
    return {
        name: params[ROBOT_PARAM_PREFIX + name]
        for name in PARAMETER_NAMES
        if ROBOT_PARAM_PREFIX + name in params
    }


PARAMETER_NAMES = tuple(
    item.name for item in fields(Robot) if item.name not in ("name", "topology", "source", "derived")
)
"""The names of the tensor fields of `Robot`."""
