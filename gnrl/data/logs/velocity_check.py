"""Consistency check of logged velocities against position differences.

Over a window of rows, the integral of a joint's velocity must equal its displacement. Long windows average
out noise, time shifts compensate for filter delay, and medians ignore spikes. A joint passes if any
combination of window length and delay fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid

from gnrl.data.logs.recording import Recording

WINDOW_LENGTHS = (4, 16, 64, 256)
"""In rows."""
DELAYS = (0.0, 0.02, 0.05)
"""Seconds by which the velocities may lag the positions."""
MIN_WINDOW_COUNT = 6
"""A window length is used only if the log has this many windows."""
MAX_WINDOW_COUNT = 1000
"""Windows are subsampled to this number."""
MAX_NOISE_SAMPLES = 100_000
"""The third differences that estimate the position noise are subsampled to this number."""
MAX_RELATIVE_ERROR = 0.45
"""Limit on the median relative error. A factor of 2 gives 0.5."""
MIN_SWAP_ERROR = 0.1
"""Two columns whose errors are below this are not tested for being swapped."""
MIN_DISPLACEMENT = {"hinge": 0.02, "slide": 0.002}
"""In rad or m. A smaller displacement may be encoder noise or backlash."""
MIN_SIGNAL_TO_NOISE = 10
"""Ratio of a displacement to the position noise, below which the joint counts as stationary."""
MIN_CORRELATION = 0.95
"""Above this correlation with small displacements, a velocity integral is motion and not noise."""
UNCORRELATED_THRESHOLD_FACTOR = 50
"""Multiplies the motion threshold for a velocity integral that the position does not confirm."""
KNOWN_FACTORS = {
    60 / (2 * np.pi): "The velocities may be in rpm.",
    1 / (2 * np.pi): "The velocities may be in revolutions per second.",
    2 * np.pi: "The positions may be in revolutions.",
    180 / np.pi: "The velocities may be in degrees per second and the positions in radians.",
    np.pi / 180: "The positions may be in degrees and the velocities in radians per second.",
    -1: "The sign of one column may be inverted.",
    **dict.fromkeys(
        (1e-9, 1e-6, 1e-3, 1e3, 1e6, 1e9), "The time unit may be wrong, or one column may be in millimetres."
    ),
}
"""The likely cause of each ratio of logged velocity to position derivative."""


@dataclass(frozen=True)
class WindowSums:
    """Changes over the windows of one length."""

    displacements: np.ndarray
    """[window, column] position differences."""
    integrals: np.ndarray
    """[delay, window, column] velocity integrals."""


def check_velocities(recording: Recording, segments: Sequence[slice], joint_kinds: Sequence[str]) -> None:
    """Raise ValueError if a velocity column is not the derivative of its position column.

    Args:
        recording: In SI units, with unwrapped angles.
        segments: The row ranges without gaps.
        joint_kinds: "hinge" or "slide" for each position column.
    """
    if not recording.signals["velocities"]:
        return
    all_sums = compute_window_sums(recording, segments)
    if not all_sums:
        return
    best_fits = {}
    for column, kind in enumerate(joint_kinds):
        windows = np.lib.stride_tricks.sliding_window_view(recording.signals["positions"][column].values, 4)
        noise = np.median(np.abs(np.diff(windows[:: -(-len(windows) // MAX_NOISE_SAMPLES)], 3))) / 3
        threshold = max(MIN_DISPLACEMENT[kind], MIN_SIGNAL_TO_NOISE * noise)
        if any(is_moving(sums, column, threshold) for sums in all_sums):
            errors = [compute_errors(sums, column, [column])[0] for sums in all_sums]
            best_fits[column] = min(errors), all_sums[int(np.argmin(errors))]
    suspects = [column for column, (error, _) in best_fits.items() if error > MIN_SWAP_ERROR]
    replacements = {}
    for column in suspects:
        other_errors = np.min([compute_errors(sums, column, suspects) for sums in all_sums], 0)
        if other_errors.min() < 0.5 * min(best_fits[column][0], MAX_RELATIVE_ERROR):
            replacements[column] = suspects[other_errors.argmin()]
    for column in suspects:
        error, sums = best_fits[column]
        is_swapped = column in replacements and replacements.get(replacements[column]) == column
        if error > MAX_RELATIVE_ERROR or is_swapped:
            raise ValueError(format_mismatch(recording, sums, column, replacements.get(column)))


def compute_window_sums(recording: Recording, segments: Sequence[slice]) -> list[WindowSums]:
    """Return the sums for each of `WINDOW_LENGTHS` that fits within `segments`."""
    time = recording.timeline.time
    all_bounds = []
    for length in WINDOW_LENGTHS:
        starts = np.concatenate([np.arange(segment.start, segment.stop - length) for segment in segments])
        if len(starts) < max(MIN_WINDOW_COUNT, length):
            break
        starts = starts[:: -(-len(starts) // MAX_WINDOW_COUNT)]
        all_bounds.append(np.stack([starts, starts + length]))
    if not all_bounds:
        return []
    bounds = np.concatenate(all_bounds, 1)
    shifted_times = time[bounds] + np.array(DELAYS)[:, None, None]
    positions = np.stack([signal.values[bounds] for signal in recording.signals["positions"]], -1)
    integrals = np.stack(
        [
            np.interp(shifted_times, time, cumulative_trapezoid(signal.values, time, initial=0))
            for signal in recording.signals["velocities"]
        ],
        -1,
    )
    offsets = np.cumsum([group.shape[1] for group in all_bounds])[:-1]
    displacements = np.split(positions[1] - positions[0], offsets)
    return list(
        map(WindowSums, displacements, np.split(integrals[:, 1] - integrals[:, 0], offsets, 1), strict=True)
    )


def is_moving(sums: WindowSums, column: int, threshold: float) -> bool:
    """Return whether the position or the velocity shows a displacement above `threshold`."""
    displacements = sums.displacements[:, column]
    if np.quantile(np.abs(displacements), 0.98) > threshold:
        return True
    # Velocity noise integrates to a random walk, which is uncorrelated with the position.
    integrals = sums.integrals[0, :, column] - sums.integrals[0, :, column].mean()
    covariance = abs(np.mean(integrals * displacements))
    if covariance <= MIN_CORRELATION * integrals.std() * displacements.std():
        threshold *= UNCORRELATED_THRESHOLD_FACTOR
    return bool(np.quantile(np.abs(integrals), 0.9) > threshold)


def mask_active_windows(displacements: np.ndarray) -> np.ndarray:
    """Return the mask of the windows whose displacement is at least a quarter of the typical peak."""
    return np.abs(displacements) >= 0.25 * np.quantile(np.abs(displacements), 0.98)


def compute_errors(sums: WindowSums, position_column: int, velocity_columns: list[int]) -> np.ndarray:
    """Return the median relative error of each of `velocity_columns`, at its best delay."""
    is_active = mask_active_windows(sums.displacements[:, position_column])
    displacements = sums.displacements[is_active, position_column, None]
    integrals = sums.integrals[:, :, velocity_columns][:, is_active]
    scale = np.maximum(np.abs(displacements), np.abs(integrals)).clip(min=1e-300)
    return np.median(np.abs(integrals - displacements) / scale, 1).min(0)


def format_mismatch(recording: Recording, sums: WindowSums, column: int, better_column: int | None) -> str:
    """Return the error message for `column`, with its most likely cause."""
    columns = recording.names
    displacements = sums.displacements[:, column]
    is_active = mask_active_windows(displacements) & (displacements != 0)
    cause = "The two may belong to different joints."
    if better_column is not None:
        cause = f"{columns['velocities'][better_column]!r} fits instead, so the columns may be swapped."
    elif is_active.any():
        low, ratio, high = np.quantile(
            sums.integrals[0, is_active, column] / displacements[is_active], [0.25, 0.5, 0.75]
        )
        if high - low <= abs(ratio):
            hints = [hint for factor, hint in KNOWN_FACTORS.items() if abs(ratio / factor - 1) < 0.2]
            hint = hints[0] if hints else "Check the time unit, and for a gear ratio or a normalized range."
            cause = f"It is {ratio:.3g} times the position differences. {hint}"
    return (
        f"{recording.source}: the velocity column {columns['velocities'][column]!r} is not the derivative "
        f"of {columns['positions'][column]!r}. {cause} Correct the columns or their units, or omit the "
        "velocities to estimate them from the positions."
    )
