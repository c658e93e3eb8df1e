"""`gnrl reproduce`: run a study, or list the studies."""

import ast
import pkgutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import fmean, stdev
from types import ModuleType
from typing import Any

import torch
from tqdm import tqdm

from gnrl import plot
from gnrl_experiments import studies
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.results import Results, Run
from gnrl_experiments.run_directory import RESULTS_FILE, lock_run_directory
from gnrl_experiments.run_inputs import hash_study_files


def main(options: ReproduceOptions) -> dict[str, Any]:
    """Return the means of the study's headline metric, or the list of studies if none is named."""
    if options.study is None:
        return {"studies": describe_modules(studies, "study")}
    results, metric = run_study(studies, "study", options)
    return {"results": results.path, "metric": metric, "means": summarize_metric(results, metric)}


def list_module_names(package: ModuleType) -> list[str]:
    """Return the command-line names of the modules in `package`, which have hyphens for underscores."""
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(package.__path__)]


def import_study(package: ModuleType, name: str) -> ModuleType:
    """Import the module of `package` that has the command-line name `name`."""
    return import_module(f"{package.__name__}.{name.replace('-', '_')}")


def describe_modules(package: ModuleType, kind: str) -> list[dict[str, Any]]:
    """Return each module's name, under the key `kind`, and its docstring.

    The sources are parsed and not imported, because some need an optional dependency.
    """
    paths = {
        name: Path(package.__path__[0], name.replace("-", "_") + ".py") for name in list_module_names(package)
    }
    return [
        {kind: name, "measures": ast.get_docstring(ast.parse(path.read_bytes()))}
        for name, path in paths.items()
    ]


def run_study(package: ModuleType, kind: str, options: ReproduceOptions) -> tuple[Results, str]:
    """Perform the runs that the run directory lacks, and plot the headline metric.

    Args:
        package: The package of the studies or of the benchmarks.
        kind: `study` or `benchmark`, for messages.
        options: The name of the module, and the selection of runs.

    Returns:
        All results in the run directory, and the name of the headline metric.

    Raises:
        ValueError: If the name, a case or a method is unknown, or the directory holds another run.
    """
    name = str(options.study)
    if name not in list_module_names(package):
        raise ValueError(
            f"There is no {kind} {name!r}. Choose from: {', '.join(list_module_names(package))}."
        )
    # Results are reproducible only at a fixed thread count.
    torch.set_num_threads(1)
    study = import_study(package, name)
    default_path = Path("runs") / (f"{name}-quick" if options.quick else name)
    output_directory = options.out or default_path
    # Selected before locking, so that invalid options leave no directory behind.
    runs = select_runs(study, replace(options, out=output_directory))
    input_record = {"hashes": hash_study_files(options.data, options.out or default_path.parent)}
    with lock_run_directory(default_path, options, {}, input_record=input_record) as directory:
        if directory.path != output_directory:
            output_directory = directory.path
            runs = select_runs(study, replace(options, out=output_directory))
        results = Results(output_directory / RESULTS_FILE)
        for run in tqdm(runs, desc=name, unit="run"):
            results.measure(*run)
        if hasattr(study, "conclude"):
            study.conclude(results, output_directory)
        if values := results.get_metric_values(study.METRIC):
            plot.save(plot.comparison(values, study.METRIC), output_directory / f"{name}.png")
    return results, study.METRIC


def select_runs(study: ModuleType, options: ReproduceOptions) -> list[Run]:
    """Return the runs of `study` that `--cases` and `--methods` select."""
    runs = list(study.runs(options))
    for field, selected in (("case", options.cases), ("method", options.methods)):
        available = dict.fromkeys(getattr(run, field) for run in runs)
        if unknown := set(selected) - available.keys():
            raise ValueError(
                f"{options.study} has no {field} {min(unknown)!r}. Choose from: {', '.join(available)}."
            )
        runs = [run for run in runs if not selected or getattr(run, field) in selected]
    return runs


def summarize_metric(results: Results, metric: str) -> list[dict[str, Any]]:
    """Return a row per case and method, with the mean and standard deviation of `metric` over seeds."""
    return [
        {
            "case": case,
            "method": method,
            "seeds": len(values),
            "mean": fmean(values),
            "deviation": stdev(values) if len(values) > 1 else None,
        }
        for case, methods in results.get_metric_values(metric).items()
        for method, values in methods.items()
    ]
