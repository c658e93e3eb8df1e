"""The origin of a robot's description."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RobotSource:
    """A robot's MJCF or URDF file, and the options of `gnrl_envs.load_robot` that were applied to it."""

    path: str
    """Absolute, on the machine that loaded the file."""
    fixed_base: bool = False
    floating_base: bool = False
    floor: bool = False
    kp: tuple[float, ...] = ()
    """The position gain of all actuators or of each. Empty if the actuators are those of the file."""
    kd: tuple[float, ...] = ()
    """The velocity gain of all actuators or of each."""
    unlimited_actuators: tuple[int, ...] = ()
    """The actuators that accept any control, so that their `control_range` only scales the actions."""
    has_fixed_ranges: bool = False
    """Whether data was imported with the current `control_range`, which later logs must then share."""
