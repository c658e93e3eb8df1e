"""Recording episodes in a `ModelVectorEnv`."""

import math
from collections.abc import Callable

import numpy as np
import torch

from gnrl import Episodes
from gnrl.objectives.action_transform import ActionTransform
from gnrl.robot.servos import compute_holding_action
from gnrl_agents.base import Agent
from gnrl_agents.model_env import ModelVectorEnv
from gnrl_envs.base import Observation
from gnrl_envs.collection.random_actions import sample_spline_actions

TASK_SUFFIX = " (model rollouts)"
"""Marks the task name of episodes that a model predicted."""


def record_random_episodes(envs: ModelVectorEnv, max_length: int, seed: int) -> Episodes:
    """Return an episode of at most `max_length` smooth random actions from each of `envs`."""
    observations, _ = envs.reset(seed=seed)
    rng = np.random.default_rng(seed)
    moves = [sample_spline_actions(rng, max_length, envs.robot.topology.nu) for _ in range(envs.num_envs)]
    holding_actions = compute_holding_action(envs.robot, torch.from_numpy(observations["qpos"]))
    transform = ActionTransform(envs.robot, envs.model.dt, envs.task.gradual)
    actions = transform(holding_actions, torch.from_numpy(np.stack(moves))).numpy()
    return _record_episodes(envs, observations, lambda step, _: actions[:, step], max_length)


def record_agent_episodes(
    envs: ModelVectorEnv, agent: Agent, seed: int, max_length: int | None = None
) -> Episodes:
    """Return an episode of `agent` from each of `envs`: whole, or of at most `max_length` actions."""
    observations, _ = envs.reset(seed=seed)
    max_length = max_length or math.ceil(envs.source_env.episode_steps / envs.model.repeat)
    return _record_episodes(envs, observations, lambda _, current: agent.predict(current)[0], max_length)


def _record_episodes(
    envs: ModelVectorEnv,
    observations: Observation,
    choose_actions: Callable[[int, Observation], np.ndarray],
    max_length: int,
) -> Episodes:
    """Record the first episode of each env, with the actions for each (step index, observations)."""
    observation_rows = [observations]
    action_rows = []
    reward_rows = []
    lengths = np.zeros(envs.num_envs, int)
    is_running = np.ones(envs.num_envs, bool)
    has_terminated = np.zeros(envs.num_envs, bool)
    for step in range(max_length):
        action_rows.append(choose_actions(step, observation_rows[-1]))
        next_observations, rewards, terminated, truncated, _ = envs.step(action_rows[-1])
        observation_rows.append(next_observations)
        reward_rows.append(rewards)
        lengths += is_running
        has_terminated |= is_running & terminated
        is_running &= ~(terminated | truncated)
        if not is_running.any():
            break
    state_mask = np.arange(len(observation_rows)) <= lengths[:, None]
    states = {
        name: np.stack([row[name] for row in observation_rows], 1)[state_mask].astype(float)
        for name in envs.source_env.get_state_arrays()
    }
    return Episodes(
        robot=envs.robot,
        task=envs.task.name + TASK_SUFFIX,
        step_seconds=envs.source_env.step_seconds,
        repeat=envs.model.repeat,
        qpos=states["qpos"],
        qvel=states["qvel"],
        act=states.get("act"),
        actions=np.stack(action_rows, 1)[state_mask[:, 1:]],
        rewards=np.stack(reward_rows, 1)[state_mask[:, 1:]],
        lengths=lengths,
        params={name: observations[name] for name in envs.task.params},
        terminated=has_terminated,
    )
