"""The forces that the description determines: actuators, joint springs, and tendon springs and dampers."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from gnrl.robot.cache import KinematicTree, RobotCache
from gnrl.robot.coordinates import compute_dof_positions
from gnrl.robot.couplings import compute_couplings
from gnrl.robot.jacobian import DofVector, RowVector, apply_jacobian, apply_jacobian_transpose
from gnrl.robot.rigid import RigidBodies
from gnrl.robot.robot import Robot

Actions = Float[Tensor, "batch actuator"]
MAX_FORCE = 1e30
"""Replaces an infinite force limit, whose product with a learned factor would have a NaN gradient."""


class DriveCache(RobotCache):
    """The force coefficients and feature flags of the drive rows: the actuators, and then the couplings."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        topology = self.topology
        robot = self.robot
        self.stateful = self.make_index_tensor(topology.stateful)
        self.gain, self.offset, length_gain, velocity_gain = robot.force_law.unbind(-1)
        self.stiffness = concatenate_rows(-length_gain, robot.coupling_stiffness)
        self.damping = concatenate_rows(-velocity_gain, robot.coupling_damping)
        unlimited = self.make_float_tensor([-torch.inf, torch.inf]).expand(1, len(topology.couplings), 2)
        self.lower_bound, self.upper_bound = concatenate_rows(robot.force_range, unlimited).unbind(-1)
        self.has_thrusters = bool(robot.body_gear.any())
        has_force_limits = bool(robot.force_range.isfinite().any())
        self.has_servos = has_force_limits or bool(self.stiffness.any() or self.damping.any())
        self.has_joint_force_limits = bool(robot.joint_force_range.isfinite().any())
        self.has_actuator_gravcomp = bool(robot.actuator_gravcomp.any())
        self.has_periodic_servos = bool(robot.servo_period.any())
        self.has_act_lead = bool(robot.act_lead_time.any())


@dataclass(frozen=True)
class JointForceLimits:
    """Bounds on the sum of the forces that the first `actuator_count` rows exert on each dof."""

    actuator_count: int
    lower: DofVector
    upper: DofVector

    def gather_clamped(self, rows: Float[Tensor, "batch row dof"], forces: RowVector) -> DofVector:
        """Return Jᵀ f, with the actuators' part clamped to the bounds. The other rows are passive."""
        actuated = self.gather_actuated(rows, forces)
        passive = apply_jacobian_transpose(rows, forces) - actuated
        return passive + actuated.clamp(self.lower, self.upper)

    def gather_actuated(self, rows: Float[Tensor, "batch row dof"], forces: RowVector) -> DofVector:
        """Return the actuators' part of Jᵀ f, before clamping."""
        return apply_jacobian_transpose(rows[:, : self.actuator_count], forces[:, : self.actuator_count])


@dataclass(frozen=True)
class Servos:
    """State-dependent forces on rows: `clamp(demand - damping · J v, lower_bound, upper_bound)`."""

    rows: Float[Tensor, "batch row dof"]
    demand: RowVector
    stiffness: RowVector
    damping: RowVector
    lower_bound: RowVector
    upper_bound: RowVector
    joint_limits: JointForceLimits | None = None

    def compute_demand(self, qvel: DofVector) -> RowVector:
        """Return each row's force at `qvel`, before clamping."""
        return self.demand - self.damping * apply_jacobian(self.rows, qvel)

    def compute_joint_force(self, qvel: DofVector) -> DofVector:
        """Return the joint forces at `qvel`, within all force limits."""
        return self.project_to_joints(self.compute_demand(qvel).clamp(self.lower_bound, self.upper_bound))

    def project_to_joints(self, forces: RowVector) -> DofVector:
        """Return Jᵀ `forces`, within `joint_limits`."""
        if self.joint_limits is None:
            return apply_jacobian_transpose(self.rows, forces)
        return self.joint_limits.gather_clamped(self.rows, forces)


class AppliedForces:
    """The forces of actuators, springs and tendons in one configuration. Joint dampers are excluded.

    Args:
        robot: The description.
        bodies: The configuration.
        action: In [-1, 1].
        act: [batch, na]: the activations, or None if no actuator has any.
        gear_factors: Multipliers of each actuator's force.

    Attributes:
        steady_force: [batch, dof]: the joint forces that are not in `servos`.
        servos: The actuators and couplings, or None if none depends on the state or saturates.
        lengths: [batch, coupling], or None without couplings.
        coupling_rows: [batch, coupling, dof]: the Jacobian of `lengths`, or None without couplings.
    """

    def __init__(
        self,
        robot: Robot,
        bodies: RigidBodies,
        action: Actions,
        act: Tensor | None,
        gear_factors: Actions | None = None,
    ) -> None:
        drives = DriveCache.get_or_build(robot, action)
        tensors = drives.robot
        self.lengths: Tensor | None = None
        self.coupling_rows: Tensor | None = None
        if robot.topology.couplings:
            self.lengths, self.coupling_rows = compute_couplings(robot, bodies)
        rows = tensors.gear.expand(len(action), -1, -1)
        signal = get_actuator_signals(robot, action, act)
        if drives.has_periodic_servos:
            signal = wrap_to_nearest(signal, apply_jacobian(rows, bodies.angles), tensors.servo_period)
        demand = torch.addcmul(drives.offset, drives.gain, signal)
        if drives.has_servos:
            demand = demand - drives.stiffness[:, : rows.shape[1]] * apply_jacobian(rows, bodies.angles)
        if drives.has_thrusters:
            rows = rows + tensors.body_gear @ bodies.jacobian
        if self.lengths is not None and self.coupling_rows is not None:
            actuator_lengths = (tensors.coupling_gear * self.lengths[:, None]).sum(-1)
            stretch = self.lengths - self.lengths.clamp(*tensors.coupling_slack.unbind(-1))
            demand = torch.cat([demand, torch.zeros_like(stretch)], 1)
            demand = demand - drives.stiffness * torch.cat([actuator_lengths, stretch], 1)
            rows = torch.cat([rows + tensors.coupling_gear @ self.coupling_rows, self.coupling_rows], 1)
        self.steady_force = tensors.stiffness * (tensors.spring_reference - bodies.angles)
        coefficients = [demand, drives.stiffness, drives.damping, drives.lower_bound, drives.upper_bound]
        if gear_factors is not None:
            gear_factors = functional.pad(gear_factors, (0, rows.shape[1] - action.shape[1]), value=1)
            coefficients = [values.clamp(-MAX_FORCE, MAX_FORCE) * gear_factors for values in coefficients]
        demand, stiffness, damping, lower_bound, upper_bound = coefficients
        joint_limits = compute_joint_force_limits(drives, bodies)
        self._drives = Servos(rows, demand, stiffness, damping, lower_bound, upper_bound, joint_limits)
        self._actuator_count = action.shape[1]
        self.servos = self._drives if drives.has_servos else None
        if self.servos is None:
            self.steady_force = self.steady_force + self._drives.project_to_joints(demand)

    def compute_actuator_forces(self, qvel: DofVector) -> Float[Tensor, "batch actuator dof"]:
        """Return each actuator's joint forces at `qvel`, with zeros on saturated dofs."""
        drives = self._drives
        forces = drives.compute_demand(qvel).clamp(drives.lower_bound, drives.upper_bound)
        joint_forces = (drives.rows * forces[..., None])[:, : self._actuator_count]
        if drives.joint_limits is None:
            return joint_forces
        # On a saturated dof, the derivative with respect to an actuator's gain is zero.
        total = joint_forces.sum(1)
        is_unsaturated = (total > drives.joint_limits.lower) & (total < drives.joint_limits.upper)
        return joint_forces * is_unsaturated[:, None]

    def compute_force_per_action(self, robot: Robot) -> Float[Tensor, "batch actuator dof"]:
        """Return the steady-state derivative of the joint forces by each action, ignoring force limits."""
        rows = self._drives.rows[:, : self._actuator_count]
        drives = DriveCache.get_or_build(robot, rows)
        return rows * (drives.gain * drives.robot.control_range.diff()[..., 0] / 2)[..., None]

    def compute_total(self, qvel: DofVector) -> DofVector:
        """Return the sum of all joint forces at `qvel`."""
        if self.servos is None:
            return self.steady_force
        return self.steady_force + self.servos.compute_joint_force(qvel)


def compute_joint_force_limits(drives: DriveCache, bodies: RigidBodies) -> JointForceLimits | None:
    """Return `joint_force_range` minus gravity compensation, or None if no dof has a range."""
    if not drives.has_joint_force_limits:
        return None
    bounds = drives.robot.joint_force_range
    if drives.has_actuator_gravcomp:
        bounds = bounds - (drives.robot.actuator_gravcomp * bodies.compute_gravcomp_force())[..., None]
    return JointForceLimits(drives.topology.nu, *bounds.clamp(-MAX_FORCE, MAX_FORCE).unbind(-1))


def wrap_to_nearest(values: Tensor, centers: Tensor, periods: Tensor) -> Tensor:
    """Shift `values` by whole `periods` to be nearest to `centers`. A period of 0 has no effect."""
    turn_count = ((values - centers) / torch.where(periods > 0, periods, 1) + 0.5).floor()
    return values - periods * turn_count.detach()


def get_actuator_signals(robot: Robot, action: Actions, act: Tensor | None) -> Actions:
    """Return each actuator's input: its activation if it has one, and otherwise its control."""
    drives = DriveCache.get_or_build(robot, action)
    controls = drives.robot.controls(action)
    if drives.has_act_lead and act is not None:
        lead_time = drives.robot.act_lead_time
        act = torch.where(lead_time > 0, _solve_activation_dynamics(drives, act, action, lead_time), act)
    return controls if act is None else controls.index_copy(1, drives.stateful, act)


def integrate_activations(
    robot: Robot, act: Tensor | None, action: Actions, dt: float | Tensor, qpos: Tensor | None = None
) -> Tensor | None:
    """Return the activations after applying `action` for `dt` seconds, or None if `act` is None.

    With `qpos`, the target of a servo on a ball joint is kept within half a turn of it, as in MuJoCo.
    """
    if act is None:
        return None
    drives = DriveCache.get_or_build(robot, action)
    act = _solve_activation_dynamics(drives, act, action, dt)
    if drives.has_periodic_servos and qpos is not None:
        positions = compute_dof_positions(KinematicTree.get_or_build(robot, qpos), qpos)
        lengths = (drives.robot.gear * positions[:, None]).sum(-1)
        return wrap_to_nearest(
            act, lengths[:, drives.stateful], drives.robot.servo_period[:, drives.stateful]
        )
    return act


def _solve_activation_dynamics(
    drives: DriveCache, act: Tensor, action: Actions, dt: float | Tensor
) -> Tensor:
    """Return the exact solution of `act_law` after `dt` seconds, clamped to `act_range`."""
    gain, decay = drives.robot.act_law.unbind(-1)
    controls = drives.robot.controls(action)[:, drives.stateful]
    if drives.has_periodic_servos:
        # A filter approaches its control along the shorter arc.
        controls = wrap_to_nearest(controls, act, drives.robot.servo_period[:, drives.stateful] * (decay > 0))
    rate = gain * controls - decay * act
    # An integrator is a filter with a negligible decay.
    decay = decay.clamp(min=1e-6)
    return (act - rate * (-decay * dt).expm1() / decay).clamp(*drives.robot.act_range.unbind(-1))


def concatenate_rows(*parts: Tensor) -> Tensor:
    """Concatenate `parts` on axis 1, broadcasting batch axes of length 1."""
    batch_size = max(len(part) for part in parts)
    return torch.cat([part.expand(batch_size, *part.shape[1:]) for part in parts], 1)
