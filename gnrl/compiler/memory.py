"""Aligned buffers that are reused, since mapping fresh pages takes as long as computing their contents."""

import weakref
from collections import defaultdict
from contextlib import suppress

import numpy as np

from gnrl.compiler.target import Target

# A vector that straddles two cache lines takes twice as long to load.
ALIGNMENT = 64
# Larger buffers are returned to the operating system.
MAX_POOLED_BYTES = 128 * 2**20
MAX_BUFFERS_PER_SIZE = 3
# By size, which is a power of two. A list's `pop` and `append` are atomic, so threads need no lock.
FREE_BUFFERS: dict[int, list[np.ndarray]] = defaultdict(list)


def acquire_buffer(byte_count: int) -> np.ndarray:
    """Return at least `byte_count` uninitialized bytes that start on a cache line."""
    size = byte_count if byte_count > MAX_POOLED_BYTES else 1 << (max(byte_count, ALIGNMENT) - 1).bit_length()
    with suppress(IndexError):
        return FREE_BUFFERS.get(size, []).pop()
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def release_buffer(buffer: np.ndarray) -> None:
    """Offer a buffer from `acquire_buffer` for reuse."""
    if len(buffer) <= MAX_POOLED_BYTES and len(FREE_BUFFERS[len(buffer)]) < MAX_BUFFERS_PER_SIZE:
        FREE_BUFFERS[len(buffer)].append(buffer)


def allocate_lanes(target: Target, group_count: int, vector_count: int) -> np.ndarray:
    """Return an uninitialized [group, vector, lane] array. Its memory is reused after its last view."""
    buffer = acquire_buffer(group_count * vector_count * target.vector_bytes)
    # NumPy makes this array the base of every view, since its own base is not an array.
    flat = np.frombuffer(memoryview(buffer), target.dtype, group_count * vector_count * target.lane_count)
    weakref.finalize(flat, release_buffer, buffer).atexit = False
    return flat.reshape(group_count, vector_count, target.lane_count)
