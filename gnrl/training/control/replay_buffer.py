"""A ring buffer of n-step transitions for the critic."""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.data import Episodes, Windows
from gnrl.objectives.action_transform import ActionTransform
from gnrl.policy import Policy
from gnrl.task import Task
from gnrl.task_state import TaskState, compute_alive_mask, compute_step_rewards
from gnrl.training.control.policy_rollouts import NO_FINITE_STEP_MESSAGE

CAPACITY = 100_000
"""Maximum number of stored transitions."""
RECORDED_CHUNK_SIZE = 2048
"""Recorded steps that are converted at once, which bounds the peak memory."""


class Transitions(NamedTuple):
    """A batch of n-step transitions, whose TD target is `returns + discounts * Q(next_features, ...)`."""

    features: Float[Tensor, "batch feature"]
    moves: Float[Tensor, "batch action"]
    next_features: Float[Tensor, "batch feature"]
    """The policy's inputs n steps later."""
    returns: Float[Tensor, "batch 1"]
    """The discounted sum of the n rewards, in the critic's normalized units."""
    discounts: Float[Tensor, "batch 1"]
    """discount ** n, or 0 if the episode terminated within the n steps."""


class ReplayBuffer:
    """Stores the latest `CAPACITY` transitions.

    Args:
        policy: Supplies the input features and the reward normalization.
        task: Defines the rewards and the termination.
        td_steps: Model steps per transition. A transition near the end of its path has fewer.
        discount: The discount factor per model step.
    """

    def __init__(self, policy: Policy, task: Task, td_steps: int, discount: float) -> None:
        self.policy = policy
        self.task = task
        self.td_steps = td_steps
        self.discount = discount
        self.added_count = 0
        self.field_sizes = [policy.inputs.size, policy.robot.topology.nu, policy.inputs.size, 1, 1]
        self.rows = policy.level.new_empty(CAPACITY, sum(self.field_sizes))

    @torch.no_grad()
    def add(self, paths: TaskState, moves: Float[Tensor, "batch time action"]) -> None:
        """Add a transition for each move on the [batch, time + 1] `paths`.

        Steps after a termination and transitions with a non-finite value are skipped.
        """
        policy = self.policy
        discount = self.discount
        features = policy.inputs(paths)
        alive = compute_alive_mask(self.task, paths)
        rewards = compute_step_rewards(self.task.planning_reward, paths, policy.step_timing.repeat)

        start_steps = torch.arange(moves.shape[1], device=moves.device)
        end_steps = (start_steps + self.td_steps).clamp(max=len(start_steps))
        # Both have the shape [reward step, start step].
        delays = start_steps[:, None] - start_steps
        weights = torch.where((delays >= 0) & (delays < self.td_steps), (1 - discount) * discount**delays, 0)
        discounts = discount ** (end_steps - start_steps) * alive[:, end_steps]
        returns = torch.where(alive[:, :-1], rewards, 0) @ weights
        returns = (returns - (1 - discounts) * policy.level) / policy.spread

        fields = [features[:, :-1], moves, features[:, end_steps], returns[..., None], discounts[..., None]]
        rows = torch.cat(fields, -1)[alive[:, :-1]]
        rows = rows[rows.isfinite().all(1)][-CAPACITY:]
        self.rows[(self.added_count + torch.arange(len(rows))) % CAPACITY] = rows
        self.added_count += len(rows)

    def add_recorded(self, data: Episodes) -> None:
        """Add the last `CAPACITY` steps of `data` as one-step transitions."""
        windows = Windows(data, 1)
        transform = ActionTransform(data.robot, data.dt, self.task.gradual)
        indices = np.arange(len(windows))[-CAPACITY:]
        for chunk in np.array_split(indices, math.ceil(len(indices) / RECORDED_CHUNK_SIZE)):
            paths = TaskState.from_episodes(data, *windows.locate(chunk), 1).to(self.rows.device)
            self.add(paths, transform.to_moves(paths.previous_action[:, :-1], paths.previous_action[:, 1:]))

    def sample(self, batch_size: int) -> Transitions:
        """Return `batch_size` transitions, drawn uniformly with replacement from torch's global RNG.

        Raises:
            ValueError: If the buffer is empty.
        """
        if not self.added_count:
            raise ValueError(NO_FINITE_STEP_MESSAGE)
        indices = torch.randint(min(self.added_count, CAPACITY), (batch_size,))
        return Transitions(*self.rows[indices].split(self.field_sizes, 1))
