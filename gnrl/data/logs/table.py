"""Reader of named columns from delimited text."""

import csv
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import chardet
import numpy as np

from gnrl.data.logs.cells import is_numeric_cell
from gnrl.data.logs.chunks import ChunkParser, Row
from gnrl.data.logs.columns import MAX_MAGNITUDE, Table, format_location
from gnrl.data.logs.header import MAX_LINE_LENGTH, SAMPLE_SIZE, Header, find_header
from gnrl.data.logs.selectors import find_selected_column, normalize_name, parse_selector

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
"""Candidates for encoding detection."""
MAX_HEADER_ROW = 200
"""The last line that is searched for the header."""
MAX_ANNOTATION_ROWS = 10
"""Limit on the unit and label rows between the header and the data."""
CHUNK_ROW_COUNT = 2_000
"""Rows that are held as strings at one time."""


@contextmanager
def open_table(path: Path, names: tuple[str, ...]) -> Iterator[tuple[Header, Iterator[str]]]:
    """Yield the header that contains `names`, and an iterator over the lines below it."""
    with path.open("rb") as binary_file:
        encoding = chardet.detect(binary_file.read(SAMPLE_SIZE), include_encodings=ENCODINGS)["encoding"]
    # An undecodable byte matters only in a selected cell, where number parsing rejects it.
    with path.open(encoding=encoding or "utf-8", errors="replace") as file:
        first_lines = list(islice(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), MAX_HEADER_ROW))
        text = normalize_name("".join(first_lines))
        keys = tuple(name if normalize_name(name) in text else parse_selector(name).key for name in names)
        header = find_header(str(path), first_lines, keys)
        yield header, chain(first_lines[header.row_number :], file)


def read_column_names(path: Path, names: tuple[str, ...]) -> list[str]:
    """Return all cells of the header that contains `names`."""
    with open_table(path, names) as (header, _):
        return header.cells


def read_table(
    path: Path,
    time_names: Sequence[str],
    selectors: Sequence[str],
    *,
    labels: Sequence[str] = (),
    allow_empty_cells: bool = False,
) -> Table:
    """Read columns from a delimited text file.

    Args:
        path: The file.
        time_names: The time columns. ISO 8601 timestamps in the first become Unix time in seconds.
        selectors: The numeric columns, whose cells may be lists.
        labels: The text columns.
        allow_empty_cells: Read an empty cell outside the time columns as NaN.

    Raises:
        ValueError: The header, a row or a cell is invalid. The message gives its location.
    """
    source = str(path)
    names = (*time_names, *selectors, *labels)
    with open_table(path, names) as (header, lines):
        location = f"{source}, row {header.row_number}"
        matches = [find_selected_column(name, header.cells, location) for name in names]
        indices = [index for index, _ in matches]
        numeric_indices = indices[: len(names) - len(labels)]
        counts = Counter(above_header=header.row_number - 1, below_header=0, empty=0, comment=0)
        reader = LineReader(lines, header.row_number)
        annotation_rows, rows = split_annotations(
            iterate_rows(source, reader, header, counts), numeric_indices
        )
        counts["below_header"] = len(annotation_rows)
        numeric_selectors = [selector for _, selector in matches[: len(numeric_indices)]]
        parser = ChunkParser(source, numeric_selectors, len(time_names), labels, allow_empty_cells)
        selected_rows = select_cells(source, rows, header, indices)
        while chunk := list(islice(selected_rows, CHUNK_ROW_COUNT)):
            parser.add_chunk(chunk)
            if parser.accepts_plain_numbers:
                read_plain_blocks(reader, header, indices, parser)
    annotations = [
        tuple(cells[index] for cells in annotation_rows if index < len(cells)) for index in numeric_indices
    ]
    return parser.build_table(selectors, annotations, dict(counts))


class LineReader:
    """An iterator over `lines` that tracks the number of the last one, and can take lines back."""

    def __init__(self, lines: Iterator[str], line_number: int) -> None:
        self.lines = lines
        self.line_number = line_number
        self.returned_lines = deque[str]()

    def __iter__(self) -> LineReader:
        return self

    def __next__(self) -> str:
        line = self.returned_lines.popleft() if self.returned_lines else next(self.lines)
        self.line_number += 1
        return line


def read_plain_blocks(reader: LineReader, header: Header, indices: list[int], parser: ChunkParser) -> None:
    """Parse blocks of lines with NumPy, until one needs the general parser, which also reports errors."""
    while not reader.returned_lines and (block := list(islice(reader.lines, CHUNK_ROW_COUNT))):
        values = parse_plain_block(block, header, indices)
        if values is None:
            reader.returned_lines.extend(block)
        else:
            parser.add_numbers(reader.line_number + 1 + np.arange(len(block)), values)
            reader.line_number += len(block)


def parse_plain_block(block: list[str], header: Header, indices: list[int]) -> np.ndarray | None:
    """Return the [line, column] cells at `indices`, or None unless all are finite and the rows regular."""
    delimiter_count = len(header.cells) - 1
    if any(line.count(header.delimiter) != delimiter_count or '"' in line or "#" in line for line in block):
        return None
    try:
        values = np.loadtxt(block, delimiter=header.delimiter, usecols=indices, comments=None, ndmin=2)
    except ValueError:
        return None
    return values if len(values) == len(block) and (abs(values) < MAX_MAGNITUDE).all() else None


def iterate_rows(source: str, lines: LineReader, header: Header, counts: Counter[str]) -> Iterator[Row]:
    """Yield the rows below the header. Empty lines and comments are skipped and added to `counts`."""
    # Without strict=True, an unmatched quote would consume the rest of the file.
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        while True:
            row_number = lines.line_number + 1
            cells = next(reader, None)
            if cells is None:
                return
            if not any(map(str.strip, cells)):
                counts["empty"] += 1
            elif cells[0].partition(" ")[0] == "#":  # A spreadsheet's #N/A is not a comment.
                counts["comment"] += 1
            else:
                yield row_number, cells
    except csv.Error as error:
        raise ValueError(f"{source}, row {row_number}: {error}. Check for an unmatched quote.") from error


def split_annotations(rows: Iterator[Row], indices: list[int]) -> tuple[list[list[str]], Iterator[Row]]:
    """Return the leading rows that have no number in the columns at `indices`, and the remaining rows."""
    first_rows = list(islice(rows, MAX_ANNOTATION_ROWS + 1))
    is_data = [any(is_numeric_cell(cells[i]) for i in indices if i < len(cells)) for _, cells in first_rows]
    start = is_data.index(True) if any(is_data) else 0
    return [cells for _, cells in first_rows[:start]], chain(first_rows[start:], rows)


def select_cells(source: str, rows: Iterator[Row], header: Header, indices: list[int]) -> Iterator[Row]:
    """Yield the cells at `indices` of each row, after checking its length against the header."""
    column_count = len(header.cells)
    for row_number, cells in rows:
        if len(cells) < column_count:
            raise ValueError(
                f"{format_location(source, row_number, header.cells[len(cells)])}: the row ends before this "
                f"column, with {len(cells)} of {column_count} cells. Complete it, or remove it."
            )
        if len(cells) > column_count and any(map(str.strip, cells[column_count:])):
            raise ValueError(
                f"{source}, row {row_number}: it has {len(cells)} cells, but the header has {column_count}. "
                "If numbers have decimal commas, separate cells with semicolons or tabs."
            )
        yield row_number, [cells[index] for index in indices]
