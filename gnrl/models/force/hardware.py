"""The joint laws of real hardware that a description lacks. docs/identification.md has their equations."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from gnrl.models.force.stiffness import LinearImpulse
from gnrl.models.force.terms import RigidTerms
from gnrl.robot.forces import Actions
from gnrl.robot.jacobian import DofVector, apply_jacobian
from gnrl.robot.rigid import solve_mass_matrix
from gnrl.tensor_tree import TensorTree

FRICTION_SWEEPS = 2
"""Projected Gauss-Seidel sweeps over the joints in each Newton step."""
FRICTION_COMPLIANCE = 0.01
"""The fraction of an impulse that moves a stuck joint, so that planners get a gradient at rest."""


@dataclass(frozen=True)
class HardwareLaws(TensorTree):
    """The coefficients of the laws, in SI units. `PARAMETER_UNITS` describes each."""

    friction: DofVector
    motor_friction: DofVector
    load_friction: DofVector
    stribeck_friction: DofVector
    stribeck_velocity: Float[Tensor, "batch 1"]
    contact_friction: Float[Tensor, "batch 1"]
    speed_droop: Actions
    delay: Actions
    time_constant: Actions
    backlash: Actions
    """In units of the action."""
    observer_position: Float[Tensor, "batch 1"]
    observer_velocity: Float[Tensor, "batch 1"]
    observer_difference: Float[Tensor, "batch 1"]
    observer_disturbance: DofVector
    observer_time: Float[Tensor, "batch 1"]

    def filter_action(self, action: Actions, previous: Actions, dt: Tensor) -> Actions:
        """Apply backlash and a first-order lag to `action`, given the result of the previous step."""
        error = action - previous
        error = error - error.clamp(-self.backlash, self.backlash)
        return previous + error * (dt / (dt + self.time_constant))

    def apply_to_terms(self, terms: RigidTerms, disturbance: DofVector | None) -> RigidTerms:
        """Return `terms` with the torque-speed limit, and with the estimated `disturbance` force."""
        dt = terms.timing.dt
        servos = terms.servos
        if servos is not None:
            droop = functional.pad(self.speed_droop, (0, servos.impulse.shape[1] - self.delay.shape[1]))
            loss = dt * droop * apply_jacobian(servos.jacobian, terms.qvel)
            servos = replace(
                servos,
                lower_bound=servos.lower_bound - loss.clamp(min=servos.lower_bound).clamp(max=0),
                upper_bound=servos.upper_bound - loss.clamp(max=servos.upper_bound).clamp(min=0),
            )
        impulse = 0 if disturbance is None else dt * disturbance
        return replace(
            terms,
            servos=servos,
            constant_impulse=terms.constant_impulse + impulse,
            known_impulse=terms.known_impulse + impulse,
        )

    def make_friction(self, terms: RigidTerms) -> DryFriction | None:
        """Return the dry friction of one substep, or None for a robot with no hinge or slide joint."""
        dofs = terms.layout.scalar_joint_dofs
        if not len(dofs):
            return None
        stribeck = self.stribeck_friction * (-terms.qvel.abs() / self.stribeck_velocity).exp()
        load = self.load_friction * terms.bodies.compute_gravity_force().abs()
        cap = terms.timing.dt * (self.friction + stribeck + load)
        cap = cap + self.motor_friction * terms.drive_impulse.abs()
        return DryFriction(dofs, terms.layout.identity[:, dofs], terms.qvel, cap[:, dofs])


@dataclass(frozen=True)
class DryFriction:
    """On each of `dofs`, the impulse that stops it at the end of the substep, clamped to `±cap`."""

    dofs: Int[Tensor, " joint"]
    columns: Float[Tensor, "dof joint"]
    """The columns `dofs` of the identity matrix."""
    qvel: DofVector
    cap: Float[Tensor, "batch joint"]

    def solve(self, system: LinearImpulse, start: Tensor | None) -> tuple[DofVector, Tensor]:
        """Solve a Newton step's `system` with friction.

        Args:
            system: The other terms of the impulse balance.
            start: [batch, joint] friction impulses of the previous Newton step, or None in the first.

        Returns:
            `Δv`, and the friction impulses.
        """
        right_sides = torch.cat([system.impulse[..., None], self.columns.expand(len(self.qvel), -1, -1)], 2)
        solutions = solve_mass_matrix(system.matrix, right_sides)
        free_change = solutions[..., 0]
        response = solutions[..., 1:]
        if start is None:
            # This is exact if all joints stick.
            start = -system.evaluate_at(-self.qvel)[:, self.dofs].clamp(-self.cap, self.cap)
        columns = response[:, self.dofs].unbind(2)
        velocity = (self.qvel + free_change + apply_jacobian(response, start))[:, self.dofs]
        impulses = list(start.unbind(1))
        caps = self.cap.unbind(1)
        for _ in range(FRICTION_SWEEPS):
            for index, (column, cap) in enumerate(zip(columns, caps, strict=True)):
                stopping_impulse = impulses[index] - velocity[:, index] / column[:, index]
                impulse = ((1 - FRICTION_COMPLIANCE) * stopping_impulse).clamp(-cap, cap)
                velocity = torch.addcmul(velocity, column, (impulse - impulses[index])[:, None])
                impulses[index] = impulse
        friction = torch.stack(impulses, 1)
        return free_change + apply_jacobian(response, friction), friction
