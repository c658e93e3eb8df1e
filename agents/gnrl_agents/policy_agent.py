"""The policy agent: a learned policy with no model and no planner."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gnrl import Model, Policy, Robot, Task
from gnrl.models.execution import freeze_weights
from gnrl.objectives.rollout import RolloutObjective
from gnrl.task_state import TaskState
from gnrl_agents.base import Agent


class Reflex(Agent):
    """Policy agent: acts with one forward pass of `policy`.

    Args:
        policy: The trained policy.
        task: The task to perform.
        max_rate: The maximum change of an action per second, or None for no limit.
        noise: The standard deviation of Gaussian exploration noise on the policy's output.
        seed: The seed of the noise.
        transfer: Whether to allow a reward or robot parameters that the policy was not trained for.

    Raises:
        ValueError: If the policy was trained for another task, or `max_rate` is not positive.
    """

    def __init__(
        self,
        policy: Policy,
        task: Task,
        *,
        max_rate: float | None = None,
        noise: float = 0,
        seed: int = 0,
        transfer: bool = False,
    ) -> None:
        policy.validate_task(policy.robot, task, transfer)
        super().__init__(policy.robot, task, policy.step_timing, policy.level.device, max_rate)
        self.policy = policy
        self.noise = noise
        self.transfer = transfer
        self.generator = torch.Generator().manual_seed(seed)
        self._task_state: TaskState | None = None

    def prepare_evaluation(self, robots: Sequence[Robot]) -> None:
        """Raise ValueError if one of `robots` differs from the policy's, unless `transfer` is set."""
        if not self.transfer:
            for robot in robots:
                self.policy.validate_robot(robot)

    def compute_actions(self, envs: list[int], task_state: TaskState, is_new: list[bool]) -> Tensor:
        """Return the policy's [len(envs), action] actions, with noise and the rate limit applied."""
        self._task_state = task_state
        noise = torch.randn(task_state.previous_action.shape, generator=self.generator).to(self.device)
        moves = (self.policy(task_state) + self.noise * noise).clamp(-1, 1)
        return self.action_transform(task_state.previous_action, moves[:, None])[:, 0]

    def predict_path(self, model: Model, compile: bool | None = None) -> TaskState:
        """Return the path that `model` predicts for the policy without noise, over the task's lookahead.

        Args:
            model: The forward model.
            compile: Whether to run `model` as native kernels. None does so on a CPU.

        Returns:
            [env, time + 1] task states, for the environments of the latest decision.

        Raises:
            RuntimeError: If there has been no decision.
        """
        start = self._task_state
        if start is None:
            raise RuntimeError("There is no state to predict from. Call predict() before predict_path().")
        max_rate = self.action_transform.max_rate
        objective = RolloutObjective(model, self.robot, self.task, start, None, self.policy, max_rate)
        step_count = max(round(self.task.lookahead / self.step_timing.dt), 1)
        with model.tuned("none", compile=compile), freeze_weights(self.policy):
            return objective.unroll_policy(step_count)
