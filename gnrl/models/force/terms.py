"""The rigid-body terms of a substep, and the velocity change that they predict without learned impulses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.models.force.layout import GraphLayout
from gnrl.models.force.stiffness import (
    ServoImpulses,
    StiffnessCache,
    SubstepTiming,
    compute_damped_lag,
    compute_implicit_spring_fraction,
)
from gnrl.robot import RigidBodies, Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import integrate_positions
from gnrl.robot.forces import AppliedForces, integrate_activations
from gnrl.robot.jacobian import (
    DofMatrix,
    DofVector,
    Jacobian,
    RowVector,
    apply_jacobian,
    apply_jacobian_transpose,
    compute_weighted_gram,
    stack_jacobians,
)
from gnrl.robot.rigid import solve_mass_matrix

GUESS_EQUALITY_GAIN = 20
"""The gain of each equality in the initial guess, as a multiple of its effective mass."""

InteractionImpulse = Callable[[RigidBodies, DofVector], DofVector]
"""Maps the bodies and `qvel` to the joint impulse of the inferred relations in one substep."""


@dataclass(frozen=True)
class RigidTerms:
    """The terms of `M Δv = h (τ - b)`, evaluated at `q ⊕ lead·h·v`."""

    layout: GraphLayout
    timing: SubstepTiming
    factors: Mapping[str, Tensor]
    """Multipliers of the described constants, from `split_factors`. Empty if there are no corrections."""
    qvel: DofVector
    """`v`, at the start of the substep."""
    bodies: RigidBodies
    forces: AppliedForces
    dof_lag: DofVector
    """`timing.lag`, increased for dofs with a stiff damper."""
    damping: DofVector
    """`h` times each dof's damping coefficient."""
    armature: DofVector
    mass_matrix: DofMatrix
    """`M`, plus the implicit part of joint dampers and springs."""
    constant_impulse: DofVector
    """The part of `h τ` that the solver holds constant: motors, joint springs and inferred relations."""
    drive_impulse: DofVector
    """The impulse of actuators and springs at `qvel`, including servos."""
    known_impulse: DofVector
    """`h (τ - b)` at `qvel`, excluding servos."""
    servos: ServoImpulses | None
    """None if no actuator or tendon force depends on the state or saturates."""
    coordinate_jacobian: Jacobian
    """A row for each dof, and then for each coupling."""
    coordinate_positions: RowVector

    def compute_known_impulse(self, bias_qvel: DofVector) -> DofVector:
        """Return `known_impulse` with the Coriolis terms evaluated at `bias_qvel`."""
        passive_impulse = self.constant_impulse - self.damping * self.qvel
        return passive_impulse - self.timing.dt * self.bodies.compute_bias_force(bias_qvel)


@dataclass(frozen=True)
class InitialGuess:
    """The solution of `M Δv = h (τ - b)` with unsaturated servos and stiff equalities."""

    inverse_mass_matrix: DofMatrix
    velocity_change: DofVector


def compute_rigid_terms(
    robot: Robot,
    state: State,
    action: Float[Tensor, "batch actuator"],
    timing: SubstepTiming,
    factors: Mapping[str, Tensor],
    interaction_impulse: InteractionImpulse | None,
) -> RigidTerms:
    """Compute the mass matrix and the impulses that the description determines.

    Args:
        robot: The description.
        state: [batch, n], at the start of the substep.
        action: In [-1, 1].
        timing: The substep's duration and evaluation points.
        factors: Multipliers of the described constants, from `split_factors`, or an empty mapping.
        interaction_impulse: The impulse of inferred relations, or None if there are none.
    """
    dt = timing.dt
    qvel = state.qvel
    layout = GraphLayout.get_or_build(robot, action)
    tree = KinematicTree.get_or_build(robot, action)
    stiffness = StiffnessCache.get_or_build(robot, action)

    inertia_factors = _expand_inertia_factors(factors) if factors else None
    qpos = integrate_positions(tree, state.qpos, (timing.lead * dt) * qvel)
    bodies = RigidBodies(robot, qpos, inertia_factors)
    activations = integrate_activations(robot, state.act, action, timing.lead * dt)
    forces = AppliedForces(robot, bodies, action, activations, factors.get("gear"))

    dof_lag = compute_damped_lag(stiffness.dof_damper_time, dt, timing.lag)
    damping = dt * tree.robot.damping * factors.get("damping", 1)
    armature = tree.robot.armature * factors.get("armature", 1)
    diagonal = (
        dt**2 * tree.robot.stiffness * compute_implicit_spring_fraction(stiffness.dof_spring_time_squared, dt)
    )
    if factors:
        diagonal = diagonal + armature - tree.robot.armature
    mass_matrix = bodies.compute_mass_matrix() + torch.addcmul(diagonal, dof_lag, damping).diag_embed()

    constant_impulse = dt * forces.steady_force
    drive_impulse = constant_impulse if forces.servos is None else dt * forces.compute_total(qvel)
    if interaction_impulse is not None:
        constant_impulse = constant_impulse + interaction_impulse(bodies, qvel)
    known_impulse = constant_impulse - damping * qvel - dt * bodies.compute_bias_force(qvel)
    servos = None
    if forces.servos is not None:
        servos = ServoImpulses.from_servos(forces.servos, stiffness, qvel, timing)

    coordinate_jacobian = layout.identity.expand_as(mass_matrix)
    coordinate_positions = bodies.angles
    if forces.lengths is not None and forces.coupling_rows is not None:
        coordinate_jacobian = stack_jacobians(coordinate_jacobian, forces.coupling_rows)
        coordinate_positions = torch.cat([coordinate_positions, forces.lengths], 1)
    return RigidTerms(
        layout=layout,
        timing=timing,
        factors=factors,
        qvel=qvel,
        bodies=bodies,
        forces=forces,
        dof_lag=dof_lag,
        damping=damping,
        armature=armature,
        mass_matrix=mass_matrix,
        constant_impulse=constant_impulse,
        drive_impulse=drive_impulse,
        known_impulse=known_impulse,
        servos=servos,
        coordinate_jacobian=coordinate_jacobian,
        coordinate_positions=coordinate_positions,
    )


def compute_initial_guess(terms: RigidTerms) -> InitialGuess:
    """Solve for the velocity change without contacts, limits or learned impulses."""
    layout = terms.layout
    matrix = terms.mass_matrix
    impulse = terms.known_impulse
    if terms.servos is not None:
        servos = terms.servos.linearize_unsaturated()
        matrix = matrix + servos.matrix
        impulse = impulse + servos.impulse
    if len(layout.equalities):
        jacobian = terms.coordinate_jacobian[:, layout.equalities]
        gain = GUESS_EQUALITY_GAIN * layout.equality_mass
        matrix = matrix + compute_weighted_gram(jacobian, gain)
        impulse = impulse - apply_jacobian_transpose(jacobian, gain * apply_jacobian(jacobian, terms.qvel))
    inverse = solve_mass_matrix(matrix, layout.identity.expand_as(matrix))
    return InitialGuess(inverse, apply_jacobian(inverse, impulse))


def _expand_inertia_factors(factors: Mapping[str, Tensor]) -> RowVector:
    """Return the multiplier of the inertia of each body's three angular and three linear rows."""
    angular = factors["mass"] * factors["inertia"]
    return torch.stack([angular] * 3 + [factors["mass"]] * 3, 2).flatten(1)
