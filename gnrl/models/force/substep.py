"""One substep of one robot: the stages of docs/model.md in order, and the integration of their result."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gnrl.models.base import Context
from gnrl.models.force.calibration import Calibration
from gnrl.models.force.config import ForceConfig
from gnrl.models.force.features import FeatureScales, compute_feature_scales, compute_features
from gnrl.models.force.hardware import HardwareLaws
from gnrl.models.force.hooks import SubstepRecord
from gnrl.models.force.interactions import InteractionForces, split_factors
from gnrl.models.force.joint_and_contact_laws import decode_impulse_laws
from gnrl.models.force.layout import FREE_OUTPUTS, STOP_OUTPUTS, GraphLayout
from gnrl.models.force.memory import Memory
from gnrl.models.force.network import ImpulseNetwork, NetworkOutputs
from gnrl.models.force.rows import ImpulseRows, compute_impulse_rows
from gnrl.models.force.solver import ImpulseSolution, solve_impulse_balance
from gnrl.models.force.stiffness import SubstepTiming
from gnrl.models.force.terms import InitialGuess, RigidTerms, compute_initial_guess, compute_rigid_terms
from gnrl.nn.relations import TypedMessages
from gnrl.robot import Robot, State
from gnrl.robot.coordinates import integrate_positions
from gnrl.robot.forces import integrate_activations
from gnrl.robot.jacobian import DofVector, apply_jacobian
from gnrl.robot.rigid import MAX_STEP_DISPLACEMENT

SubstepClock = Float[Tensor, " 3"]
"""The substep's duration in seconds, and the fractions of the model step at which it starts and ends."""


class Substep(nn.Module):
    """The substep function of one robot.

    It holds only the weights that this robot uses, so its kernel serves every model that has the robot.

    Args:
        config: The model's options.
        network: The shared graph network, or None for the physical laws alone, with the default stops.
        memory: The shared GRU, or None if `config.memory` is 0.
        messages: The shared laws of inferred relations, or None if `config.relations` is 0.
        calibration: This robot's scales and timing.
    """

    def __init__(
        self,
        config: ForceConfig,
        network: ImpulseNetwork | None,
        memory: Memory | None,
        messages: TypedMessages | None,
        calibration: Calibration,
    ) -> None:
        super().__init__()
        self.config = config
        self.network = network
        self.calibration = calibration
        self.memory = memory
        self.messages = messages

    def make_interaction_forces(self, robot: Robot, messages: TypedMessages) -> InteractionForces:
        """Return the laws of inferred relations in the units of `robot`."""
        calibration = self.calibration
        layout = GraphLayout.get_or_build(robot, calibration.speed)
        return InteractionForces(
            messages=messages,
            mean_mass=layout.total_mass[..., None] / layout.body_count,
            distance_scale=calibration.distance,
            rest_length=calibration.rest_length,
            velocity_scale=calibration.speed,
            change_scale=calibration.change,
        )

    def forward(
        self,
        robot: Robot,
        state: State,
        action: Float[Tensor, "batch actuator"],
        clock: SubstepClock,
        context: Context,
        hardware: HardwareLaws | None = None,
    ) -> tuple[State, SubstepRecord]:
        """Return the state after one substep, without its memory, and the result of every stage.

        Args:
            robot: The description. `context.robot` is ignored.
            state: [batch, n]. Its memory has already been updated for this model step.
            action: In [-1, 1], before the actuation delay.
            clock: The substep's duration and its position in the model step.
            context: Inferred factors, codes and relations.
            hardware: The identified joint laws, or None if the robot has none.
        """
        calibration = self.calibration
        hidden, action = self._read_memory(robot, state, action, clock, hardware)
        if context.codes is not None:
            hidden = context.codes if hidden is None else hidden + context.codes
        factors = {} if context.factors is None else split_factors(robot.topology, context.factors.exp())
        interactions = None
        interaction_impulse = None
        if self.messages is not None and context.pairs is not None and context.strengths is not None:
            interactions = self.make_interaction_forces(robot, self.messages)
            interaction_impulse = partial(interactions.compute_impulse, context.pairs, context.strengths)
        timing = SubstepTiming(clock[0], *calibration.timing.unbind())

        terms = compute_rigid_terms(robot, state, action, timing, factors, interaction_impulse)
        if hardware is not None:
            disturbance = None if state.memory is None else state.memory[:, : robot.topology.nv]
            terms = hardware.apply_to_terms(terms, disturbance)
        guess = compute_initial_guess(terms)
        rows = compute_impulse_rows(robot, terms, guess, self.config.contacts or 0)
        scales = compute_feature_scales(terms.layout, rows, calibration)
        if self.network is None:
            scales, outputs = make_neutral_outputs(rows, scales)
        else:
            outputs = self.network(compute_features(terms, rows, scales), hidden)
        laws = decode_impulse_laws(terms, rows, scales, outputs, hardware)
        solution = solve_impulse_balance(terms, guess, laws, self.config.iterations)
        speed_cap = compute_speed_cap(terms, guess, calibration.top_speed)
        qpos, qvel = integrate_motion(state.qpos, terms, solution, speed_cap)
        act = integrate_activations(robot, state.act, action, timing.dt, state.qpos)
        record = SubstepRecord(
            terms, guess, rows, scales, outputs, solution, interactions, self.config, hardware
        )
        return State(qpos, qvel, act), record

    def forward_in_float64(self, *arguments: Any) -> tuple[State, SubstepRecord]:
        """Call `forward` on float64 `arguments`, with the weights converted to that type."""
        weights = {name: weight.double() for name, weight in self.get_weights().items()}
        return torch.func.functional_call(self, weights, arguments, tie_weights=False)

    def get_weights(self) -> dict[str, Tensor]:
        """Return the parameters and buffers by name."""
        return {path: getattr(owner, name) for path, owner, name in self._weight_locations}

    @cached_property
    def _weight_locations(self) -> list[tuple[str, nn.Module, str]]:
        # Walking the modules on each call would take as long as a step.
        parts = [path.rpartition(".") for path in self.state_dict()]
        return [("".join(part), self.get_submodule(part[0]), part[2]) for part in parts]

    def _read_memory(
        self, robot: Robot, state: State, action: Tensor, clock: SubstepClock, hardware: HardwareLaws | None
    ) -> tuple[Tensor | None, Tensor]:
        """Return each dof's GRU state, and the delayed action."""
        if self.memory is None or state.memory is None:
            return None, action
        hidden, past_actions = self.memory.split(state.memory, robot.topology.nv)
        if hardware is None:
            return hidden, self.memory.get_delayed_action(past_actions, self.calibration.delay, clock[1:])
        delays = (hardware.delay * (clock[2] - clock[1]) / clock[0]).clamp(max=self.memory.steps)
        return hidden, self.memory.get_delayed_actions(past_actions, delays, clock[1:])


def make_neutral_outputs(rows: ImpulseRows, scales: FeatureScales) -> tuple[FeatureScales, NetworkOutputs]:
    """Return scales and outputs for no free impulses and the default stops, as constants of a kernel."""
    velocity = rows.free.velocity
    batch_size, edge_count = rows.stops.velocity.shape
    outputs = NetworkOutputs(
        velocity.new_zeros(batch_size, FREE_OUTPUTS, velocity.shape[1]),
        velocity.new_zeros(batch_size, STOP_OUTPUTS, edge_count),
        velocity.new_zeros(batch_size, edge_count, 0),
    )
    return replace(scales, output_gains=torch.zeros_like(scales.output_gains)), outputs


def integrate_motion(
    qpos: Float[Tensor, "batch nq"], terms: RigidTerms, solution: ImpulseSolution, speed_cap: DofVector
) -> tuple[Float[Tensor, "batch nq"], DofVector]:
    """Return `q ⊕ h (v + lag·Δv + M⁻¹ Σ Jᵀ shift)` and `v + Δv`, with velocities clamped to `speed_cap`."""
    mean_velocity = terms.qvel + terms.dof_lag * solution.velocity_change + solution.mean_velocity_shift
    displacement = terms.timing.dt * mean_velocity.clamp(-speed_cap, speed_cap)
    next_qpos = integrate_positions(terms.bodies.tree, qpos, displacement)
    return next_qpos, (terms.qvel + solution.velocity_change).clamp(-speed_cap, speed_cap)


def compute_speed_cap(terms: RigidTerms, guess: InitialGuess, top_speed: Float[Tensor, " 2"]) -> DofVector:
    """Return the bound on each dof's speed after the substep, which keeps a diverging rollout finite.

    It is at least the angular or linear `top_speed` and the fastest motion that the substep resolves.
    A faster dof keeps its speed, plus what actuators, springs and gravity add, up to `top_speed` per substep.
    """
    dt = terms.timing.dt
    dof_top_speed = top_speed[terms.layout.kind[: terms.layout.dof_count]]
    impulse = terms.drive_impulse + dt * terms.bodies.compute_gravity_force()
    driven_change = apply_jacobian(guess.inverse_mass_matrix, impulse).abs().minimum(dof_top_speed)
    return (terms.qvel.abs() + driven_change).maximum(dof_top_speed.clamp(min=MAX_STEP_DISPLACEMENT / dt))
