"""Workloads that call each public function, on inputs that no optimization was tuned on.

A workload is a generator with the parameters `scale`, which multiplies the size of its inputs, and
`directory`, which is temporary. It prepares the inputs untimed, and yields the calls to time. Its function
name is the case in `results/functions.csv`, and each call's name is a metric.
"""

from collections.abc import Callable, Iterator

TimedCalls = Iterator[tuple[str, Callable[[], object]]]
"""The name and the function of each call."""
SCALES = {"small": 1, "large": 10}
"""The value of `scale` for each input size."""
