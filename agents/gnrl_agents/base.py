"""The agent base class: observation parsing, episode detection and zero-order hold of actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gnrl import Robot, Task
from gnrl.models.base import StepTiming
from gnrl.objectives.action_transform import ActionTransform
from gnrl.planning.search import PlanStatus
from gnrl.robot.servos import compute_holding_action
from gnrl.task_state import TaskState
from gnrl_agents.observations import read_task_state

TIMING_TOLERANCE = 0.01
"""The tolerance of observation times, as a fraction of a step."""


@dataclass(frozen=True)
class DecisionStatistics:
    """What an agent reports about its latest decision. The defaults describe an agent that does not plan.

    Attributes:
        statuses: The status of each environment's plan.
        rejected_counts: For each environment, the candidates in this episode with a non-finite value.
    """

    statuses: list[PlanStatus] = field(default_factory=list)
    rejected_counts: list[int] | int = 0


class Agent:
    """Base class of controllers with Stable-Baselines3's `predict`. A subclass implements `compute_actions`.

    If the environment steps faster than the agent, each action is held for a whole agent step.

    Args:
        robot: The robot to control.
        task: The task to perform.
        step_timing: The duration of one agent step.
        device: The device of the agent's tensors.
        max_rate: The maximum change of an action per second, or None for no limit.

    Raises:
        ValueError: If `max_rate` is not positive.
    """

    def __init__(
        self, robot: Robot, task: Task, step_timing: StepTiming, device: torch.device, max_rate: float | None
    ) -> None:
        self.robot = robot
        self.task = task
        self.step_timing = step_timing
        self.device = device
        self.action_transform = ActionTransform(robot, step_timing.dt, task.gradual, max_rate)
        self._observation_times = np.zeros(0)
        self._decision_times = np.zeros(0)
        self._actions = torch.zeros(0, robot.topology.nu, device=device)
        self._actions_before_decision = self._actions

    @property
    def env_count(self) -> int:
        """The number of environments in the current batch."""
        return len(self._actions)

    def compute_actions(self, envs: list[int], task_state: TaskState, is_new: list[bool]) -> Tensor:
        """Decide on an action in each environment that is due for one.

        Args:
            envs: The indices of those environments.
            task_state: Their current states, as a batch.
            is_new: For each of them, whether an episode starts.

        Returns:
            [len(envs), action] actions in [-1, 1].
        """
        raise NotImplementedError

    @torch.no_grad()
    def predict(
        self,
        observation: Mapping[str, ArrayLike],
        state: object = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """Compute the action for one environment or a batch.

        Args:
            observation: `qpos`, `qvel`, any `act`, `time` in seconds, and the task's parameters.
            state: Ignored; part of Stable-Baselines3's interface.
            episode_start: [env] flags of new episodes. An episode also starts where `time` decreases.
            deterministic: Ignored; part of Stable-Baselines3's interface.

        Returns:
            The [action] or [env, action] array in [-1, 1], and None.

        Raises:
            ValueError: If `observation` is incomplete, has a wrong shape or a non-finite value, or
                arrives at an interval that does not divide the agent's step.
        """
        task_state = read_task_state(self.robot, self.task, observation, self.device)
        times = task_state.time.double().cpu().numpy()
        if len(times) != self.env_count:
            self._resize_batch(times, task_state.previous_action)
        is_new = times < self._observation_times
        if episode_start is not None:
            is_new = is_new | np.asarray(episode_start, bool)
        # Only an episode's first interval is validated. A long interval later on is a missed step.
        for seconds in times[~is_new & (self._observation_times == 0) & (times > 0)]:
            self.validate_interval(seconds)

        elapsed = times - self._decision_times
        is_repeated = elapsed == 0
        actions = self._actions.clone()
        # A repeated decision replaces the last one, so the rate limit applies to the action before that.
        actions[is_repeated] = self._actions_before_decision[is_repeated]
        if is_new.any():
            new_envs = np.flatnonzero(is_new).tolist()
            actions[new_envs] = compute_holding_action(self.robot, task_state.state.qpos[new_envs])
        is_due = is_new | is_repeated | (elapsed > (1 - TIMING_TOLERANCE) * self.step_timing.dt)
        due_envs = np.flatnonzero(is_due).tolist()
        if due_envs:
            self._actions_before_decision[due_envs] = actions[due_envs]
            due_states = replace(task_state, previous_action=actions)[due_envs]
            actions[due_envs] = self.compute_actions(due_envs, due_states, is_new[due_envs].tolist())

        self._actions = actions
        self._observation_times = times
        self._decision_times[due_envs] = times[due_envs]
        result = actions.cpu().numpy().copy()
        return (result if np.ndim(observation["qpos"]) == 2 else result[0]), None

    def select_envs(self, envs: list[int]) -> None:
        """Keep only the environments with indices `envs`. Later observations hold them in this order."""
        self._observation_times = self._observation_times[envs]
        self._decision_times = self._decision_times[envs]
        self._actions = self._actions[envs]
        self._actions_before_decision = self._actions_before_decision[envs]

    def prepare_evaluation(self, robots: Sequence[Robot]) -> None:
        """Prepare for decisions in environments with `robots`. `play` calls this first."""

    def get_statistics(self) -> DecisionStatistics:
        """Return the statistics of the latest decision."""
        return DecisionStatistics()

    def forecast_rewards(self, step: int) -> np.ndarray | None:
        """Return the [env, horizon] rewards predicted at episode step `step`, or None for no forecast."""
        return None

    def get_search_steps(self, step_count: int) -> slice:
        """Return which of an episode's `step_count` decisions are scheduled to do the full computation."""
        return slice(None)

    def _resize_batch(self, times: np.ndarray, zero_actions: Tensor) -> None:
        """Start a new episode in each of `len(times)` environments."""
        self._observation_times = np.full(len(times), np.inf)
        self._decision_times = times.copy()
        self._actions = zero_actions
        self._actions_before_decision = zero_actions.clone()

    def validate_interval(self, seconds: float) -> None:
        """Raise ValueError unless observations that are `seconds` apart divide the agent's step."""
        ratio = self.step_timing.dt / seconds
        if abs(ratio - max(round(ratio), 1)) > TIMING_TOLERANCE:
            raise ValueError(
                f"Observations come every {1000 * seconds:.3g} ms, which does not divide the model's step of "
                f"{1000 * self.step_timing.dt:g} ms. Make the env with repeat={self.step_timing.repeat}."
            )
