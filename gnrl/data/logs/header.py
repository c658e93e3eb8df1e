"""Detection of the header row and the delimiter of a text table."""

import csv
import re
from dataclasses import dataclass

import clevercsv

from gnrl.data.logs.cells import is_numeric_cell
from gnrl.data.logs.selectors import normalize_name

DELIMITERS = [",", ";", "\t", "|", " "]
"""Candidates for delimiter detection."""
COMMENT_PREFIX = "#% "
"""Characters that NumPy's `savetxt` and `rostopic echo -p` write before the header."""
MAX_COLUMNS = 10_000
"""Limit on the number of columns of a table."""
MAX_LINE_LENGTH = 1 << 20
"""Limit on the characters in a line."""
SAMPLE_LINE_COUNT = 20
"""Lines that delimiter detection reads."""
SAMPLE_SIZE = 1 << 16
"""Bytes that encoding detection reads, and characters that delimiter detection reads."""
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
"""Matches characters that occur in binary files and not in text."""


@dataclass(frozen=True)
class Header:
    """A table's header row. `row_number` starts at 1."""

    row_number: int
    cells: list[str]
    delimiter: str


def find_header(source: str, lines: list[str], names: tuple[str, ...]) -> Header:
    """Return the first of `lines` that has the largest number of `names` as cells.

    Raises:
        ValueError: The file is binary, a line exceeds the size limits, or the table has no header.
    """
    if not any(map(str.strip, lines)):
        raise ValueError(f"{source} is empty. Export it again.")
    for row_number, line in enumerate(lines, 1):
        if len(line) == MAX_LINE_LENGTH or max(map(line.count, ",;\t|")) >= MAX_COLUMNS:
            check_is_text(source, lines)
            raise ValueError(
                f"{source}, row {row_number} is over the limit of {MAX_COLUMNS:,} columns or "
                f"{MAX_LINE_LENGTH:,} characters. Export only the required columns."
            )
    expected_names = set(map(normalize_name, names))
    best_header = Header(1, [], ",")
    best_count = -1
    for index, line in enumerate(lines):
        if best_count >= 0 and not any(name in normalize_name(line) for name in expected_names):
            continue
        if not line.strip():
            continue
        header = parse_header(lines, index, expected_names)
        match_count = len(expected_names & set(map(normalize_name, header.cells)))
        if match_count == len(expected_names):
            return header
        if match_count > best_count:
            best_header = header
            best_count = match_count
    check_is_text(source, lines)
    cells = [cell for cell in best_header.cells if cell.strip()]
    if best_count == 0 and 2 * sum(map(is_numeric_cell, cells)) >= len(cells) > 0:
        raise ValueError(
            f"{source} has no header row: row {best_header.row_number} holds values, and no row names the "
            f"columns {', '.join(map(repr, names))}. Add a first line with the name of every column."
        )
    return best_header


def parse_header(lines: list[str], index: int, expected_names: set[str]) -> Header:
    """Split `lines[index]` into cells. A comment prefix is removed unless an expected name includes it."""
    line = lines[index].lstrip(COMMENT_PREFIX)
    prefix = lines[index].removesuffix(line)
    # CleverCSV rejects the NUL bytes that a power loss leaves, without reporting the row.
    sample = "".join([line, *lines[index + 1 : index + SAMPLE_LINE_COUNT]])[:SAMPLE_SIZE].replace("\0", "")
    dialect = clevercsv.Detector().detect(sample, delimiters=DELIMITERS)
    delimiter = (dialect and dialect.delimiter) or ","
    cells = next(csv.reader([line[:SAMPLE_SIZE]], delimiter=delimiter, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    if cells:
        spellings = (prefix + cells[0], cells[0].lstrip(COMMENT_PREFIX))
        if normalize_name(cells[0]) not in expected_names:
            cells[0] = next((name for name in spellings if normalize_name(name) in expected_names), cells[0])
    return Header(index + 1, cells, delimiter)


def check_is_text(source: str, lines: list[str]) -> None:
    """Raise ValueError if the start of the file has control characters."""
    if CONTROL_CHARACTER.search("".join(lines[:SAMPLE_LINE_COUNT])[:1024]):
        raise ValueError(
            f"{source} is a binary file, not a text table. Export it as CSV with a header row. "
            "A NumPy file is recognized by its extension: .npz for a log, .npy for tracks."
        )
