"""Evaluation of asynchronous MPC against a simulator in another process, on the wall clock."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tqdm import trange

from gnrl_agents.mpc.controller import MPC
from gnrl_agents.realtime.controller import AsyncMPC
from gnrl_agents.realtime.plant import EpisodeRecord, serve_episodes
from gnrl_agents.realtime.process import Channel, ChildProcess
from gnrl_envs import RobotEnv

PLANT_TIMEOUT = 120
"""The seconds without a message after which the simulator counts as hung."""


@dataclass(frozen=True)
class RealTimeResult:
    """The episodes of `play_real_time`.

    Attributes:
        episodes: The record of each episode.
        period: The seconds per control step.
        plan_count: The plans that arrived while an episode was running.
        action_seconds: The duration of each call of `AsyncMPC.compute_action`.
    """

    episodes: list[EpisodeRecord]
    period: float
    plan_count: int
    action_seconds: list[float]

    def summarize(self) -> dict[str, Any]:
        """Return the JSON-serializable metrics. Fractions are of all control steps."""
        returns = [float(episode.total_reward) for episode in self.episodes]
        step_count = sum(episode.step_count for episode in self.episodes)
        return {
            "return_mean": float(np.mean(returns)),
            "returns": returns,
            "late_fraction": sum(episode.late_count for episode in self.episodes) / step_count,
            "fallback_fraction": sum(episode.fallback_count for episode in self.episodes) / step_count,
            "overdue_fraction": sum(episode.overdue_count for episode in self.episodes) / step_count,
            "control_hz": 1 / self.period,
            "planning_hz": self.plan_count / (step_count * self.period),
            "action_ms_p99": 1000 * float(np.quantile(self.action_seconds, 0.99)),
            "errors": list(dict.fromkeys(error for episode in self.episodes for error in episode.errors)),
        }


def play_real_time(agent: MPC, envs: Sequence[RobotEnv], progress: bool = False) -> RealTimeResult:
    """Run one episode in each of `envs` in turn, with the planner and the plant in their own processes.

    Args:
        agent: The controller, which runs as an `AsyncMPC`.
        envs: Environments with one step duration, which divides the model's. Their copies are stepped.
        progress: Whether to show a progress bar.

    Raises:
        ValueError: If `AsyncMPC` rejects `agent`, or an environment raises it.
        ChildProcessError: If there is no first plan, or the simulator's process exits or hangs.
    """
    period = envs[0].step_seconds * envs[0].repeat
    agent.validate_interval(period)
    episodes = []
    action_seconds = []
    plan_count = 0
    with AsyncMPC(agent) as controller, closing(ChildProcess(partial(serve_episodes, envs))) as plant:
        for _ in trange(len(envs), desc="plan", unit="episode", disable=not progress):
            plant.send(controller.reset(_receive_from_plant(plant)))
            while not isinstance(message := _receive_from_plant(plant), EpisodeRecord):
                step, observation = message
                start_time = time.perf_counter()
                output = controller.compute_action(observation)
                action_seconds.append(time.perf_counter() - start_time)
                plant.send((step, output))
            episodes.append(message)
            plan_count += controller.plan_count - 1
    return RealTimeResult(episodes, period, plan_count, action_seconds)


def _receive_from_plant(plant: Channel) -> Any:
    try:
        message = plant.receive(PLANT_TIMEOUT)
    except EOFError:
        raise ChildProcessError("The simulator's process has exited. See its output above.") from None
    if message is None:
        raise ChildProcessError(f"The simulator has sent nothing for {PLANT_TIMEOUT} s. Check the env.")
    if isinstance(message, Exception):
        raise message
    return message
