"""`results.csv`: the metrics of studies, benchmarks and agents, including learning curves."""

import csv
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gnrl import plot
from gnrl.agent_directories import PLAIN_METHOD
from gnrl.files import FORMULA_ESCAPE, escape_spreadsheet_cell, replacing, wrap_read_errors
from gnrl_agents.sb3.curves import (
    Curves,
    compute_learning_curve,
    compute_step_ratio,
    compute_step_ratio_interval,
    make_step_grid,
    smooth_curves,
)
from gnrl_agents.sb3.pipeline import AgentResult

COLUMNS = ("case", "method", "metric", "seed", "value")
"""The header of `results.csv`."""
ALL_SEEDS = -1
"""The value of the `seed` column for a metric that is computed from all seeds."""
RunKey = tuple[str, str, int]
"""The case, method and seed of a run."""
Scores = dict[str, dict[str, float]]
"""Metric values by method, then by metric name."""


class Run(NamedTuple):
    """One measurement of a study.

    Attributes:
        case: The task or data set.
        method: The model, planner or agent.
        seed: The random seed.
        measure: Performs the run, and returns metric values by name.
    """

    case: str
    method: str
    seed: int
    measure: Callable[[], Mapping[str, float]]


def make_shared_runs(
    case: str, methods: Iterable[str], seed: int, measure: Callable[[], Scores]
) -> Iterator[Run]:
    """Yield a run for each of `methods`. The runs share the result of one call of `measure`."""
    cached_measure = cache(measure)
    for method in methods:
        yield Run(case, method, seed, partial(lambda name: cached_measure()[name], method))


class Results:
    """A `results.csv` file. It is rewritten after each run, so that an interrupted study can resume.

    Args:
        path: The file, which is read if it exists.

    Attributes:
        runs: Metric values by case, method and seed, then by metric name.

    Raises:
        ValueError: If the file exists and is invalid.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs: dict[RunKey, dict[str, float]] = {}
        if not path.exists():
            return
        remedy = "Repair it, or choose another directory with --out."
        with wrap_read_errors(path, "results", remedy), path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                case, method, metric = (row[column].removeprefix(FORMULA_ESCAPE) for column in COLUMNS[:3])
                metrics = self.runs.setdefault((case, method, int(row["seed"])), {})
                metrics[metric] = float(row["value"])

    def measure(self, case: str, method: str, seed: int, run: Callable[[], Mapping[str, float]]) -> None:
        """Call `run` and record the metrics that it returns, unless this run is already recorded."""
        if (case, method, seed) not in self.runs:
            self.record(case, method, seed, run())

    def record(self, case: str, method: str, seed: int, metrics: Mapping[str, float]) -> None:
        """Set the metrics of a run, and rewrite the file atomically with six significant digits."""
        self.runs[case, method, seed] = dict(metrics)
        rows = [
            (*map(escape_spreadsheet_cell, (run_case, run_method, metric)), run_seed, f"{value:.6g}")
            for (run_case, run_method, run_seed), run_metrics in sorted(self.runs.items())
            for metric, value in run_metrics.items()
        ]
        # With minimal quoting, a carriage return in a name would start a new row.
        has_carriage_return = any("\r" in str(cell) for row in rows for cell in row)
        with replacing(self.path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(
                file, lineterminator="\n", quoting=csv.QUOTE_ALL if has_carriage_return else csv.QUOTE_MINIMAL
            )
            writer.writerows([COLUMNS, *rows])

    def get_metric_values(self, metric: str) -> dict[str, dict[str, list[float]]]:
        """Return the values of `metric` in seed order, by case and then by method."""
        values: dict[str, dict[str, list[float]]] = {}
        for (case, method, _), metrics in sorted(self.runs.items()):
            if metric in metrics:
                values.setdefault(case, {}).setdefault(method, []).append(metrics[metric])
        return values

    def get_learning_curves(self) -> dict[str, dict[str, tuple[np.ndarray, Curves]]]:
        """Return the [point] step counts and the [seed, point] returns, by case and then by method."""
        curves: dict[str, dict[str, tuple[np.ndarray, Curves]]] = {}
        for (case, method, _), metrics in sorted(self.runs.items()):
            if "budget" not in metrics:
                continue
            steps = make_step_grid(int(metrics["budget"]))
            returns = np.array([[metrics.get(f"return_at_{step:.0f}", np.nan) for step in steps]])
            case_curves = curves.setdefault(case, {})
            if method in case_curves:
                returns = np.concatenate([case_curves[method][1], returns])
            case_curves[method] = (steps, returns)
        return curves


def measure_agent(run_pipeline: Callable[[], AgentResult]) -> dict[str, float]:
    """Call `run_pipeline`, and return the agent's mean return, step counts, seconds and learning curve."""
    start_time = time.perf_counter()
    result = run_pipeline()
    return {
        "return_mean": result.returns.mean(),
        **result.step_counts,
        "seconds": time.perf_counter() - start_time,
        **compute_curve_metrics(result.training_episodes, result.step_counts["env_steps"]),
    }


def compute_curve_metrics(episodes: np.ndarray, budget: int) -> dict[str, float]:
    """Return a learning curve as the metrics `budget`, `final_return` and `return_at_<step>`, without NaNs.

    Args:
        episodes: [episode, 2] the step count at the end of each training episode, and its return.
        budget: The total number of env steps.
    """
    returns = compute_learning_curve(episodes, budget)
    metrics = {"budget": budget, "final_return": smooth_curves(returns[None])[0, -1]}
    for step, value in zip(make_step_grid(budget), returns, strict=True):
        metrics[f"return_at_{step:.0f}"] = value
    return {name: value for name, value in metrics.items() if not np.isnan(value)}


def summarize_curves(results: Results, figure_path: Path) -> None:
    """Record each method's `step_ratio` against the plain agent, and plot the smoothed learning curves."""
    curves = results.get_learning_curves()
    for case, case_curves in curves.items():
        if PLAIN_METHOD not in case_curves:
            continue
        _, plain_returns = case_curves[PLAIN_METHOD]
        for method in case_curves.keys() - {PLAIN_METHOD}:
            _, returns = case_curves[method]
            ratios = {"step_ratio": compute_step_ratio(plain_returns, returns)}
            if min(len(plain_returns), len(returns)) > 1:
                low, high = compute_step_ratio_interval(plain_returns, returns)
                ratios |= {"step_ratio_low": low, "step_ratio_high": high}
            results.record(case, method, ALL_SEEDS, ratios)
    smoothed_curves = {
        case: {method: (steps, smooth_curves(returns)) for method, (steps, returns) in case_curves.items()}
        for case, case_curves in curves.items()
    }
    plot.save(plot.seed_curves(smoothed_curves), figure_path)
