"""Newton's method on the impulse balance `M Δv = h (τ - b) + Σ Jᵀ p(Δv)`."""

from dataclasses import dataclass

from gnrl.models.force.joint_and_contact_laws import ImpulseLaws
from gnrl.models.force.stiffness import LinearImpulse
from gnrl.models.force.terms import InitialGuess, RigidTerms
from gnrl.robot.jacobian import DofMatrix, DofVector, apply_jacobian, apply_jacobian_transpose
from gnrl.robot.rigid import solve_mass_matrix

SMOOTH_ITERATIONS = 2
"""The Newton steps that relinearize the drag and Coriolis terms. Without other terms, it is the total."""


@dataclass(frozen=True)
class ImpulseSolution:
    """The result of the last Newton step."""

    velocity_change: DofVector
    """`Δv`."""
    mean_velocity_shift: DofVector
    """`M⁻¹ Σ Jᵀ shift`, which changes only the position."""
    newton_matrix: DofMatrix
    """`M + Σ Jᵀ k J`."""
    free_tangent: LinearImpulse
    """The last linearization of the free rows' law."""


def solve_impulse_balance(
    terms: RigidTerms, guess: InitialGuess, laws: ImpulseLaws, iteration_count: int
) -> ImpulseSolution:
    """Solve `(M + Σ Jᵀ k J) Δv = h (τ - b) + Σ Jᵀ c` repeatedly, for the tangents `p ≈ c - k Δu` of `laws`.

    Args:
        terms: `M`, `h (τ - b)` and the servos.
        guess: The starting point.
        laws: The learned impulses.
        iteration_count: The number of Newton steps for a robot with stops or servos.
    """
    stops = laws.stops
    if stops is None and terms.servos is None:
        iteration_count = SMOOTH_ITERATIONS
    velocity_change = guess.velocity_change
    saturation = velocity_change.new_zeros(())
    friction_impulse = None
    for iteration in range(iteration_count):
        if iteration < SMOOTH_ITERATIONS:
            # The guess ignores contacts and drag, so the first step linearizes the smooth terms at zero.
            smooth_system, free_tangent = _linearize_smooth_terms(
                terms, laws, velocity_change if iteration else None
            )
        system = smooth_system
        if terms.servos is not None:
            servo_tangent, saturation = terms.servos.linearize(velocity_change, saturation)
            system = system + servo_tangent
        if stops is not None:
            stop_offset, stop_slope = stops.linearize(velocity_change)
            system = system + LinearImpulse.from_rows(stops.jacobian, stop_offset, stop_slope)
        if laws.friction is None:
            velocity_change = solve_mass_matrix(system.matrix, system.impulse[..., None])[..., 0]
        else:
            velocity_change, friction_impulse = laws.friction.solve(system, friction_impulse)

    shift = laws.free.jacobian.apply_transpose(laws.free.shift)
    if stops is not None:
        stop_impulse = stop_offset - stop_slope * apply_jacobian(stops.jacobian, velocity_change)
        shift = shift + apply_jacobian_transpose(stops.jacobian, stops.time_offset * stop_impulse)
    mean_velocity_shift = apply_jacobian(guess.inverse_mass_matrix, shift)
    return ImpulseSolution(velocity_change, mean_velocity_shift, system.matrix, free_tangent)


def _linearize_smooth_terms(
    terms: RigidTerms, laws: ImpulseLaws, velocity_change: DofVector | None
) -> tuple[LinearImpulse, LinearImpulse]:
    """Return the linear system without servos and stops, and the free rows' part of it."""
    free_tangent = laws.free.linearize(velocity_change, terms.timing.lag)
    known_impulse = terms.known_impulse
    if velocity_change is not None:
        known_impulse = terms.compute_known_impulse(terms.qvel + terms.timing.lead * velocity_change)
    system = LinearImpulse(terms.mass_matrix, known_impulse) + free_tangent
    if laws.equalities is not None:
        system = system + laws.equalities
    return system, free_tangent
