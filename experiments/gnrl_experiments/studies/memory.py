"""Rollout error with an actuation delay of two steps."""

from collections.abc import Iterator
from functools import partial

from gnrl.models import ForceConfig, ForceGN, MLPConfig, ModelConfig
from gnrl_envs import Variation
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import (
    ROBOT_TASKS,
    collect_episodes,
    collect_test_episodes,
    get_seeds,
    limit_if_quick,
    score_model,
    train_model,
)
from gnrl_experiments.results import Run

METRIC = "error_20"
"""The headline metric."""
ROBOTS = ("cheetah", "swimmer6")
"""The cases."""
METHODS: dict[str, ModelConfig] = {
    "gnrl": ForceConfig(),
    "no-memory": ForceConfig(memory=0),
    "mlp-4-steps": MLPConfig(memory=4),
}
"""The model of each method."""
VARIATION = Variation(delay=2)
"""The actuation delay, which the robot's description does not contain."""
TRAINING_STEPS = 20_000
"""The size of the training set, in control steps."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, robot and method."""
    for seed in get_seeds(options):
        for robot in limit_if_quick(ROBOTS, options.quick):
            for method in METHODS:
                measure = partial(measure_errors, ROBOT_TASKS[robot], method, seed, options.quick)
                yield Run(robot, method, seed, measure)


def measure_errors(task: str, method: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the rollout errors of `method`, and the `delay` that it calibrated, if any."""
    train_data = collect_episodes(task, VARIATION, 600 if quick else TRAINING_STEPS, seed)
    model = train_model(train_data, METHODS[method], seed, quick)
    metrics = score_model(model, collect_test_episodes(task, VARIATION, seed, quick))
    if isinstance(model, ForceGN) and model.memory_steps:
        metrics["delay"] = model.get_calibration(train_data.robot).delay.item()
    return metrics
