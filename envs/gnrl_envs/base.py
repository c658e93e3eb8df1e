"""`RobotEnv`, the base class of every robot environment, and the evaluators of its reward."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import MappingProxyType
from typing import Any, cast

import gymnasium
import mujoco
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Space
from gymnasium.vector.utils import CloudpickleWrapper
from numpy.typing import ArrayLike, NDArray

from gnrl.robot import Robot, State
from gnrl.robot.robot import ROBOT_PARAM_PREFIX
from gnrl.task import Params, Task
from gnrl_envs.description import robot_from_mujoco
from gnrl_envs.model_changes import (
    INERTIAL_TENSORS,
    check_moves_declared,
    find_changed_tensors,
    find_moved_tensors,
    rebind_task,
    take_snapshot,
)
from gnrl_envs.output_suppression import suppress_mujoco_warnings
from gnrl_envs.physics_error import PhysicsError
from gnrl_envs.validation import validate_finite_array, validate_integer

# The default episode length, in control steps.
EPISODE_STEPS = 1000
# The number of resets that `track_poses` samples to find the parts that move.
PROBE_RESET_COUNT = 8
# The warnings by which MuJoCo reports a divergence.
DIVERGENCE_WARNINGS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{part}")) for part in ("QPOS", "QVEL", "QACC", "CTRL")
]

Array = NDArray[np.float64]
Action = NDArray[np.float32]
Observation = dict[str, NDArray[np.float32]]
RewardEvaluator = Callable[[Any, dict[str, Array], Action], float]
"""(env, previous state, action) -> the reward of the control step that the env has just simulated."""


def evaluate_task_reward(env: RobotEnv, previous_state: dict[str, Array], action: Action) -> float:
    """Evaluate the torch reward of `env.task` in float64. This is the default `RewardEvaluator`.

    Raises:
        ValueError: If the reward is not finite.
    """
    before = State(**_convert_to_tensors(previous_state))
    params = _convert_to_tensors(env.get_task_params())
    time = torch.tensor((env.elapsed_steps + 1) * env.step_seconds, dtype=torch.float64)
    reward = float(env._task.reward(before, torch.from_numpy(action).double(), env.state(), params, time))
    if not np.isfinite(reward):
        raise ValueError(f"The reward is {reward} at qpos={env.data.qpos}. Make it finite for every state.")
    return reward


def evaluate_zero_reward(env: RobotEnv, previous_state: dict[str, Array], action: Action) -> float:
    """Return 0. This is the `RewardEvaluator` of an env that has no reward."""
    return 0.0


class RobotEnv(gymnasium.Env[Observation, Action]):
    """A MuJoCo simulation with actions in [-1, 1], full-state observations, a `Robot` and a torch `Task`.

    A subclass sets `model` and `data` before it calls this constructor, and defines `start_episode` and
    `make_task`. It may override `read_params`, `simulate` and `is_terminated`. `robot` and `task` reflect
    edits that are made to `model` outside a reset or step.

    Args:
        robot_name: The name of `robot`.
        substeps: The physics steps in one control step.
        episode_steps: The control steps after which an episode is truncated.
        seed: The seed of the initial states and of `action_space`.
        repeat: The control steps for which `step` holds an action.
        varies: The tensors of `Robot` that resets change. Each becomes the task parameter `robot_<tensor>`.
        reward_evaluator: Computes the reward of each control step, until `replace_task` replaces it.

    Raises:
        ValueError: If `episode_steps`, `seed` or `repeat` is out of range.
    """

    model: mujoco.MjModel
    data: mujoco.MjData
    supports_open_loop = True
    """Whether `simulate` only sets controls and calls `mj_step`, so `mujoco.rollout` can replace it."""
    delay = 0
    """Control steps before an action takes effect."""
    randomizes_physics = False
    """Whether resets sample physical parameters that `robot` does not describe."""
    hidden: Mapping[str, Array] = MappingProxyType({})
    """The current episode's values of those parameters. They are for evaluation, and not for agents."""
    reset_options: dict[str, Any] | None = None
    """The `options` of the latest `reset`, for `start_episode` to read."""
    info: Mapping[str, Any] = MappingProxyType({})
    """What `reset` and `step` return as `info`. `start_episode` and `simulate` may set it."""
    param_overrides: Mapping[str, Array] = MappingProxyType({})
    """Values that replace task parameters. While there are any, `step` returns the reward of `task`."""
    _snapshot: bytes | None = None
    """The snapshot of `model` after the env last wrote to it. None while the env may be writing."""
    _is_edited = False
    """Whether `model` was edited since the latest reset."""
    _tracks_poses = False
    """Whether `track_poses` was called."""

    def __init__(
        self,
        robot_name: str,
        *,
        substeps: int,
        episode_steps: int = EPISODE_STEPS,
        seed: int | None = None,
        repeat: int = 1,
        varies: tuple[str, ...] = (),
        reward_evaluator: RewardEvaluator = evaluate_task_reward,
    ) -> None:
        self.substeps = substeps
        self.episode_steps = validate_integer("episode_steps", episode_steps, 1)
        self.repeat = validate_integer("repeat", repeat, 1, self.episode_steps)
        self._robot_name = robot_name
        self.varies = varies
        self.settable_params: dict[str, Array] = {}
        self._reward_evaluator = reward_evaluator

        # A reset writes into the model, so the robot and the parameters are read after one.
        self._set_seed(seed)
        self._reset_simulation()
        self.robot = self.get_nominal_robot()
        self._default_task = self.make_task(self._get_param_tensors())
        self.task = self._default_task

        self.observation_space = cast(Space[Observation], Dict(self._make_observation_boxes()))
        self.action_space = Box(-1.0, 1.0, (self.robot.topology.nu,))
        self.action_space.seed(int(self.np_random.integers(2**32)))

        # Reseed, so that make(seed=s).reset() and reset(seed=s) start the same episode.
        self._set_seed(seed)
        self._is_running = False

    @property
    def robot(self) -> Robot:
        """The description of `model`. After an edit to `model`, this is a new object."""
        self._apply_model_edits()
        return self._robot

    @robot.setter
    def robot(self, robot: Robot) -> None:
        self._robot = robot

    @property
    def task(self) -> Task:
        """The task, bound to `robot`."""
        self._apply_model_edits()
        return self._task

    @task.setter
    def task(self, task: Task) -> None:
        self._task = task

    @property
    def step_seconds(self) -> float:
        """The duration of one control step, in seconds."""
        return float(self.model.opt.timestep * self.substeps)

    def start_episode(self) -> None:
        """Write an initial state, drawn from `np_random`, to `data`. At first, `robot` is not yet set."""
        raise NotImplementedError

    def make_task(self, params: Params) -> Task:
        """Return the env's own task for `robot`, with the parameters `params`."""
        raise NotImplementedError

    def get_described_robot(self) -> Robot:
        """Return the current episode's robot, without any hidden parameters."""
        return robot_from_mujoco(self.model, self._robot_name, self.data)

    def get_nominal_robot(self) -> Robot:
        """Return the value for `robot`, on construction and after an edit to `model`."""
        return self.get_described_robot()

    def check_model_edit(self) -> None:
        """Raise a `ValueError` if `model` was edited in a way that the env does not support."""

    def track_poses(self) -> None:
        """Add the poses that resets change to `varies`, so that rewards on `Frames` use them.

        This ends any running episode. A later reset or step that moves another part raises a `ValueError`.
        """
        if self._tracks_poses:
            return
        saved_rng = self._np_random
        self._np_random = np.random.default_rng(0)
        self._is_running = False
        added_names = tuple(name for name in self.find_moving_tensors() if name not in self.varies)
        if added_names:
            self.varies += added_names
            self._snapshot = None
            self._reset_simulation()
            self._update_params()
        self._np_random = saved_rng
        self._tracks_poses = True

    def find_moving_tensors(self) -> tuple[str, ...]:
        """Return the names of the pose tensors that differ from `robot`, now or after sampled resets."""
        moved = set(find_moved_tensors(self.robot, self.get_described_robot()))
        for _ in range(PROBE_RESET_COUNT):
            snapshot = self._snapshot
            self._reset_simulation()
            if self._snapshot != snapshot:
                moved.update(find_moved_tensors(self._robot, self.get_described_robot()))
        return tuple(sorted(moved))

    @contextmanager
    def track_model_changes(self) -> Iterator[None]:
        """Treat writes to `model` in this context as part of the episode, and not as a user's edit."""
        before = self._snapshot
        self._snapshot = None
        try:
            yield
        finally:
            self._snapshot = take_snapshot(self.model, self.data)
        if self._snapshot != before:
            self._read_robot_params()

    def get_spec(self) -> mujoco.MjSpec:
        """Return an `MjSpec` with the same elements as `model`, to which hidden springs can be added.

        Raises:
            ValueError: If the env has no such spec.
        """
        raise ValueError(f"{self._robot_name} does not support hidden springs or dampers. Set both to 0.")

    def add_sensor_noise(
        self, states: dict[str, Array], rng: np.random.Generator | None = None
    ) -> dict[str, Array]:
        """Return measurements of the true `states`, each [..., n], with any noise drawn from `rng`."""
        return states

    def read_params(self) -> dict[str, Array]:
        """Return the current values of the task's own parameters, such as a target."""
        return {}

    def advance_control_step(self, action: Action) -> float:
        """Simulate one control step under `action` [actuator], count it, and return its reward."""
        previous_state = self.copy_state_arrays()
        self.simulate(action)
        evaluate_reward = evaluate_task_reward if self.param_overrides else self._reward_evaluator
        reward = evaluate_reward(self, previous_state, action)
        self.elapsed_steps += 1
        return reward

    def is_terminated(self) -> bool:
        """Return whether the last control step ended in a terminal state."""
        if self._task.terminated is None:
            return False
        return bool(self._task.terminated(self.state(), _convert_to_tensors(self.get_task_params())))

    def is_timed_out(self) -> bool:
        """Return whether the episode has reached its time limit."""
        return self.elapsed_steps >= self.episode_steps

    def simulate(self, action: Action) -> None:
        """Advance the physics by one control step under `action` [actuator].

        Raises:
            PhysicsError: If the simulation diverges.
        """
        self.data.ctrl = self.controls(action)
        with self.raise_on_divergence():
            mujoco.mj_step(self.model, self.data, self.substeps)

    def replace_task(self, task: Task, params: Mapping[str, Array]) -> None:
        """Use the reward of `task` from now on.

        Args:
            task: The new task.
            params: Its parameters, which are added to the observations. `set_params` changes them.

        Raises:
            ValueError: If a name in `params` is already a key of the observations.
        """
        self.track_poses()
        if conflicts := params.keys() & self._make_observation().keys():
            raise ValueError(f"{self.task.name} sets {min(conflicts)!r} itself. Rename your parameter.")
        arrays = {name: np.atleast_1d(values) for name, values in params.items()}
        self.settable_params |= arrays
        tensors = {name: torch.tensor(values).float() for name, values in arrays.items()}
        robot_params = {key: self.task.params[key] for key in self._robot_params}
        self.task = replace(task, params={**task.params, **robot_params, **tensors})
        self._reward_evaluator = evaluate_task_reward
        boxes = {name: Box(-np.inf, np.inf, values.shape) for name, values in arrays.items()}
        spaces = cast(Dict, self.observation_space).spaces
        self.observation_space = cast(Space[Observation], Dict(spaces | boxes))

    def set_params(self, **params: ArrayLike) -> Observation:
        """Change task parameters, and return the current observation with the new values.

        Raises:
            ValueError: If a name is unknown, or if a value is not finite or has the wrong shape.
        """
        arrays = {name: np.atleast_1d(validate_finite_array(name, values)) for name, values in params.items()}
        for name, values in arrays.items():
            if name not in self.settable_params:
                available = ", ".join(self.settable_params) or "none, so give the env a reward with params"
                raise ValueError(f"{self.task.name} has no parameter {name!r} to set. It has: {available}.")
            if values.shape != (shape := self.settable_params[name].shape):
                raise ValueError(f"The parameter {name} must have shape {shape}, got {values.shape}.")
        self.settable_params |= arrays
        return self._make_observation()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode, and return its first observation and `info`.

        Args:
            seed: If given, the new seed of `np_random`.
            options: Passed to the `reset` of a wrapped Gymnasium env.
        """
        self._set_seed(seed)
        self._is_running = False
        self.reset_options = options
        self._reset_simulation()
        self._is_running = True
        return self._make_observation(), dict(self.info)

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Hold `action` for `repeat` control steps, or until the episode ends.

        Args:
            action: [actuator], which is clipped to [-1, 1].

        Returns:
            The observation, the sum of the control steps' rewards, `terminated`, `truncated` and `info`.

        Raises:
            ResetNeeded: If no episode is running.
            ValueError: If `action` has the wrong shape or contains NaN.
            PhysicsError: If the simulation diverges, which ends the episode.
        """
        if not self._is_running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset() before step().")
        clipped_action = self._validate_action(action)
        self._apply_model_edits()
        # If the simulation diverges, `simulate` raises and the episode stays ended.
        self._is_running = False
        total_reward = 0.0
        terminated = False
        for _ in range(self.repeat):
            total_reward += self.advance_control_step(clipped_action)
            terminated = self.is_terminated()
            if terminated or self.is_timed_out():
                break
        truncated = not terminated and self.is_timed_out()
        self._is_running = not (terminated or truncated)
        return self._make_observation(), total_reward, terminated, truncated, dict(self.info)

    def controls(self, actions: Action) -> Array:
        """Convert `actions` [..., actuator] in [-1, 1] to MuJoCo controls."""
        # `Robot.controls` takes longer than a physics step of a small robot.
        low, high = self._robot.control_range.numpy().T
        return (high + low) / 2 + (high - low) / 2 * actions

    def get_task_params(self) -> dict[str, Array]:
        """Return the task's parameters and the current episode's robot tensors, in float64."""
        return self.read_params() | self.settable_params | dict(self.param_overrides) | self._robot_params

    def state(self) -> State:
        """Return a copy of the simulator's state, in float64 and with no batch axis."""
        return State(**_convert_to_tensors(self.get_state_arrays()))

    def copy_state_arrays(self) -> dict[str, Array]:
        """Return copies of the arrays of `get_state_arrays`."""
        return {key: values.copy() for key, values in self.get_state_arrays().items()}

    def get_state_arrays(self) -> dict[str, Array]:
        """Return views of `qpos`, `qvel` and, where actuators have state, `act`."""
        return {
            key: getattr(self.data, key) for key in ("qpos", "qvel", "act") if getattr(self.data, key).size
        }

    @property
    def packed(self) -> CloudpickleWrapper:
        """A function that returns this env, and that a subprocess can send even if the reward is a lambda."""
        return CloudpickleWrapper(lambda: self)

    @contextmanager
    def raise_on_divergence(self) -> Iterator[None]:
        """Raise `PhysicsError` on a divergence in this context, where MuJoCo would reset to `qpos0`."""
        self.data.warning.number[:] = 0
        with suppress_mujoco_warnings():
            yield
        # MuJoCo checks a state only when it steps from it.
        is_bounded = all(
            np.abs(values).max() < mujoco.mjMAXVAL for values in self.get_state_arrays().values()
        )
        if not is_bounded or self.data.warning.number[DIVERGENCE_WARNINGS].any():
            raise PhysicsError(
                f"The simulation of {self._robot_name} diverged, which ends the episode. "
                "Lower the model's timestep, stiffness or actuator gains."
            )

    def _reset_simulation(self) -> None:
        self._apply_model_edits()
        self.elapsed_steps = 0
        with self.track_model_changes():
            self.start_episode()
            if self._is_edited:
                # The reset may have undone the edit, as it does for mocap poses.
                self._is_edited = False
                self._update_description()

    def _read_robot_params(self) -> None:
        if not (self.varies or self._tracks_poses):
            self._robot_params: dict[str, Array] = {}
            return
        robot = self.get_described_robot()
        if self._tracks_poses:
            check_moves_declared(self._robot, robot, self.varies)
        self._robot_params = {ROBOT_PARAM_PREFIX + name: getattr(robot, name).numpy() for name in self.varies}

    def _apply_model_edits(self) -> None:
        snapshot = self._snapshot
        if snapshot is None or snapshot == take_snapshot(self.model, self.data):
            return
        self._snapshot = None
        try:
            self.check_model_edit()
            self._update_description()
            snapshot = take_snapshot(self.model, self.data)
            self._is_edited = True
        finally:
            # A rejected edit keeps the old snapshot, so it is rejected again until it is undone.
            self._snapshot = snapshot

    def _update_description(self) -> None:
        robot = self.get_nominal_robot()
        if find_changed_tensors(self._robot, robot, INERTIAL_TENSORS):
            # MuJoCo would otherwise keep simulating some bodies with their old mass matrix.
            mujoco.mj_setConst(self.model, mujoco.MjData(self.model))
        if not robot.equals(self._robot):
            self._robot = robot
        self._read_robot_params()
        self._update_params()
        default_task = self.make_task(self._task.params)
        self._task = rebind_task(self._task, self._default_task, default_task, self._robot)
        self._default_task = default_task

    def _update_params(self) -> None:
        """Update the task and the observation space with the robot's current parameters."""
        tensors = self._get_param_tensors()
        robot_params = {key: tensors[key] for key in self._robot_params}
        self._task = replace(self._task, params={**self._task.params, **robot_params})
        spaces = cast(Dict, self.observation_space).spaces
        boxes = self._make_observation_boxes()
        if boxes != spaces:
            self.observation_space = cast(Space[Observation], Dict(spaces | boxes))

    def _get_param_tensors(self) -> Params:
        return {key: torch.tensor(value).float() for key, value in self.get_task_params().items()}

    def _make_observation_boxes(self) -> dict[str, Space]:
        boxes: dict[str, Space] = {
            key: Box(-np.inf, np.inf, value.shape) for key, value in self._make_observation().items()
        }
        return boxes | {"time": Box(0.0, self.episode_steps * self.step_seconds, (1,))}

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            super().reset(seed=validate_integer("seed", seed, 0))

    def _validate_action(self, action: ArrayLike) -> Action:
        values = np.asarray(action, dtype=np.float64)
        if values.shape != self.action_space.shape:
            raise ValueError(
                f"The action has shape {values.shape}, but {self.task.name} needs {self.action_space.shape}. "
                "Pass one value for each actuator, with no batch axis."
            )
        if np.isnan(values).any():
            raise ValueError(f"The action {values} contains NaN. Check the policy or model that produced it.")
        # Rounded as in a data file, so that a recorded episode replays exactly.
        return values.clip(-1.0, 1.0).astype(np.float32)

    def _make_observation(self) -> Observation:
        values = {
            **self.add_sensor_noise(self.get_state_arrays()),
            "time": [self.elapsed_steps * self.step_seconds],
            **self.get_task_params(),
        }
        return {key: np.array(value, dtype=np.float32) for key, value in values.items()}


def unwrap_robot_env(env: gymnasium.Env) -> RobotEnv:
    """Return the `RobotEnv` inside any wrappers of `env`.

    Raises:
        ValueError: If there is none.
    """
    unwrapped = getattr(env, "unwrapped", None)
    if not isinstance(unwrapped, RobotEnv):
        raise ValueError(
            f"Expected one environment from gnrl_envs.make(name) or gnrl_envs.wrap(env), but got {env!r}."
        )
    return unwrapped


def _convert_to_tensors(arrays: Mapping[str, Array]) -> dict[str, torch.Tensor]:
    return {key: torch.tensor(values) for key, values in arrays.items()}
