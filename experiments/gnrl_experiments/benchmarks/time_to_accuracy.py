"""The training time in which gnrl reaches the rollout error that the best baseline has after 3 minutes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gnrl
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import (
    ACCURACY_TEST_STEPS,
    ROBOT_TASKS,
    TEST_SEED,
    collect_episodes,
    get_seeds,
    limit_if_quick,
)
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "seconds"
"""The headline metric."""
BASELINES = {"cheetah": "mlp-rigid", "walker": "paper", "swimmer6": "paper"}
"""For each robot, the best of the three baselines in the study `accuracy`."""
TRAINING_STEPS = 20_000
"""The size of the training set, in control steps."""
BASELINE_SECONDS = 180
"""The CPU time budget of the baseline."""
BUDGET_SECONDS = (1, 2, 4, 8, 16, 32, 64)
"""The CPU time budgets of gnrl, tried in order until one reaches the baseline's error."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, robot and method."""
    for seed in get_seeds(options, 1):
        for robot in limit_if_quick(BASELINES, options.quick):
            methods = ("gnrl", "gnrl-eager", BASELINES[robot])
            measure = partial(measure_training_times, robot, seed, options.quick)
            yield from make_shared_runs(robot, methods, seed, measure)


def measure_training_times(robot: str, seed: int, quick: bool) -> Scores:
    """Return each method's `seconds` and `error_20`, and `speedup` if it reached the baseline's error."""
    task = ROBOT_TASKS[robot]
    train_data = collect_episodes(task, None, 600 if quick else TRAINING_STEPS, seed)
    test_data = collect_episodes(task, None, 600 if quick else ACCURACY_TEST_STEPS, TEST_SEED + seed)

    def time_training(kind: str, budget: float, compile: bool, validations: int) -> dict[str, float]:
        """Time the whole call of `gnrl.train`, including calibration and the loading of the kernel."""
        uncached_data = replace(train_data, robot=train_data.robot.replace())
        start_time = time.process_time()
        model = gnrl.train(
            uncached_data,
            kind,
            max_seconds=budget,
            clock="cpu",
            validations=validations,
            compile=compile,
            seed=seed,
        )
        seconds = time.process_time() - start_time
        return {"seconds": seconds, "error_20": gnrl.rollout_errors(model, test_data, 20).relative[-1]}

    baseline = time_training(BASELINES[robot], 0.2 if quick else BASELINE_SECONDS, False, 10)
    scores = {BASELINES[robot]: baseline}
    for method, compile in {"gnrl": not quick, "gnrl-eager": False}.items():
        # This call fills the kernel cache.
        gnrl.train(train_data, updates=1, compile=compile)
        for budget in (0.2,) if quick else BUDGET_SECONDS:
            metrics = time_training("gn", budget, compile, 1)
            scores[method] = metrics
            if metrics["error_20"] <= baseline["error_20"]:
                metrics["speedup"] = baseline["seconds"] / metrics["seconds"]
                break
    return scores
