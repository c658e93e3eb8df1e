"""Which parameters a robot has, and the prior of each, scaled to the robot and its motion."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from gnrl.data import Trajectory
from gnrl.models.force.layout import GraphLayout
from gnrl.models.force.parameters import PARAMETER_UNITS, get_nominal_values, get_parameter_name
from gnrl.robot import RigidBodies, Robot
from gnrl.robot.forces import AppliedForces
from gnrl.robot.servos import PositionServos

HINGE_UNITS = {"force": "N m", "position": "rad", "inertia": "kg m²"}
"""The fields of `PARAMETER_UNITS` for a hinge."""
SLIDE_UNITS = {"force": "N", "position": "m", "inertia": "kg"}
"""The same for a slide."""


@dataclass(frozen=True)
class Prior:
    """A Gaussian prior on the coordinate x of one parameter, which is 0 at the nominal value.

    The value is `nominal + scale·x` if `is_signed`. Otherwise it is `(nominal + scale)·exp(x) - scale`, which
    is linear near zero, so that a constant that is zero in the file can grow by orders of magnitude.
    """

    kind: str
    target: str
    index: int
    unit: str
    nominal: float
    scale: float
    std: float
    """The standard deviation of the part of x that is independent between the parameters of a kind."""
    shared_std: float
    """That of the part that they have in common."""
    is_signed: bool
    maximum: float

    @property
    def name(self) -> str:
        """The name that patterns match."""
        return get_parameter_name(self.kind, self.target)


@dataclass(frozen=True)
class MotionScales:
    """The typical magnitudes on each dof in the data."""

    inertia: Tensor
    speed: Tensor
    force: Tensor

    @classmethod
    def measure(cls, robot: Robot, sample: Trajectory, dt: float) -> MotionScales:
        """Compute them from `sample`, a batch of single steps."""
        state = sample.states[:, 0]
        bodies = RigidBodies(robot, state.qpos)
        inertia = bodies.compute_mass_matrix().diagonal(dim1=1, dim2=2).mean(0)
        drive = AppliedForces(robot, bodies, sample.actions[:, 0], state.act).compute_total(state.qvel)
        inertial = inertia * (sample.states.qvel[:, 1] - state.qvel) / dt
        force = (drive.square() + bodies.compute_gravity_force().square() + 0.1 * inertial.square()).mean(0)
        speed = state.qvel.square().mean(0).sqrt()
        return cls(inertia, speed + 0.1 * speed.mean() + 1e-4, force.sqrt() + 1e-3 * inertia)


def list_priors(
    robot: Robot, sample: Trajectory, dt: float, max_delay: float, has_contacts: bool
) -> list[Prior]:
    """Return the prior of each parameter of `robot`, in the order of `PARAMETER_UNITS`.

    Args:
        robot: The description.
        sample: A batch of single steps of the data.
        dt: The model step, in seconds.
        max_delay: The duration of the model's memory, in seconds. With 0, laws with a state are omitted.
        has_contacts: Whether the robot touches anything in the data.
    """
    builder = PriorBuilder(robot, MotionScales.measure(robot, sample, dt))
    priors = [*builder.list_bodies(), *builder.list_joints(), *builder.list_actuators()]
    if max_delay:
        priors += builder.list_command_laws(dt, max_delay)
    # With contacts, the default law's errors exceed the sensor noise, and the gains would fit those instead.
    if max_delay and not has_contacts:
        priors += builder.list_observer_gains()
    if has_contacts:
        priors.append(builder.make("contact_friction", "", 0, 0, 0.5))
    return sorted(priors, key=lambda prior: list(PARAMETER_UNITS).index(prior.kind))


class PriorBuilder:
    """Lists the priors of one robot, by group."""

    def __init__(self, robot: Robot, scales: MotionScales) -> None:
        self.robot = robot
        self.scales = scales
        self.nominal = get_nominal_values(robot)
        topology = robot.topology
        # Only the default robot of an imported log lacks frames. Its constants are placeholders.
        self.is_described = bool(topology.frames)
        dofs = GraphLayout.get_or_build(robot, scales.speed).scalar_joint_dofs.tolist()
        self.joints = [(topology.joints[topology.dof_joint[dof]], dof) for dof in dofs]
        self.is_servo = PositionServos.get_or_build(robot, scales.speed).is_servo[0]
        self.actuator_dofs = robot.gear.abs().argmax(1).tolist()

    def make(
        self,
        kind: str,
        target: str,
        index: int,
        scale: float | Tensor,
        std: float,
        shared_std: float = 0,
        *,
        dof: int | None = None,
        is_signed: bool = False,
        maximum: float = math.inf,
    ) -> Prior:
        is_slide = dof is not None and self.robot.topology.dof_kind[dof] == "slide"
        unit = PARAMETER_UNITS[kind].format(**SLIDE_UNITS if is_slide else HINGE_UNITS)
        nominal = self.nominal[kind][0, index].item()
        return Prior(
            kind,
            target,
            index,
            unit,
            nominal,
            float(scale),
            std,
            shared_std,
            is_signed or nominal < 0,
            maximum,
        )

    def get_position_unit(self, dof: int) -> float:
        """Return the displacement that is comparable to 1 rad: 0.1 m on a slide."""
        return 0.1 if self.robot.topology.dof_kind[dof] == "slide" else 1

    def list_bodies(self) -> Iterator[Prior]:
        robot = self.robot
        for index, name in enumerate(robot.topology.bodies):
            if not self.is_described:
                yield self.make("inertia", name, index, 0, 1.5, 2)
                continue
            yield self.make("mass", name, index, 0, 0.2, 0.1)
            yield self.make("inertia", name, index, 0, 0.4, 0.2)
            gyration_radius = (robot.inertia[index].max() / robot.mass[index]).sqrt()
            for kind in ("com_x", "com_y", "com_z"):
                yield self.make(kind, name, index, gyration_radius, 0.2, is_signed=True)

    def list_joints(self) -> Iterator[Prior]:
        scales = self.scales
        if self.joints:
            yield self.make("stribeck_velocity", "", 0, 0, 1)
        for name, dof in self.joints:
            force = scales.force[dof]
            unit = self.get_position_unit(dof)
            yield self.make("armature", name, dof, 0.05 * scales.inertia[dof], 0.7, 1.5, dof=dof)
            yield self.make("damping", name, dof, 0.02 * force / scales.speed[dof], 0.7, 2, dof=dof)
            yield self.make("friction", name, dof, 0.02 * force, 0.7, 2, dof=dof)
            yield self.make("stribeck_friction", name, dof, 0.02 * force, 0.7, 1, dof=dof)
            yield self.make("motor_friction", name, dof, 0.05, 0.7, 1, maximum=0.9)
            if self.is_described:
                yield self.make("load_friction", name, dof, 0.05, 0.7, 1)
                yield self.make("stiffness", name, dof, 0.02 * force / unit, 0.5, 0.5, dof=dof)
                yield self.make("encoder_offset", name, dof, unit, 0.02, dof=dof, is_signed=True)
            else:
                yield self.make("stiffness", name, dof, force, 0.5, dof=dof, is_signed=True)

    def list_actuators(self) -> Iterator[Prior]:
        robot = self.robot
        # A user who gives the gains of a PD controller knows them, unlike the author of a servo's file.
        has_known_gains = robot.source is not None and bool(robot.source.kp)
        for index, (name, dof) in enumerate(zip(robot.topology.actuators, self.actuator_dofs, strict=True)):
            gain_stds = (0.15, 1.5) if self.is_servo[index] and not has_known_gains else (0.05, 0.05)
            gear = robot.gear[index, dof].abs()
            if not self.is_described:
                for joint, column in self.joints:
                    entry = index * robot.topology.nv + column
                    scale = self.scales.force[column] / robot.control_range[index].abs().max()
                    yield self.make("gear", f"{name}/{joint}", entry, scale, 1, is_signed=True)
            elif self.nominal["gain"][0, index] > 0:
                yield self.make("gain", name, index, 0, *gain_stds, dof=dof)
            if gear > 0:
                std = 0.05 if self.is_described else 1
                yield self.make(
                    "force_bias", name, index, self.scales.force[dof] / gear, std, dof=dof, is_signed=True
                )
            if self.nominal["servo_damping"][0, index] > 0:
                yield self.make("servo_damping", name, index, 0, *gain_stds, dof=dof)
            limit = self.nominal["force_limit"][0, index]
            if 0 < limit < math.inf and gear > 0:
                yield self.make("force_limit", name, index, 0, 0.15, 0.4, dof=dof)
                yield self.make(
                    "speed_droop",
                    name,
                    index,
                    0.02 * limit / (gear * self.scales.speed[dof]),
                    0.5,
                    1.5,
                    dof=dof,
                )

    def list_command_laws(self, dt: float, max_delay: float) -> Iterator[Prior]:
        for index, (name, dof) in enumerate(
            zip(self.robot.topology.actuators, self.actuator_dofs, strict=True)
        ):
            yield self.make("delay", name, index, dt, 0.2, 1, maximum=max_delay)
            yield self.make("time_constant", name, index, dt, 0.2, 1)
            if self.is_servo[index]:
                yield self.make("backlash", name, index, 0.002 * self.get_position_unit(dof), 0.5, 1, dof=dof)

    def list_observer_gains(self) -> Iterator[Prior]:
        for kind in ("observer_position", "observer_velocity", "observer_difference"):
            yield self.make(kind, "", 0, 0.5, 0.5, maximum=1)
        yield self.make("observer_time", "", 0, 0, 1.5)
        for name, dof in self.joints:
            yield self.make(
                "observer_disturbance", name, dof, 0.1 * self.scales.inertia[dof], 0.5, 1.5, dof=dof
            )
