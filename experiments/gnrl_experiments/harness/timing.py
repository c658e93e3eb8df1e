"""Time and memory measurements for the benchmarks."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec

import numpy as np
import torch

from gnrl_agents import Agent
from gnrl_envs import RobotEnv
from gnrl_experiments.results import Scores


def time_interleaved(
    functions: Mapping[str, Callable[[], object]], round_count: int, *, measure_memory: bool = True
) -> Scores:
    """Time functions in round-robin order, so that drift in the machine's speed affects all equally.

    Args:
        functions: The function to time, by method name.
        round_count: The number of timed calls of each function.
        measure_memory: Whether to measure `peak_megabytes`, in one more call.

    Returns:
        `median_ms`, `quartile_range_ms` and `peak_megabytes`, by method name. Times are wall-clock.
    """
    durations: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(round_count):
        for name, function in functions.items():
            # The untimed call refills the CPU caches that the previous function evicted.
            function()
            start_time = time.perf_counter()
            function()
            durations[name].append(time.perf_counter() - start_time)
    scores = {name: summarize_durations(durations[name]) for name in functions}
    if measure_memory:
        for name, function in functions.items():
            scores[name]["peak_megabytes"] = measure_peak_bytes(function) / 1e6
    return scores


def run_timed_episode(agent: Agent, env: RobotEnv, seed: int) -> tuple[float, list[float]]:
    """Return the return of one episode from `seed`, and the CPU seconds of each decision after the first."""
    observation, _ = env.reset(seed=seed)
    # The first decision precedes the robot's motion and loads the kernel, so it is not timed.
    action, _ = agent.predict(observation)
    durations = []
    episode_return = 0.0
    is_done = False
    while not is_done:
        observation, reward, terminated, truncated, _ = env.step(action)
        episode_return += reward
        is_done = terminated or truncated
        start_time = time.process_time()
        action, _ = agent.predict(observation)
        durations.append(time.process_time() - start_time)
    return episode_return, durations


def summarize_decisions(durations: Sequence[float], period: float) -> dict[str, float]:
    """Return the quantiles of `durations`, and the fraction that exceeds `period`. Both are in seconds."""
    return summarize_durations(durations) | {
        "percentile_99_ms": 1000 * np.quantile(durations, 0.99),
        "period_ms": 1000 * period,
        "late_fraction": np.mean(np.greater(durations, period), dtype=float),
    }


def summarize_durations(durations: Iterable[float]) -> dict[str, float]:
    """Return the `median_ms` and `quartile_range_ms` of `durations`, which are in seconds."""
    lower_quartile, median, upper_quartile = 1000 * np.quantile(list(durations), [0.25, 0.5, 0.75])
    return {"median_ms": median, "quartile_range_ms": upper_quartile - lower_quartile}


def measure_peak_bytes(function: Callable[[], object]) -> int:
    """Call `function` and return the largest increase in the memory that torch has allocated, in bytes."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    assert profile.kineto_results is not None
    memory_events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    byte_deltas = [event.nbytes() for event in sorted(memory_events, key=lambda event: event.start_ns())]
    allocated_bytes = np.cumsum([0, *byte_deltas])
    return int((allocated_bytes - np.minimum.accumulate(allocated_bytes)).max())


def get_peak_resident_megabytes() -> float:
    """Return the peak resident set size since the process started, which includes earlier runs."""
    # Windows has no such module.
    import resource

    units_per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_megabyte


def require_package(package: str) -> None:
    """Check that the library of a baseline is installed.

    Raises:
        ValueError: If `package` cannot be imported.
    """
    if find_spec(package) is None:
        raise ValueError(f"The baseline needs the package {package}. Install it with: pip install '.[bench]'")
