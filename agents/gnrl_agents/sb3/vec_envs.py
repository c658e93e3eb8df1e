"""Stable-Baselines3 `VecEnv`s whose envs are one batch, including a learned model."""

from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from gnrl import Model
from gnrl_agents.model_env import ModelVectorEnv
from gnrl_envs.base import Observation


class BatchedVecEnv(VecEnv):
    """Base class of a `VecEnv` that has no object for each env, and so no per-env attributes or methods."""

    render_mode = None

    def close(self) -> None:
        """Do nothing, since there is no resource to release."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return this object's attribute once per index, since all envs share it."""
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Raise `NotImplementedError`, since there are no per-env objects."""
        raise NotImplementedError(f"{type(self).__name__} has no per-env objects to set {attr_name} on.")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Raise `NotImplementedError`, since there are no per-env objects."""
        raise NotImplementedError(f"{type(self).__name__} has no per-env objects to call {method_name} on.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """Return False for each index."""
        return [False for _ in self._get_indices(indices)]


class ModelVecEnv(BatchedVecEnv):
    """A `ModelVectorEnv` with Stable-Baselines3's interface. It has the same arguments and errors."""

    def __init__(
        self,
        model: Model,
        env: gymnasium.Env,
        num_envs: int,
        *,
        transfer: bool = False,
        compile: bool | None = None,
    ) -> None:
        self.vector_env = ModelVectorEnv(
            model, env, num_envs, autoreset_mode=AutoresetMode.SAME_STEP, transfer=transfer, compile=compile
        )
        super().__init__(
            num_envs, self.vector_env.single_observation_space, self.vector_env.single_action_space
        )

    def reset(self) -> Observation:
        """Start a new episode in every env, with the seeds from `seed`, and return the observations."""
        observations, _ = self.vector_env.reset(seed=cast(list[int | None], self._seeds))
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        """Store the [env, actuator] actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Step the model and reset ended episodes. Return the observations, rewards, dones and infos."""
        observations, rewards, terminated, truncated, info = self.vector_env.step(self._actions)
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": flag} for flag in truncated.tolist()]
        for index in np.flatnonzero(dones).tolist():
            infos[index]["terminal_observation"] = info["final_obs"][index]
            infos[index]["diverged"] = "diverged" in info and bool(info["diverged"][index])
        return observations, rewards.astype(np.float32), dones, infos
