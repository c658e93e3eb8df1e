"""Creation and training of the policy, for the online and the offline learning loop."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from gnrl import Episodes, Model, Policy, Task
from gnrl.models.base import StepTiming
from gnrl.training.control import calibrate_policy, fit_input_normalizer, fit_reward, train_policy
from gnrl.training.control.calibration import unmask_inputs
from gnrl.training.control.config import get_size_defaults
from gnrl_agents.learning.config import LearnConfig, OfflineConfig, choose_policy_updates

POLICY_UPDATES_PER_REWARD_UPDATE = 3
"""Ratio of the critic's updates to those of a learned reward."""


def make_policy(
    task: Task, data: Episodes, config: LearnConfig | OfflineConfig, seed: int, learns_reward: bool = False
) -> Policy:
    """Return an untrained policy for the robot and the timing of `data`, with its inputs normalized on it."""
    if not config.shaped_reward:
        task = replace(task, smooth_reward=None)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        step_timing = StepTiming(data.step_seconds, data.repeat)
        width = get_size_defaults(data.robot).width
        has_action_critic = not config.policy.is_on_policy
        policy = Policy.from_task(
            data.robot, task, step_timing, width, learns_reward, config.value_horizon, has_action_critic
        )
        fit_input_normalizer(policy, data)
    return policy


def train_policy_round(
    policy: Policy,
    models: Sequence[Model],
    task: Task,
    data: Episodes,
    config: LearnConfig | OfflineConfig,
    *,
    progress_range: tuple[float, float],
    seed: int,
    compile: bool | None,
) -> int:
    """Train `policy` in place for one round: first its reward model, if any, then its actor and critic.

    `progress_range` is the part of the whole run, within [0, 1], that this round covers.

    Returns:
        The number of critic updates.
    """
    updates = config.policy_updates or choose_policy_updates(data.robot)
    if policy.reward is not None:
        reward_updates = math.ceil(updates / POLICY_UPDATES_PER_REWARD_UPDATE)
        fit_reward(policy.reward, data, reward_updates, seed)
    task = policy.make_planning_task(task)
    if progress_range[0] == 0:
        calibrate_policy(policy, task, data)
    else:
        # A sparse reward may show a dependence only once the policy earns it.
        unmask_inputs(policy, task, data)
    train_policy(
        policy,
        [member for model in models for member in model.split_ensemble()],
        task,
        data,
        updates,
        config.policy,
        progress_range=progress_range,
        seed=seed,
        compile=compile,
    )
    return updates
