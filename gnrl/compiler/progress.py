"""Reporting on builds: messages, a progress bar, and the time that they take."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Self

from tqdm import tqdm

ACTIVE_MONITORS: ContextVar[tuple[KernelMonitor, ...]] = ContextVar("kernel_monitors", default=())


class KernelMonitor:
    """Counts the compiled scans inside its `with` block, and the time spent on builds and loads."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.clock = clock
        self.build_seconds = 0.0
        self.call_count = 0

    def __enter__(self) -> Self:
        self.token = ACTIVE_MONITORS.set((*ACTIVE_MONITORS.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        ACTIVE_MONITORS.reset(self.token)

    def get_seconds(self) -> float:
        """Return the time on a clock that stops during builds."""
        return self.clock() - self.build_seconds


def record_kernel_call() -> None:
    for monitor in ACTIVE_MONITORS.get():
        monitor.call_count += 1


@contextmanager
def measure_build() -> Iterator[None]:
    """Add the time inside to the `build_seconds` of each active monitor."""
    starts = [(monitor, monitor.clock()) for monitor in ACTIVE_MONITORS.get()]
    try:
        yield
    finally:
        for monitor, start in starts:
            monitor.build_seconds += monitor.clock() - start


def make_progress_bar(phase_count: int) -> tqdm:
    """Return a bar that appears on a terminal only, once a build has taken a second."""
    layout = "compile: {percentage:3.0f}%|{bar}| {elapsed}"
    return tqdm(total=phase_count, bar_format=layout, delay=1, leave=False, disable=None)


@cache
def warn_once(message: str) -> None:
    """Log `message` the first time that this process sees it."""
    with tqdm.external_write_mode(sys.stderr):
        logging.getLogger("gnrl").warning(message)
