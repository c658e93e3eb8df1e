"""Conversion of the readers' tables to recordings: timestamps, roles, scales and offsets."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gnrl.data.logs.columns import Column, Run
from gnrl.data.logs.recording import ColumnNames, Recording, Signal
from gnrl.data.logs.selectors import MAX_JOINTS, format_names, normalize_name, parse_selector
from gnrl.data.logs.timestamps import make_timelines


def assemble_recording(run: Run, selectors: ColumnNames, time_unit: str, step: float | None) -> Recording:
    """Move the columns of `run` into a recording.

    Args:
        run: Has a column group for each of `selectors`.
        selectors: The user's selectors.
        time_unit: The unit of a time column that declares none.
        step: Seconds between the rows of a table without timestamps.

    Raises:
        ValueError: The timestamps are invalid, a column has two roles, or there are too many columns.
    """
    signals_by_selector = {}
    counts = Counter[str]()
    for table, timeline in zip(run.tables, make_timelines(run.tables, time_unit, step), strict=True):
        counts.update(table.counts)
        for selector, columns in table.columns.items():
            signals_by_selector[selector] = [
                Signal(column.name, timeline, column.values, get_unit_texts(column)) for column in columns
            ]
    run.tables.clear()
    recording = Recording(
        run.source,
        {
            role: [signal for selector in group for signal in signals_by_selector[selector]]
            for role, group in selectors.items()
        },
    )
    check_names(recording.names.values())
    row_count = len(recording.timeline.time)
    if row_count < 2:
        raise ValueError(f"{recording.source} has {row_count} rows of data, but at least 2 are required.")
    recording.counts = {"rows": row_count, **counts}
    return recording


def get_unit_texts(column: Column) -> tuple[str, ...]:
    """Return the texts other than its name that may declare the unit of `column`."""
    if column.index is None:
        return column.annotations
    return (*column.annotations, column.label or "", column.key)


def check_names(groups: Collection[Sequence[str]]) -> None:
    """Raise ValueError if a role has too many columns, or a column has two roles."""
    if max(map(len, groups)) > MAX_JOINTS:
        raise ValueError(f"The columns are over the limit of {MAX_JOINTS} joints and {MAX_JOINTS} controls.")
    for name, count in Counter(name for group in groups for name in group).items():
        if count > 1:
            raise ValueError(f"The column {name!r} is named twice. Each column can have only one role.")


def adopt_names(
    recording: Recording, first_source: str, first_names: ColumnNames, used_names: ColumnNames
) -> None:
    """Give the signals of `recording` the names of the first recording, unless both have labels.

    Args:
        recording: Was read with the same selectors as the first.
        first_source: The first recording's source, for an error message.
        first_names: Its column names.
        used_names: Those of them that are assigned to the robot.

    Raises:
        ValueError: The recordings have different columns.
    """
    for role, names in recording.names.items():
        if has_labels(names) and has_labels(first_names[role]):
            is_valid = set(used_names[role]) <= set(names)
        else:
            is_valid = len(names) == len(first_names[role])
            for signal, name in zip(recording.signals[role], first_names[role], strict=False):
                signal.name = name
        if not is_valid:
            raise ValueError(
                f"{recording.source} and {first_source} have different columns: "
                f"{format_names(names)}, and {format_names(first_names[role])}."
            )


def has_labels(names: Sequence[str]) -> bool:
    """Return whether one of the column `names` selects an element by its label."""
    return any(not (parse_selector(name).subscript or "0").isdecimal() for name in names)


def apply_calibration(runs: Sequence[Run], scale: Mapping[str, float], offset: Mapping[str, float]) -> None:
    """Replace each value with `scale * value + offset`, for the columns that the keys select.

    Raises:
        ValueError: A key selects no column, two keys select the same one, or a value is invalid.
    """
    columns = [
        column for run in runs for table in run.tables for group in table.columns.values() for column in group
    ]
    for option, values, operation in (("scale", scale, np.multiply), ("offset", offset, np.add)):
        used_keys: dict[int, str] = {}
        for key, value in values.items():
            if not np.isfinite(value) or (option == "scale" and value == 0):
                raise ValueError(f"The {option} of {key!r} cannot be {value}.")
            selected = [column for column in columns if is_selected(column, key)]
            if not selected:
                listing = format_names(list(dict.fromkeys(column.name for column in columns)))
                raise ValueError(
                    f"The {option} of {key!r} applies to no imported column. They are: {listing}."
                )
            for column in selected:
                if used_keys.setdefault(id(column), key) != key:
                    raise ValueError(
                        f"{column.name!r} has two values of {option}, from {used_keys[id(column)]!r} and "
                        f"{key!r}. Give it one."
                    )
                operation(column.values, value, out=column.values)


def is_selected(column: Column, text: str) -> bool:
    """Return whether `text` is the label of `column`, or selects it with or without its file or topic."""
    keys = {normalize_name(column.key), normalize_name(column.key.partition(":")[2])}
    if normalize_name(text) in keys or text == column.label:
        return True
    selector = parse_selector(text)
    if column.index is None or normalize_name(selector.key) not in keys:
        return False
    return selector.includes(column.index, column.label)
