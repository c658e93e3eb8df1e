"""Identified physical parameters, and their application to a description."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property

import torch
from pydantic import NonNegativeInt, field_validator
from pydantic.dataclasses import dataclass
from torch import Tensor

from gnrl.config import STRICT_CONFIG
from gnrl.models.force.hardware import HardwareLaws
from gnrl.robot import Robot
from gnrl.robot.servos import PositionServos

PARAMETER_UNITS = {
    "mass": "kg",
    "inertia": "kg m²",  # The mean principal moment about the center of mass.
    "com_x": "m",  # The shift of the center of mass along each nominal principal axis.
    "com_y": "m",
    "com_z": "m",
    "armature": "{inertia}",
    "damping": "{force} s/{position}",
    "stiffness": "{force}/{position}",
    "friction": "{force}",
    "encoder_offset": "{position}",  # The reading minus the true position.
    "gain": "{force}/control",  # It also scales a servo's position feedback.
    "servo_damping": "{force} s/{position}",
    "force_bias": "{force}",
    "force_limit": "{force}",
    "delay": "s",
    "motor_friction": "1",  # Friction per unit of actuator force.
    "load_friction": "1",  # Friction per unit of gravity load.
    "stribeck_friction": "{force}",  # Additional friction at rest.
    "stribeck_velocity": "{position}/s",  # The speed at which that has decayed by a factor of e.
    "speed_droop": "{force} s/{position}",  # The decrease of the force limit with speed.
    "time_constant": "s",
    "backlash": "{position}",  # Half of the gap.
    "gear": "1",  # An entry of `Robot.gear`.
    "contact_friction": "1",  # A factor on the friction coefficient of all contacts.
    "observer_position": "1",  # The gain from the position error to the position.
    "observer_velocity": "1",  # The gain from the velocity error to the velocity.
    "observer_difference": "1",  # The gain from the position error per step to the velocity.
    "observer_disturbance": "{inertia}",  # The gain from the velocity correction per step to the force.
    "observer_time": "s",  # The time constant with which that force decays.
}
"""The unit of each kind of parameter. The fields depend on whether the joint is a hinge or a slide."""

ParameterValues = Mapping[str, Tensor]
"""For each kind, the [batch, body], [batch, dof], [batch, actuator] or [batch, 1] values."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class Parameter:
    """One identified constant."""

    kind: str
    """A key of `PARAMETER_UNITS`."""
    target: str
    """The name of its body, joint or actuator. Empty if it applies to the whole robot."""
    index: NonNegativeInt
    """The index of that body, dof or actuator."""
    unit: str
    nominal: float
    """The value in the description."""
    value: float
    lower: float
    """The lower end of the 90% confidence interval."""
    upper: float
    is_determined: bool
    """Whether the interval is at most half as wide as the prior's."""
    is_frozen: bool
    mjcf_value: float
    """The value in a fit that has only the laws that MJCF can express."""

    @field_validator("kind")
    @classmethod
    def _validate_kind(cls, kind: str) -> str:
        if kind not in PARAMETER_UNITS:
            raise ValueError(f"{kind!r} is not a kind of parameter")
        return kind

    @property
    def name(self) -> str:
        """`kind:target`, or `kind` if there is no target."""
        return get_parameter_name(self.kind, self.target)


def get_parameter_name(kind: str, target: str) -> str:
    return f"{kind}:{target}" if target else kind


@dataclass(frozen=True, config=STRICT_CONFIG)
class Identification:
    """The physical parameters that the first stage of training found for one robot."""

    parameters: tuple[Parameter, ...]
    seconds: float
    """The CPU time of the stage, without kernel builds."""
    mjcf_seconds: float
    """The part of `seconds` until each `mjcf_value` was known."""

    @cached_property
    def has_observer(self) -> bool:
        """Whether the parameters include the gains of a state estimate."""
        return bool(self.get_values("observer_position"))

    def get_values(self, kind: str, mjcf: bool = False) -> dict[str, float]:
        """Return the `value`, or with `mjcf` the `mjcf_value`, of each parameter of `kind`, by target."""
        return {
            parameter.target: parameter.mjcf_value if mjcf else parameter.value
            for parameter in self.parameters
            if parameter.kind == kind
        }

    def apply(self, robot: Robot, mjcf: bool = False) -> tuple[Robot, HardwareLaws]:
        """Return the nominal `robot` with each `value` or `mjcf_value`, and the laws as a batch of one."""
        values = get_nominal_values(robot)
        for parameter in self.parameters:
            values[parameter.kind][0, parameter.index] = parameter.mjcf_value if mjcf else parameter.value
        changes = {name: tensor[0] for name, tensor in compute_robot_tensors(robot, values).items()}
        return robot.replace(**changes), make_hardware_laws(robot, values)


def get_nominal_values(robot: Robot) -> dict[str, Tensor]:
    """Return the `ParameterValues` that leave `robot` unchanged, as a new batch of one."""
    topology = robot.topology
    sizes = {
        **dict.fromkeys(("com_x", "com_y", "com_z"), len(topology.bodies)),
        **dict.fromkeys(("force_bias", "delay", "speed_droop", "time_constant", "backlash"), topology.nu),
    }
    values = {kind: torch.zeros(sizes.get(kind, topology.nv)) for kind in PARAMETER_UNITS}
    values |= {
        "mass": robot.mass,
        "inertia": robot.inertia.mean(-1),
        "armature": robot.armature,
        "damping": robot.damping,
        "stiffness": robot.stiffness,
        "gain": robot.force_law[:, 0].abs(),
        "servo_damping": -robot.force_law[:, 3],
        "force_limit": robot.force_range.abs().amax(-1),
        "gear": robot.gear.flatten(),
        "stribeck_velocity": torch.tensor([0.1]),
        "contact_friction": torch.ones(1),
        "observer_position": torch.tensor([0.8]),
        "observer_velocity": torch.tensor([0.6]),
        "observer_difference": torch.tensor([0.1]),
        "observer_time": torch.tensor([0.3]),
    }
    return {
        kind: tensor.detach().to("cpu", torch.float64, copy=True)[None] for kind, tensor in values.items()
    }


def compute_robot_tensors(robot: Robot, values: ParameterValues) -> dict[str, Tensor]:
    """Return the [batch, ...] tensors of the nominal `robot` that `values` change, by name."""
    nominal = get_nominal_values(robot)

    def get_ratio(kind: str) -> Tensor:
        return (values[kind] / nominal[kind]).nan_to_num(1, 1, 1)[..., None]

    shift = torch.stack([values["com_x"], values["com_y"], values["com_z"]], -1)
    axes, center = robot.body_pose.expand(len(shift), -1, -1, -1).split([3, 1], -1)
    gain, offset, length_gain, _ = (robot.force_law * get_ratio("gain")).unbind(-1)
    force_law = [gain, offset + values["force_bias"], length_gain, -values["servo_damping"]]
    tensors = {
        **{name: values[name] for name in ("mass", "armature", "damping", "stiffness")},
        "inertia": robot.inertia * get_ratio("inertia"),
        "body_pose": torch.cat([axes, center + (axes * shift[..., None, :]).sum(-1, keepdim=True)], -1),
        "reference": robot.reference + values["encoder_offset"],
        "force_law": torch.stack(force_law, -1),
        "force_range": robot.force_range * get_ratio("force_limit"),
    }
    # An unchanged gear stays a constant of the kernels, which then omit its zeros.
    if (values["gear"] != nominal["gear"]).any():
        tensors["gear"] = values["gear"].unflatten(1, robot.gear.shape)
    return tensors


def make_hardware_laws(robot: Robot, values: ParameterValues) -> HardwareLaws:
    """Return the laws of the nominal `robot` that have the coefficients `values`."""
    coefficients = {item.name: values[item.name] for item in fields(HardwareLaws)}
    slope = PositionServos.get_or_build(robot, values["backlash"]).slope
    return HardwareLaws(**coefficients | {"backlash": values["backlash"] * slope.abs()})
