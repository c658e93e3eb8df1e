"""Unwrapping of logged hinge angles."""

import numpy as np

from gnrl.data.logs.matching import get_dof_names
from gnrl.data.logs.recording import Recording
from gnrl.robot import Robot

FULL_TURN = 2 * np.pi
"""In radians."""


def unwrap_angles(recording: Recording, segment: slice, is_hinge: np.ndarray, limits: np.ndarray) -> int:
    """Remove jumps of full turns from the rows `segment` in place, and return their number.

    Args:
        recording: Has its angles in radians.
        segment: A row range without gaps.
        is_hinge: [position column] mask of the angles.
        limits: [position column, 2] joint limits in radians.

    Raises:
        ValueError: An angle jumps by an amount that is not close to a multiple of a full turn.
    """
    jump_count = 0
    for column in np.flatnonzero(is_hinge):
        signal = recording.signals["positions"][column]
        angles = signal.values[segment]
        differences = np.diff(angles)
        jump_rows = np.flatnonzero(abs(differences) > FULL_TURN / 2)
        turns = np.round(differences[jump_rows] / FULL_TURN)
        is_invalid = np.abs(differences[jump_rows] - FULL_TURN * turns) > FULL_TURN / 4
        if is_invalid.any():
            index = jump_rows[is_invalid.argmax()]
            raise ValueError(
                f"{signal.format_location(segment.start + index + 1)}: "
                f"the angle jumps by {differences[index]:.3g} rad, which is neither motion nor a full turn. "
                "If the log is in degrees, set the degrees option. If a new run starts here, split the file."
            )
        if len(jump_rows):
            angles[jump_rows[0] + 1 :] -= FULL_TURN * turns.cumsum().repeat(
                np.diff(jump_rows, append=len(differences))
            )
        jump_count += len(jump_rows)
        # An encoder with a range of 0 to 2π may start a full turn outside the joint's limits.
        lower, upper = limits[column]
        if lower <= angles.min() and angles.max() <= upper:
            continue
        median_angle = np.median(angles)
        if not lower <= median_angle <= upper:
            angles -= FULL_TURN * np.round((median_angle - (lower + upper) / 2) / FULL_TURN)
    return jump_count


def get_unit_warnings(robot: Robot, qpos: np.ndarray) -> list[str]:
    """Return a warning for each hinge that exceeds two turns in `qpos` [sample, nq].

    This is not an error, because slow motion in degrees is indistinguishable from continuous rotation.
    """
    max_angles = np.maximum(qpos.max(0), -qpos.min(0))[list(robot.topology.dof_qpos)]
    joints = zip(get_dof_names(robot), robot.topology.dof_kind, max_angles, strict=True)
    return [
        f"{name} reaches {max_angle:.3g} rad. If the log is in degrees, set the degrees option."
        for name, kind, max_angle in joints
        if kind == "hinge" and max_angle > 2 * FULL_TURN
    ]
