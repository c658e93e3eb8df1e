"""The returns of doing nothing and of random control, which show what a learned return is worth."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gnrl.models.base import StepTiming
from gnrl.robot.servos import compute_holding_action
from gnrl.task_state import TaskState
from gnrl_agents.base import Agent
from gnrl_agents.evaluation import play
from gnrl_envs.base import RobotEnv


class OpenLoopAgent(Agent):
    """Takes uniformly random actions, or without a `generator` turns motors off and holds the first pose."""

    def __init__(self, env: RobotEnv, generator: torch.Generator | None) -> None:
        super().__init__(
            env.robot, env.task, StepTiming(env.step_seconds, env.repeat), torch.device("cpu"), None
        )
        self.generator = generator

    def compute_actions(self, envs: list[int], task_state: TaskState, is_new: list[bool]) -> Tensor:
        previous_action = task_state.previous_action
        if self.generator is not None:
            return 2 * torch.rand(previous_action.shape, generator=self.generator) - 1
        return compute_holding_action(self.robot, task_state.state.qpos) if all(is_new) else previous_action


def measure_reference_returns(envs: Sequence[RobotEnv], seed: int) -> dict[str, float]:
    """Return the mean returns `no action` and `random actions`, over an episode in each of `envs`."""
    generators = {"no action": None, "random actions": torch.Generator().manual_seed(seed)}
    return {
        name: float(play(OpenLoopAgent(envs[0], generator), envs).returns.mean())
        for name, generator in generators.items()
    }
