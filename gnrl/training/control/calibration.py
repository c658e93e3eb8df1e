"""Normalization statistics of a policy's inputs and rewards."""

import numpy as np
import torch
from torch import Tensor

from gnrl.data import Episodes, Windows
from gnrl.policy import Policy
from gnrl.task import Task
from gnrl.task_state import TaskState, compute_step_rewards

MAX_CALIBRATION_STEPS = 4096
"""Maximum number of recorded steps that the statistics are computed from."""
REWARD_RANGE_QUANTILES = (0.01, 0.99)
"""The reward scale is the distance between these quantiles."""
MIN_SCALE_FRACTION = 0.25
"""The scale is raised to this fraction of the range of the rewards that the model predicts."""
MIN_REWARD_RANGE = 1e-3
"""A smaller range, as from a sparse reward under random actions, is replaced by 1."""


def select_evenly_spaced_steps(data: Episodes, device: torch.device) -> TaskState:
    """Return at most `MAX_CALIBRATION_STEPS` evenly spaced steps of `data`, as [batch, 2] paths."""
    windows = Windows(data, 1)
    step_count = min(MAX_CALIBRATION_STEPS, len(windows))
    indices = np.linspace(0, len(windows) - 1, step_count).round().astype(int)
    return TaskState.from_episodes(data, *windows.locate(indices), 1).to(device)


def fit_input_normalizer(policy: Policy, data: Episodes) -> None:
    """Fit the mean and the standard deviation of the inputs of `policy` to `data`, in place."""
    paths = select_evenly_spaced_steps(data, policy.level.device)
    policy.inputs.normalizer.fit(policy.inputs.compute_raw_features(paths))


def unmask_inputs(policy: Policy, task: Task, data: Episodes) -> None:
    """Enable the inputs of `policy` that `task` depends on in `data`. `fit_reward` does so for its reward."""
    if policy.reward is None:
        paths = select_evenly_spaced_steps(data, policy.level.device)
        policy.inputs.detect_dependencies(task, paths, policy.step_timing.repeat)


@torch.no_grad()
def calibrate_policy(policy: Policy, task: Task, data: Episodes) -> None:
    """Set the reward offset and scale of `policy`, and enable the inputs that the reward depends on.

    Args:
        policy: Modified in place.
        task: Supplies the planning reward.
        data: The episodes on which that reward is evaluated.
    """
    unmask_inputs(policy, task, data)
    paths = select_evenly_spaced_steps(data, policy.level.device)
    rewards = compute_step_rewards(task.planning_reward, paths, policy.step_timing.repeat)
    low, high = rewards.nanquantile(rewards.new_tensor(REWARD_RANGE_QUANTILES))
    policy.level.copy_(rewards.nanmean())
    policy.spread.copy_(torch.where(high - low > MIN_REWARD_RANGE, high - low, 1))


@torch.no_grad()
def widen_reward_scale(policy: Policy, rewards: Tensor) -> None:
    """Raise the reward scale of `policy` to cover the finite `rewards`, and keep the values that it predicts.

    Random actions earn a small part of what a trained policy does, so the first scale is often too small.
    """
    rewards = rewards[rewards.isfinite()]
    if len(rewards):
        reward_range = rewards.quantile(REWARD_RANGE_QUANTILES[1]) - policy.level
        spread = policy.spread.maximum(MIN_SCALE_FRACTION * reward_range)
        for weight in policy.critic[-1].parameters():
            weight.mul_(policy.spread / spread)
        policy.spread.copy_(spread)
