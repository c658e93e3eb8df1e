"""The predicted return of candidate plans, for one model or an ensemble."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from gnrl.compiler import Stage, UnsupportedOperationError
from gnrl.compiler.progress import warn_once
from gnrl.models.base import Context, Model
from gnrl.objectives.action_transform import ActionSequence, ActionTransform
from gnrl.objectives.plan_rollout import PlanRollout
from gnrl.objectives.stages import make_reward_stage
from gnrl.planning.objective import Candidates, Objective, Values
from gnrl.policy import Policy
from gnrl.robot import Robot
from gnrl.task import Reward, Task
from gnrl.task_state import TaskState, compute_alive_mask, compute_path_rewards

CRITIC_ERROR_FRACTION = 0.02
"""The assumed error of the critic, as a fraction of the scale of its values."""
TERMINATING_ERROR_FRACTION = 0.3
"""The same if the task can terminate, when a small error of the model can lose the whole value."""
RECOVERY_FACTOR = 3
"""If the task can terminate, the policy continues each plan for this many times its length. The search
would otherwise find states from which a fall is certain, but which the critic has not seen."""
REWARD_TOLERANCE = 1e-3
"""The relative difference beyond which a compiled reward does not match the eager one."""
REWARD_ROUNDING = 2e-6
"""The absolute difference that float32 rounding causes in a reward whose terms have magnitude 1."""
MAX_DIFFERENT_FRACTION = 0.01
"""The fraction of a pass's rewards that may differ."""
STALE = "stale"
"""The key that marks a reward's kernels as not matching it."""
VERIFIED = "verified"
"""The key that marks a pure reward's kernels as matching it."""


class Prediction(NamedTuple):
    """The model's prediction for each step of a batch of plans."""

    rewards: Float[Tensor, "batch time"]
    """Summed over the control steps, and zero after a termination."""
    alive: Bool[Tensor, "batch time"]
    """Whether the episode continues after the step."""
    features: Float[Tensor, "batch time input"] | None
    """The policy's inputs after the step, or None without a policy."""
    path: TaskState | None
    """The [batch, time + 1] path. It may be None unless it was requested."""


@dataclass
class RolloutObjective:
    """The sum of planning rewards along a model rollout. Its calls share their setup, so it is immutable.

    Attributes:
        model: The forward model.
        robot: The nominal robot.
        task: Supplies the reward and the termination condition.
        task_state: The [env] initial states.
        context: The model's context for each environment, or None for the nominal robot.
        policy: If given, each candidate is an offset from the policy's closed-loop moves. Rewards are
            then discounted, and the critic supplies the terminal value.
        max_rate: The maximum change of an action per second, or None for no limit.
    """

    model: Model
    robot: Robot
    task: Task
    task_state: TaskState
    context: Context | None = None
    policy: Policy | None = None
    max_rate: float | None = None
    _is_verified: bool = field(default=False, init=False)
    _rollouts: dict[Hashable, PlanRollout] = field(default_factory=dict, init=False)
    _reward_stages: dict[PlanRollout, tuple[Stage, dict[str, Tensor]]] = field(
        default_factory=dict, init=False
    )

    def __call__(self, candidates: Candidates) -> Values:
        """Return the value of each candidate: its return, with safeguards if there is a policy."""
        if self.policy is None:
            return self.compute_returns(candidates)
        penalty = _compute_offset_penalty(self.policy, candidates)
        if self.task.terminated is None:
            return self.compute_returns(candidates) - CRITIC_ERROR_FRACTION * penalty
        extended = functional.pad(candidates, (0, 0, 0, RECOVERY_FACTOR * candidates.shape[2]))
        return self.compute_returns(extended) - TERMINATING_ERROR_FRACTION * penalty

    def compute_returns(self, candidates: Candidates) -> Values:
        """Return the predicted return of each candidate."""
        rewards, alive, features, _ = self.predict_steps(candidates)
        if self.policy is None or features is None:
            return rewards.sum(1).view(candidates.shape[:2])
        terminal_value = torch.where(alive[:, -1:], self.policy.compute_value(features[:, -1:]), 0)
        discounts = self.policy.config.discount ** torch.arange(rewards.shape[1] + 1, device=rewards.device)
        return (torch.cat([rewards, terminal_value], 1) * discounts).sum(1).view(candidates.shape[:2])

    def compute_rewards(self, reward: Reward, candidates: Candidates) -> Float[Tensor, "env plan time"]:
        """Return the undiscounted `reward` of each model step, which is zero after termination."""
        path, _ = self.unroll(candidates)
        return self._evaluate_path(reward, path).rewards.view(candidates.shape[:3])

    def unroll(self, candidates: Candidates) -> tuple[TaskState, ActionSequence]:
        """Roll the model out under each candidate.

        Returns:
            The [env * plan, time + 1] path, and the moves applied along it, which include the policy's.
        """
        return self._get_rollout(candidates.shape[1]).unroll(candidates.flatten(0, 1))

    def unroll_policy(self, step_count: int) -> TaskState:
        """Return the [env, step_count + 1] path of `policy` alone, with no offsets."""
        return self.unroll(self.make_zero_offsets(step_count))[0]

    def make_zero_offsets(self, step_count: int) -> Candidates:
        """Return one candidate for each env, which follows `policy` for `step_count` steps."""
        return torch.zeros_like(self.task_state.previous_action)[:, None, None].repeat(1, 1, step_count, 1)

    def _get_rollout(self, plan_count: int) -> PlanRollout:
        key = (plan_count, self.model.execution_mode, torch.is_inference_mode_enabled())
        if key not in self._rollouts:
            # A later pass may need the gradients of the initial states.
            with torch.enable_grad():
                self._rollouts[key] = PlanRollout(
                    self.model,
                    ActionTransform(self.robot, self.model.dt, self.task.gradual, self.max_rate),
                    self.policy,
                    self.task_state.repeat_interleave(plan_count),
                    None if self.context is None else self.context.repeat_interleave(plan_count),
                )
        return self._rollouts[key]

    def _evaluate_path(self, reward: Reward, path: TaskState) -> Prediction:
        alive = compute_alive_mask(self.task, path)
        rewards = compute_path_rewards(reward, path, alive, self.model.repeat)
        return Prediction(rewards, alive[:, 1:], None, path)

    def predict_steps(self, candidates: Candidates, with_path: bool = False) -> Prediction:
        """Return the prediction for the [env * plan] candidates, with the planning reward.

        The reward and the features are computed in the native call if possible, and otherwise on its results.
        """
        rollout = self._get_rollout(candidates.shape[1])
        if rollout.dynamics.is_compiled:
            if rollout not in self._reward_stages:
                arguments = (self.task, rollout.transform, self.model.repeat, rollout.start, self.policy)
                self._reward_stages[rollout] = make_reward_stage(*arguments)
            stage, initial = self._reward_stages[rollout]
            try:
                if STALE not in stage.kernels:
                    return self._evaluate_natively(
                        rollout, stage, initial, candidates.flatten(0, 1), with_path
                    )
            except UnsupportedOperationError as error:
                warn_once(f"Part of each planner pass runs eagerly, which is slower, because {error}.")
        path, _ = self.unroll(candidates)
        features = None if self.policy is None else self.policy.inputs(path[:, 1:])
        return self._evaluate_path(self.task.planning_reward, path)._replace(features=features)

    def _evaluate_natively(
        self,
        rollout: PlanRollout,
        stage: Stage,
        initial: Mapping[str, Tensor],
        moves: ActionSequence,
        with_path: bool,
    ) -> Prediction:
        needs_verification = not (self._is_verified or VERIFIED in stage.kernels)
        path_names = rollout.path_names if needs_verification or with_path else []
        results = rollout.run(moves, stage, initial, ["reward", "alive", "features", *path_names])
        path = rollout.make_path(results) if path_names else None
        if needs_verification and path is not None:
            self._verify_rewards(stage, path, results["reward"])
        return Prediction(results["reward"], results["alive"], results.get("features"), path)

    @torch.no_grad()
    def _verify_rewards(self, stage: Stage, path: TaskState, rewards: Tensor) -> None:
        """Compare the first pass of this objective with the eager reward.

        A kernel holds whatever the reward reads from its closure as constants, and sees one sample at a time.

        Raises:
            UnsupportedOperationError: If they differ. The kernel is then not used again.
        """
        expected = self._evaluate_path(self.task.planning_reward, path).rewards.to(rewards)
        tolerance = (
            REWARD_ROUNDING * self.model.repeat + REWARD_TOLERANCE * expected.nan_to_num(0, 0, 0).abs().mean()
        )
        is_different = (rewards - expected).abs() > tolerance + REWARD_TOLERANCE * expected.abs()
        # Rounding can move a single state across a threshold of the reward.
        if is_different.sum() > max(1, MAX_DIFFERENT_FRACTION * is_different.numel()):
            stage.kernels[STALE] = True
            raise UnsupportedOperationError(
                "the reward reads values that change between calls or belong to other samples"
            )
        self._is_verified = True
        if getattr(self.task.planning_reward, "is_pure", False):
            stage.kernels[VERIFIED] = True


def _compute_offset_penalty(policy: Policy, offsets: Candidates) -> Values:
    """Penalize the mean square offset from the policy, so that the planner cannot exploit critic error."""
    return policy.spread * policy.value_horizon_steps * offsets.square().mean((2, 3))


def make_ensemble_objective(objectives: Sequence[Objective], caution: float) -> Objective:
    """Return the mean of `objectives` minus `caution` times their standard deviation."""
    if len(objectives) == 1:
        return objectives[0]

    def compute_lower_bound(candidates: Candidates) -> Values:
        values = torch.stack([objective(candidates) for objective in objectives])
        variance, mean = torch.var_mean(values, 0)
        return mean - caution * (variance + 1e-12).sqrt()

    return compute_lower_bound
