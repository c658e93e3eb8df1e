"""Hooks that read the intermediate results of each substep."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.compiler import Values
from gnrl.models.force.config import ForceConfig
from gnrl.models.force.features import FeatureScales
from gnrl.models.force.hardware import HardwareLaws
from gnrl.models.force.interactions import InteractionForces
from gnrl.models.force.network import NetworkOutputs
from gnrl.models.force.rows import ImpulseRows
from gnrl.models.force.solver import ImpulseSolution
from gnrl.models.force.terms import InitialGuess, RigidTerms
from gnrl.robot import Robot
from gnrl.robot.rigid import solve_mass_matrix

CONTACT_DECAY_DISTANCE = 0.03
"""The gap, in meters, over which the norm of a contact's message decays by a factor of e."""


@dataclass(frozen=True)
class SubstepRecord:
    """The results of the stages of one substep, and the options that they used."""

    terms: RigidTerms
    guess: InitialGuess
    rows: ImpulseRows
    scales: FeatureScales
    outputs: NetworkOutputs
    solution: ImpulseSolution
    interactions: InteractionForces | None
    """None if the context has no relations."""
    config: ForceConfig
    hardware: HardwareLaws | None


@dataclass(frozen=True)
class SubstepHook:
    """Further values that are computed in each substep, in the same kernel."""

    function: Callable[[SubstepRecord, Values], Values]
    """Maps the record and the values so far to new values."""
    key: Hashable
    """Identifies `function` and the constants in its closure."""
    initial: Values
    """The first values of those that are carried between substeps, each [batch, ...]."""
    outputs: Sequence[str]


def make_feature_hook(robot: Robot, action: Float[Tensor, "batch action"]) -> SubstepHook:
    """Return a hook that computes policy features over one model step.

    Its outputs are:
        action_jacobian: [batch, dof, action], the derivative of `qvel` from each substep's Newton matrix.
        message_norms: [batch, message], from the last substep. There is one for each coordinate, and then
            for each body the sum over its contacts.
    """

    def update(record: SubstepRecord, values: Values) -> Values:
        terms = record.terms
        impulses = terms.timing.dt * terms.forces.compute_force_per_action(robot).mT
        impulses = impulses + terms.mass_matrix @ values["action_jacobian"]
        return {
            "action_jacobian": solve_mass_matrix(record.solution.newton_matrix, impulses),
            "message_norms": _compute_message_norms(record),
        }

    initial = {"action_jacobian": action.new_zeros(len(action), robot.topology.nv, robot.topology.nu)}
    return SubstepHook(update, ("features", robot), initial, ["action_jacobian", "message_norms"])


def _compute_message_norms(record: SubstepRecord) -> Float[Tensor, "batch message"]:
    layout = record.terms.layout
    norms = record.outputs.messages.norm(dim=-1)
    joint_norms, contact_norms = norms.tensor_split([layout.coordinate_count], 1)
    if record.rows.contacts is None:
        return joint_norms
    contacts = record.rows.contacts.geometry
    body_indices = torch.arange(layout.body_count, device=norms.device)
    incidence = (contacts.bodies[..., None] == body_indices).any(2)
    # The selection among distant contacts is arbitrary, so their messages decay with the gap.
    contact_norms = contact_norms * (-contacts.gap.clamp(min=0) / CONTACT_DECAY_DISTANCE).exp()
    return torch.cat([joint_norms, (contact_norms[..., None] * incidence).sum(1)], 1)
