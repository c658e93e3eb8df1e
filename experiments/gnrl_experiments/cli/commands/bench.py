"""`gnrl bench`: run a benchmark, or list the benchmarks."""

from typing import Any

from gnrl_experiments import benchmarks
from gnrl_experiments.cli.commands.reproduce import describe_modules, run_study, summarize_metric
from gnrl_experiments.cli.options import BenchOptions


def main(options: BenchOptions) -> dict[str, Any]:
    """Return the mean of each of the benchmark's metrics, or the list of benchmarks if none is named."""
    if options.study is None:
        return {"benchmarks": describe_modules(benchmarks, "benchmark")}
    results, _ = run_study(benchmarks, "benchmark", options)
    metrics = dict.fromkeys(metric for run in results.runs.values() for metric in run)
    rows = [{"metric": metric} | row for metric in metrics for row in summarize_metric(results, metric)]
    return {"results": results.path, "means": sorted(rows, key=lambda row: (row["case"], row["method"]))}
