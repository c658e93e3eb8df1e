"""Implicit integration of stiff dampers, springs and servos, so that they do not limit the substep."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gnrl.robot import Robot
from gnrl.robot.cache import RobotCache
from gnrl.robot.forces import DriveCache, JointForceLimits, Servos
from gnrl.robot.jacobian import (
    DofMatrix,
    DofVector,
    Jacobian,
    RowVector,
    apply_jacobian,
    apply_jacobian_transpose,
    compute_weighted_gram,
)
from gnrl.robot.reference import ReferencePoseCache

Seconds = float | Tensor
"""A compiled kernel takes the duration as a tensor, so that one kernel serves every substep length."""


@dataclass(frozen=True)
class SubstepTiming:
    """The duration of a substep, and the points in it at which the integrator evaluates its terms."""

    dt: Seconds
    """`h`."""
    lead: Tensor
    """The fraction of the substep at which forces are evaluated."""
    lag: Tensor
    """The fraction of the substep whose velocity advances the position."""


@dataclass(frozen=True)
class LinearImpulse:
    """The joint impulse `impulse - matrix Δv`. Sums of these form the linear system of a Newton step."""

    matrix: DofMatrix
    impulse: DofVector

    @classmethod
    def from_rows(cls, jacobian: Jacobian, offset: RowVector, slope: RowVector) -> LinearImpulse:
        """Return `Jᵀ (offset - slope · J Δv)`."""
        return cls(compute_weighted_gram(jacobian, slope), apply_jacobian_transpose(jacobian, offset))

    def __add__(self, other: LinearImpulse) -> LinearImpulse:
        return LinearImpulse(self.matrix + other.matrix, self.impulse + other.impulse)

    def evaluate_at(self, velocity_change: DofVector) -> DofVector:
        """Return the joint impulse for `Δv = velocity_change`."""
        return self.impulse - apply_jacobian(self.matrix, velocity_change)


class StiffnessCache(RobotCache):
    """The time constants of each dof and each servo in the reference pose.

    A damper's is `mass / damping`, in s. A spring's is `mass / stiffness`, in s².
    """

    @torch.no_grad()
    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        reference = ReferencePoseCache.get_or_build(robot, like)
        drives = DriveCache.get_or_build(robot, like)
        jacobian = torch.cat([reference.actuator_rows, reference.coupling_rows], 1)
        dof_inverse_mass = reference.inverse_mass_matrix.diagonal(dim1=1, dim2=2)
        servo_inverse_mass = reference.compute_inverse_mass(jacobian)
        dof_damping = self.robot.damping + (drives.damping[..., None] * jacobian.square()).sum(1)
        self.dof_damper_time = _invert_rate(dof_damping * dof_inverse_mass)
        self.dof_spring_time_squared = _invert_rate(self.robot.stiffness * dof_inverse_mass)
        self.servo_damper_time = _invert_rate(drives.damping * servo_inverse_mass)
        self.servo_spring_time_squared = _invert_rate(drives.stiffness * servo_inverse_mass)


def _invert_rate(rate: Tensor) -> Tensor:
    return rate.clamp(min=1e-9).reciprocal()


def compute_damped_lag(damper_time: Tensor, dt: Seconds, lag: Tensor) -> Tensor:
    """Increase `lag` where `damper_time` is short, since the mean velocity is then close to the final one."""
    return torch.maximum(lag, 1 - damper_time / dt)


def compute_implicit_spring_fraction(spring_time_squared: Tensor, dt: Seconds) -> Tensor:
    """Return the fraction of a spring to integrate implicitly: 0 below 1 rad of oscillation per substep."""
    return (0.5 - spring_time_squared * (0.5 / dt**2)).clamp(min=0)


@dataclass(frozen=True)
class ServoImpulses:
    """`p = clamp(impulse - slope·Δu, lower_bound, upper_bound)` on each actuator and each coupling."""

    jacobian: Jacobian
    impulse: RowVector
    slope: RowVector
    lower_bound: RowVector
    upper_bound: RowVector
    joint_limits: JointForceLimits | None
    """In units of impulse."""

    @classmethod
    def from_servos(
        cls, servos: Servos, stiffness: StiffnessCache, qvel: DofVector, timing: SubstepTiming
    ) -> ServoImpulses:
        """Integrate the forces of `servos` over a substep that starts at `qvel`."""
        dt = timing.dt
        lag = compute_damped_lag(stiffness.servo_damper_time, dt, timing.lag)
        implicit_fraction = torch.maximum(
            timing.lead * lag, compute_implicit_spring_fraction(stiffness.servo_spring_time_squared, dt)
        )
        slope = dt * (lag * servos.damping + dt * implicit_fraction * servos.stiffness)
        limits = servos.joint_limits
        if limits is not None:
            limits = replace(limits, lower=dt * limits.lower, upper=dt * limits.upper)
        impulse = dt * servos.compute_demand(qvel)
        return cls(servos.rows, impulse, slope, dt * servos.lower_bound, dt * servos.upper_bound, limits)

    def linearize_unsaturated(self) -> LinearImpulse:
        """Return the law without its force limits."""
        return LinearImpulse.from_rows(self.jacobian, self.impulse, self.slope)

    def linearize(self, velocity_change: DofVector, saturation: Tensor) -> tuple[LinearImpulse, Tensor]:
        """Return the tangent at `velocity_change`, and the `saturation` for the next Newton step.

        Args:
            velocity_change: The current iterate.
            saturation: The active bound of each row, and with `joint_limits` then of each dof: -1, 0 or 1.
                A scalar zero in the first step.
        """
        if self.joint_limits is None:
            offset, slope, saturation = self._linearize_rows(velocity_change, saturation)
            return LinearImpulse.from_rows(self.jacobian, offset, slope), saturation
        limits = self.joint_limits
        batch_size, row_count, dof_count = self.jacobian.shape
        saturation = saturation.expand(batch_size, row_count + dof_count)
        row_saturation, dof_saturation = saturation.split([row_count, dof_count], 1)
        offset, slope, row_saturation = self._linearize_rows(velocity_change, row_saturation)
        row_impulses = offset - slope * apply_jacobian(self.jacobian, velocity_change)
        actuated = limits.gather_actuated(self.jacobian, row_impulses)
        clamped, dof_saturation = clamp_with_hysteresis(actuated, limits.lower, limits.upper, dof_saturation)
        is_saturated = dof_saturation != 0
        impulse = apply_jacobian_transpose(self.jacobian, row_impulses)
        impulse = impulse + torch.where(is_saturated, clamped - actuated, 0)
        # Dropping the saturated dofs' columns as well as their rows keeps the matrix symmetric.
        actuator_rows, passive_rows = self.jacobian.tensor_split([limits.actuator_count], 1)
        matrix = compute_weighted_gram(
            torch.cat([actuator_rows * ~is_saturated[:, None], passive_rows], 1), slope
        )
        tangent = LinearImpulse(matrix, impulse + apply_jacobian(matrix, velocity_change))
        return tangent, torch.cat([row_saturation, dof_saturation], 1)

    def _linearize_rows(
        self, velocity_change: DofVector, saturation: Tensor
    ) -> tuple[RowVector, RowVector, RowVector]:
        """Return each row's offset, slope and saturation at `velocity_change`."""
        demand = self.impulse - self.slope * apply_jacobian(self.jacobian, velocity_change)
        clamped, saturation = clamp_with_hysteresis(demand, self.lower_bound, self.upper_bound, saturation)
        return torch.where(saturation != 0, clamped, self.impulse), self.slope * (saturation == 0), saturation


def clamp_with_hysteresis(
    values: Tensor, lower: Tensor, upper: Tensor, previous_saturation: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the clamped `values`, and each one's active bound in the next iteration: -1, 0 or 1."""
    clamped = values.clamp(lower, upper)
    saturation = (values - clamped).sign().detach()
    # A value that jumps from one bound to the other has its solution between them, and would oscillate.
    return clamped, saturation * (saturation * previous_saturation >= 0)
