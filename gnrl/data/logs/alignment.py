"""Alignment of signals that were logged at different times to the timestamps of the positions."""

from dataclasses import replace

import numpy as np

from gnrl.data.logs.angles import FULL_TURN
from gnrl.data.logs.buffers import copy_column
from gnrl.data.logs.recording import Recording, Signal, Timeline
from gnrl.data.logs.resampling import compute_interval_means
from gnrl.data.logs.timestamps import GAP_INTERVALS


def align_signals(recording: Recording, is_hinge: np.ndarray, gap: float | None) -> None:
    """Give all signals one timeline with strictly increasing time, and no empty cells.

    The output rows are those of the position column with the most values. Other positions and velocities
    are interpolated linearly, and a control is held until its next value. A row is dropped if it is before
    a signal's first value or inside a gap of that signal. Of values with equal timestamps, the last is used.

    Args:
        recording: Has its angles in radians, and no column that is entirely empty.
        is_hinge: [position column] mask of the angles, which are interpolated along the shorter arc.
        gap: Seconds without a value that are always bridged, if more than `GAP_INTERVALS` intervals.

    Raises:
        ValueError: The signals overlap in fewer than two rows.
    """
    signals = [signal for group in recording.signals.values() for signal in group]
    angles = [signal for signal, hinge in zip(recording.signals["positions"], is_hinge, strict=True) if hinge]
    reference = max(recording.reference_signals, key=lambda signal: np.isfinite(signal.values).sum())
    timeline = reference.timeline
    has_position = np.isfinite(reference.values)
    is_reference = mask_last_per_timestamp(timeline.time, has_position)
    time = select_rows(timeline.time, is_reference)
    is_complete = np.ones(len(time), bool)
    filled_counts = np.zeros(len(time), np.int16)
    checked_timelines: set[tuple[Timeline, bool]] = set()
    for signal in signals if len(time) > 1 else ():
        has_value = np.isfinite(signal.values)
        is_dense = has_value.all()
        if signal.timeline is timeline:
            if is_dense:
                signal.values = compact_rows(signal.values, is_reference)
                continue
            filled_counts += ~has_value[is_reference]
        has_sample = mask_last_per_timestamp(signal.timeline.time, has_value)
        sample_time = select_rows(signal.timeline.time, has_sample)
        samples = select_rows(signal.values, has_sample)
        is_control = signal in recording.signals["controls"]
        if not is_dense or (signal.timeline, is_control) not in checked_timelines:
            is_complete &= mask_covered_times(time, sample_time, gap, is_control)
        if is_dense:
            checked_timelines.add((signal.timeline, is_control))
        if is_control:
            signal.values = copy_column(resample_control(time, sample_time, samples))
        else:
            signal.values = copy_column(interpolate_signal(time, sample_time, samples, signal in angles))
    if is_complete.sum() < 2:
        raise ValueError(
            f"{recording.source}: the named columns overlap at fewer than 2 timestamps. "
            "Check that they were logged during the same period, and with the same clock."
        )
    row_numbers = select_rows(select_rows(timeline.row_numbers, is_reference), is_complete)
    aligned = replace(timeline, time=select_rows(time, is_complete), row_numbers=row_numbers)
    for signal in signals:
        signal.timeline = aligned
        signal.values = compact_rows(signal.values, is_complete)
    recording.counts |= {
        "repeated_time": int(has_position.sum() - is_reference.sum()),
        "no_position": int((~has_position).sum()),
        "incomplete": int((~is_complete).sum()),
        "filled_cells": int(filled_counts[is_complete].sum()),
    }


def check_has_values(signal: Signal) -> None:
    """Raise ValueError if every cell of `signal` is empty."""
    if np.isnan(signal.values).all():
        raise ValueError(
            f"{signal.timeline.source}, column {signal.name!r}: every cell is empty. Name another column."
        )


def select_rows(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `values[mask]`, without a copy if `mask` selects every row."""
    return values if mask.all() else values[mask]


def compact_rows(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Move `values[mask]` to the start of `values`, and return that view."""
    selected = select_rows(values, mask)
    values[: len(selected)] = selected
    return values[: len(selected)]


def mask_last_per_timestamp(time: np.ndarray, has_value: np.ndarray) -> np.ndarray:
    """Return the [row] mask `has_value` with only the last row of each timestamp set."""
    if has_value.all():
        return np.append(time[:-1] != time[1:], True)
    indices = np.flatnonzero(has_value)
    mask = has_value.copy()
    mask[indices[:-1][np.diff(time[indices]) == 0]] = False
    return mask


def mask_covered_times(
    time: np.ndarray, sample_time: np.ndarray, gap: float | None, is_control: bool
) -> np.ndarray:
    """Return the mask of `time` at which a signal that was sampled at `sample_time` is known."""
    previous = np.searchsorted(sample_time, time, side="right") - 1
    # A control that was sent once has no sample interval, and holds until the end.
    sample_interval = np.median(np.diff(sample_time)) if len(sample_time) > 1 else np.ptp(time)
    threshold = max(gap or 0, GAP_INTERVALS * max(sample_interval, np.median(np.diff(time))))
    end_time = time[-1] if is_control else np.inf
    durations = np.diff(sample_time, append=end_time)
    return (previous >= 0) & ((durations[previous] <= 1.0001 * threshold) | (time == sample_time[previous]))


def resample_control(time: np.ndarray, sample_time: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return the mean of a zero-order hold from each of `time` to the next."""
    last_value = samples[max(np.searchsorted(sample_time, time[-1], side="right") - 1, 0)]
    hold_time = np.append(sample_time, max(sample_time[-1], time[-1]) + 1)
    means = compute_interval_means(time, hold_time, np.append(samples, 0))
    # The mean over a gap in the positions is unused, but it must stay within the logged range.
    return np.append(means, last_value).clip(samples.min(), samples.max())


def interpolate_signal(
    time: np.ndarray, sample_time: np.ndarray, samples: np.ndarray, is_angle: bool
) -> np.ndarray:
    """Interpolate linearly. An angle keeps its jumps of a full turn, which are unwrapped later."""
    if not is_angle:
        return np.interp(time, sample_time, samples)
    unwrapped = np.unwrap(samples, period=FULL_TURN)
    previous = np.maximum(np.searchsorted(sample_time, time, side="right") - 1, 0)
    return np.interp(time, sample_time, unwrapped) + (samples - unwrapped)[previous]
