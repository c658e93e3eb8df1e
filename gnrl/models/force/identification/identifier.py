"""The system identification interface of a model: `model.identifier`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, cast

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.compiler import Values
from gnrl.data import Trajectory
from gnrl.models.base import Context
from gnrl.models.force.identification.inference import MIN_WINDOW_STEPS, InferenceResult, infer_context
from gnrl.models.force.identification.linearization import Linearization
from gnrl.models.force.identification.prior import ContextEstimate, ContextPrior, IdentificationMode
from gnrl.models.force.sensitivity import make_sensitivity_hook
from gnrl.robot import RigidBodies, Robot, State
from gnrl.robot.pairs import compute_pair_distances
from gnrl.robot.reference import get_reference_qpos

if TYPE_CHECKING:
    from gnrl.models.force.model import ForceGN


@dataclass(frozen=True)
class SystemIdentifier:
    """Infers parameter factors and hidden relations, with `model` as the decoder. It has no state."""

    model: ForceGN

    @property
    def min_history_steps(self) -> int:
        """Length of the shortest history from which a context is inferred."""
        return min(MIN_WINDOW_STEPS, self.model.config.window)

    def get_prior(self, robot: Robot) -> ContextPrior:
        """Return the trained prior of `robot`, or a new one in mode `AS_DESCRIBED` for an unseen robot."""
        index = self.model.get_robot_index(robot)
        if self.model.robots[index].topology == robot.topology:
            return cast(ContextPrior, self.model.beliefs[index])
        return ContextPrior(robot, self.model.config).to(self.model.get_calibration(robot).speed)

    def is_inference_due(self, age: int) -> bool:
        """Return whether the context should be inferred again, `age` steps into an episode."""
        config = self.model.config
        if config.dynamic:
            return age % self.min_history_steps == 0
        return age in (0, config.window // 4, config.window // 2, config.window)

    def infer_episode_context(self, robot: Robot, history: Trajectory) -> Context:
        """Return the context of each window of `history` [batch, time].

        It has factors and relations only in mode `VARIES`. They are the prior mean if `history` is shorter
        than `min_history_steps`, and are otherwise inferred from its last `config.window` steps.
        """
        prior = self.get_prior(robot)
        sample_robot = history.get_sample_robot(robot)
        if prior.mode != IdentificationMode.VARIES:
            return Context(sample_robot)
        if history.actions.shape[1] < self.min_history_steps:
            estimate = prior.get_mean_estimate().expand(len(history.actions))
        else:
            estimate = self.infer(robot, history.take_last(self.model.config.window)).estimate
        return prior.make_context(estimate, sample_robot)

    @torch.no_grad()
    def infer(self, robot: Robot, history: Trajectory, *, pooled: bool = False) -> InferenceResult:
        """Return the maximum a posteriori factors and relations.

        Args:
            robot: Nominal description.
            history: [batch, time] windows of motion.
            pooled: Whether to fit one estimate to all windows instead of one to each.
        """
        linearize = partial(self.linearize, robot, history)
        return infer_context(linearize, self.get_prior(robot), self.model.encoder, pooled)

    def linearize(self, robot: Robot, history: Trajectory, estimate: ContextEstimate) -> Linearization:
        """Return the one-step residuals of `history` [batch, time] and their Jacobian at `estimate`."""
        prior = self.get_prior(robot)

        def predict(state: State, action: Tensor, context: Context) -> Values:
            hook = make_sensitivity_hook(prior.pairs, context, state.qvel)
            return self.model.step_with_hook(robot, state, action, context, hook)[1]

        start_states = self._compute_start_states(robot, history)
        context = prior.make_context(estimate.expand(len(history.actions)), history.get_sample_robot(robot))
        return Linearization.from_history(robot, history, start_states, context, predict)

    def compute_coefficients(self, robot: Robot) -> Float[Tensor, "pair type"]:
        """Return the coefficient of each relation at unit strength in the reference pose (N/m or N s/m)."""
        model = self.model
        prior = self.get_prior(robot)
        if model.messages is None:
            return prior.strengths
        reference_robot = model.get_reference_robot(robot)
        bodies = RigidBodies(reference_robot, get_reference_qpos(reference_robot, prior.spread))
        forces = model.get_substep_module(robot).make_interaction_forces(reference_robot, model.messages)
        distances = compute_pair_distances(bodies, prior.pairs[None])[0]
        return forces.compute_coefficients(distances, model.get_substep_seconds(robot))[0]

    def _compute_start_states(self, robot: Robot, history: Trajectory) -> State:
        """Return the [batch, time] state before each step, with the memory that the earlier steps produce."""
        states = history.states[:, :-1]
        if self.model.memory is None:
            return states
        initial = self.model.memory.make_initial(states.qvel[:, 0], history.actions[:, 0])
        later = self.model.unroll_memory(robot, states.qvel, history.actions, initial)
        return replace(states, memory=torch.cat([initial[:, None], later[:, :-1]], 1))
