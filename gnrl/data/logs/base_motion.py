"""The check of a base's quaternion order and velocity frame against its motion, and their conversion.

Over a window of rows, the integral of each velocity must equal the change in position or orientation.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from gnrl.data.logs.floating_base import BASE_WIDTHS, QuaternionOrder, VelocityFrame, set_base_values
from gnrl.data.logs.recording import Recording
from gnrl.data.logs.velocity_check import MAX_RELATIVE_ERROR, MIN_DISPLACEMENT, mask_active_windows

type Convention = tuple[QuaternionOrder, VelocityFrame]

CONVENTIONS: tuple[Convention, ...] = tuple(product(("xyzw", "wxyz"), ("world", "body", "mixed")))
"""All combinations of an order and a frame."""
WINDOW_LENGTHS = (4, 16, 64)
"""In rows."""
MAX_WINDOW_COUNT = 400
"""Windows of each length are subsampled to this number in each recording."""
ERROR_QUANTILE = 0.75
"""A wrong frame is correct while the base is aligned with the world, which may be much of a log."""
MAX_ERROR_RATIO = 2.0
"""A convention is rejected if its error exceeds that of the best by this factor and `ERROR_MARGIN`."""
ERROR_MARGIN = 0.03
"""A difference in relative error that noise may explain."""


def select_convention(
    parts: Sequence[tuple[Recording, Sequence[slice]]],
    order: QuaternionOrder | None,
    frame: VelocityFrame | None,
) -> Convention:
    """Return the convention that fits the motion best, among those that have `order` and `frame`.

    Args:
        parts: Aligned recordings in SI units, and their row ranges without gaps.
        order: The declared order, if any.
        frame: The declared frame, if any.

    Raises:
        ValueError: The motion contradicts the declared convention, or does not determine the order.
    """
    errors = {convention: compute_error(parts, convention) for convention in CONVENTIONS}
    best = min(errors, key=errors.__getitem__)
    threshold = MAX_ERROR_RATIO * errors[best] + ERROR_MARGIN
    candidates = [key for key in errors if order in (None, key[0]) and frame in (None, key[1])]
    selected = min(candidates, key=errors.__getitem__)
    source = parts[0][0].source
    if errors[best] > MAX_RELATIVE_ERROR:
        raise ValueError(
            f"{source}: the base's velocities differ from the changes in its pose by {errors[best]:.0%} or "
            "more, with any quaternion order and frame. Check the columns and their units, or omit the "
            "base's velocities to estimate them."
        )
    if errors[selected] > threshold:
        raise ValueError(
            f"{source}: with the quaternion order {selected[0]} and the velocity frame {selected[1]}, the "
            f"base's velocities differ from its motion by {errors[selected]:.0%}. With {best[0]} and "
            f"{best[1]} they differ by {errors[best]:.0%}, so set those."
        )
    if len({key[0] for key in candidates if errors[key] <= threshold}) > 1:
        raise ValueError(
            f"{source}: neither the column names nor the base's velocities determine the quaternion order. "
            "Set it to xyzw, as in ROS and PyBullet, or to wxyz, as in MuJoCo."
        )
    return selected


def compute_error(parts: Sequence[tuple[Recording, Sequence[slice]]], convention: Convention) -> float:
    """Return the larger relative error of the two velocities, each at its best window length."""
    linear_errors = []
    angular_errors = []
    for length in WINDOW_LENGTHS:
        sums = [compute_window_sums(recording, rows, length, convention) for recording, rows in parts]
        displacements, linear_integrals, rotations, angular_integrals = np.concatenate(sums, 1)
        # Distances are held to the threshold of angles, since position estimates are noisier than encoders.
        linear_errors += compare_sums(displacements, linear_integrals)
        angular_errors += compare_sums(rotations, angular_integrals)
    return max(min(linear_errors, default=0), min(angular_errors, default=0))


def compute_window_sums(
    recording: Recording, segments: Sequence[slice], length: int, convention: Convention
) -> np.ndarray:
    """Return [4, window, 3]: the displacement and its velocity's integral, then the same for the rotation.

    The integral of a velocity that was not logged is NaN.
    """
    starts = np.concatenate([np.arange(segment.start, segment.stop - length) for segment in segments])
    if not len(starts):
        return np.zeros((4, 0, 3))
    rows = starts[:: -(-len(starts) // MAX_WINDOW_COUNT), None] + np.arange(length + 1)
    positions, quaternions, linear, angular = read_base_motion(recording, rows, convention)
    time = recording.timeline.time[rows][..., None]
    return np.stack(
        [
            positions[:, -1] - positions[:, 0],
            np.trapezoid(linear, time, axis=1),
            compute_rotation_increments(quaternions).sum(1),
            np.trapezoid(angular, time, axis=1),
        ]
    )


def compare_sums(changes: np.ndarray, integrals: np.ndarray) -> list[float]:
    """Return the relative error of `integrals` [window, 3] in a list, which is empty if nothing is known."""
    sizes = np.linalg.norm(changes, axis=1)
    if not len(sizes) or np.isnan(integrals).any() or np.quantile(sizes, 0.98) < MIN_DISPLACEMENT["hinge"]:
        return []
    is_active = mask_active_windows(sizes)
    scales = np.maximum(sizes, np.linalg.norm(integrals, axis=1))[is_active]
    errors = np.linalg.norm(integrals - changes, axis=1)[is_active] / scales
    return [float(np.quantile(errors, ERROR_QUANTILE))]


def read_base_motion(
    recording: Recording, rows: np.ndarray, convention: Convention
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the base's position, wxyz quaternion, and linear and angular velocity in MuJoCo's frames.

    Each is [*rows.shape, component]. A velocity that was not logged is NaN.
    """
    order, frame = convention
    positions, quaternions, linear, angular = (
        np.stack([signal.values[rows] for signal in recording.signals[role]], -1)
        if recording.signals[role]
        else np.full((*rows.shape, 3), np.nan)
        for role in BASE_WIDTHS
    )
    if order == "xyzw":
        quaternions = np.roll(quaternions, 1, -1)
    orientations = Rotation.from_quat(quaternions, scalar_first=True)
    if frame == "body":
        linear = orientations.apply(linear)
    if frame == "world":
        angular = orientations.apply(angular, inverse=True)
    return positions, quaternions, linear, angular


def compute_rotation_increments(quaternions: np.ndarray) -> np.ndarray:
    """Return the body-frame rotation vectors between consecutive wxyz `quaternions` [..., row, 4]."""
    earlier = Rotation.from_quat(quaternions[..., :-1, :], scalar_first=True)
    later = Rotation.from_quat(quaternions[..., 1:, :], scalar_first=True)
    return (earlier.inv() * later).as_rotvec()


def convert_base_motion(recording: Recording, segments: Sequence[slice], convention: Convention) -> None:
    """Convert the base's signals to MuJoCo's conventions, and estimate the velocities that are missing."""
    time = recording.timeline.time
    positions, quaternions, linear, angular = read_base_motion(recording, np.arange(len(time)), convention)
    for rows in segments:
        if rows.stop - rows.start < 2:
            continue
        intervals = np.gradient(time[rows])[:, None]
        if not recording.signals["base_linear_velocity"]:
            linear[rows] = np.gradient(positions[rows], axis=0) / intervals
        if not recording.signals["base_angular_velocity"]:
            angles = np.cumulative_sum(
                compute_rotation_increments(quaternions[rows]), axis=0, include_initial=True
            )
            angular[rows] = np.gradient(angles, axis=0) / intervals
    set_base_values(recording, "base_quaternion", quaternions)
    set_base_values(recording, "base_linear_velocity", linear)
    set_base_values(recording, "base_angular_velocity", angular)
