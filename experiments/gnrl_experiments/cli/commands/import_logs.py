"""`gnrl import`: convert a machine's logs into a data file."""

import sys
from typing import Any

import gnrl
from gnrl.data.logs.cells import is_float
from gnrl.data.logs.readers import has_own_timestamps
from gnrl_experiments.cli.formatting import escape_control_characters, format_flag
from gnrl_experiments.cli.options import ImportOptions
from gnrl_experiments.run_directory import validate_output_path

ROBOT_FILE_OPTIONS = ("fixed_base", "floating_base", "floor", "kp", "kd")
"""The options that are passed to `gnrl_envs.load_robot`."""


def main(options: ImportOptions) -> dict[str, Any]:
    """Write the data file, print the importer's notes on stderr, and return a summary."""
    out_path = options.out.resolve()
    log_paths = [path.resolve() for path in options.logs]
    # A log that is a directory has no npz files among its inputs.
    is_in_log = (
        out_path.exists() and out_path.suffix != ".npz" and any(map(out_path.is_relative_to, log_paths))
    )
    if out_path in log_paths or is_in_log:
        raise ValueError(f"{options.out} is one of the logs. Choose another --out.")
    validate_output_path(options.out, options.overwrite)
    robot, data_step_seconds = load_robot_and_step(options)
    has_timestamps = options.time or all(map(has_own_timestamps, options.logs))
    imported = gnrl.import_logs(
        options.logs,
        time=options.time,
        nanoseconds=options.nanoseconds,
        positions=options.positions,
        velocities=options.velocities,
        controls=options.controls,
        robot=robot,
        driven=options.driven,
        # Without timestamps, `step` is the log's sampling interval, which another file cannot supply.
        step=options.step or (data_step_seconds if has_timestamps else None),
        gap=options.gap,
        episode_length=options.episode_length,
        time_unit=options.time_unit,
        degrees=options.degrees,
        scale=parse_assignments("--scale", options.scale),
        offset=parse_assignments("--offset", options.offset),
        base_position=options.base_position,
        base_quaternion=options.base_quaternion,
        quaternion_order=options.quaternion_order,
        base_linear_velocity=options.base_linear_velocity,
        base_angular_velocity=options.base_angular_velocity,
        base_velocity_frame=options.base_velocity_frame,
    )
    episodes = imported.episodes
    gnrl.save_data(options.out, episodes)
    for note in imported.notes:
        print(escape_control_characters(note), file=sys.stderr)
    return {
        "out": options.out,
        "robot": episodes.robot.name,
        "joints": episodes.robot.topology.joints,
        "actuators": episodes.robot.topology.actuators,
        "step_seconds": episodes.dt,
        "steps": episodes.steps,
        "episodes": len(episodes),
        "logs": imported.counts,
    }


def parse_assignments(flag: str, texts: tuple[str, ...]) -> dict[str, float]:
    """Return the `COLUMN=NUMBER` pairs of the option `flag`, or raise ValueError if one is malformed."""
    values = {}
    for text in texts:
        column, _, number = text.rpartition("=")
        if not column or not is_float(number) or column in values:
            raise ValueError(f"{flag} takes COLUMN=NUMBER, once for each column, but got {text!r}.")
        values[column] = float(number)
    return values


def load_robot_and_step(options: ImportOptions) -> tuple[gnrl.Robot | None, float | None]:
    """Return the robot in the file of `--robot`, if any, and for a data file its model step in seconds."""
    path = options.robot
    changes = {name: value for name in ROBOT_FILE_OPTIONS if (value := getattr(options, name))}
    if path and path.suffix.lower() != ".npz":
        # Only a robot's file needs the simulator, which is slow to import.
        import gnrl_envs

        return gnrl_envs.load_robot(path, **changes), None
    if changes:
        raise ValueError(
            f"{format_flag(next(iter(changes)))} changes an MJCF or URDF file, so name one with --robot. "
            "The robot of a data file already has the changes that it was imported with."
        )
    if path is None:
        return None, None
    episodes, *other_groups = gnrl.load_data(path)
    if other_groups:
        raise ValueError(f"{path} holds {len(other_groups) + 1} robots. Name a data file with one.")
    return episodes.robot, episodes.dt
