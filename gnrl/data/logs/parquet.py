"""Reader of named columns from a Parquet file. It requires the `parquet` extra."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gnrl.data.logs.buffers import ColumnBuffer
from gnrl.data.logs.columns import (
    Column,
    Table,
    check_size,
    check_table,
    format_location,
    get_time_columns,
    split_array,
)
from gnrl.data.logs.selectors import Selector, find_selected_column

BATCH_ROW_COUNT = 32_768
"""Rows that are decoded at one time."""
READ_BUFFER_BYTES = 1 << 20
"""Without a buffer, pyarrow holds the compressed data of a whole row group."""
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
"""The types of list-valued columns."""


def read_parquet(
    path: Path,
    time_names: Sequence[str],
    selectors: Sequence[str],
    labels: Mapping[str, Sequence[str]] | None = None,
) -> Table:
    """Read numeric, timestamp and list-valued columns. A null or NaN is an empty cell.

    Args:
        path: The file.
        time_names: The time columns.
        selectors: The other columns. A field of a struct is `COLUMN.FIELD`.
        labels: The names of the elements of list-valued columns.

    Raises:
        ValueError: The file is truncated, corrupt or too large, or a column is missing or invalid.
    """
    source = str(path)
    # pyarrow would resolve a path as a URI, so it only gets the open file.
    with path.open("rb") as file:
        try:
            parquet_file = pq.ParquetFile(file, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)
            groups = read_columns(source, parquet_file, [*time_names, *selectors], labels or {})
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"{path} is truncated, corrupt or not a Parquet file: {str(error).strip().rstrip('.')}. "
                "Copy or export it again."
            ) from error
    time = get_time_columns(source, groups[: len(time_names)])
    columns = dict(zip(selectors, groups[len(time_names) :], strict=True))
    table = Table(source, np.arange(parquet_file.metadata.num_rows), time, columns)
    check_table(table, allow_empty_cells=True)
    return table


def read_columns(
    source: str, file: pq.ParquetFile, texts: Sequence[str], labels: Mapping[str, Sequence[str]]
) -> list[list[Column]]:
    """Return the columns of each of the selectors `texts`."""
    names = []
    top_level_names = []
    for field in file.schema_arrow:
        field_names = flatten_structs(pa.schema([field]).empty_table()).column_names
        names += field_names
        top_level_names += [field.name] * len(field_names)
    matches = [find_selected_column(text, names, source) for text in texts]
    readers = [ColumnReader(source, selector, labels.get(names[index], ())) for index, selector in matches]
    row_count = 0
    read_names = list({top_level_names[index] for index, _ in matches})
    for batch in file.iter_batches(BATCH_ROW_COUNT, columns=read_names, use_threads=False):
        table = flatten_structs(pa.Table.from_batches([batch]))
        for (index, _), reader in zip(matches, readers, strict=True):
            reader.add_cells(table[names[index]].combine_chunks(), row_count)
        row_count += len(table)
        check_size(source, file.metadata.num_rows * sum(len(reader.columns) for reader in readers))
    if not row_count:
        raise ValueError(f"{source} has 0 rows of data, but at least 2 are required.")
    return [reader.build_columns(row_count) for reader in readers]


def flatten_structs(table: pa.Table) -> pa.Table:
    """Return `table` with a column `NAME.FIELD` for each field of its structs, at any depth."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


class ColumnReader:
    """Accumulates the cells of one selector. The first list that is not empty determines their width."""

    def __init__(self, source: str, selector: Selector, labels: Sequence[str]) -> None:
        self.source = source
        self.selector = selector
        self.labels = labels
        self.width = 0
        self.annotations: tuple[str, ...] = ()
        self.columns: list[tuple[Column, ColumnBuffer]] = []

    def add_cells(self, cells: pa.Array, first_row: int) -> None:
        """Store `cells`, which start at the row `first_row` of the file."""
        if isinstance(cells.type, LIST_TYPES):
            values = self._convert_lists(cells, first_row)
            if not self.width:
                return
        else:
            values = self._convert_numbers(cells)
        columns = split_array(self.source, self.selector, values, self.labels)
        if not self.columns:
            self.columns = [(column, ColumnBuffer(first_row)) for column in columns]
        for column, (_, buffer) in zip(columns, self.columns, strict=True):
            buffer.append(column.values)

    def _convert_numbers(self, cells: pa.Array) -> np.ndarray:
        kind = cells.type
        if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            self.annotations = (kind.unit,)
            cells = cells.cast(pa.int64())
        elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
            raise ValueError(
                f"{self.source}: {self.selector.key!r} must hold numbers, lists of numbers or timestamps, "
                f"got {kind}. Name another column."
            )
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _convert_lists(self, cells: pa.Array, first_row: int) -> np.ndarray:
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        has_values = lengths > 0
        self.width = self.width or int(lengths[has_values.argmax()])
        is_invalid = has_values & (lengths != self.width)
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise ValueError(
                f"{format_location(self.source, first_row + index, self.selector.key)}: the list has "
                f"{lengths[index]} values, but the first has {self.width}. Correct it, or remove the row."
            )
        values = np.full((len(cells), self.width), np.nan)
        values[has_values] = self._convert_numbers(cells.flatten()).reshape(has_values.sum(), self.width)
        return values

    def build_columns(self, row_count: int) -> list[Column]:
        """Return the selected columns, which have `row_count` rows."""
        for column, buffer in self.columns:
            column.values = buffer.get_values()
            column.annotations = self.annotations
        return [column for column, _ in self.columns] or [
            Column(self.selector.key, np.full(row_count, np.nan))
        ]
