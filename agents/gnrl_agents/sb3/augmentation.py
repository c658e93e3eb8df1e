"""Adding model features to an env's observations in one call."""

from collections.abc import Sequence
from typing import Any

import gymnasium
from stable_baselines3.common.vec_env import VecEnv

import gnrl_envs
from gnrl import Episodes, Model
from gnrl_agents.learning import LearnConfig
from gnrl_agents.learning.model_fitting import fit_agent_model
from gnrl_agents.sb3.features import RobotFeatures
from gnrl_agents.sb3.wrappers import (
    ModelFeatures,
    VecModelFeatures,
    require_unchanged_actions,
    wrap_mujoco_env,
)
from gnrl_envs.base import RobotEnv

RANDOM_STEPS = 2000
"""Default number of control steps with random actions."""
MAX_EPISODE_LENGTH = 50
"""Maximum number of actions in an episode of random actions."""
MIN_EPISODE_COUNT = 4
"""Minimum number of such episodes. Training holds out whole episodes, so it needs several."""
MODEL_UPDATES = 400
"""Default number of updates of a new model."""


def collect_random_episodes(env: RobotEnv, steps: int, seed: int) -> Episodes:
    """Return `steps` control steps with random actions and their rewards, collected on a copy of `env`."""
    episode_length = max(min(MAX_EPISODE_LENGTH, steps // env.repeat // MIN_EPISODE_COUNT), 1)
    return gnrl_envs.collect(env, steps, seed=seed, episode_length=episode_length, rewards=True, threads=1)


def make_robot_features(
    env: RobotEnv,
    model: Model | None = None,
    data: Episodes | None = None,
    names: Sequence[str] | None = None,
    *,
    steps: int = RANDOM_STEPS,
    updates: int = MODEL_UPDATES,
    infer: bool = False,
    seed: int = 0,
    compile: bool | None = None,
) -> RobotFeatures:
    """Return calibrated features for `env`.

    Args:
        env: Defines the robot, the task and the step duration. It is not stepped.
        model: A trained gn model. By default one is trained on `data`.
        data: The episodes that the features are normalized on. By default they are collected.
        names: The features to compute. By default all that apply.
        steps: Control steps with random actions to collect if `data` is None.
        updates: Training updates if `model` is None.
        infer: Whether a new model has memory and system identification.
        seed: Seeds collection and training.
        compile: Whether the model runs as native kernels. None does so on a CPU.

    Raises:
        ValueError: If `model` or `data` does not match `env`, or a feature is unknown or unavailable.
    """
    if data is None:
        data = collect_random_episodes(env, steps, seed)
    if model is None:
        model_config = LearnConfig(infer=infer).make_model_config(env.robot, data.dt)
        model = fit_agent_model(data, model_config, infer=infer, updates=updates, seed=seed, compile=compile)
    features = RobotFeatures(env, model, names, compile)
    features.calibrate(data)
    return features


def with_features(env: gymnasium.Env | VecEnv, features: RobotFeatures) -> ModelFeatures | VecModelFeatures:
    """Wrap a single or vectorized `env` so that its observations are the flat vectors of `features`.

    Raises:
        ValueError: If `features` are for another env, or a wrapper changes the observations or actions.
    """
    env = wrap_mujoco_env(env)
    return VecModelFeatures(env, features) if isinstance(env, VecEnv) else ModelFeatures(env, features)


def augment(
    env: gymnasium.Env | VecEnv, model: Model | None = None, data: Episodes | None = None, **options: Any
) -> ModelFeatures | VecModelFeatures:
    """Wrap `env` so that its observations are flat vectors of the state and of a model's features.

    Args:
        env: A gnrl env or a Gymnasium MuJoCo env, single or vectorized.
        model: A trained gn model. By default one is trained on `data`.
        data: The episodes that the features are normalized on. By default they are collected.
        **options: Further keyword arguments of `make_robot_features`.

    Returns:
        The wrapped env, whose `features` attribute holds the `RobotFeatures`.

    Raises:
        ValueError: If `model` or `data` does not match `env`, a feature is unknown or unavailable, or a
            wrapper changes the observations or actions.
    """
    env = wrap_mujoco_env(env)
    return with_features(env, make_robot_features(require_unchanged_actions(env), model, data, **options))
