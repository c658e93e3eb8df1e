"""Stable-Baselines3's SAC, with the inputs of gnrl's policy and the task's true reward."""

from collections.abc import Callable, Mapping

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from gnrl.models.base import StepTiming
from gnrl.policy.policy import VALUE_HORIZON_SECONDS, compute_discount
from gnrl.robot.symmetry import compute_position_features
from gnrl_agents.sb3.algorithms import make_agent
from gnrl_envs.base import Observation, RobotEnv
from gnrl_experiments.harness.trials import TEST_SEED

WARMUP_STEPS = 2_500
"""The control steps with random actions before the first update."""


def flatten_observations(env: RobotEnv) -> gymnasium.Env:
    """Wrap `env` so that it observes one vector: position features, the other state and task parameters."""

    def compute_features(observation: Observation) -> np.ndarray:
        positions = compute_position_features(env.robot, torch.from_numpy(observation["qpos"])).numpy()
        others = [observation[name] for name in ("qvel", "act", *env.task.params) if name in observation]
        return np.concatenate([positions, *others])

    space = Box(-np.inf, np.inf, compute_features(env.reset()[0]).shape)
    return TransformObservation(env, compute_features, space)


def measure_sac_returns(
    make_env: Callable[[], RobotEnv], schedule: Mapping[int, int], seed: int
) -> list[float]:
    """Train SAC with the tuned settings of `make_agent`, and about one update per two control steps.

    Args:
        make_env: Returns a new env.
        schedule: Maps the cumulative control steps of each evaluation to its number of episodes.
        seed: The seed of training.

    Returns:
        The mean return of each evaluation.
    """
    env = make_env()
    test_env = Monitor(flatten_observations(make_env()))
    test_env.reset(seed=TEST_SEED + seed)
    agent = make_agent(
        "sac",
        DummyVecEnv([lambda: flatten_observations(env)]),
        seed,
        compute_discount(VALUE_HORIZON_SECONDS, StepTiming(env.step_seconds, env.repeat)),
        learning_starts=WARMUP_STEPS // env.repeat,
        gradient_steps=max(env.repeat // 2, 1),
    )
    mean_returns = []
    for steps, episode_count in schedule.items():
        agent.learn(steps // env.repeat - agent.num_timesteps, reset_num_timesteps=False)
        returns, _ = evaluate_policy(agent, test_env, episode_count, return_episode_rewards=True)
        mean_returns.append(float(np.mean(returns)))
    return mean_returns
