"""Returns of `gnrl run` with the gradient planner, and on cartpole of MPPI on that model and on MuJoCo."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gnrl_envs
from gnrl_experiments.cli.commands import plan, run
from gnrl_experiments.cli.options import PlannerName, ReproduceOptions, RunOptions
from gnrl_experiments.cli.runtime import configure_torch
from gnrl_experiments.harness.trials import get_default_repeat, get_seeds, limit_if_quick
from gnrl_experiments.results import Run

METRIC = "return_mean"
"""The headline metric."""
TASKS = {"cartpole-swingup": (10_000, 5), "reacher-easy": (20_000, 3), "cheetah-run": (20_000, 3)}
"""The control steps of training data and the number of seeds, by task."""
QUICK_SETTINGS: dict[str, Any] = {"steps": 2000, "updates": 5, "repeat": 100, "episodes": 1, "substeps": 1}
"""The options of `gnrl run` for `--quick`."""
SUMMARY_METRICS = ("return_mean", "decision_ms", "env_steps", "seconds")
"""The keys of the command's summary that are recorded, where present."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each task, seed and method."""
    for task in limit_if_quick(TASKS, options.quick):
        steps, seed_count = TASKS[task]
        methods = ("gnrl", "mppi", "simulator-mppi") if task == "cartpole-swingup" else ("gnrl",)
        for seed in get_seeds(options, seed_count):
            for method in methods:
                yield Run(
                    task, method, seed, partial(measure_command, task, steps, method, seed, options.quick)
                )


def measure_command(task: str, steps: int, method: str, seed: int, quick: bool) -> dict[str, float]:
    """Run `gnrl run`, or only its evaluation with MuJoCo as the model, and return its summary's metrics."""
    settings = QUICK_SETTINGS if quick else {"steps": steps}
    planner: PlannerName = "gradient" if method == "gnrl" else "mppi"
    with TemporaryDirectory() as directory:
        run_options = RunOptions(env=task, out=Path(directory), seed=seed, planner=planner, **settings)
        if method == "simulator-mppi":
            configure_torch(run_options)
            env = gnrl_envs.make(task, repeat=run_options.repeat or get_default_repeat(task))
            _, summary = plan.evaluate_mpc([gnrl_envs.Simulator(env)], task, run_options)
        else:
            summary = run.main(run_options)
    metrics = {name: summary[name] for name in SUMMARY_METRICS if name in summary}
    return metrics | {"return_lowest": min(summary["returns"])}
