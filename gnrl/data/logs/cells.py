"""Parsers of table cells: numbers, ISO 8601 timestamps and labels."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np

from gnrl.data.logs.columns import format_location

NUMBER_PREFIX = re.compile(r"\s*[-+\N{MINUS SIGN}]?[.,]?\d(?!/[^\W\d])")
"""Matches the start of a number or a date, but not a unit such as `1/s`."""
ISO_PREFIX = re.compile(r"\s*(?:\d{4}[-/]\d\d[-/]\d\d|\d{8}T|\d\d:\d\d:\d\d)")
"""Matches the start of an ISO 8601 date or time of day. The date may have slashes."""


LIST_CELL = re.compile(r"\s*(?:array\((?:'\w',\s*)?)?[\[(]([^\[\]()]*)[\])](?:,\s*dtype=\w+)?\)?\s*")
"""Matches a list as JSON, Python, NumPy or `ros2 topic echo` print it, and captures its elements."""


def split_list_cell(cell: str) -> list[str] | None:
    """Return the elements of a list-valued `cell`, or None if it is not one."""
    match = LIST_CELL.fullmatch(cell)
    if not match:
        return None
    text = match[1].strip().removesuffix(",")
    elements = text.split(next((mark for mark in ";," if mark in text), None))
    # A spreadsheet writes a negative number in parentheses, whereas a tuple of one element has a comma.
    is_accounting_number = len(elements) == 1 and "[" not in cell and "," not in cell
    return None if is_accounting_number else elements


def is_float(text: str) -> bool:
    """Return whether `float` accepts `text`."""
    try:
        float(text)
    except ValueError:
        return False
    return True


def is_numeric_cell(cell: str) -> bool:
    """Return whether `cell` is a value, possibly malformed, as opposed to a name or a unit."""
    cell = (split_list_cell(cell) or [cell])[0]
    return bool(NUMBER_PREFIX.match(cell)) or is_float(cell)


class NumberParser:
    """Parses cells as floats. A file must use one decimal mark, since a second may separate thousands."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.mark_locations: dict[str, str] = {}
        """The first occurrence of each decimal mark."""

    def parse_column(self, name: str, row_numbers: np.ndarray, cells: list[str], remedy: str) -> np.ndarray:
        """Return `cells` as a [row] array, or raise a ValueError that ends with `remedy`."""

        def format_cell(index: int) -> str:
            return f"{format_location(self.source, row_numbers[index], name)}: {cells[index][:40]!r}"

        text = "".join(cells)
        normalized_cells = cells
        if "," in text or "\N{MINUS SIGN}" in text:
            normalized_cells = [cell.replace(",", ".").replace("\N{MINUS SIGN}", "-") for cell in cells]
        try:
            values = np.fromiter(map(float, normalized_cells), float, len(cells))
        except ValueError:
            index = next(index for index, cell in enumerate(normalized_cells) if not is_float(cell))
            if re.fullmatch(r"\s*[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d*)?\s*", cells[index]):
                remedy = "Remove the thousands separators."
            raise ValueError(f"{format_cell(index)} is not a number. {remedy}") from None
        for mark in ".,":
            if mark in text and mark not in self.mark_locations:
                self.mark_locations[mark] = format_cell(next(i for i, c in enumerate(cells) if mark in c))
        if len(self.mark_locations) > 1:
            raise ValueError(
                f"{self.mark_locations[',']} has a comma, but {self.mark_locations['.']} has a point, so "
                "either may separate thousands. Use one decimal mark and no thousands separators."
            )
        return values


class TimestampParser:
    """Parses ISO 8601 cells as Unix time in seconds. Timestamps without a UTC offset are read as UTC."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.formats: set[tuple[bool, bool]] = set()
        """Whether the date and the UTC offset are present, for each combination that has occurred."""

    def parse_column(self, name: str, row_numbers: np.ndarray, cells: list[str]) -> np.ndarray:
        """Return `cells` as a [row] array, or raise a ValueError that names the invalid cell."""
        seconds = np.empty(len(cells))
        for index, cell in enumerate(cells):
            try:
                seconds[index] = self._parse_cell(cell.strip())
            except ValueError as error:
                location = format_location(self.source, row_numbers[index], name)
                raise ValueError(
                    f"{location}: {cell[:40]!r} is not a valid ISO 8601 timestamp ({str(error)[:80]}). "
                    "Correct it, or remove the row."
                ) from None
        return seconds

    def _parse_cell(self, cell: str) -> float:
        has_date = cell[2:3] != ":"
        timestamp = datetime.fromisoformat(cell.replace("/", "-") if has_date else f"1970-01-01T{cell}")
        self.formats.add((has_date, timestamp.tzinfo is not None))
        if len(self.formats) > 1:
            raise ValueError("the date and the UTC offset must each be in all rows or in none")
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()


class LabelEncoder:
    """Encodes a text column as indices, in order of first occurrence."""

    def __init__(self) -> None:
        self.index_by_label: dict[str, int] = {}
        self.indices: list[int] = []

    def add_cells(self, cells: Iterable[str]) -> None:
        """Append the index of each of `cells` to `indices`."""
        for cell in cells:
            label = " ".join(cell.split())
            self.indices.append(self.index_by_label.setdefault(label, len(self.index_by_label)))
