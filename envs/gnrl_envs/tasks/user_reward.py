"""User-defined rewards: functions of a robot's frames, the action, named parameters and the time."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gnrl.hashing import Hashes, hash_fixed_frames, hash_function, hash_numbers, hash_text
from gnrl.robot import Frames, Robot, State
from gnrl.robot.robot import extract_robot_overrides, get_parameter_shapes
from gnrl.task import Params
from gnrl_envs.base import RobotEnv
from gnrl_envs.model_changes import POSE_TENSORS
from gnrl_envs.user_code import format_user_error, run_python_file
from gnrl_envs.validation import validate_finite_array

RewardFunction = Callable[[Frames, Tensor, Params, Tensor], Tensor]
"""(frames, action, params, time) -> a reward for each state. All have one batch axis, and are float32."""

# The signature that error messages show.
REWARD_SIGNATURE = "def reward(frames, action, params, time)"
# The batch size of `validate_reward`. It differs from 3 and 4, so a reduction over the wrong axis is found.
VALIDATION_BATCH_SIZE = 5
# The tensors of `Robot` that `Frames` depends on.
FRAMES_TENSORS = (*POSE_TENSORS, "mass", "reference")


@dataclass(frozen=True)
class UserReward:
    """Adapts a `RewardFunction` to `Task.reward`, and reports its errors as `ValueError`."""

    function: RewardFunction
    robot: Robot
    scalar_names: frozenset[str]
    """Parameters that were given as scalars. Observations hold them with an axis of size one."""
    hashes: Hashes = field(default_factory=dict, compare=False)
    """Digests by `reward.<part>`. The source is hashed on construction, before its file can change."""

    def __post_init__(self) -> None:
        if "reward.source" not in self.hashes:
            self.hashes["reward.source"] = hash_function(self.function)

    def __call__(self, before: State, action: Tensor, after: State, params: Params, time: Tensor) -> Tensor:
        batch_shape = action.shape[:-1]
        batch_size = batch_shape.numel()

        def flatten_batch(values: Tensor) -> Tensor:
            return values.reshape(batch_size, *values.shape[len(batch_shape) :]).float()

        user_params = NamedParams({name: flatten_batch(value) for name, value in params.items()})
        user_params.update({name: user_params[name][:, 0] for name in self.scalar_names})
        frames = Frames(apply_sample_geometry(self.robot, params, batch_shape), after.map(flatten_batch))
        flat_action = flatten_batch(action)
        try:
            rewards = self.function(frames, flat_action, user_params, flatten_batch(time))
        except Exception as error:
            details = format_user_error(error, self._source_file, REWARD_SIGNATURE)
            raise ValueError(f"The reward failed{details}") from error
        if not isinstance(rewards, Tensor) or rewards.shape != (batch_size,):
            actual = (
                f"shape {tuple(rewards.shape)}" if isinstance(rewards, Tensor) else type(rewards).__name__
            )
            raise ValueError(
                f"The reward must return a tensor with a value for each state, of shape ({batch_size},), "
                f"but it returned {actual}. Reduce over the last axis only, as in .norm(dim=-1)."
            )
        # The second term connects even a 0/1 reward to the autograd graph, with a zero gradient.
        return (rewards + 0 * flat_action.sum(-1)).reshape(batch_shape).to(after.qpos.dtype)

    @property
    def _source_file(self) -> str:
        return getattr(getattr(self.function, "__code__", None), "co_filename", "")


def apply_sample_geometry(robot: Robot, params: Params, batch_shape: torch.Size) -> Robot:
    """Return `robot` with any per-sample geometry in `params`, on one flattened batch axis."""
    overrides = extract_robot_overrides(params)
    shapes = get_parameter_shapes(robot.topology)
    if overrides.keys().isdisjoint(FRAMES_TENSORS):
        return robot
    return robot.replace(
        **{
            name: values.expand(*batch_shape, *shapes[name]).reshape(batch_shape.numel(), *shapes[name])
            for name, values in overrides.items()
        }
    )


@dataclass(frozen=True)
class NoReward:
    """The placeholder reward of a task that has none. A call raises a `ValueError` with `message`."""

    message: str

    @property
    def hashes(self) -> Hashes:
        """Empty, since there is no reward to identify."""
        return {}

    def __call__(self, *arguments: object) -> NoReturn:
        raise ValueError(self.message)


class NamedParams(dict[str, Tensor]):
    """Task parameters whose lookup raises a `ValueError` that lists the valid names."""

    def __missing__(self, name: str) -> Tensor:
        raise ValueError(
            f"There is no parameter {name!r}, only: {', '.join(self) or 'none'}. "
            f"Give it a value with params={{{name!r}: ...}} or --param {name}=VALUE."
        )


def set_reward(
    env: RobotEnv, reward: RewardFunction | str | Path | None, params: Mapping[str, ArrayLike] | None
) -> RobotEnv:
    """Replace the reward of `env` in place, keep its termination, and return it.

    Args:
        env: The env to modify.
        reward: A `RewardFunction` or "FILE.py[:NAME]". None keeps the env's reward.
        params: The reward's parameters, which override the file's `PARAMS`.

    Raises:
        FileNotFoundError: If the file is missing.
        ValueError: If a parameter is unknown or invalid, or if the reward fails `validate_reward`.
    """
    if reward is None:
        if params:
            raise ValueError(f"The parameters {', '.join(params)} need a reward that reads them. Give one.")
        return env
    function, defaults = load_reward(str(reward)) if isinstance(reward, str | Path) else (reward, {})
    if not callable(function):
        raise ValueError(f"The reward is {function!r}. Pass a function, as in: {REWARD_SIGNATURE}")
    params = params or {}
    if defaults and (unknown := params.keys() - defaults.keys()):
        raise ValueError(
            f"{reward} has no parameter {min(unknown)!r}. Its PARAMS are: {', '.join(defaults)}."
        )
    values = {name: validate_finite_array(name, value) for name, value in {**defaults, **params}.items()}
    for name, default in defaults.items():
        expected = validate_finite_array(name, default)
        if values[name].size != expected.size:
            raise ValueError(
                f"The parameter {name} has {values[name].size} values, but needs {expected.size}, "
                f"as in its default {default!r}."
            )
        values[name] = values[name].reshape(expected.shape)
    hashes = {"reward.params": hash_params(values)} if values else {}
    # The reward may read a goal from a frame that is fixed to the world, unless resets move such frames.
    if not env.task.params:
        hashes["reward.fixed frames"] = hash_fixed_frames(env.robot)
    scalar_names = frozenset(name for name in values if not values[name].ndim)
    user_reward = UserReward(function, env.robot, scalar_names, hashes)
    env.replace_task(replace(env.task, reward=user_reward, smooth_reward=None), values)
    validate_reward(user_reward, env)
    return env


def hash_params(params: Mapping[str, ArrayLike]) -> str:
    """Return the digest of the names and values of a reward's parameters."""
    return hash_text(repr([(name, hash_numbers(np.ravel(params[name]))) for name in sorted(params)]))


def load_reward(source: str) -> tuple[RewardFunction, Mapping[str, ArrayLike]]:
    """Return the function that "FILE.py[:NAME]" names, and the file's `PARAMS`.

    Raises:
        FileNotFoundError: If the file is missing.
        ValueError: If it fails to run, lacks the function, or has `PARAMS` that are not a mapping.
    """
    path, name = parse_reward_source(source)
    module = run_python_file(path, "Name the reward as FILE.py[:NAME].")
    if not callable(getattr(module, name, None)):
        raise ValueError(
            f"{path} has no function {name!r}. Write: {REWARD_SIGNATURE}, or name one as {path}:NAME."
        )
    defaults = getattr(module, "PARAMS", {})
    if not isinstance(defaults, Mapping):
        raise ValueError(f'PARAMS in {path} must be a dict, such as {{"target": (0.4, 0, 0.3)}}.')
    return getattr(module, name), defaults


def parse_reward_source(source: str) -> tuple[Path, str]:
    """Split "FILE.py[:NAME]" into the path and the function name, which is "reward" by default."""
    match = re.fullmatch(r"(.+):(\w+)", source)
    return (Path(match[1]), match[2]) if match else (Path(source), "reward")


def validate_reward(reward: UserReward, env: RobotEnv) -> None:
    """Evaluate `reward` near the current state of `env`, and log a warning if its gradient is zero.

    Raises:
        ValueError: If it raises or returns the wrong shape, or if its value or gradient is not finite.
    """
    generator = torch.Generator().manual_seed(0)

    def perturb(values: Tensor) -> Tensor:
        noise = 0.01 * torch.randn(VALIDATION_BATCH_SIZE, len(values), generator=generator)
        return (values.float() + noise).requires_grad_()

    params = {
        name: value.expand(VALIDATION_BATCH_SIZE, *value.shape) for name, value in env.task.params.items()
    }
    with torch.enable_grad():
        state = env.state().map(perturb)
        action = perturb(torch.zeros(env.robot.topology.nu))
        values = reward(
            state, action, state, params, torch.linspace(env.step_seconds, 1, VALIDATION_BATCH_SIZE)
        )
        gradients = torch.autograd.grad(
            values.sum(), (state.qpos, state.qvel, action), materialize_grads=True
        )
    if not values.isfinite().all():
        raise ValueError("The reward is NaN or infinite near the start. Check its divisions, roots and logs.")
    if not all(gradient.isfinite().all() for gradient in gradients):
        raise ValueError(
            "The reward's gradient is NaN or infinite near the start. Keep the arguments of sqrt, acos "
            "and log away from the ends of their domains."
        )
    if not any(gradient.any() for gradient in gradients):
        logging.getLogger("gnrl_envs").warning(
            "The reward has a zero gradient near the initial state, so the gradient planner cannot improve "
            "it. Add a dense term such as a distance, or plan with mppi."
        )
