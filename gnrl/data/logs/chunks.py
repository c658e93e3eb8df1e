"""Conversion of the selected cells of a text table to columns, a chunk of rows at a time."""

from collections.abc import Sequence

import numpy as np

from gnrl.data.logs.buffers import ColumnBuffer
from gnrl.data.logs.cells import ISO_PREFIX, LabelEncoder, NumberParser, TimestampParser, split_list_cell
from gnrl.data.logs.columns import (
    Column,
    Table,
    check_values,
    format_location,
    get_time_columns,
)
from gnrl.data.logs.selectors import Selector

type Row = tuple[int, list[str]]
"""A line number and its cells."""


class FieldParser:
    """Accumulates the cells of one selector. The first cell that is not empty determines their width."""

    def __init__(
        self, selector: Selector, number_parser: NumberParser, is_time: bool, allow_empty: bool
    ) -> None:
        self.selector = selector
        self.number_parser = number_parser
        self.source = number_parser.source
        self.allow_empty = allow_empty and not is_time
        self.remedy = "Correct it, or remove the row."
        if is_time:
            self.remedy = "Write times as numbers or in ISO 8601, such as 2025-01-31T12:00:00.250."
        self.width: int | None = None
        """The length of the lists, or None for scalar cells."""
        self.buffers: dict[int, ColumnBuffer] = {}
        """By element index. Empty until a cell has a value."""

    def add_cells(self, first_index: int, row_numbers: np.ndarray, cells: list[str]) -> None:
        """Parse and store `cells`, which start at the row `first_index` of the table."""
        is_empty = np.array([self.allow_empty and not cell.strip() for cell in cells])
        if is_empty.any():
            cells = [cell for cell in cells if cell.strip()]
            row_numbers = row_numbers[~is_empty]
        if not self.buffers:
            if not cells:
                return
            self._create_buffers(cells[0], first_index)
        lists = self._split_lists(row_numbers, cells)
        for index, buffer in self.buffers.items():
            name = self.selector.key if self.width is None else f"{self.selector.key}[{index}]"
            texts = cells if self.width is None else [elements[index] for elements in lists]
            numbers = self.number_parser.parse_column(name, row_numbers, texts, self.remedy)
            check_values(self.source, row_numbers, name, numbers, False)
            values = np.full(len(is_empty), np.nan)
            values[~is_empty] = numbers
            buffer.append(values)

    def _create_buffers(self, cell: str, empty_count: int) -> None:
        elements = split_list_cell(cell)
        self.width = None if elements is None else len(elements)
        for index in self.selector.select_indices(self.source, self.width or 1):
            self.buffers[index] = ColumnBuffer(empty_count)

    def _split_lists(self, row_numbers: np.ndarray, cells: list[str]) -> list[list[str]]:
        if self.width is None:
            return []
        lists = [split_list_cell(cell) or [] for cell in cells]
        for row_number, cell, elements in zip(row_numbers, cells, lists, strict=True):
            if len(elements) != self.width or not elements:
                raise ValueError(
                    f"{format_location(self.source, row_number, self.selector.key)}: {cell[:40]!r} is not a "
                    f"list of {self.width or 'one or more'} numbers. Correct it, or remove the row."
                )
        return lists

    def build_columns(self, row_count: int, annotations: tuple[str, ...]) -> list[Column]:
        """Return the selected columns, which have `row_count` rows."""
        if not self.buffers:
            return [Column(self.selector.key, np.full(row_count, np.nan))]
        is_scalar = self.width is None and self.selector.subscript is None
        return [
            Column(self.selector.key, buffer.get_values(), None if is_scalar else index, None, annotations)
            for index, buffer in self.buffers.items()
        ]


class ChunkParser:
    """Accumulates rows whose cells are `time_count` times, then the other `selectors`, then `labels`."""

    def __init__(
        self,
        source: str,
        selectors: Sequence[Selector],
        time_count: int,
        labels: Sequence[str],
        allow_empty_cells: bool,
    ) -> None:
        self.source = source
        self.time_count = time_count
        self.has_iso_time = False
        self.timestamp_parser = TimestampParser(source)
        self.number_parser = NumberParser(source)
        self.fields = [
            FieldParser(selector, self.number_parser, index < time_count, allow_empty_cells)
            for index, selector in enumerate(selectors)
        ]
        self.label_encoders = [(name, LabelEncoder()) for name in labels]
        self.row_numbers = [np.empty(0, int)]
        self.row_count = 0

    def add_chunk(self, chunk: list[Row]) -> None:
        """Parse and store `chunk`. The first cell of the first chunk determines the time format."""
        if self.time_count and not self.row_count:
            self.has_iso_time = bool(ISO_PREFIX.match(chunk[0][1][0]))
        row_numbers = np.array([row_number for row_number, _ in chunk])
        for column, field in enumerate(self.fields):
            cells = [row_cells[column] for _, row_cells in chunk]
            if column == 0 and self.has_iso_time:
                seconds = self.timestamp_parser.parse_column(field.selector.key, row_numbers, cells)
                field.buffers.setdefault(0, ColumnBuffer()).append(seconds)
            else:
                field.add_cells(self.row_count, row_numbers, cells)
        for column, (_, encoder) in enumerate(self.label_encoders, len(self.fields)):
            encoder.add_cells(row_cells[column] for _, row_cells in chunk)
        self.row_numbers.append(row_numbers)
        self.row_count += len(chunk)

    @property
    def accepts_plain_numbers(self) -> bool:
        """Whether every cell so far was a scalar number, with points as the only decimal marks."""
        is_scalar = all(field.buffers and field.width is None for field in self.fields)
        has_text = self.has_iso_time or self.label_encoders
        return is_scalar and not has_text and list(self.number_parser.mark_locations) == ["."]

    def add_numbers(self, row_numbers: np.ndarray, values: np.ndarray) -> None:
        """Store the parsed `values` [row, selector], if `accepts_plain_numbers`."""
        for field, column in zip(self.fields, values.T, strict=True):
            field.buffers[0].append(column)
        self.row_numbers.append(row_numbers)
        self.row_count += len(row_numbers)

    def build_table(
        self, selectors: Sequence[str], annotations: Sequence[tuple[str, ...]], counts: dict[str, int]
    ) -> Table:
        """Return all chunks as a table.

        Args:
            selectors: The text of each selector that is not a time.
            annotations: The cells between the header and the data, for each numeric column.
            counts: Line counts for the import summary.

        Raises:
            ValueError: There are no rows, or a time column is list-valued.
        """
        if not self.row_count:
            raise ValueError(f"{self.source} has 0 rows of data, but at least 2 are required.")
        groups = [
            field.build_columns(self.row_count, texts)
            for field, texts in zip(self.fields, annotations, strict=True)
        ]
        time = get_time_columns(self.source, groups[: self.time_count])
        if self.has_iso_time:
            time[0].annotations = ("s",)
        columns = dict(zip(selectors, groups[self.time_count :], strict=True))
        labels = {
            name: (tuple(encoder.index_by_label), np.array(encoder.indices))
            for name, encoder in self.label_encoders
        }
        return Table(self.source, np.concatenate(self.row_numbers), time, columns, counts, labels)
