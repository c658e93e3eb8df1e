"""`import_logs`: read, validate, resample and split into episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gnrl.data.episodes import Episodes
from gnrl.data.logs import angles, base_motion, control_ranges, default_robot, floating_base, timestamps
from gnrl.data.logs.alignment import align_signals, check_has_values
from gnrl.data.logs.assembly import adopt_names, apply_calibration, assemble_recording, check_names
from gnrl.data.logs.episode_building import SegmentedRecording, build_episodes
from gnrl.data.logs.floating_base import QuaternionOrder, VelocityFrame
from gnrl.data.logs.joint_limits import remove_violated_limits
from gnrl.data.logs.matching import ColumnMapping, describe_mapping, get_dof_names, match_columns
from gnrl.data.logs.readers import read_log
from gnrl.data.logs.recording import ColumnNames, Recording
from gnrl.data.logs.resampling import make_segment
from gnrl.data.logs.units import convert_to_si
from gnrl.data.logs.velocity_check import check_velocities
from gnrl.robot import Robot

OPTION_CHOICES = {
    "time_unit": tuple(timestamps.UNITS_PER_SECOND),
    "quaternion_order": ("xyzw", "wxyz"),
    "base_velocity_frame": ("world", "body", "mixed"),
}
"""The valid values of the options that are strings."""


@dataclass(frozen=True)
class ImportResult:
    """The output of `import_logs`."""

    episodes: Episodes
    counts: list[dict[str, str | int]]
    """For each log, the number of rows in each category."""
    notes: list[str]
    """Messages about what was reordered, converted, estimated, added or removed."""


def import_logs(
    logs: str | Path | Sequence[str | Path],
    *,
    positions: str | Sequence[str] = (),
    time: str | None = None,
    nanoseconds: str | None = None,
    velocities: str | Sequence[str] = (),
    controls: str | Sequence[str] = (),
    robot: Robot | None = None,
    driven: str | Sequence[str] = (),
    step: float | None = None,
    gap: float | None = None,
    episode_length: int = 150,
    time_unit: str = "s",
    degrees: bool = False,
    scale: Mapping[str, float] | None = None,
    offset: Mapping[str, float] | None = None,
    base_position: str | Sequence[str] = (),
    base_quaternion: str | Sequence[str] = (),
    quaternion_order: QuaternionOrder | None = None,
    base_linear_velocity: str | Sequence[str] = (),
    base_angular_velocity: str | Sequence[str] = (),
    base_velocity_frame: VelocityFrame | None = None,
) -> ImportResult:
    """Convert named columns of logs to episodes at a fixed step.

    Columns that are named after joints or actuators are matched by name, and others by order. The name of a
    list-valued column selects all elements, and `NAME[INDEX]`, `NAME[START:STOP]` or `NAME[LABEL]` some.
    In a directory of tables a column is `FILE:NAME`, and in a bag it is `TOPIC:FIELD`.

    Args:
        logs: One or more text tables, npz or Parquet files, directories of tables, ROS bags, or LeRobot or
            Minari datasets. Each starts a new episode.
        positions: A column for each joint, in rad or m. Mimic joints may be omitted.
        time: The column of numeric or ISO 8601 timestamps. If None, a bag's or LeRobot dataset's own
            timestamps are used, and the rows of other logs are `step` apart.
        nanoseconds: The column of nanoseconds, if `time` holds whole seconds.
        velocities: A column for each of `positions`. If empty, they are estimated by central differences.
        controls: A column for each actuator, in its control units. It is clipped to the actuator's range.
        robot: The description. If None, a default chain of hinges is used.
        driven: The joint that each control drives, for a robot without actuators.
        step: Seconds per step. By default the median interval between positions.
        gap: A longer interval, in seconds, starts a new episode. By default 5 intervals, or `step` if longer.
        episode_length: Maximum number of steps in an episode.
        time_unit: "s", "ms", "us" or "ns", for a time column that declares no unit.
        degrees: Hinge positions, velocities and servo targets that declare no unit are in degrees.
        scale: A factor by column, which is applied before `offset` and before units are converted.
        offset: A term by column, which is added after `scale`.
        base_position: The three columns of a floating base's position in the world, in m.
        base_quaternion: The four columns of its orientation.
        quaternion_order: "xyzw" or "wxyz". By default determined from the column names, or else the motion.
        base_linear_velocity: Three columns in m/s. If empty, it is estimated by central differences.
        base_angular_velocity: Three columns in rad/s. If empty, it is estimated by central differences.
        base_velocity_frame: "world", "body", or "mixed" for a linear velocity in the world frame and an
            angular velocity in the body frame. By default determined from the motion.

    Returns:
        The episodes, the row counts of each log, and notes for the user.

    Raises:
        FileNotFoundError: A log does not exist.
        ImportError: The extra that reads a log is not installed.
        ValueError: An option or a log is invalid, or the velocities contradict the positions.
    """
    check_choices(
        time_unit=time_unit, quaternion_order=quaternion_order, base_velocity_frame=base_velocity_frame
    )
    check_positive(step=step, gap=gap, episode_length=episode_length)
    if driven and (robot is None or robot.topology.nu):
        raise ValueError("driven applies only to a robot file that has no actuators. Omit it.")
    if nanoseconds and not time:
        raise ValueError("Name the time column, or give only the step between rows in seconds.")
    paths = [Path(logs)] if isinstance(logs, str | Path) else list(map(Path, logs))
    selectors: ColumnNames = {
        "positions": to_name_tuple(positions),
        "velocities": to_name_tuple(velocities),
        "controls": to_name_tuple(controls),
        "base_position": to_name_tuple(base_position),
        "base_quaternion": to_name_tuple(base_quaternion),
        "base_linear_velocity": to_name_tuple(base_linear_velocity),
        "base_angular_velocity": to_name_tuple(base_angular_velocity),
    }
    time_names = to_name_tuple(time or ()) + to_name_tuple(nanoseconds or ())
    check_inputs(paths, time_names, selectors)
    runs = [run for path in paths for run in read_log(path, time_names, selectors)]
    apply_calibration(runs, scale or {}, offset or {})
    recordings = [assemble_recording(run, selectors, time_unit, step) for run in runs]

    uses_default_robot = robot is None
    if robot is None:
        joint_names = recordings[0].names["positions"]
        robot = default_robot.build_hinge_chain(f"hinge chain for {paths[0].stem}", joint_names)
    mapping, notes = assign_columns(recordings, robot, to_name_tuple(driven), uses_default_robot)
    for recording in recordings:
        notes += convert_to_si(recording, robot, mapping.joints, degrees)
    if mapping.driven_joints:
        robot = control_ranges.add_motors(robot, recordings, mapping.driven_joints)
        if not uses_default_robot:
            motors = zip(robot.topology.actuators, mapping.driven_joints, strict=True)
            notes += [f"Added the motor {name} on {get_dof_names(robot)[dof]}." for name, dof in motors]
    robot, range_notes = control_ranges.widen_unlimited_ranges(robot, recordings)
    notes += range_notes + clip_controls(recordings, robot)
    for recording in recordings:
        align_recording(recording, robot, mapping.joints, gap)
    step = step or timestamps.compute_median_interval(recordings)
    parts = [split_recording(recording, robot, mapping.joints, step, gap) for recording in recordings]
    if selectors["base_position"]:
        notes += convert_base(parts, quaternion_order, base_velocity_frame)

    episodes = build_episodes(parts, robot, mapping.joints, step, episode_length)
    robot, limit_notes = remove_violated_limits(robot, episodes.qpos)
    if uses_default_robot and selectors["controls"]:
        robot = default_robot.fit_gears(episodes)
    if selectors["positions"] and not selectors["velocities"]:
        notes.append("Estimated the velocities by central differences.")
    notes += limit_notes
    if not degrees:
        notes += angles.get_unit_warnings(robot, episodes.qpos)
    counts: list[dict[str, str | int]] = [
        {"log": recording.source, **recording.counts} for recording in recordings
    ]
    return ImportResult(replace(episodes, robot=robot), counts, list(dict.fromkeys(notes)))


def to_name_tuple(names: str | Sequence[str]) -> tuple[str, ...]:
    """Return one name or several as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)


def check_choices(**options: str | None) -> None:
    """Raise ValueError unless each option is None or among its `OPTION_CHOICES`."""
    for name, value in options.items():
        if value not in (None, *OPTION_CHOICES[name]):
            raise ValueError(f"{name} must be one of {', '.join(OPTION_CHOICES[name])}, got {value!r}.")


def check_positive(**options: float | None) -> None:
    """Raise ValueError unless each option is None, or positive and finite."""
    for name, value in options.items():
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"{name} must be positive and finite, got {value}.")


def check_inputs(paths: Sequence[Path], time_names: tuple[str, ...], selectors: ColumnNames) -> None:
    """Raise an error for a missing log or an invalid list of columns, before any log is read."""
    if not paths or not (selectors["positions"] or selectors["base_position"]):
        raise ValueError("Name at least one log, and at least one position column.")
    check_names([time_names, *selectors.values()])
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"There is no log file at {path}.")


def assign_columns(
    recordings: Sequence[Recording], robot: Robot, driven: Sequence[str], uses_default_robot: bool
) -> tuple[ColumnMapping, list[str]]:
    """Put the signals of each recording in the robot's order, and return their mapping and notes on it."""
    names = recordings[0].names
    floating_base.check_base_columns(robot, names)
    if uses_default_robot:
        if names["velocities"] and len(names["velocities"]) != len(names["positions"]):
            raise ValueError("Name one velocity column for each position column, or none.")
        # All motors start on the first joint. Their gears are fitted once the episodes exist.
        mapping = ColumnMapping(names, list(range(robot.topology.nv)), [0] * len(names["controls"]))
        notes = ["No robot was given, so a chain of hinges is used: only errors in degrees are meaningful."]
    else:
        mapping = match_columns(robot, names, driven)
        notes = describe_mapping(robot, names, mapping)
    for recording in recordings:
        adopt_names(recording, recordings[0].source, names, mapping.columns)
        recording.select_signals(mapping.columns)
        for signals in recording.signals.values():
            for signal in signals:
                check_has_values(signal)
    return mapping, notes


def clip_controls(recordings: Sequence[Recording], robot: Robot) -> list[str]:
    """Clip the controls of `recordings` in place, and return a note for each actuator that is affected."""
    totals = np.zeros(robot.topology.nu, int)
    for recording in recordings:
        counts = control_ranges.clip_controls(robot, recording)
        recording.counts["clipped"] = int(counts.sum())
        totals += counts
    actuators = zip(robot.topology.actuators, totals, robot.control_range.tolist(), strict=True)
    return [
        f"Clipped {count} controls of {name} to its range, {lower:g} to {upper:g}."
        for name, count, (lower, upper) in actuators
        if count
    ]


def align_recording(recording: Recording, robot: Robot, joints: list[int], gap: float | None) -> None:
    """Give the signals of `recording` one validated timeline."""
    if recording.signals["base_quaternion"]:
        floating_base.make_quaternions_continuous(recording.signals["base_quaternion"])
    align_signals(recording, np.array(robot.topology.dof_kind)[joints] == "hinge", gap)
    if recording.timeline.name != timestamps.ROW_TIME:
        recording.timeline.time = timestamps.remove_rounding(recording.timeline.time)
        timestamps.check_interval(recording)


def split_recording(
    recording: Recording, robot: Robot, joints: list[int], step: float, gap: float | None
) -> SegmentedRecording:
    """Split `recording` at gaps, and unwrap and validate its joints."""
    joint_kinds = [robot.topology.dof_kind[joint] for joint in joints]
    is_hinge = np.array(joint_kinds) == "hinge"
    limits = robot.limits.numpy()[joints]
    row_ranges = timestamps.split_at_gaps(recording, step, gap)
    jump_count = sum(angles.unwrap_angles(recording, rows, is_hinge, limits) for rows in row_ranges)
    check_velocities(recording, row_ranges, joint_kinds)
    segments = [make_segment(recording.timeline.time, rows, step) for rows in row_ranges]
    recording.counts |= {
        "left_over": sum(segment.unused_count for segment in segments),
        "gaps": len(row_ranges) - 1,
        "unwrapped": jump_count,
        "steps": sum(segment.step_count for segment in segments),
    }
    return recording, [segment for segment in segments if segment.step_count]


def convert_base(
    parts: Sequence[SegmentedRecording], order: QuaternionOrder | None, frame: VelocityFrame | None
) -> list[str]:
    """Check the base's signals and convert them to MuJoCo's conventions, and return notes on them."""
    names = parts[0][0].names
    order = floating_base.get_declared_order(names["base_quaternion"], order)
    ranges = [
        (recording, [segment.rows for segment in segments]) for recording, segments in parts if segments
    ]
    if not ranges:
        return []
    convention = base_motion.select_convention(ranges, order, frame)
    for recording, row_ranges in ranges:
        base_motion.convert_base_motion(recording, row_ranges, convention)
    notes = [f"Read the base quaternion in the order {convention[0]}."]
    if names["base_linear_velocity"] or names["base_angular_velocity"]:
        notes.append(f"Read the base's velocities in the {convention[1]} frame.")
    if not (names["base_linear_velocity"] and names["base_angular_velocity"]):
        notes.append("Estimated the missing velocities of the base by central differences.")
    return notes
