"""Env wrappers that replace observations with `RobotFeatures`, and access to the wrapped env."""

from functools import partial
from typing import Any, SupportsFloat, cast

import gymnasium
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.vector.utils import CloudpickleWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from gnrl_agents.sb3.features import RobotFeatures
from gnrl_agents.sb3.tracking import FeatureTracker
from gnrl_envs.backends.gymnasium import wrap
from gnrl_envs.base import Observation, RobotEnv, unwrap_robot_env

RAW_OBSERVATIONS_KEY = "measured"
"""The key in a step's `info` that holds the inner env's observations from before and after the step."""


def wrap_mujoco_env(env: Any) -> gymnasium.Env | VecEnv:
    """Convert a MuJoCo env from `gymnasium.make` or `make_vec_env` to a gnrl env. Return any other as is."""
    if isinstance(env, DummyVecEnv) and isinstance(env.envs[0].unwrapped, MujocoEnv):
        vec_env = DummyVecEnv([partial(wrap_mujoco_env, inner) for inner in env.envs])  # type: ignore[misc]
        vec_env._seeds = env._seeds
        return vec_env
    if isinstance(env, VecEnv) or not isinstance(getattr(env, "unwrapped", None), MujocoEnv):
        return env
    if isinstance(env, Monitor):
        # Keep the monitor, so that it continues to write to its file.
        env.env = cast(gymnasium.Env, wrap_mujoco_env(env.env))
        return env
    return wrap(env)


def get_inner_env(env: gymnasium.Env | VecEnv) -> RobotEnv:
    """Return the `RobotEnv` inside `env`, or inside the first env of a vectorized one.

    Raises:
        ValueError: If there is none.
    """
    if not isinstance(env, VecEnv):
        return unwrap_robot_env(env)
    if env.has_attr("packed"):
        return unwrap_robot_env(env.get_attr("packed", 0)[0]())
    return unwrap_robot_env(env.get_attr("unwrapped", 0)[0])


def require_unchanged_observations(env: gymnasium.Env | VecEnv) -> RobotEnv:
    """Return `get_inner_env(env)`.

    Raises:
        ValueError: If a wrapper changes the observation space, or is a `VecNormalize`.
    """
    if isinstance(env, VecEnv) and unwrap_vec_normalize(env) is not None:
        raise ValueError(
            "The env is wrapped in a VecNormalize. Even with norm_obs=False, Stable-Baselines3 reads "
            "observations from that wrapper, bypassing any around it. Put that one outside, as in "
            "VecNormalize(augment(env))."
        )
    inner = get_inner_env(env)
    if env.observation_space != inner.observation_space:
        raise ValueError(
            "The env's own observations are needed, but a wrapper changes them. Put that one outside."
        )
    return inner


def require_unchanged_actions(env: gymnasium.Env | VecEnv) -> RobotEnv:
    """Return `get_inner_env(env)`. The model's memory needs the actions that the inner env receives.

    Raises:
        ValueError: If a wrapper changes the observation space or the action space, or is a `VecNormalize`.
    """
    inner = require_unchanged_observations(env)
    if env.action_space != inner.action_space:
        raise ValueError(
            "The env's own actions are needed, but a wrapper changes them. Put that one outside."
        )
    return inner


class ModelFeatures(gymnasium.Wrapper):
    """Replaces the observations of one robot env with the flat vectors of `features`.

    Raises:
        ValueError: If `features` are for another env, or a wrapper changes the observations or actions.
    """

    _raw_observation: Observation

    def __init__(self, env: gymnasium.Env, features: RobotFeatures) -> None:
        super().__init__(env)
        features.validate_env(require_unchanged_actions(env))
        self.features = features
        self.tracker = FeatureTracker(features, 1)
        self.observation_space = features.observation_space

    @property
    def packed_features(self) -> CloudpickleWrapper:
        """A function that returns `features`. It can cross processes even if the reward does not pickle."""
        return CloudpickleWrapper(lambda: self.features)  # type: ignore[arg-type, return-value]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset the env and the model's memory and context."""
        self._raw_observation, info = self.env.reset(seed=seed, options=options)
        return self.tracker.start(self._raw_observation, np.arange(1))[0], info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and add `RAW_OBSERVATIONS_KEY` to its `info`."""
        raw_observation, reward, terminated, truncated, info = self.env.step(action)
        info = info | {RAW_OBSERVATIONS_KEY: (self._raw_observation, raw_observation)}
        self._raw_observation = raw_observation
        return self.tracker.advance(raw_observation, action)[0], reward, terminated, truncated, info


class VecModelFeatures(VecEnvWrapper):
    """`ModelFeatures` for a vectorized env, with one batched model step for all envs.

    Raises:
        ValueError: If `features` are for another env, or a wrapper changes the observations or actions.
    """

    _raw_observations: Any

    def __init__(self, venv: VecEnv, features: RobotFeatures) -> None:
        features.validate_env(require_unchanged_actions(venv))
        super().__init__(venv, features.observation_space)
        self.features = features
        self.tracker = FeatureTracker(features, venv.num_envs)

    def reset(self) -> np.ndarray:
        """Reset all envs, and return their [env, feature] observations."""
        self._raw_observations = self.venv.reset()
        return self.tracker.start(self._raw_observations, np.arange(self.num_envs))

    def step_async(self, actions: np.ndarray) -> None:
        """Start a step with the [env, action] `actions`."""
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        """Finish the step. Each `terminal_observation` is converted before its env's memory is reset."""
        raw_before = self._raw_observations
        self._raw_observations, rewards, dones, infos = self.venv.step_wait()
        ended_indices = np.flatnonzero(dones)
        raw_after = {name: values.copy() for name, values in self._raw_observations.items()}
        # An env that has ended is already reset, and its last observation is in its `info`.
        for env_index in ended_indices.tolist():
            for name, values in infos[env_index]["terminal_observation"].items():
                raw_after[name][env_index] = values
        observations = self.tracker.advance(raw_after, self._actions)
        for env_index, info in enumerate(infos):
            info[RAW_OBSERVATIONS_KEY] = (
                select_observation_rows(raw_before, env_index),
                select_observation_rows(raw_after, env_index),
            )
            if dones[env_index]:
                info["terminal_observation"] = observations[env_index].copy()
        if len(ended_indices):
            raw_initial = select_observation_rows(self._raw_observations, ended_indices)
            observations[ended_indices] = self.tracker.start(raw_initial, ended_indices)
        return observations, rewards, dones, infos


def get_env_features(env: VecEnv | None) -> RobotFeatures:
    """Return the features of an agent's env, or a copy of them if the env is in another process.

    Raises:
        ValueError: If `env` has neither a `VecModelFeatures` nor a `ModelFeatures` wrapper.
    """
    if env is not None and (wrapper := unwrap_vec_wrapper(env, VecModelFeatures)):
        return cast(VecModelFeatures, wrapper).features
    if env is None or not env.has_attr("packed_features"):
        raise ValueError("The agent's env has no model. Build the agent on gnrl_agents.sb3.augment(env).")
    return env.get_attr("packed_features", 0)[0]()


def select_observation_rows(observations: Observation, rows: int | np.ndarray) -> Observation:
    """Index the env axis of each array in a batch of dict observations."""
    return {name: values[rows] for name, values in observations.items()}
