"""Evaluation of an agent in several environments at once, with one batched decision per step."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
import torch
from tqdm import tqdm

from gnrl import Episodes, State
from gnrl_agents.base import Agent
from gnrl_envs.base import Observation, RobotEnv, unwrap_robot_env
from gnrl_envs.physics_error import PhysicsError


@dataclass(frozen=True)
class EvaluationResult:
    """The episodes of one evaluation, padded to the longest with their last state and zero rewards.

    Attributes:
        states: [episode, time + 1] states, including the initial one.
        actions: [episode, time, action] actions.
        rewards: [episode, time] rewards.
        lengths: [episode] environment steps.
        control_steps: [episode] control steps.
        terminated: [episode] flags of termination, as opposed to truncation.
        diverged: [episode] flags of episodes that ended because the simulation diverged.
        params: The [episode, ...] initial task parameters by name.
        forecasts: By step, the [episode, horizon] rewards predicted for the plan at that step.
            An episode that had ended has NaN.
        decision_seconds: [time] durations of the batched decisions.
        rejected_count: The candidate plans in all episodes whose predicted value was not finite.
        statuses: The number of actions by the status of their plan.
        search_steps: The decisions that were scheduled to search instead of following an earlier plan.
    """

    states: State
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    control_steps: np.ndarray
    terminated: np.ndarray
    diverged: np.ndarray
    params: dict[str, np.ndarray]
    forecasts: dict[int, np.ndarray]
    decision_seconds: np.ndarray
    rejected_count: int
    statuses: Counter[str]
    search_steps: slice

    @property
    def returns(self) -> np.ndarray:
        """The [episode] sums of rewards."""
        return self.rewards.sum(1)

    @property
    def steps(self) -> int:
        """The control steps of all episodes."""
        return int(self.control_steps.sum())

    def get_episode_states(self, episode: int) -> State:
        """Return the [length + 1] states of one episode, without padding."""
        return self.states[episode, : self.lengths[episode] + 1]

    def get_episode_params(self, episode: int) -> dict[str, np.ndarray]:
        """Return the initial task parameters of one episode."""
        return {name: values[episode] for name, values in self.params.items()}

    def get_predicted_and_actual_returns(self, episode: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compare the forecasts of one episode with its rewards.

        A horizon may extend past a termination, which plans account for, but not past a truncation.

        Returns:
            The steps with a forecast, and the predicted and actual return over each forecast's horizon.
        """
        length = self.lengths[episode]
        rows = []
        for step, forecast in self.forecasts.items():
            end = step + forecast.shape[1]
            if step < length and (end <= length or self.terminated[episode]):
                rows.append((step, forecast[episode].sum(), self.rewards[episode, step:end].sum()))
        steps, predicted, actual = np.array(rows).reshape(-1, 3).T
        return steps, predicted, actual

    def to_episodes(self, env: RobotEnv) -> Episodes | None:
        """Convert to training data, without diverged episodes or an incomplete last action.

        Args:
            env: Supplies the robot, the task name and the step timing.

        Returns:
            The episodes, or None if none is left.
        """
        lengths = self.control_steps // env.repeat * ~self.diverged
        is_valid = lengths > 0
        if not is_valid.any():
            return None
        state_mask = (np.arange(self.rewards.shape[1] + 1) <= lengths[:, None]) & is_valid[:, None]
        action_mask = state_mask[:, 1:]
        states = self.states.map(lambda values: values[state_mask].double())
        return Episodes(
            robot=env.robot,
            task=env.task.name,
            step_seconds=env.step_seconds,
            repeat=env.repeat,
            qpos=states.qpos.numpy(),
            qvel=states.qvel.numpy(),
            act=None if states.act is None else states.act.numpy(),
            actions=self.actions[action_mask],
            rewards=self.rewards[action_mask],
            lengths=lengths[is_valid],
            params={name: values[is_valid] for name, values in self.params.items()},
            terminated=self.terminated[is_valid],
            dropped=int(self.diverged.sum()),
            dropped_steps=self.steps - int(lengths.sum()) * env.repeat,
        )


def play(
    agent: Agent, envs: Sequence[gymnasium.Env], progress: bool = False, steps: int | None = None
) -> EvaluationResult:
    """Evaluate `agent` for one episode in each environment.

    Args:
        agent: The agent, which decides for all running episodes in one batch.
        envs: Robot environments, optionally wrapped, whose step equals the agent's.
        progress: Whether to show a progress bar.
        steps: The maximum number of actions per episode. If it is given, no forecasts are recorded.

    Raises:
        ValueError: If an environment's step or robot does not match the agent.
    """
    robot_envs = [unwrap_robot_env(env) for env in envs]
    for env in robot_envs:
        agent.step_timing.validate_dt(env.step_seconds * env.repeat)
    max_steps = max(math.ceil(env.episode_steps / env.repeat) for env in robot_envs)
    if steps:
        max_steps = min(max_steps, steps)
    agent.prepare_evaluation([env.robot for env in robot_envs])
    evaluation = _Evaluation(agent, envs, max_steps)
    for step in tqdm(range(max_steps), desc="plan", unit="decision", disable=not progress):
        evaluation.compute_actions(step)
        if steps is None:
            evaluation.record_forecast(step)
        evaluation.step_envs(step)
        if not evaluation.running:
            break
    return evaluation.get_result()


def summarize_evaluation(result: EvaluationResult, planner: str) -> dict[str, Any]:
    """Return the JSON-serializable metrics of `result`, labeled with the name of its `planner`."""
    return {
        "return_mean": float(result.returns.mean()),
        "returns": result.returns.tolist(),
        "evaluation_steps": result.steps,
        "terminated_episodes": int(result.terminated.sum()),
        "diverged_episodes": int(result.diverged.sum()),
        "planner": planner,
        "decision_ms": 1000 * float(np.median(result.decision_seconds[result.search_steps])),
        "rejected_plans": result.rejected_count,
        "plans_cut_short": result.statuses["cut short"],
        "fallback_actions": result.statuses["invalid"],
    }


class _Evaluation:
    """An evaluation in progress. `running` holds the indices of the episodes that have not ended."""

    def __init__(self, agent: Agent, envs: Sequence[gymnasium.Env], max_steps: int) -> None:
        episode_count = len(envs)
        self.agent = agent
        self.envs = envs
        self.running = list(range(episode_count))
        self.observations = [env.reset()[0] for env in envs]
        self.params = _stack_observations(self.observations, list(agent.task.params))
        self.state_keys = list(unwrap_robot_env(envs[0]).get_state_arrays())
        self.states = [_stack_observations(self.observations, self.state_keys)]
        self.actions = np.zeros((episode_count, max_steps, agent.robot.topology.nu), np.float32)
        self.rewards = np.zeros((episode_count, max_steps))
        self.lengths = np.zeros(episode_count, int)
        self.terminated = np.zeros(episode_count, bool)
        self.diverged = np.zeros(episode_count, bool)
        self.rejected_counts = np.zeros(episode_count, int)
        self.statuses = Counter[str]()
        self.forecasts: dict[int, np.ndarray] = {}
        self.decision_seconds: list[float] = []

    def compute_actions(self, step: int) -> None:
        observations = [self.observations[episode] for episode in self.running]
        batch = _stack_observations(observations, list(self.observations[0]))
        start = time.perf_counter()
        self.actions[self.running, step], _ = self.agent.predict(batch, episode_start=step == 0)
        self.decision_seconds.append(time.perf_counter() - start)
        statistics = self.agent.get_statistics()
        self.rejected_counts[self.running] = statistics.rejected_counts
        self.statuses.update(statistics.statuses)

    def record_forecast(self, step: int) -> None:
        forecast = self.agent.forecast_rewards(step)
        if forecast is not None:
            self.forecasts[step] = np.full((len(self.envs), forecast.shape[1]), np.nan)
            self.forecasts[step][self.running] = forecast

    def step_envs(self, step: int) -> None:
        continuing_rows = []
        for row, episode in enumerate(self.running):
            self.lengths[episode] = step + 1
            action = self.actions[episode, step]
            try:
                observation, reward, terminated, truncated, _ = self.envs[episode].step(action)
            except PhysicsError:
                self.diverged[episode] = True
                continue
            self.observations[episode] = observation
            self.rewards[episode, step] = reward
            self.terminated[episode] = terminated
            if not (terminated or truncated):
                continuing_rows.append(row)
        self.states.append(_stack_observations(self.observations, self.state_keys))
        self.running = [self.running[row] for row in continuing_rows]
        if continuing_rows:
            self.agent.select_envs(continuing_rows)

    def get_result(self) -> EvaluationResult:
        states = {
            key: torch.from_numpy(np.stack([state[key] for state in self.states], 1))
            for key in self.state_keys
        }
        elapsed_steps = np.array([unwrap_robot_env(env).elapsed_steps for env in self.envs])
        max_length = self.lengths.max()
        return EvaluationResult(
            states=State(**states),
            actions=self.actions[:, :max_length],
            rewards=self.rewards[:, :max_length],
            lengths=self.lengths,
            control_steps=elapsed_steps + self.diverged,
            terminated=self.terminated,
            diverged=self.diverged,
            params=self.params,
            forecasts=self.forecasts,
            decision_seconds=np.array(self.decision_seconds),
            rejected_count=int(self.rejected_counts.sum()),
            statuses=self.statuses,
            search_steps=self.agent.get_search_steps(len(self.decision_seconds)),
        )


def _stack_observations(observations: Sequence[Observation], keys: Sequence[str]) -> dict[str, np.ndarray]:
    return {key: np.stack([observation[key] for observation in observations]) for key in keys}
