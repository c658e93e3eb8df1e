"""Forward-mode sensitivities of a model step to the factors and relation strengths of its context."""

from dataclasses import replace

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.compiler import Values
from gnrl.models.base import Context
from gnrl.models.force.features import squash
from gnrl.models.force.hooks import SubstepHook, SubstepRecord
from gnrl.models.force.joint_and_contact_laws import decode_impulse_laws
from gnrl.models.force.solver import solve_impulse_balance
from gnrl.robot.rigid import solve_mass_matrix

FRICTION_DIFFERENCE_STEP = 0.1
"""The relative step of the finite difference with respect to the friction factor."""


def make_sensitivity_hook(pairs: Int[Tensor, "pair 2"], context: Context, qvel: Tensor) -> SubstepHook:
    """Return a hook that propagates the derivative of `qvel` by each unknown through a model step.

    Each substep's Newton matrix maps impulse derivatives to velocity derivatives, with no backward pass.
    It omits the dependence of limit and contact gains on the effective mass, which only slows convergence.

    Its outputs are:
        jacobian: [batch, dof, unknown]. The unknowns are the log factors, and then the strength of each
            type for each pair.
        body_features: [batch, body, 2], the normalized angular and linear speed in the last substep.

    Args:
        pairs: The candidate pairs of bodies.
        context: That of the step. It must have factors.
        qvel: [batch, dof], before the step.
    """

    def update(record: SubstepRecord, values: Values) -> Values:
        terms = record.terms
        columns = _compute_factor_impulses(record)
        if record.interactions is not None:
            sample_pairs = pairs.expand(len(terms.qvel), -1, -1)
            pair_impulses, rows = record.interactions.compute_pair_impulses(
                terms.bodies, terms.qvel, sample_pairs
            )
            columns.append((rows.mT[..., None] * pair_impulses[:, None]).flatten(2))
        impulses = torch.cat(columns, 2) + terms.bodies.compute_mass_matrix() @ values["jacobian"]
        twists = (record.rows.free.velocity / record.scales.free_velocity)[:, : 6 * terms.layout.body_count]
        return {
            "jacobian": solve_mass_matrix(record.solution.newton_matrix, impulses),
            "body_features": squash(twists.unflatten(1, (-1, 2, 3)).norm(dim=-1)),
        }

    assert context.factors is not None
    type_count = 0 if context.strengths is None else context.strengths.shape[-1]
    initial = {"jacobian": qvel.new_zeros(*qvel.shape, context.factors.shape[1] + len(pairs) * type_count)}
    return SubstepHook(
        update, ("sensitivity", *pairs.flatten().tolist()), initial, ["jacobian", "body_features"]
    )


def _compute_factor_impulses(record: SubstepRecord) -> list[Float[Tensor, "batch dof _"]]:
    """Return the derivative of the joint impulse for each kind of log factor in `get_factor_names`."""
    terms = record.terms
    bodies = terms.bodies
    dt = terms.timing.dt
    velocity_change = record.solution.velocity_change
    inertial_rows = bodies.row_inertia * bodies.compute_twists(velocity_change).flatten(1)
    bias_rows = bodies.compute_bias_rows(terms.qvel + terms.timing.lead * velocity_change)
    row_impulses = -bodies.jacobian.mT * (inertial_rows + dt * bias_rows)[:, None]
    angular, linear = row_impulses.unflatten(2, (-1, 2, 3)).sum(4).unbind(3)
    mean_velocity = terms.qvel + terms.dof_lag * velocity_change
    free_impulse = record.solution.free_tangent.evaluate_at(velocity_change)[..., None]
    body_mass = bodies.tree.robot.mass * terms.factors["mass"]
    mass_fractions = body_mass / body_mass.sum(1, keepdim=True)
    return [
        angular + linear + free_impulse * mass_fractions[:, None],  # mass
        angular,  # inertia
        dt * terms.forces.compute_actuator_forces(mean_velocity).mT,  # gear
        (-terms.damping * mean_velocity).diag_embed(),  # damping
        (-terms.armature * velocity_change).diag_embed(),  # armature
        record.solution.newton_matrix @ _compute_friction_sensitivity(record),  # friction
        free_impulse,  # drag
    ]


def _compute_friction_sensitivity(record: SubstepRecord) -> Float[Tensor, "batch dof 1"]:
    """Use a finite difference, since contacts switch between sticking and slipping."""
    velocity_change = record.solution.velocity_change
    if record.rows.contacts is None:
        return torch.zeros_like(velocity_change)[..., None]
    friction = record.terms.factors["friction"] * (1 + FRICTION_DIFFERENCE_STEP)
    terms = replace(record.terms, factors={**record.terms.factors, "friction": friction})
    laws = decode_impulse_laws(terms, record.rows, record.scales, record.outputs, record.hardware)
    perturbed = solve_impulse_balance(terms, record.guess, laws, record.config.iterations)
    return (perturbed.velocity_change - velocity_change)[..., None] / FRICTION_DIFFERENCE_STEP
