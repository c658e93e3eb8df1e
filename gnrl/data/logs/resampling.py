"""Resampling of irregular samples to states and controls at a fixed step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

STEP_TOLERANCE = 1e-3
"""In steps. Keeps floating-point error in the timestamps from dropping the last row of a regular log."""


@dataclass(frozen=True)
class Segment:
    """The rows between two gaps, and the complete steps that they span."""

    rows: slice
    time: np.ndarray
    """[row] seconds from the first row."""
    grid: np.ndarray
    """[step + 1] seconds from the first row."""
    unused_count: int
    """The rows after the last complete step."""

    @property
    def step_count(self) -> int:
        """The number of complete steps."""
        return len(self.grid) - 1


def make_segment(time: np.ndarray, rows: slice, step: float) -> Segment:
    """Return the segment `rows` of the timestamps `time`, with steps of `step` seconds."""
    time = time[rows] - time[rows.start]
    grid = step * np.arange(int(time[-1] / step + STEP_TOLERANCE) + 1)
    unused_count = (time > grid[-1] + STEP_TOLERANCE * step).sum() if len(grid) > 1 else len(time)
    return Segment(rows, time, grid, int(unused_count))


def resample_state(
    values: np.ndarray, segments: Sequence[Segment], *, derivative: bool = False
) -> np.ndarray:
    """Return `values` [row] interpolated to the concatenated grids, or its central differences."""
    parts = []
    for segment in segments:
        samples = values[segment.rows]
        if derivative:
            samples = np.gradient(samples) / np.gradient(segment.time)
        parts.append(np.interp(segment.grid, segment.time, samples))
    return np.concatenate(parts)


def resample_held_values(values: np.ndarray, segments: Sequence[Segment]) -> np.ndarray:
    """Return the mean of a zero-order hold of `values` [row] over each step of `segments`."""
    return np.concatenate(
        [compute_interval_means(segment.grid, segment.time, values[segment.rows]) for segment in segments]
    )


def compute_interval_means(grid: np.ndarray, time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the [grid interval] means of a zero-order hold of `values` [time]."""
    # The integral of a zero-order hold is piecewise linear, so interpolating it is exact.
    integral = np.zeros_like(values)
    np.cumsum(values[:-1] * np.diff(time), out=integral[1:])
    return np.diff(np.interp(grid, time, integral)) / np.diff(grid)
