"""An environment for a user's MJCF or URDF file."""

import math
from functools import partial
from numbers import Real
from pathlib import Path
from typing import override

import mujoco

from gnrl.robot import Robot
from gnrl.task import Params, Task
from gnrl_envs.base import RobotEnv, evaluate_zero_reward
from gnrl_envs.description import robot_from_mujoco
from gnrl_envs.loading import scene
from gnrl_envs.loading.control_ranges import add_control_ranges
from gnrl_envs.loading.initial_state import InitialStateSampler
from gnrl_envs.loading.loader import RobotFile, read_robot_file, warn_once
from gnrl_envs.loading.logged_file import read_logged_env_file
from gnrl_envs.loading.motors import add_motors, stabilize_servos
from gnrl_envs.output_suppression import suppress_mujoco_warnings
from gnrl_envs.tasks.user_reward import NoReward

# The default duration of a control step.
STEP_SECONDS = 0.02
# The default duration of an episode.
EPISODE_SECONDS = 6.0
# The recommended action repeat at the default control step.
REPEAT = 2
# The recommended planning horizon, in seconds.
LOOKAHEAD = 0.5
# The limit on the physics steps in one control step.
MAX_SUBSTEPS = 10_000
# The reward until a user supplies one.
NO_REWARD = NoReward(
    "A robot file has no reward to plan for. Write one, as in: def reward(frames, action, params, time): "
    'return -(frames.position("site", "tip") - params["target"]).norm(dim=-1). Then pass it with '
    "--reward FILE.py --param target=0.4,0,0.3, or as make(path, reward=..., params=...)."
)


class RobotFileEnv(RobotEnv):
    """The env of a robot file. `notes` lists the changes to the file and the timing that was chosen.

    Args:
        path: An MJCF or URDF file.
        seed: The seed of the initial states.
        repeat: The control steps for which `step` holds an action.
        floating_base: Whether to add a free joint to the base.
        floor: Whether to add a floor.
        step_seconds: The exact duration of a control step. By default, about 20 ms.
        episode_seconds: The duration of an episode. By default, 6 s.
        logged_robot: The robot of imported logs, or of a model of them. The env then has the base, floor,
            actuators and limits of that import, and nothing else is added to the file.

    Raises:
        FileNotFoundError: If `path` or a file that it includes is missing.
        ValueError: If the file is invalid or unsupported, if a duration is out of range, or if
            `logged_robot` is another robot or is combined with `floating_base` or `floor`.
    """

    def __init__(
        self,
        path: str | Path,
        seed: int | None = None,
        repeat: int = 1,
        *,
        floating_base: bool = False,
        floor: bool = False,
        step_seconds: float | None = None,
        episode_seconds: float | None = None,
        logged_robot: Robot | None = None,
    ) -> None:
        read_file = partial(read_env_file, floating_base=floating_base, floor=floor, robot=logged_robot)
        self._read_file = partial(read_file, Path(path).absolute())
        file = read_file(Path(path))
        self.path = file.path
        self.notes = file.notes
        self.model = file.compile()
        add_control_ranges(self.model, self.path, self.notes)
        substeps = choose_substeps(self.model, step_seconds, self.notes)
        stabilize_servos(self.model, self.notes)
        duration = validate_duration(
            "episode_seconds", EPISODE_SECONDS if episode_seconds is None else episode_seconds
        )
        steps = max(round(duration / (substeps * self.model.opt.timestep)), 1)

        self.data = mujoco.MjData(self.model)
        # Reject unsupported features before anything is simulated.
        robot_from_mujoco(self.model, file.robot_name)
        with suppress_mujoco_warnings():
            self.initial_state_sampler = InitialStateSampler(self.model, self.notes)
        super().__init__(
            file.robot_name,
            substeps=substeps,
            episode_steps=steps,
            seed=seed,
            repeat=repeat,
            reward_evaluator=evaluate_zero_reward,
        )
        self.has_added_motors = file.has_added_motors
        warn_once(self.path, *self.notes)

    @override
    def start_episode(self) -> None:
        with suppress_mujoco_warnings():
            self.initial_state_sampler.sample_into(self.data, self.np_random)

    @override
    def make_task(self, params: Params) -> Task:
        repeat = min(max(round(REPEAT * STEP_SECONDS / self.step_seconds), 1), self.episode_steps)
        return Task(self.path.stem, NO_REWARD, repeat=repeat, lookahead=LOOKAHEAD, gradual=True)

    @override
    def get_spec(self) -> mujoco.MjSpec:
        return self._read_file().spec


def read_env_file(path: Path, floating_base: bool, floor: bool, robot: Robot | None) -> RobotFile:
    """Read a robot file as the logged `robot` has it, or else add what it lacks for control.

    That may be contact exclusions, a floating base, a floor and motors.
    """
    if robot is not None:
        if floating_base or floor:
            raise ValueError("logged_robot sets the base and the floor. Leave out floating_base and floor.")
        return read_logged_env_file(path, robot)
    file = read_robot_file(path)
    if file.ratings is not None:
        scene.exclude_overlaps(file)
    if floating_base:
        scene.add_floating_base(file)
    if floor or scene.stands_on_floor(file):
        scene.add_floor(file)
    if not file.spec.actuators:
        add_motors(file)
    return file


def choose_substeps(model: mujoco.MjModel, step_seconds: float | None, notes: list[str]) -> int:
    """Return the physics steps per control step, and record the timing in `notes`.

    If `step_seconds` is given, the timestep of `model` is shortened as needed to divide it.

    Raises:
        ValueError: If `step_seconds` is not positive, or needs more than `MAX_SUBSTEPS` physics steps.
    """
    timestep = model.opt.timestep
    target_seconds = STEP_SECONDS if step_seconds is None else validate_duration("step_seconds", step_seconds)
    if not 0 < target_seconds / MAX_SUBSTEPS <= timestep:
        raise ValueError(
            f"A control step of {target_seconds:g} s is over {MAX_SUBSTEPS:,} physics steps of "
            f"{timestep:g} s. Shorten the step, or raise the file's timestep."
        )
    substeps = max(round(target_seconds / timestep), 1)
    if step_seconds is not None and not math.isclose(substeps * timestep, target_seconds):
        substeps = math.ceil(target_seconds / timestep)
        model.opt.timestep = target_seconds / substeps
        notes.append(f"Shortened the physics step from {1000 * timestep:g} ms, to divide the control step.")
    milliseconds = 1000 * model.opt.timestep
    notes.append(f"A control step is {substeps * milliseconds:.4g} ms: {substeps} of {milliseconds:.4g} ms.")
    return substeps


def validate_duration(name: str, value: object) -> float:
    """Return `value` in seconds, or raise a `ValueError` about `name` unless it is positive and finite."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf:
        return float(value)
    raise ValueError(f"{name} is {value!r}. Pass a positive number of seconds.")
