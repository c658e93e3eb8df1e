"""The environment registry: `make`, and the Gymnasium ids such as gnrl/cheetah-run-v0.

To add a task, write its rewards as a `TaskSpec` and list it in one of the tables that `names` reads:
`BUNDLED_ENVS` for a robot file in `bundled/`, `TASK_SPECS` for the dm_control suite, `JACO_TASK_SPECS`, or
`GYMNASIUM_TASK_SPECS`.
"""

import difflib
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium
from numpy.typing import ArrayLike

from gnrl_envs.backends.gymnasium import wrap
from gnrl_envs.backends.jaco import JACO_TASK_SPECS, JacoEnv
from gnrl_envs.backends.robot_file import RobotFileEnv
from gnrl_envs.base import RobotEnv
from gnrl_envs.bundled import BUNDLED_ENVS
from gnrl_envs.loading.loader import is_robot_file
from gnrl_envs.output_suppression import suppress_mujoco_warnings
from gnrl_envs.tasks import TASK_SPECS, swimmer
from gnrl_envs.tasks.gymnasium_rewards import GYMNASIUM_TASK_SPECS
from gnrl_envs.tasks.user_reward import RewardFunction, set_reward
from gnrl_envs.variation import Variation, VariedEnv
from gnrl_envs.wrappers import FlatGraphObservation, GraphObservation

# The namespace of the Gymnasium ids.
NAMESPACE = "gnrl"
# The minimum number of links in a swimmer.
MIN_LINKS = 3
# The maximum number of links in a swimmer.
MAX_LINKS = 200
# Matches the name of a swimmer task, and captures its link count.
SWIMMER_NAME = re.compile(r"swimmer-swimmer(0|[1-9][0-9]*)")
# The wrapper for each value of the `observation` option, other than "state".
OBSERVATION_WRAPPERS = {"graph": GraphObservation, "flat_graph": FlatGraphObservation}


def names() -> list[str]:
    """Return the built-in task names. `make` also accepts swimmer-swimmerN for N from 3 to 200."""
    return sorted([*BUNDLED_ENVS, *TASK_SPECS, *JACO_TASK_SPECS, *GYMNASIUM_TASK_SPECS], key=str.lower)


def make(
    name: str | Path,
    seed: int | None = None,
    repeat: int = 1,
    *,
    reward: RewardFunction | str | Path | None = None,
    params: Mapping[str, ArrayLike] | None = None,
    variation: Variation | None = None,
    **options: Any,
) -> RobotEnv:
    """Create an environment.

    Args:
        name: A built-in task, a Gymnasium id, or the path of an MJCF or URDF file.
        seed: The seed of the initial states.
        repeat: The control steps for which `step` holds an action.
        reward: A function or "FILE.py[:NAME]" that replaces the task's reward.
        params: The parameters of `reward`.
        variation: The domain randomization, by which the physics differs from the description.
        **options: The keyword arguments of `RobotFileEnv` or, for a Gymnasium id, of `gymnasium.make`.

    Raises:
        ValueError: If `name` is unknown, or if the robot, the reward or an option is invalid.
        FileNotFoundError: If a robot file or reward file is missing.
        ImportError: If the task needs dm_control, and it is not installed.
    """
    env: RobotEnv
    if is_robot_file(name):
        env = RobotFileEnv(name, seed, repeat, **options)
    elif name in gymnasium.registry and not str(name).startswith(f"{NAMESPACE}/"):
        env = wrap(_make_gymnasium_env(str(name), options), seed=seed, repeat=repeat)
    else:
        env = _make_built_in_env(str(name), seed, repeat, options)
    return set_reward(VariedEnv(env, variation, seed) if variation else env, reward, params)


def get_gymnasium_id(name: str) -> str:
    """Return the id under which the built-in task `name` is registered with Gymnasium."""
    return f"{NAMESPACE}/{name}" if name in GYMNASIUM_TASK_SPECS else f"{NAMESPACE}/{name}-v0"


def register_envs() -> None:
    """Register the built-in tasks with Gymnasium, without `TimeLimit`, since they truncate themselves."""
    for name in names():
        gymnasium.register(get_gymnasium_id(name), f"{__name__}:make_registered_env", kwargs={"name": name})


def make_registered_env(
    name: str,
    seed: int | None = None,
    repeat: int = 1,
    observation: str = "state",
    render_mode: None = None,
    **options: Any,
) -> gymnasium.Env:
    """Create the env of a registered id. This is the entry point that `gymnasium.make` calls.

    Args:
        name: The built-in task.
        seed: The seed of the initial states.
        repeat: The control steps for which `step` holds an action.
        observation: "state", or a key of `OBSERVATION_WRAPPERS`.
        render_mode: Must be None.
        **options: The keyword arguments of `make`.

    Raises:
        TypeError: If `render_mode` is given.
        ValueError: If `observation` is unknown, or as in `make`.
    """
    if render_mode is not None:
        # Stable-Baselines3 requests "rgb_array", and retries without it on a TypeError.
        raise TypeError(f"{name} has no render_mode {render_mode!r}. Use gnrl_envs.write_video.")
    if observation != "state" and observation not in OBSERVATION_WRAPPERS:
        choices = ", ".join(["state", *OBSERVATION_WRAPPERS])
        raise ValueError(f"Unknown observation {observation!r}. Choose from: {choices}.")
    env = make(name, seed, repeat, **options)
    return env if observation == "state" else OBSERVATION_WRAPPERS[observation](env)


def _make_built_in_env(name: str, seed: int | None, repeat: int, options: Mapping[str, Any]) -> RobotEnv:
    swimmer_match = SWIMMER_NAME.fullmatch(str(name))
    if not swimmer_match and name not in names():
        raise ValueError(_format_unknown_name(name))
    if options:
        raise ValueError(f"{name} is a built-in task and takes no options. Leave out {', '.join(options)}.")
    if swimmer_match and not MIN_LINKS <= int(swimmer_match[1]) <= MAX_LINKS:
        raise ValueError(
            f"There is no swimmer of length {swimmer_match[1]}. "
            f"Use swimmer-swimmerN with N from {MIN_LINKS} to {MAX_LINKS}."
        )
    if name in BUNDLED_ENVS:
        return BUNDLED_ENVS[name](seed, repeat)
    if find_spec("dm_control") is None:
        raise ImportError(
            f"{name} needs dm_control, which is not installed. Use {' or '.join(BUNDLED_ENVS)}, "
            "or run: pip install --no-deps dm-control"
        )
    if name in JACO_TASK_SPECS:
        return JacoEnv(name, seed, repeat)
    # This module imports dm_control, which is optional.
    from gnrl_envs.backends.suite import SuiteEnv

    return SuiteEnv(name, swimmer.SWIM if swimmer_match else TASK_SPECS[name], seed, repeat)


def _make_gymnasium_env(name: str, options: Mapping[str, Any]) -> gymnasium.Env:
    try:
        with suppress_mujoco_warnings():
            return gymnasium.make(name, **options)
    except (ImportError, TypeError, gymnasium.error.Error) as error:
        cause = " ".join(str(error).partition(" was raised from")[0].split()).rstrip(".")
        remedy = f"Check the options {', '.join(options)}" if options else "Use a MuJoCo v5 env"
        raise ValueError(f"Gymnasium cannot make {name}: {cause}. {remedy}.") from error


def _format_unknown_name(name: object) -> str:
    query = str(name).lower()
    names_by_lowercase = {key.lower(): key for key in names()}
    matches = [key for key in names_by_lowercase if key.startswith(f"{query}-")] or difflib.get_close_matches(
        query, names_by_lowercase
    )
    if matches:
        suggestions = " or ".join(names_by_lowercase[key] for key in matches)
        return f"Unknown environment {name!r}. Did you mean {suggestions}?"
    return (
        f"Unknown environment {name!r}. Choose from {', '.join(names())}, "
        f"or swimmer-swimmerN with N from {MIN_LINKS} to {MAX_LINKS}."
    )
