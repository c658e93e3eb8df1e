"""Run call records on lane groups, in parallel threads and without the GIL."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy as np
import torch

from gnrl.compiler.codegen import DRIVER_NAME, generate_driver
from gnrl.compiler.memory import acquire_buffer, release_buffer
from gnrl.compiler.target import NativeLibrary, Target, compile_module

DRIVER_TYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)


@cache
def load_driver(target: Target) -> tuple[Callable[..., None], NativeLibrary]:
    """Return the driver, and the library that must outlive it."""
    library = NativeLibrary([compile_module(generate_driver(target), target)], target)
    return DRIVER_TYPE(library.get_address(DRIVER_NAME)), library


@cache
def get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child cannot use the threads of its parent."""
    return ThreadPoolExecutor(thread_name_prefix="gnrl-kernel")


def run_records(
    records: np.ndarray, group_count: int, slot_count: int, target: Target, chunk: int | None
) -> None:
    """Run each row of `records` in turn on each lane group, in `torch.get_num_threads()` threads.

    Args:
        records: int64 call records, one to a row.
        group_count: The number of lane groups.
        slot_count: The vectors of scratch memory that the largest kernel needs.
        target: The target of the kernels.
        chunk: The samples that a thread takes at a time, rounded up to whole groups. None is one group.
    """
    driver, _ = load_driver(target)
    start = records.ctypes.data
    step = -(-(chunk or 1) // target.lane_count)
    # Threads share this iterator, so one that falls behind takes fewer groups.
    first_groups = iter(range(0, group_count, step))

    def run_groups() -> None:
        scratch = acquire_buffer(slot_count * target.vector_bytes)
        for first in first_groups:
            stop = min(first + step, group_count)
            driver(start, start + records.nbytes, records.strides[0], first, stop, scratch.ctypes.data)
        release_buffer(scratch)

    worker_count = min(torch.get_num_threads(), -(-group_count // step)) - 1
    futures = [get_thread_pool(os.getpid()).submit(run_groups) for _ in range(worker_count)]
    try:
        run_groups()
    finally:
        # After an interrupt, the workers must stop before the memory that they write is freed.
        for _ in first_groups:
            pass
        wait(futures)
    for future in futures:
        future.result()
