"""Storage for the columns of long logs, whose memory is returned as soon as they are released.

The C allocator keeps freed blocks of a column's size, which would double the peak memory of an import.
"""

import math
import mmap
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

MIN_MAPPED_BYTES = 1 << 20
"""Smaller arrays come from the C allocator, since a process may have only so many mappings."""
GROWTH_FACTOR = 4
"""Of a buffer's capacity. Pages that are never written take no memory."""
BLOCK_ROW_COUNT = 1 << 18
"""Rows that are transposed at one time."""


def allocate_array(*shape: int) -> np.ndarray:
    """Return an uninitialized float64 array, in its own memory mapping if it is large."""
    byte_count = 8 * math.prod(shape)
    if byte_count < MIN_MAPPED_BYTES:
        return np.empty(shape)
    mapping = mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)
    # Huge pages avoid most page faults. Only some Linux kernels have them.
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping).reshape(shape)


def copy_column(values: np.ndarray) -> np.ndarray:
    """Return a float64 copy of `values` [row] from `allocate_array`."""
    column = allocate_array(len(values))
    column[:] = values
    return column


def stack_columns(columns: Iterable[tuple[int, np.ndarray]], row_count: int, width: int) -> np.ndarray:
    """Return the [row_count, width] array of `columns`, which are pairs of an index and [row] values.

    Memory grows only as `columns` is consumed. Columns that it omits are uninitialized.
    """
    blocks = {
        start: allocate_array(width, min(BLOCK_ROW_COUNT, row_count - start))
        for start in range(0, row_count, BLOCK_ROW_COUNT)
    }
    for index, values in columns:
        for start, block in blocks.items():
            block[index] = values[start : start + BLOCK_ROW_COUNT]
    result = np.empty((row_count, width))
    for start in list(blocks):
        result[start : start + BLOCK_ROW_COUNT] = blocks.pop(start).T
    return result


class ColumnBuffer:
    """Collects the chunks of a column, after `empty_count` empty cells."""

    def __init__(self, empty_count: int = 0) -> None:
        self.data = allocate_array(empty_count)
        self.data[:] = np.nan
        self.length = empty_count

    def append(self, values: np.ndarray) -> None:
        """Append the numbers `values` [row]."""
        length = self.length + len(values)
        if length > len(self.data):
            data = allocate_array(max(length, GROWTH_FACTOR * len(self.data)))
            data[: self.length] = self.get_values()
            self.data = data
        self.data[self.length : length] = values
        self.length = length

    def get_values(self) -> np.ndarray:
        """Return a writable [row] view of the values."""
        return self.data[: self.length]
