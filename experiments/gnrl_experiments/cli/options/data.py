"""Options of the commands that create or describe data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat, PositiveInt
from tyro.conf import Positional

from gnrl_experiments.cli.options.base import CommandOptions, EnvOptions, Repeat, Seed


@dataclass(frozen=True, kw_only=True)
class CollectOptions(EnvOptions, CommandOptions):
    """Collect episodes of random actions into a data file."""

    envs: Positional[tuple[str, ...]]
    """Tasks, Gymnasium ids, or MJCF or URDF files."""
    out: Path
    """The data file to write."""
    steps: PositiveInt = 20_000
    """Total control steps, divided equally between the envs."""
    repeat: Repeat | None = None
    """Control steps per action. By default each task's."""
    episode_length: PositiveInt = 150
    """Actions per episode."""
    seed: Seed = 0
    """The random seed."""
    overwrite: bool = False
    """Replace the file if it exists."""


@dataclass(frozen=True, kw_only=True)
class ImportOptions(CommandOptions):
    """Convert a machine's logs into a data file. Column names are case-insensitive."""

    logs: Positional[tuple[Path, ...]]
    """CSV, npz or Parquet files, directories of tables, ROS bags, or LeRobot or Minari datasets."""
    out: Path
    """The data file to write."""
    robot: Path | None = None
    """An MJCF or URDF file, or a data file whose robot and step to reuse. By default a chain of hinges."""
    fixed_base: bool = False
    """Remove the free joint of the robot file, for a robot that was held by its base."""
    floating_base: bool = False
    """Add a free joint to the base of the robot file."""
    floor: bool = False
    """Add a floor at height 0 to the robot file."""
    kp: tuple[float, ...] = ()
    """The controls are targets of a PD controller with this position gain: one, or one per actuator."""
    kd: tuple[float, ...] = ()
    """The velocity gain of that controller: one, or one per actuator. By default 0."""
    time: str | None = None
    """The numeric or ISO 8601 time column. By default a bag's or dataset's, or else rows are --step apart."""
    nanoseconds: str | None = None
    """The column of nanoseconds, if --time holds whole seconds."""
    positions: tuple[str, ...] = ()
    """One column per joint: NAME, NAME[START:STOP] of a list, FILE:NAME of a directory, or TOPIC:FIELD."""
    velocities: tuple[str, ...] = ()
    """Velocity columns, which are checked against the positions. By default estimated from those."""
    controls: tuple[str, ...] = ()
    """One column per actuator, in that actuator's units. Values beyond its range are clipped."""
    driven: tuple[str, ...] = ()
    """The joint of each control, if the robot has no actuators. By default matched by name or order."""
    step: PositiveFloat | None = None
    """Seconds per model step. By default the median interval between rows."""
    gap: PositiveFloat | None = None
    """A longer gap, in seconds, starts a new episode. By default five intervals, or a step if longer."""
    episode_length: PositiveInt = 150
    """Steps per episode."""
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    """The unit of numeric timestamps."""
    degrees: bool = False
    """Hinge positions, velocities and servo targets are in degrees, unless a column declares its unit."""
    scale: tuple[str, ...] = ()
    """COLUMN=FACTOR pairs, which are applied before --offset and before units are converted."""
    offset: tuple[str, ...] = ()
    """COLUMN=TERM pairs, which are added after --scale."""
    base_position: tuple[str, ...] = ()
    """The three columns of a floating base's position in the world."""
    base_quaternion: tuple[str, ...] = ()
    """The four columns of its orientation."""
    quaternion_order: Literal["xyzw", "wxyz"] | None = None
    """By default determined from the column names, or else from the motion."""
    base_linear_velocity: tuple[str, ...] = ()
    """The three columns of the base's linear velocity. By default estimated from its position."""
    base_angular_velocity: tuple[str, ...] = ()
    """The three columns of the base's angular velocity. By default estimated from its orientation."""
    base_velocity_frame: Literal["world", "body", "mixed"] | None = None
    """mixed is linear in the world frame and angular in the body frame. By default found from the motion."""
    overwrite: bool = False
    """Replace the file if it exists."""


@dataclass(frozen=True, kw_only=True)
class InspectOptions(EnvOptions, CommandOptions):
    """Describe a task's robot, the coverage of a data file, or a trained model."""

    target: Positional[str]
    """A task, a Gymnasium id, an MJCF or URDF file, a data file or a model's directory."""
    plot: Path | None = None
    """Also write a figure to this PNG, SVG or PDF file."""
