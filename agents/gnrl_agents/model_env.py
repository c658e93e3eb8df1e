"""A learned model as a Gymnasium vector env."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike
from torch import Tensor

from gnrl import Context, Model, State
from gnrl.task_state import TaskState, compute_alive_mask, compute_step_rewards
from gnrl_envs.base import Observation, unwrap_robot_env
from gnrl_envs.tasks.user_reward import NoReward
from gnrl_envs.validation import validate_integer


class ModelVectorEnv(VectorEnv):
    """Parallel episodes of a task, whose dynamics are those of `model`.

    The spaces, start states, rewards, termination and time limit are those of `env`, which is only reset and
    never stepped. A step is one model step. A step with a non-finite prediction or reward truncates its
    episode, has a reward of 0, repeats the previous observation and sets `info["diverged"]`.

    Args:
        model: The forward model. It runs on its own device, with the corrections that all episodes share.
        env: An env from `gnrl_envs.make` or `gnrl_envs.wrap`. It is copied, without its wrappers.
        num_envs: The number of parallel episodes.
        autoreset_mode: When an ended episode is reset, as in Gymnasium's `SyncVectorEnv`.
        transfer: Whether to allow a robot that the model was not trained on.
        compile: Whether to run the model as native kernels. None does so on a CPU.

    Attributes:
        model: The model, bound to the robot of `env`.
        source_env: The copy of `env`, with the model's action repeat.

    Raises:
        ValueError: If `env` has no reward function, its robot or its control step is not the model's, or
            `num_envs` is not positive.
    """

    def __init__(
        self,
        model: Model,
        env: gymnasium.Env,
        num_envs: int,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        transfer: bool = False,
        compile: bool | None = None,
    ) -> None:
        source = copy.deepcopy(unwrap_robot_env(env))
        self.robot = source.robot
        self.task = source.task
        if isinstance(self.task.reward, NoReward):
            raise ValueError(self.task.reward.message)
        if not transfer:
            model.validate_robot(self.robot)
        self.model = model.on(self.robot, source.step_seconds * self.task.repeat)
        if not np.isclose(self.model.step_seconds, source.step_seconds, rtol=1e-6, atol=0):
            raise ValueError(
                f"The model's control step is {self.model.step_seconds:g} s, but that of {self.task.name} is "
                f"{source.step_seconds:g} s. For a robot file, add --step-seconds "
                f"{self.model.step_seconds!r} (step_seconds in Python). Otherwise, train at the env's step."
            )
        source.repeat = self.model.repeat
        self.source_env = source
        self.num_envs = validate_integer("num_envs", num_envs, 1)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = source.observation_space
        self.single_action_space = source.action_space
        self.observation_space = batch_space(source.observation_space, self.num_envs)
        self.action_space = batch_space(source.action_space, self.num_envs)
        self._compile = compile
        self._state_names = list(source.get_state_arrays())
        self._generators = source.np_random.spawn(self.num_envs)
        self._observations: Observation = {}
        self._memory: Tensor | None = None
        self._elapsed_steps = np.zeros(self.num_envs, int)
        self._has_ended = np.ones(self.num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start new episodes, and return the observations of all envs and an empty `info`.

        Args:
            seed: A seed for each env, or one from which env i gets `seed + i`.
            options: The [env] booleans `reset_mask` select the envs to reset. Others go to `env.reset`.

        Raises:
            ValueError: If `seed` or `reset_mask` has the wrong length, or the first reset omits an env.
        """
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs)), bool)
        if seed is None or isinstance(seed, int | np.integer):
            seed = [None if seed is None else int(seed) + index for index in range(self.num_envs)]
        if mask.shape != (self.num_envs,) or len(seed) != self.num_envs:
            raise ValueError(
                f"reset_mask and a list of seeds need one entry for each of {self.num_envs} envs."
            )
        if not self._observations and not mask.all():
            raise ValueError("The first reset must include every env. Leave out reset_mask.")
        for index in np.flatnonzero(mask).tolist():
            if seed[index] is not None:
                self._generators[index], _ = seeding.np_random(seed[index])
        self._reset_envs(mask, options or None)
        return copy.deepcopy(self._observations), {}

    def step(
        self, actions: ArrayLike
    ) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Apply [env, actuator] `actions`, which are clipped to [-1, 1], for one model step.

        Returns:
            The observations, the [env] rewards, `terminated` and `truncated`, and `info`.

        Raises:
            ResetNeeded: Before the first reset, or if autoreset is disabled and an episode has ended.
            ValueError: If `actions` has the wrong shape or contains NaN.
        """
        if not self._observations or (
            self.autoreset_mode is AutoresetMode.DISABLED and self._has_ended.any()
        ):
            raise gymnasium.error.ResetNeeded("An env has no running episode. Call reset() before step().")
        actions = np.asarray(actions, np.float32)
        if actions.shape != self.action_space.shape or np.isnan(actions).any():
            raise ValueError(
                f"The actions must have shape {self.action_space.shape} and no NaN, but have shape "
                f"{actions.shape} and {np.isnan(actions).sum()} NaN."
            )
        rewards = np.zeros(self.num_envs)
        terminated, diverged = np.zeros((2, self.num_envs), bool)
        is_running = ~self._has_ended
        is_new = self._elapsed_steps == 0
        # A model initializes the memory for a whole batch, so new episodes are a batch of their own.
        for mask in (is_running & is_new, is_running & ~is_new):
            if mask.any():
                rewards[mask], terminated[mask], diverged[mask] = self._advance_envs(
                    np.flatnonzero(mask), actions[mask].clip(-1, 1)
                )
        self._reset_envs(~is_running)
        truncated = (diverged | (self._elapsed_steps >= self.source_env.episode_steps)) & ~terminated
        self._has_ended = terminated | truncated
        info: dict[str, Any] = {"diverged": diverged, "_diverged": diverged.copy()} if diverged.any() else {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            for index in np.flatnonzero(self._has_ended).tolist():
                final_observation = {
                    name: values[index].copy() for name, values in self._observations.items()
                }
                info = self._add_info(info, {"final_obs": final_observation, "final_info": {}}, index)
            self._reset_envs(self._has_ended.copy())
        return copy.deepcopy(self._observations), rewards, terminated, truncated, info

    def _reset_envs(self, mask: np.ndarray, options: dict[str, Any] | None = None) -> None:
        for index in np.flatnonzero(mask).tolist():
            self.source_env.np_random = self._generators[index]
            for name, values in self.source_env.reset(options=options)[0].items():
                if name not in self._observations:
                    self._observations[name] = np.zeros((self.num_envs, *values.shape), np.float32)
                self._observations[name][index] = values
        self._elapsed_steps[mask] = 0
        self._has_ended[mask] = False

    @torch.no_grad()
    def _advance_envs(
        self, indices: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step the envs `indices`, and return their rewards and their termination and divergence flags."""
        model = self.model
        path = self._predict_path(indices, torch.from_numpy(actions).to(model.device))
        remaining_steps = self.source_env.episode_steps - self._elapsed_steps[indices]
        control_steps = remaining_steps.clip(max=model.repeat)
        rewards = compute_step_rewards(self.task.reward, path, model.repeat)[:, 0].numpy(force=True)
        next_state = {name: getattr(path.state, name)[:, 1].numpy(force=True) for name in self._state_names}
        is_finite = np.isfinite(np.column_stack([rewards, *next_state.values()])).all(1)
        for name, values in next_state.items():
            self._observations[name][indices[is_finite]] = values[is_finite]
        self._elapsed_steps[indices] += control_steps
        self._observations["time"][indices, 0] = self._elapsed_steps[indices] * self.source_env.step_seconds
        terminated = ~compute_alive_mask(self.task, path)[:, 1].numpy(force=True)
        return np.where(is_finite, control_steps * rewards, 0), terminated & is_finite, ~is_finite

    def _predict_path(self, indices: np.ndarray, actions: Tensor) -> TaskState:
        """Return the [len(indices), 2] path of one step, and store the model's memory after it."""
        values = {
            name: torch.from_numpy(each[indices]).to(actions) for name, each in self._observations.items()
        }
        state = State(**{name: values[name] for name in self._state_names})
        params = {name: values[name] for name in self.task.params}
        start = TaskState(state, params, values["time"][:, 0], actions)
        if self._memory is not None and self._elapsed_steps[indices[0]]:
            state = replace(state, memory=self._memory[indices])
        context = Context(self.robot.apply_overrides(params))
        with self.model.tuned("none", compile=self._compile):
            states = self.model.rollout(self.robot, state, actions[:, None], context)
        if states.memory is not None:
            if self._memory is None:
                self._memory = states.memory.new_zeros(self.num_envs, *states.memory.shape[2:])
            self._memory[indices] = states.memory[:, 0]
        return start.extend_path(states, actions[:, None], self.model.dt)
