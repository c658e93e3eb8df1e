"""The time limit of a decision."""

import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

SAFETY_FACTOR = 1.15
"""A pass starts only if this multiple of its last duration fits before the deadline."""
DURATION_DECAY = 0.99
"""The factor on the recorded duration of a skipped pass, so that one slow pass is not skipped for ever."""


class DeadlineExceededError(Exception):
    """Ends a search, which then returns its best plan so far."""


class Deadline:
    """A time limit per decision, with the measured duration of each kind of pass through the objective.

    Args:
        seconds: The time limit, or infinity for none.
        clock: Returns the current time in seconds.

    Attributes:
        min_pass_seconds: The shortest first pass so far, a lower bound on the duration of a search.

    Raises:
        ValueError: If `seconds` is not positive.
    """

    def __init__(self, seconds: float, clock: Callable[[], float] = time.perf_counter) -> None:
        if not seconds > 0:
            raise ValueError(f"The deadline must be above 0 seconds, not {seconds}. For none, leave it out.")
        self.seconds = seconds
        self.clock = clock
        self.min_pass_seconds = math.inf
        self._end = math.inf
        self._durations: dict[Hashable, float] = {}

    @property
    def is_active(self) -> bool:
        """Whether the current decision has a finite time limit."""
        return self._end < math.inf

    def start(self) -> None:
        """Start the timer of a decision."""
        self._end = self.clock() + self.seconds

    def suspend(self) -> None:
        """Remove the limit until the next `start`."""
        self._end = math.inf

    @contextmanager
    def time_pass(self, kind: Hashable, is_first: bool) -> Iterator[None]:
        """Measure one pass through the objective, or refuse it if it is not expected to end in time.

        Args:
            kind: A key shared by passes of similar duration.
            is_first: Whether it is a search's first pass, which always runs because there is no plan yet.

        Raises:
            DeadlineExceededError: Before the pass, if it would end after the deadline.
        """
        start = self.clock()
        expected_seconds = self._durations.get(kind, 0)
        if not is_first and start + SAFETY_FACTOR * expected_seconds > self._end:
            self._durations[kind] = DURATION_DECAY * expected_seconds
            raise DeadlineExceededError
        yield
        self._durations[kind] = self.clock() - start
        if is_first:
            self.min_pass_seconds = min(self.min_pass_seconds, self._durations[kind])
