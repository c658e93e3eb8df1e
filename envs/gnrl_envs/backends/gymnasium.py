"""The adapter for Gymnasium's `MujocoEnv`: the standard v5 envs and users' subclasses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, SupportsFloat, override

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.spaces import Box
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.typing import ArrayLike
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.robot.robot import PARAMETER_NAMES
from gnrl.task import Params, Task
from gnrl_envs.base import EPISODE_STEPS, Action, Array, RobotEnv
from gnrl_envs.tasks.gymnasium_rewards import find_task_spec
from gnrl_envs.tasks.user_reward import (
    REWARD_SIGNATURE,
    NoReward,
    RewardFunction,
    UserReward,
    apply_sample_geometry,
    validate_reward,
)
from gnrl_envs.validation import validate_finite_array

TerminationFunction = Callable[[Frames, Params], Tensor]
"""(frames, params) -> whether each state is terminal."""
ParamsReader = Callable[[Any], Mapping[str, ArrayLike]]
"""(unwrapped env) -> the current task parameters, by name."""

# The recommended duration of an action in a user's env, which sets `Task.repeat`.
PLANNING_STEP_SECONDS = 0.04
# The reward of a user's env that has none in torch.
NO_REWARD = NoReward(
    f"Planning needs this env's reward in torch. Write it as {REWARD_SIGNATURE}, and pass it as "
    "gnrl_envs.wrap(env, reward=...) or --reward FILE.py."
)


@dataclass(frozen=True)
class UserFunctions:
    """The functions that a user passes to `wrap`."""

    reward: RewardFunction | None = None
    terminated: TerminationFunction | None = None
    params: ParamsReader | None = None


def wrap(
    env: gymnasium.Env,
    reward: RewardFunction | None = None,
    *,
    terminated: TerminationFunction | None = None,
    params: ParamsReader | None = None,
    varies: tuple[str, ...] = (),
    name: str | None = None,
    episode_steps: int | None = None,
    seed: int | None = None,
    repeat: int = 1,
) -> GymnasiumEnv:
    """Adapt a Gymnasium `MujocoEnv` to a `RobotEnv`, which takes ownership of it.

    `step` returns the env's own reward and termination. Planners need both in torch, which gnrl provides for
    the standard v5 envs.

    Args:
        env: A `MujocoEnv`, with no wrappers but those that `gymnasium.make` adds.
        reward: `reward(frames, action, params, time)` in torch.
        terminated: `terminated(frames, params)` in torch.
        params: Reads the parameters of those functions, such as a goal, from the unwrapped env.
        varies: The tensors of `Robot` that resets change. Moved bodies, geoms and sites are detected without
            it.
        name: The name of the task and the robot. By default, the env's id or class name.
        episode_steps: The time limit in control steps. By default, the env's, or else 1,000.
        seed: The seed of the initial states.
        repeat: The control steps for which `step` holds an action.

    Raises:
        ValueError: If `env`, its action space or its `step` is unsupported, or if an argument is invalid.
    """
    source, time_limit = _strip_wrappers(env)
    if unknown := set(varies) - set(PARAMETER_NAMES):
        raise ValueError(
            f"Robot has no tensor {min(unknown)!r} to vary. It has: {', '.join(PARAMETER_NAMES)}."
        )
    name = name or (source.spec.id if source.spec else type(source).__name__)
    steps = (time_limit or EPISODE_STEPS) if episode_steps is None else episode_steps
    return GymnasiumEnv(
        source, name, UserFunctions(reward, terminated, params), tuple(varies), steps, seed, repeat
    )


class GymnasiumEnv(RobotEnv):
    """An env with the physics, initial states and reward of `source`. `make` and `wrap` create it."""

    def __init__(
        self,
        source: MujocoEnv,
        name: str,
        user_functions: UserFunctions,
        varies: tuple[str, ...],
        episode_steps: int,
        seed: int | None,
        repeat: int,
    ) -> None:
        self.source = source
        self._name = name
        self._user_functions = user_functions
        self._task_spec = find_task_spec(source)
        # A user's `step` may do more than `mj_step`, such as apply external forces.
        self.supports_open_loop = self._task_spec is not None
        self._bounds = _get_action_bounds(source, name)
        self._control_range = source.model.actuator_ctrlrange.copy()
        super().__init__(
            name,
            substeps=source.frame_skip,
            episode_steps=episode_steps,
            seed=seed,
            repeat=repeat,
            varies=varies,
            reward_evaluator=GymnasiumEnv._get_source_reward,
        )
        self._validate_source_step()
        if self._task_spec is None:
            self.track_poses()
        if isinstance(self.task.reward, UserReward):
            validate_reward(self.task.reward, self)
        if self._user_functions.terminated and self.task.terminated:
            self.task.terminated(self.state().map(Tensor.float), self.task.params)
        self._set_seed(seed)

    @property
    def model(self) -> mujoco.MjModel:
        """The MuJoCo model that the source env owns."""
        return self.source.model

    @property
    def data(self) -> mujoco.MjData:
        """The MuJoCo data that the source env owns."""
        return self.source.data

    @override
    def start_episode(self) -> None:
        # The generator is shared, so that a seed starts the same episodes here as in the source.
        self.source.np_random = self.np_random
        _, self.info = self.source.reset(options=self.reset_options)
        self._source_reward: SupportsFloat = 0.0
        self._terminated = False
        self._truncated = False

    @override
    def make_task(self, params: Params) -> Task:
        repeat = min(max(round(PLANNING_STEP_SECONDS / self.step_seconds), 1), self.episode_steps)
        fields: dict[str, Any] = {"reward": NO_REWARD, "repeat": repeat}
        if self._task_spec:
            fields = self._task_spec.get_task_fields(self.source, self.robot)
        scalar_names = frozenset(name for name, value in self._read_user_params().items() if not value.ndim)
        if self._user_functions.reward:
            fields |= {
                "reward": UserReward(self._user_functions.reward, self.robot, scalar_names),
                "smooth_reward": None,
            }
        if self._user_functions.terminated:
            fields["terminated"] = UserTermination(self._user_functions.terminated, self.robot, scalar_names)
        return Task(self._name, params=params, **fields)

    @override
    def check_model_edit(self) -> None:
        if not np.array_equal(self.model.actuator_ctrlrange, self._control_range):
            raise ValueError(
                f"actuator_ctrlrange of {self._name} was edited, but its action space is fixed. "
                "Edit actuator_gear, or set the range in the model file."
            )

    @override
    def get_spec(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_file(self.source.fullpath)

    @override
    def read_params(self) -> dict[str, Array]:
        built_in_params = self._task_spec.read_params(self.source) if self._task_spec else {}
        return built_in_params | {
            name: np.atleast_1d(value) for name, value in self._read_user_params().items()
        }

    @override
    def simulate(self, action: Action) -> None:
        low, high = self._bounds
        with self.raise_on_divergence(), self.track_model_changes():
            result = self.source.step((high + low) / 2 + (high - low) / 2 * action.astype(np.float64))
        _, self._source_reward, self._terminated, self._truncated, self.info = result

    @override
    def is_terminated(self) -> bool:
        return bool(self._terminated)

    @override
    def is_timed_out(self) -> bool:
        return bool(self._truncated) or super().is_timed_out()

    @override
    def close(self) -> None:
        self.source.close()

    def __getstate__(self) -> dict[str, Any]:
        """Save the attributes of `source`. It would pickle only its arguments, and lose model edits."""
        return vars(self) | {"source": (type(self.source), vars(self.source) | {"mujoco_renderer": None})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        source_class, attributes = state["source"]
        source = source_class.__new__(source_class)
        vars(source).update(attributes)
        vars(self).update(state, source=source)

    def _get_source_reward(self, previous_state: dict[str, Array], action: Action) -> float:
        return float(self._source_reward)

    def _read_user_params(self) -> dict[str, Array]:
        params = self._user_functions.params(self.source) if self._user_functions.params else {}
        if conflicts := params.keys() & {"qpos", "qvel", "act", "time"}:
            raise ValueError(f"{min(conflicts)!r} is an observation key. Give your parameter another name.")
        return {name: validate_finite_array(name, value) for name, value in params.items()}

    def _validate_source_step(self) -> None:
        """Raise a `ValueError` unless `source.step` applies its action as controls for one control step."""
        action = np.linspace(0.1, 0.2, self.model.nu, dtype=np.float32)
        start_time = self.data.time
        self.simulate(action)
        scale = np.ptp(self.model.actuator_ctrlrange, axis=1)
        if (np.abs(self.data.ctrl - self.controls(action)) > 1e-5 * scale).any():
            raise ValueError(
                f"{self._name}'s step does not map its action range onto its actuators' ctrlrange. Move any "
                "controller or gain into the model's actuators, or load the model file with gnrl_envs.make."
            )
        if not np.isclose(self.data.time - start_time, self.step_seconds):
            raise ValueError(
                f"{self._name}'s step simulates {self.data.time - start_time:g} s, but its frame_skip gives "
                f"{self.step_seconds:g} s. Set frame_skip to the physics steps in one step."
            )


@dataclass(frozen=True)
class UserTermination:
    """Adapts a `TerminationFunction` to `Task.terminated`. `scalar_names` is as in `UserReward`."""

    function: TerminationFunction
    robot: Robot
    scalar_names: frozenset[str]

    def __call__(self, state: State, params: Params) -> Tensor:
        user_params = {
            name: value[..., 0] if name in self.scalar_names else value for name, value in params.items()
        }
        terminated = self.function(
            Frames(apply_sample_geometry(self.robot, params, state.qpos.shape[:-1]), state), user_params
        )
        if not isinstance(terminated, Tensor) or terminated.shape != state.qpos.shape[:-1]:
            raise ValueError(
                "terminated(frames, params) must return a tensor with one flag for each state. "
                'Index and reduce the last axis alone, as in frames.position("body", "torso")[..., 2] < 0.7.'
            )
        return terminated.bool()


def _strip_wrappers(env: gymnasium.Env) -> tuple[MujocoEnv, int | None]:
    """Return the env inside the wrappers that `gymnasium.make` adds, and their time limit."""
    if not isinstance(getattr(env, "unwrapped", None), MujocoEnv):
        raise ValueError(
            f"{env} is not a Gymnasium MujocoEnv, so it has no robot to read. Pass an instance of one, "
            "or load a model file with gnrl_envs.make(path)."
        )
    limits = []
    while not isinstance(env, MujocoEnv):
        if not isinstance(env, TimeLimit | OrderEnforcing | PassiveEnvChecker):
            raise ValueError(
                f"The wrapper {type(env).__name__} would have no effect. Wrap the env without it, and put "
                "it around the result."
            )
        if isinstance(env, TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return env, min(limits, default=None)


def _get_action_bounds(source: MujocoEnv, name: str) -> Array:
    """Return the bounds [2, actuator] of the action space, in the model's precision if they match."""
    space = source.action_space
    ranges = source.model.actuator_ctrlrange.T
    if not (isinstance(space, Box) and space.shape == (source.model.nu,) and space.is_bounded()):
        raise ValueError(
            f"{name} has the action space {space}, but gnrl needs a bounded Box with one value for each of "
            f"its {source.model.nu} actuators."
        )
    bounds = np.stack([space.low, space.high]).astype(np.float64)
    return ranges.copy() if np.allclose(bounds, ranges) else bounds
