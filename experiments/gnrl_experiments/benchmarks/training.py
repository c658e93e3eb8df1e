"""Milliseconds per update of default training, with kernels and eagerly."""

from collections.abc import Iterator
from functools import partial

import gnrl
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import ROBOT_TASKS, collect_episodes, get_seeds, limit_if_quick
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "update_ms"
"""The headline metric."""
DATA_STEPS = 4000
UPDATE_COUNT = 100


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, robot and execution mode."""
    for seed in get_seeds(options):
        for robot in limit_if_quick(ROBOT_TASKS, options.quick):
            measure = partial(time_updates, ROBOT_TASKS[robot], 2 if options.quick else UPDATE_COUNT, seed)
            yield from make_shared_runs(robot, ("gnrl", "eager"), seed, measure)


def time_updates(task: str, update_count: int, seed: int) -> Scores:
    """Time sampling, both passes and the optimizers. A single round has no model selection or validation."""
    data = collect_episodes(task, None, DATA_STEPS, seed)
    scores = {}
    for method, compile in (("gnrl", None), ("eager", False)):
        model = gnrl.train(data, updates=update_count, validations=1, seed=seed, compile=compile)
        scores[method] = {"update_ms": 1000 * model.history[-1]["seconds"] / update_count}
    scores["gnrl"]["speedup"] = scores["eager"]["update_ms"] / scores["gnrl"]["update_ms"]
    return scores
