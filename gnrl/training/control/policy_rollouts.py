"""Rollouts of a policy with exploration noise in an ensemble of models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from gnrl.data import Episodes, Windows
from gnrl.models import Context, Model
from gnrl.models.execution import freeze_weights
from gnrl.objectives.rollout import Prediction, RolloutObjective
from gnrl.policy import Policy
from gnrl.task import Task
from gnrl.task_state import TaskState, compute_step_rewards
from gnrl.training.control.reward_bonus import RewardBonus, fit_reward_bonus
from gnrl.training.control.rollout_sampler import ModelRolloutSampler
from gnrl.training.control.start_states import SEARCH_ITERATIONS, StatePerturbation, search_start_states

MEAN_EPISODE_HORIZONS = 0.3
"""Mean length of an imagined episode, in multiples of the value horizon 1 / (1 - discount)."""
NOISE_AUTOCORRELATION = 0.5
"""Correlation of the exploration noise between consecutive steps."""
DIVERGED_SPEED_FACTOR = 5.0
"""A rollout has diverged if a speed exceeds both 1 and the highest recorded one by this factor."""
RECORDED_STATE_COUNT = 2048
"""The number of recorded start states that one call of `train_policy` draws from."""
SEARCHED_STATE_COUNT = 512
"""The number of start states that are searched for."""
LOW_REWARD_FRACTION = 0.2
"""A reward within this fraction of its range above the lowest one counts as low."""
SEARCH_STEPS = 4
"""The model steps whose rewards score one of them."""
NO_FINITE_STEP_MESSAGE = "No predicted step had a finite state and reward. Check the reward and the data."


def sample_recorded_paths(data: Episodes, count: int) -> TaskState:
    """Return `count` uniformly sampled steps of `data` as [count, 2] paths, using torch's global RNG."""
    windows = Windows(data, 1)
    indices = torch.randint(len(windows), (count,)).numpy()
    return TaskState.from_episodes(data, *windows.locate(indices), 1)


def initialize_memory(model: Model, starts: TaskState) -> TaskState:
    """Return `starts`, with a memory of their previous actions if they have none, so that delays apply."""
    return replace(starts, state=model.initialize_memory(starts.state, starts.previous_action))


class PolicyRollouts:
    """Generates the imagined paths that `train_policy` learns from, using torch's global RNG.

    Args:
        models: The ensemble. Each rollout uses one randomly chosen member.
        policy: Chooses the moves. Later updates of its weights take effect at once.
        task: Defines the rewards and the termination.
        data: The recorded episodes that supply start states.
    """

    sampler: ModelRolloutSampler
    """The running episodes, from `start_episodes`."""

    def __init__(self, models: Sequence[Model], policy: Policy, task: Task, data: Episodes) -> None:
        self.models = models
        self.policy = policy
        self.task = task
        self.data = data
        self.recorded_starts = self._sample_recorded_starts(RECORDED_STATE_COUNT)
        self.max_speed = DIVERGED_SPEED_FACTOR * max(float(abs(data.qvel).max()), 1)
        self.searched_starts = self.recorded_starts
        self.searched_fraction = 0.0
        self.low_reward_fraction = 0.0
        self.bonus: RewardBonus | None = None

    def search_starts(self, max_fraction: float, max_steps: int) -> Float[Tensor, " state"]:
        """Search for further start states, and return the mean reward per control step after each.

        Args:
            max_fraction: The fraction of the episodes that start from them if the reward is low in all
                recorded steps. It is scaled by `low_reward_fraction`, which this sets, as it does `bonus`.
            max_steps: The limit on the model steps of the search.
        """
        count = min(SEARCHED_STATE_COUNT, max_steps // (SEARCH_STEPS * (SEARCH_ITERATIONS + 1)))
        if not count:
            return self.recorded_starts.time[:0]
        perturbation = StatePerturbation(self.data, self.recorded_starts.time)
        with freeze_weights(self.policy):
            best, tried = search_start_states(
                self._sample_recorded_starts(count), self._predict_first_steps, perturbation
            )
        self.bonus = fit_reward_bonus(self.policy.inputs, *tried, perturbation)
        self.searched_starts = best.states
        searched_rewards = best.rewards / self.data.repeat
        paths = sample_recorded_paths(self.data, RECORDED_STATE_COUNT).to(self.policy.level.device)
        with torch.no_grad():
            rewards = compute_step_rewards(self.task.planning_reward, paths, self.data.repeat)[:, 0]
        lowest = rewards.nan_to_num(math.inf).min()
        highest = torch.cat([rewards, searched_rewards]).nan_to_num(-math.inf).max()
        is_low = rewards <= lowest + LOW_REWARD_FRACTION * (highest - lowest)
        self.low_reward_fraction = is_low.float().mean().item()
        self.searched_fraction = max_fraction * self.low_reward_fraction
        return searched_rewards

    def start_episodes(self, count: int) -> None:
        """Start `count` parallel episodes."""
        self.sampler = ModelRolloutSampler(self.task, partial(self.sample_starts, count), resample=True)

    def sample_starts(self, count: int) -> TaskState:
        """Return `count` recorded and searched states, in random order."""
        searched_count = round(self.searched_fraction * count)
        parts = [
            pool[torch.randint(len(pool.time), (size,))]
            for pool, size in (
                (self.recorded_starts, count - searched_count),
                (self.searched_starts, searched_count),
            )
        ]
        starts = TaskState.concatenate(parts)[torch.randperm(count)]
        # Members of an ensemble cannot share a memory, so theirs lasts for one rollout.
        return initialize_memory(self.models[0], starts) if len(self.models) == 1 else starts

    def _sample_recorded_starts(self, count: int) -> TaskState:
        """Half of the states get the task parameters of another, because a small data set has few targets."""
        starts = sample_recorded_paths(self.data, count)[:, 0]
        param_indices = torch.cat([torch.randint(count, (count // 2,)), torch.arange(count // 2, count)])
        params = {name: values[param_indices] for name, values in starts.params.items()}
        return replace(starts, params=params).to(self.policy.level.device)

    def _predict_first_steps(self, starts: TaskState) -> Prediction:
        objective = self.make_objective(starts)
        return objective.predict_steps(objective.make_zero_offsets(SEARCH_STEPS), with_path=True)

    def make_objective(self, starts: TaskState) -> RolloutObjective:
        """Return the rollout objective from the [batch] `starts`, under a random member of the ensemble."""
        model = self.models[int(torch.randint(len(self.models), ()))]
        robot = self.data.robot
        context = Context(robot.apply_overrides(starts.params))
        return RolloutObjective(
            model, robot, self.task, initialize_memory(model, starts), context, self.policy
        )

    @torch.no_grad()
    def sample_paths(self, step_count: int, noise_std: float) -> tuple[TaskState, Tensor]:
        """Advance every episode by `step_count` model steps.

        Args:
            step_count: Length of the rollouts.
            noise_std: Mean standard deviation of the noise on the policy's moves.

        Returns:
            The [episode, step_count + 1] paths, and their [episode, step_count, action] moves.
        """
        noise = self.sample_noise(step_count, noise_std)
        paths, moves = self.make_objective(self.sampler.task_state).unroll(noise[:, None])
        self.advance_episodes(paths)
        return paths, moves

    def sample_noise(self, step_count: int, mean_std: float) -> Float[Tensor, "episode time action"]:
        """Return AR(1) noise. Each episode's standard deviation is uniform in [0, 2 * `mean_std`)."""
        previous_action = self.sampler.task_state.previous_action
        episode_count, action_size = previous_action.shape
        steps = torch.arange(step_count)
        weights = (NOISE_AUTOCORRELATION ** (steps[:, None] - steps).clamp(min=0)).tril()
        weights[:, 1:] *= (1 - NOISE_AUTOCORRELATION**2) ** 0.5
        noise = weights @ torch.randn(episode_count, step_count, action_size)
        return (noise * (2 * mean_std * torch.rand(episode_count, 1, 1))).to(previous_action)

    def advance_episodes(self, paths: TaskState) -> None:
        """Move each episode to the end of its [episode, time + 1] path, and restart some at random."""
        episode_count, state_count = paths.time.shape
        timeout_probability = (state_count - 1) * (1 - self.policy.config.discount) / MEAN_EPISODE_HORIZONS
        timed_out = torch.rand(episode_count) <= timeout_probability
        self.sampler.advance(
            paths, timed_out=timed_out.to(paths.time.device), diverged=self.find_diverged(paths)
        )

    def find_diverged(self, paths: TaskState) -> Bool[Tensor, " episode"]:
        """Return which of the [episode, time] `paths` have a speed far above any recorded one."""
        return paths.state.qvel.abs().amax((1, 2)) > self.max_speed
