"""Creation of an env from a command's options, and the record of its inputs."""

import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

import gnrl
import gnrl_envs
from gnrl_envs.backends.robot_file import RobotFileEnv
from gnrl_envs.hashing import hash_env
from gnrl_envs.loading.loader import is_robot_file
from gnrl_envs.tasks.user_reward import parse_reward_source
from gnrl_experiments.cli.formatting import format_flag
from gnrl_experiments.cli.options import (
    AgentOptions,
    CommandOptions,
    EnvOptions,
    LearnOptions,
    RobotFileOptions,
    RunOptions,
    TrainedControlOptions,
)


def make_env(name: str, options: EnvOptions, seed: int | None = None, repeat: int = 1) -> gnrl_envs.RobotEnv:
    """Create an env.

    Args:
        name: A task, a Gymnasium id, or the path of an MJCF or URDF file.
        options: The reward, its parameters, the domain randomization and the robot file's settings.
        seed: Seeds the env's resets.
        repeat: Control steps per action.

    Raises:
        ValueError: If `name` is unknown, or an option is invalid or does not apply to it.
    """
    file_settings = {
        field.name: value for field in fields(RobotFileOptions) if (value := getattr(options, field.name))
    }
    if file_settings and not is_robot_file(name):
        flags = ", ".join(map(format_flag, file_settings))
        raise ValueError(f"{name} is not an MJCF or URDF file. Leave out {flags}.")
    if is_robot_file(name) and not (options.floating_base or options.floor):
        file_settings = get_logged_settings(options) | file_settings
    params = parse_params(options.param)
    variation = parse_variation(options.vary)
    return gnrl_envs.make(
        name, seed, repeat, reward=options.reward, params=params, variation=variation, **file_settings
    )


def get_logged_settings(options: EnvOptions) -> dict[str, Any]:
    """Return the robot and the step of the imported logs that `options.model` was trained on, if any."""
    if not isinstance(options, TrainedControlOptions | LearnOptions) or not isinstance(options.model, Path):
        return {}
    if isinstance(options, TrainedControlOptions) and options.transfer:
        return {}
    model = gnrl.load(options.model)
    if len(model.robots) > 1 or model.robots[0].source is None:
        return {}
    return {"logged_robot": model.robots[0], "step_seconds": model.step_seconds}


def reject_options(options: CommandOptions, names: tuple[str, ...], reason: str) -> None:
    """Raise ValueError, starting with `reason`, if any option in `names` differs from its default."""
    flags = [
        format_flag(field.name)
        for field in fields(options)
        if field.name in names and getattr(options, field.name) != field.default
    ]
    if flags:
        raise ValueError(f"{reason}. Leave out {', '.join(flags)}.")


def parse_variation(assignments: tuple[str, ...]) -> gnrl_envs.Variation:
    """Parse the `NAME=VALUE` arguments of `--vary`.

    Raises:
        ValueError: If a name is unknown or repeated, or a value is missing or out of range.
    """
    field_names = [field.name for field in fields(gnrl_envs.Variation)]
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, _, value = map(str.strip, assignment.partition("="))
        name = name.lower().replace("-", "_")
        if name not in field_names or name in values or not value:
            raise ValueError(
                f"--vary cannot be {assignment!r}. "
                f"Write NAME=VALUE, at most once per NAME, with NAME one of: {', '.join(field_names)}."
            )
        values[name] = value
    try:
        return gnrl_envs.Variation(**values)
    except ValidationError as error:
        details = error.errors()[0]
        raise ValueError(
            f"--vary {details['loc'][0]} cannot be {details['input']}: {details['msg'].lower()}."
        ) from None


def parse_params(assignments: tuple[str, ...]) -> dict[str, float | list[float]]:
    """Parse the `NAME=NUMBERS` arguments of `--param`.

    Raises:
        ValueError: If a name is missing or repeated, or a value is not a comma-separated list of numbers.
    """
    params: dict[str, float | list[float]] = {}
    for assignment in assignments:
        name, _, numbers = map(str.strip, assignment.partition("="))
        try:
            values = [float(number) for number in numbers.strip("[]()").split(",")]
        except ValueError:
            values = []
        if not name or not values:
            raise ValueError(
                f"--param cannot be {assignment!r}. Write NAME=NUMBERS, as in --param target=0.4,0,0.3."
            )
        if name in params:
            raise ValueError(f"--param sets {name} twice. Remove one.")
        params[name] = values if len(values) > 1 else values[0]
    return params


def resolve_option_paths[Options: (RunOptions, LearnOptions, AgentOptions)](options: Options) -> Options:
    """Return `options` with absolute paths, so that `gnrl rerun` works from any directory."""
    if is_robot_file(options.env) or options.env.endswith(".py"):
        options = replace(options, env=str(Path(options.env).absolute()))
    if options.reward is None:
        return options
    path, function_name = parse_reward_source(options.reward)
    return replace(options, reward=f"{path.absolute()}:{function_name}")


def get_input_record(env: gnrl_envs.RobotEnv, options: EnvOptions) -> dict[str, Any]:
    """Return the entries of `config.json` for inputs that may be edited later: their hashes and sources."""
    record: dict[str, Any] = {"notes": env.notes} if isinstance(env, RobotFileEnv) else {}
    record["hashes"] = hash_env(env)
    if options.reward is not None:
        path, function_name = parse_reward_source(options.reward)
        record["reward_name"] = function_name
        record["reward_source"] = path.read_text("utf-8", errors="replace")
        record["params"] = {name: values.tolist() for name, values in env.settable_params.items()}
    return record


def make_directory_name(env_name: str) -> str:
    """Return a task name or a file's path as one safe path component, for the default run directory."""
    if is_robot_file(env_name) or env_name.endswith(".py"):
        path = Path(env_name).absolute()
        # MuJoCo Menagerie names every robot's file scene.xml.
        env_name = f"{path.parent.name}-{path.stem}" if path.stem.startswith("scene") else path.stem
    return re.sub(r"[^\w.-]+", "_", env_name).lstrip(".")
