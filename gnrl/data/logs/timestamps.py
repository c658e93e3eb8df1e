"""Timestamp processing: units, ordering, rounding, the sample interval and gaps."""

from collections.abc import Sequence

import numpy as np

from gnrl.data.logs.columns import Table
from gnrl.data.logs.recording import Recording, Timeline
from gnrl.data.logs.units import TIME_UNITS, find_declared_unit

UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""The valid values of `time_unit`."""
GAP_INTERVALS = 5
"""The default gap threshold, in median sample intervals."""
MAX_INTERVAL = 1.0
"""Limit on the median sample interval, in seconds."""
MAX_STEPS_PER_ROW = 10
"""Limit on upsampling."""
RESOLUTIONS = (1, 1e-1, 1e-2, 1e-3, 1e-4)
"""The multiples to which timestamps may have been rounded, in descending order."""
MAX_RESIDUAL_RANGE = 1.25
"""In units of the resolution. Rounding alone gives up to 1, and the error of the fitted period adds to it."""
UNIX_TIME_RESOLUTION = 6e-7
"""In seconds. Exceeds the difference between two equal intervals of Unix timestamps in float64."""
MIN_FIT_ROWS = 8
"""With fewer rows, irregular timestamps can fit a constant rate by chance."""
ROW_TIME = "(row time)"
"""The name of a timeline that is derived from the row indices."""
NANOSECONDS_HINT = "If fractions of a second are in a separate column, name it with the nanoseconds option."
"""The remedy for a time column that holds only one part of the timestamp."""


def make_timelines(tables: Sequence[Table], time_unit: str, step: float | None) -> list[Timeline]:
    """Return the timestamps of each table, in seconds from the first row of the first table.

    Args:
        tables: Those of one run, whose timestamps come from one clock.
        time_unit: The unit of a time column that declares none.
        step: Seconds between the rows of a table without timestamps.

    Raises:
        ValueError: There are neither timestamps nor `step`, or the timestamps are invalid.
    """
    timelines = []
    origin = None
    for table in tables:
        if not table.time:
            if not step:
                raise ValueError("Name the time column, or give only the step between rows in seconds.")
            # Many loggers write no control for the final state.
            if abs(len(table.row_numbers) - len(tables[0].row_numbers)) > 1:
                raise ValueError(
                    f"{table.source} has {len(table.row_numbers)} rows, but {tables[0].source} has "
                    f"{len(tables[0].row_numbers)}. Name their time column, so that they can be aligned."
                )
            time = step * np.arange(len(table.row_numbers))
            timelines.append(Timeline(table.source, ROW_TIME, time, table.row_numbers))
            continue
        column = table.time[0]
        units_per_second = UNITS_PER_SECOND[find_time_unit(table, time_unit)]
        # Subtracting before scaling keeps the precision of integer timestamps.
        origin = origin or (column.values[0], units_per_second)
        time = (column.values - origin[0] * (units_per_second / origin[1])) / units_per_second
        if len(table.time) == 2:
            time += get_second_fractions(table)
        check_increasing(table, time)
        timelines.append(Timeline(table.source, column.name, time, table.row_numbers))
    return timelines


def find_time_unit(table: Table, time_unit: str) -> str:
    """Return the unit of the time column, or raise ValueError if it declares one other than `time_unit`."""
    name = table.time[0].name
    declared_unit = find_declared_unit(name, table.time[0].annotations, TIME_UNITS) or time_unit
    if time_unit not in ("s", declared_unit):
        raise ValueError(
            f"{table.source}, column {name!r}: the timestamps are in {declared_unit}, "
            f"but the time unit is {time_unit}. Omit the time unit."
        )
    return declared_unit


def check_increasing(table: Table, time: np.ndarray) -> None:
    """Raise ValueError if the `time` of `table` decreases, or is constant over several rows."""
    name = table.time[0].name
    intervals = np.diff(time)
    if (intervals < 0).any():
        index = (intervals < 0).argmax()
        raise ValueError(
            f"{table.format_location(index + 1, name)}: time runs backwards, by {-intervals[index]:g} s. "
            "Sort the rows, or put each run in a separate file."
        )
    if len(intervals) and not intervals.any():
        hint = NANOSECONDS_HINT if len(table.time) == 1 else ""
        raise ValueError(
            f"{table.source}, column {name!r}: time is constant at {table.time[0].values[0]}. {hint}"
        )


def get_second_fractions(table: Table) -> np.ndarray:
    """Return the nanoseconds column in seconds, or raise ValueError if it is in another unit."""
    name = table.time[1].name
    seconds = table.time[0].values
    nanoseconds = table.time[1].values
    is_invalid = (nanoseconds < 0) | (nanoseconds >= 1e9)
    if is_invalid.any() or (seconds % 1).any():
        raise ValueError(
            f"{table.format_location(is_invalid.argmax(), name)}: with the nanoseconds option, time must "
            "be whole seconds and nanoseconds must be from 0 to 999,999,999. Check the two column names."
        )
    if 0 < nanoseconds.max() < 1e6 and np.ptp(seconds) > 0:
        raise ValueError(
            f"{table.source}, column {name!r}: no value reaches 1,000,000, so the unit is not "
            "nanoseconds. Convert the column to nanoseconds."
        )
    return nanoseconds / 1e9


def find_resolution(intervals: np.ndarray) -> float | None:
    """Return the largest of `RESOLUTIONS` of which all `intervals` are positive multiples, if any."""
    for resolution in RESOLUTIONS:
        multiples = intervals / resolution
        if abs(multiples - multiples.round().clip(min=1)).max() < 0.02:
            return resolution
    return None


def remove_rounding(time: np.ndarray) -> np.ndarray:
    """Return the exact sample times if `time` is a constant rate after rounding, and otherwise `time`.

    For example, 120 Hz rounded to milliseconds has intervals of 8, 9 and 8 ms, which would distort finite
    differences. Dropped samples and gaps are preserved.

    Args:
        time: [sample] strictly increasing timestamps, in any unit.
    """
    if len(time) < MIN_FIT_ROWS:
        return time
    intervals = np.diff(time)
    resolution = find_resolution(intervals)
    median_interval = np.quantile(intervals, 0.5, method="lower")
    # Below two units of resolution, rounding cannot be distinguished from dropped samples.
    if resolution is None or median_interval < 1.5 * resolution:
        return time
    regular_intervals = intervals[abs(intervals - median_interval) < 1.5 * resolution]
    if np.ptp(regular_intervals) < 0.5 * resolution:
        return time

    is_start = np.append(True, intervals > GAP_INTERVALS * median_interval)
    starts = np.flatnonzero(is_start)
    segment = is_start.cumsum() - 1
    ticks = np.append(0, np.round(intervals / regular_intervals.mean()).clip(min=1).cumsum())
    ticks -= ticks[starts][segment]
    elapsed = time - time[starts][segment]
    centered_ticks = ticks - (np.bincount(segment, ticks) / np.bincount(segment))[segment]
    fitted_period = centered_ticks @ elapsed / (centered_ticks @ centered_ticks)
    # An integer rate is preferred, so that all logs of a machine get the same step.
    for period in (1 / max(round(1 / fitted_period), 1), fitted_period):
        residuals = elapsed - period * ticks
        ranges = np.maximum.reduceat(residuals, starts) - np.minimum.reduceat(residuals, starts)
        if ranges.max() <= MAX_RESIDUAL_RANGE * resolution:
            return time[starts][segment] + period * ticks
    return time


def compute_median_interval(recordings: Sequence[Recording]) -> float:
    """Return the median sample interval in seconds, without the floating-point error of Unix timestamps."""
    intervals = np.concatenate([np.diff(recording.timeline.time) for recording in recordings])
    median_interval = np.median(intervals)
    # The median is one rounded interval, whereas the rounding errors of consecutive intervals cancel.
    similar_intervals = intervals[abs(intervals - median_interval) < UNIX_TIME_RESOLUTION]
    interval = float(similar_intervals.mean() if len(similar_intervals) else median_interval)
    candidates = (float(f"{interval:.4g}"), 1 / max(round(1 / max(interval, 1e-12)), 1))
    return min(candidates, key=lambda candidate: abs(candidate - interval))


def check_interval(recording: Recording) -> None:
    """Raise ValueError if the median sample interval is `MAX_INTERVAL` or longer."""
    interval = compute_median_interval([recording])
    if interval >= MAX_INTERVAL:
        raise ValueError(
            f"{recording.source}, column {recording.timeline.name!r}: rows are {interval:g} s apart, but "
            f"the interval must be below {MAX_INTERVAL:g} s. If the timestamps are in ms, us or ns, set the "
            f"time unit. {NANOSECONDS_HINT}"
        )


def split_at_gaps(recording: Recording, step: float, gap: float | None) -> list[slice]:
    """Return the row ranges between intervals longer than `gap` seconds.

    Raises:
        ValueError: `step` would upsample the recording by more than `MAX_STEPS_PER_ROW`.
    """
    interval = compute_median_interval([recording])
    if step * MAX_STEPS_PER_ROW < interval:
        raise ValueError(
            f"{recording.source} has a row every {interval:g} s, so step={step:g} would upsample it by more "
            f"than {MAX_STEPS_PER_ROW} times. Choose a longer step."
        )
    # The margin keeps an interval of exactly the threshold from depending on floating-point error.
    threshold = 1.0001 * (gap or max(GAP_INTERVALS * interval, step))
    starts = [0, *(np.flatnonzero(np.diff(recording.timeline.time) > threshold) + 1).tolist()]
    return list(map(slice, starts, [*starts[1:], len(recording.timeline.time)], strict=True))
