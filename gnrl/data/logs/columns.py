"""The output of the log readers: tables of selected columns, in the log's own units."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gnrl.data.logs.buffers import copy_column
from gnrl.data.logs.selectors import Selector

MAX_FILE_BYTES = 8 << 30
"""Size limit of a text table or an npz file, and of the selected values of any log when uncompressed."""
MAX_MAGNITUDE = 1e20
"""Exceeds any timestamp in nanoseconds. Some loggers mark a missing value with the largest float."""


@dataclass
class Column:
    """A scalar column, or one element of a list-valued column."""

    key: str
    values: np.ndarray
    """[row] in float64, not shared with another column. NaN marks an empty cell."""
    index: int | None = None
    """The element's index in the list."""
    label: str | None = None
    """The element's name, if the log has one."""
    annotations: tuple[str, ...] = ()
    """Texts that may declare a unit, such as the cells between the header and the data."""

    @property
    def name(self) -> str:
        """The selector of exactly this column."""
        return self.key if self.index is None else f"{self.key}[{self.label or self.index}]"


@dataclass
class Table:
    """Columns whose rows have common timestamps."""

    source: str
    row_numbers: np.ndarray
    """[row]: the line number in a text table, or else the index of the row or message."""
    time: list[Column]
    """Empty, one timestamp column, or a seconds column and a nanoseconds column."""
    columns: dict[str, list[Column]]
    """By selector."""
    counts: dict[str, int] = field(default_factory=dict)
    """Line counts for the import summary, by category."""
    labels: dict[str, tuple[tuple[str, ...], np.ndarray]] = field(default_factory=dict)
    """For each text column, its distinct values in order of first occurrence, and [row] indices into them."""

    def format_location(self, index: int | np.integer, column: str) -> str:
        """Return the file, row and column of the row at `index`, for an error message."""
        return format_location(self.source, self.row_numbers[index], column)

    def add_prefix(self, prefix: str) -> None:
        """Rename each selector and column to `PREFIX:NAME`."""
        self.columns = {f"{prefix}:{selector}": group for selector, group in self.columns.items()}
        for group in self.columns.values():
            for column in group:
                column.key = f"{prefix}:{column.key}"


@dataclass
class Run:
    """One continuous recording, in one table for each file or topic."""

    source: str
    tables: list[Table]


def split_array(
    source: str, selector: Selector, array: np.ndarray, labels: Sequence[str] = ()
) -> list[Column]:
    """Return copies of the columns that `selector` selects from `array` [row] or [row, element].

    Raises:
        ValueError: `array` is not numeric or has another shape, or the subscript is out of range.
    """
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2):
        raise ValueError(
            f"{source}: {selector.key!r} must be numeric with one row per sample, "
            f"got {array.dtype} {array.shape}."
        )
    if array.ndim == 1:
        if selector.subscript is None:
            return [Column(selector.key, copy_column(array))]
        array = array[:, None]
    if not len(labels) == len(set(labels)) == array.shape[1]:
        labels = ()
    return [
        Column(selector.key, copy_column(array[:, index]), index, labels[index] if labels else None)
        for index in selector.select_indices(source, array.shape[1], labels)
    ]


def get_time_columns(source: str, groups: Sequence[list[Column]]) -> list[Column]:
    """Return the one column in each of `groups`, or raise ValueError if a group has several."""
    for group in groups:
        if len(group) > 1:
            raise ValueError(f"{source}: {group[0].key!r} has {len(group)} columns, but time must have one.")
    return [group[0] for group in groups]


def check_size(source: str, value_count: int) -> None:
    """Raise ValueError if `value_count` selected values exceed `MAX_FILE_BYTES` in float64."""
    if 8 * value_count > MAX_FILE_BYTES:
        raise ValueError(
            f"{source}: the selected columns are over the limit of {MAX_FILE_BYTES >> 30} GiB. Split the log."
        )


def check_table(table: Table, *, allow_empty_cells: bool = False) -> None:
    """Raise ValueError unless `table` has rows and every cell is finite, or NaN if that is allowed."""
    if not len(table.row_numbers):
        raise ValueError(f"{table.source} has 0 rows of data, but at least 2 are required.")
    for column in table.time:
        check_values(table.source, table.row_numbers, column.name, column.values, False)
    for group in table.columns.values():
        for column in group:
            is_empty = np.isnan(column.values) if allow_empty_cells else False
            check_values(table.source, table.row_numbers, column.name, column.values, is_empty)


def check_values(
    source: str, row_numbers: np.ndarray, name: str, values: np.ndarray, is_empty: np.ndarray | bool
) -> None:
    """Raise ValueError unless each of `values` [row] outside the mask `is_empty` is finite."""
    is_valid = ((values > -MAX_MAGNITUDE) & (values < MAX_MAGNITUDE)) | is_empty
    if not is_valid.all():
        index = is_valid.argmin()
        raise ValueError(
            f"{format_location(source, row_numbers[index], name)}: {values[index]} is not a finite number "
            f"below {MAX_MAGNITUDE:g}. Correct it, or remove the row."
        )


def format_location(source: str, row_number: int, column: str) -> str:
    """Return the file, row and column of a cell, for an error message."""
    return f"{source}, row {row_number}, column {column!r}"
