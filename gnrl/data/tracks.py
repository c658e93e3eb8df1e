"""Trajectories of named points, and their readers for tables and arrays."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from gnrl.data.logs.columns import MAX_FILE_BYTES, Table
from gnrl.data.logs.selectors import normalize_name
from gnrl.data.logs.table import read_column_names, read_table
from gnrl.data.logs.timestamps import remove_rounding
from gnrl.files import FORMULA_ESCAPE, escape_spreadsheet_cell, replacing, wrap_read_errors

AXES = ("x", "y", "z")
"""The default coordinate columns."""
MAX_INTERVAL_DEVIATION = 0.1
"""Limit on the relative deviation of a frame interval from the median."""


@dataclass(frozen=True)
class Tracks:
    """Point trajectories. Every sequence has the same objects, sampled at the interval `dt`."""

    positions: Float[np.ndarray, "sequence frame object axis"]
    dt: float
    names: tuple[str, ...]
    axes: tuple[str, ...]
    sequences: tuple[str, ...]
    starts: Float[np.ndarray, " sequence"]
    """The time of the first frame of each sequence."""

    @classmethod
    def from_array(cls, positions: object, dt: float = 1.0, names: Sequence[str] | None = None) -> Tracks:
        """Create tracks that start at time 0.

        Args:
            positions: [frame, object, axis] or [sequence, frame, object, axis].
            dt: The interval between frames.
            names: A unique name for each object. By default its index.

        Raises:
            ValueError: `positions` has another shape or is not finite, or `names` does not fit it.
        """
        values = np.asarray(positions)
        if values.ndim == 3:
            values = values[None]
        if values.ndim != 4 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise ValueError(
                "Tracks must be finite numbers as [frame, object, axis] or [sequence, frame, object, axis], "
                f"got {values.dtype} {list(values.shape)}. Fill in any missing values."
            )
        sequence_count, _, object_count, axis_count = values.shape
        if names is not None and len(set(names)) != object_count:
            raise ValueError(f"There are {object_count} objects. Give each a unique name.")
        axes = AXES[:axis_count] if axis_count <= len(AXES) else tuple(f"x{i}" for i in range(axis_count))
        return cls(
            values.astype(float),
            dt,
            tuple(map(str, range(object_count) if names is None else names)),
            axes,
            tuple(map(str, range(sequence_count))),
            np.zeros(sequence_count),
        )

    def save(self, path: str | Path) -> None:
        """Write the tracks to `path` as a CSV file that `read_tracks` reads."""
        with replacing(Path(path)) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(["sequence", "time", "object", *map(escape_spreadsheet_cell, self.axes)])
            for sequence, frame, object_index in np.ndindex(self.positions.shape[:3]):
                writer.writerow(
                    [
                        escape_spreadsheet_cell(self.sequences[sequence]),
                        float(self.starts[sequence] + frame * self.dt),
                        escape_spreadsheet_cell(self.names[object_index]),
                        *self.positions[sequence, frame, object_index].tolist(),
                    ]
                )


def read_tracks(
    path: str | Path,
    *,
    time: str = "time",
    object: str = "object",
    coordinates: Sequence[str] = (),
    sequence: str | None = None,
) -> Tracks:
    """Read a .npy array, or a table with one row per object and time, in any order.

    Args:
        path: The file. An array has the shape that `Tracks.from_array` takes.
        time: The column of timestamps: numbers in any unit, or ISO 8601, which is read as seconds.
        object: The column of object names.
        coordinates: The position columns. By default those of `x`, `y` and `z` that the table has.
        sequence: The column of sequence names. By default `sequence`, if the table has it.

    Returns:
        The tracks, in the units of the file.

    Raises:
        ValueError: The file is missing or invalid, a row is missing or duplicated, or the interval varies.
    """
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(
            f"There is no file of at most {MAX_FILE_BYTES >> 30} GiB at {path}. "
            "Name a CSV or .npy file of tracks."
        )
    if path.suffix.lower() == ".npy":
        with wrap_read_errors(path, "tracks", "Save an array [frame, object, axis] with numpy.save."):
            return Tracks.from_array(np.load(path, mmap_mode="r"))
    column_names = set(map(normalize_name, read_column_names(path, (time, object, *coordinates))))
    axes = tuple(coordinates) or tuple(axis for axis in AXES if axis in column_names) or AXES[:1]
    if not sequence and "sequence" in column_names:
        sequence = "sequence"
    labels = (object, sequence) if sequence else (object,)
    return pivot_table(read_table(path, (time,), axes, labels=labels))


def pivot_table(table: Table) -> Tracks:
    """Return the tracks in `table`, whose label columns are the object and, optionally, the sequence."""
    for label, (names, indices) in table.labels.items():
        if "" in names and len(names) > 1:
            raise ValueError(
                f"{table.format_location((indices == names.index('')).argmax(), label)}: the cell is empty. "
                "Fill it in, or remove the row."
            )
    label_names = [
        tuple(name.removeprefix(FORMULA_ESCAPE) for name in names) for names, _ in table.labels.values()
    ]
    label_indices = [indices for _, indices in table.labels.values()]
    object_names = label_names[0]
    object_indices = label_indices[0]
    has_sequences = len(label_names) > 1
    sequence_names = label_names[1] if has_sequences else ("0",)
    sequence_indices = label_indices[1] if has_sequences else np.zeros_like(object_indices)

    frames, frame_indices = np.unique(
        np.stack([sequence_indices, table.time[0].values], 1), axis=0, return_inverse=True
    )
    flat_indices = frame_indices.ravel() * len(object_names) + object_indices
    order = np.argsort(flat_indices, kind="stable")
    duplicates = order[1:][np.diff(flat_indices[order]) == 0]
    if len(duplicates):
        raise ValueError(
            f"{table.format_location(duplicates[0], table.time[0].name)}: "
            f"{object_names[object_indices[duplicates[0]]]!r} has two rows at this time. "
            "Remove one, or name the sequence column."
        )
    if len(flat_indices) < len(frames) * len(object_names):
        first_missing = np.append(flat_indices[order] == np.arange(len(flat_indices)), False).argmin()
        frame, object_index = divmod(first_missing, len(object_names))
        row_counts = np.bincount(object_indices)
        raise ValueError(
            f"{table.source}: {object_names[object_index]!r} has no row at the time {frames[frame, 1]:.15g}. "
            f"Every object needs a row at every time, but {object_names[row_counts.argmin()]!r} has "
            f"{row_counts.min()} of {len(frames)}. Correct its name, add the rows, or truncate the recording."
        )
    frame_counts = np.bincount(frames[:, 0].astype(int))
    if frame_counts.min() < frame_counts.max(initial=2):
        raise ValueError(
            f"{table.source} has sequences of {frame_counts.min()} to {frame_counts.max()} frames. "
            "All must have the same length, of at least 2."
        )
    times = frames[:, 1].reshape(len(sequence_names), -1)
    columns = [column for group in table.columns.values() for column in group]
    positions = np.stack([column.values[order] for column in columns], 1)
    positions = positions.reshape(*times.shape, len(object_names), -1)
    dt = compute_frame_interval(table.source, times)
    return Tracks(
        positions, dt, object_names, tuple(column.name for column in columns), sequence_names, times[:, 0]
    )


def compute_frame_interval(source: str, times: np.ndarray) -> float:
    """Return the mean interval of `times` [sequence, frame], or raise ValueError if it is not uniform."""
    intervals = np.diff([remove_rounding(time - time[0]) for time in times])
    median_interval = np.median(intervals)
    is_irregular = abs(intervals / median_interval - 1) > MAX_INTERVAL_DEVIATION
    if is_irregular.any():
        sequence, frame = np.argwhere(is_irregular)[0]
        raise ValueError(
            f"{source}: the interval after the time {times[sequence, frame]:.15g} is "
            f"{intervals[sequence, frame]:g}, but the median is {median_interval:g}. "
            "Resample the tracks uniformly, or truncate the recording there."
        )
    return float(intervals.mean())
