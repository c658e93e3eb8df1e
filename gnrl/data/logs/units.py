"""Conversion to SI units, from the units that a table declares and from the `degrees` option."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from gnrl.data.logs.recording import Recording, Role
from gnrl.data.logs.selectors import normalize_name
from gnrl.robot import Robot

DEGREE = np.pi / 180
"""One degree in radians."""
TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nsec", "nanoseconds"), "ns"),
}
"""The `time_unit` for each spelling."""
ANGLE_SCALES = {
    **dict.fromkeys(("rad", "radian", "radians"), 1.0),
    **dict.fromkeys(("deg", "degree", "degrees", "°", "dps"), DEGREE),
    **dict.fromkeys(("rev", "turns"), 2 * np.pi),
    **dict.fromkeys(("rpm", "rev/min"), 2 * np.pi / 60),
    "mrad": 1e-3,
}
"""Factors to rad or rad/s."""
LENGTH_SCALES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
"""Factors to m or m/s."""
PER_SECOND = re.compile(r"(/|_per_|_)(s|sec|second)$")
"""Matches the suffix that makes a position unit a velocity unit."""
NAME_SUFFIX = re.compile(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]$|[_ ](?!rev$|turns$)([a-zμ/]{2,}(?:(?:_per)?_s)?)$")
"""Matches a unit at the end of a column name, as in `q (deg)`, `q [deg]`, `q_deg` and `v_deg_s`."""


def find_declared_unit[T](name: str, annotations: Sequence[str], units: Mapping[str, T]) -> T | None:
    """Return the entry of `units` that `annotations` or the suffix of the column `name` declares, if any."""
    annotations = [normalize_name(cell) for cell in annotations]
    suffixes = filter(None, map(NAME_SUFFIX.search, (*annotations, normalize_name(name))))
    for candidate in (*annotations, *(suffix[1] or suffix[2] for suffix in suffixes)):
        unit = PER_SECOND.sub("", candidate)
        if unit in units:
            return units[unit]
    return None


def get_target_kinds(robot: Robot) -> list[str | None]:
    """Return, for each actuator, the joint kind whose position or velocity its control sets, or None."""
    kinds: list[str | None] = []
    for (gain, _, length_gain, speed_gain), gear in zip(
        robot.force_law.tolist(), robot.gear.numpy(), strict=True
    ):
        # A servo's force is gain * (target - measurement). Other gains mean that the control is rescaled.
        is_servo = gain != 0 and np.isclose(gain, -(length_gain or speed_gain))
        joint_kinds = {robot.topology.dof_kind[dof] for dof in np.flatnonzero(gear)}
        kinds.append(joint_kinds.pop() if is_servo and len(joint_kinds) == 1 else None)
    return kinds


def convert_to_si(recording: Recording, robot: Robot, joints: Sequence[int], degrees: bool) -> list[str]:
    """Scale positions, velocities and servo targets in place, including those of the base.

    Args:
        recording: Has its controls in the order of the robot's actuators.
        robot: Determines which columns are angles and which are lengths.
        joints: The dof of each position column.
        degrees: Whether an angle column that declares no unit is in degrees.

    Returns:
        A note for each column that was converted because of its declared unit.
    """
    joint_kinds = [robot.topology.dof_kind[joint] for joint in joints]
    kinds_by_role: dict[Role, Sequence[str | None]] = {
        "positions": joint_kinds,
        "velocities": joint_kinds,
        "controls": get_target_kinds(robot),
        "base_position": ["slide"] * 3,
        "base_linear_velocity": ["slide"] * 3,
        "base_angular_velocity": ["hinge"] * 3,
    }
    notes = []
    for role, kinds in kinds_by_role.items():
        for signal, kind in zip(recording.signals[role], kinds, strict=False):
            if kind is None:
                continue
            default_scale = DEGREE if degrees and kind == "hinge" else 1.0
            scales = ANGLE_SCALES if kind == "hinge" else LENGTH_SCALES
            scale = find_declared_unit(signal.name, signal.annotations, scales) or default_scale
            signal.values *= scale
            if scale != default_scale:
                notes.append(
                    f"Read {signal.name!r} in its declared unit, with a factor of {scale:.4g} to SI units."
                )
    return notes
