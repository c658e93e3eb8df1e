"""Rollout error of gnrl and its baselines, each with the same data and training time."""

from collections.abc import Iterator
from functools import partial

import gnrl
import gnrl_envs
from gnrl.models import RigidModel
from gnrl.training.evaluation import predict_windows, select_evaluation_windows
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import (
    ACCURACY_TEST_STEPS,
    ROBOT_TASKS,
    TEST_SEED,
    collect_episodes,
    get_seeds,
    limit_if_quick,
)
from gnrl_experiments.results import Run

METRIC = "error_20"
"""The headline metric."""
MODEL_KINDS = {"gnrl": "gn", "paper": "paper", "mlp": "mlp", "mlp-rigid": "mlp-rigid"}
"""The kind of model that each trained method uses."""
DATASET_SIZES = (20_000, 2_000)
"""The sizes of the training sets, in control steps."""
TRAINING_SECONDS = 90
"""The CPU time budget of each model."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each dataset size, seed, robot and method."""
    for steps in (600,) if options.quick else DATASET_SIZES:
        for seed in get_seeds(options):
            for robot in limit_if_quick(ROBOT_TASKS, options.quick):
                for method in (*MODEL_KINDS, "gnrl-untrained", "rigid"):
                    measure = partial(measure_errors, ROBOT_TASKS[robot], steps, method, seed, options.quick)
                    yield Run(f"{robot}-{steps}", method, seed, measure)


def measure_errors(task: str, steps: int, method: str, seed: int, quick: bool) -> dict[str, float]:
    """Train the model of `method` on `steps` control steps, and return its test errors and training cost."""
    train_data = collect_episodes(task, None, steps, seed)
    model: gnrl.Model
    training_cost = {}
    if method == "rigid":
        model = RigidModel(train_data.step_seconds, train_data.repeat)
    elif method == "gnrl-untrained":
        model = gnrl.train(train_data, updates=1, learning_rate=1e-12, seed=seed)
    else:
        model = gnrl.train(
            train_data,
            MODEL_KINDS[method],
            max_seconds=0.5 if quick else TRAINING_SECONDS,
            clock="cpu",
            validations=10,
            seed=seed,
        )
        training_cost = {"updates": model.history[-1]["update"], "seconds": model.history[-1]["seconds"]}
    test_data = collect_episodes(task, None, 600 if quick else ACCURACY_TEST_STEPS, TEST_SEED + seed)
    errors = gnrl.rollout_errors(model, test_data)
    metrics = {f"error_{horizon}": error for horizon, error in errors.at_horizons().items()}
    metrics |= {"millimetres_20": errors.millimetres[19], "degrees_20": errors.degrees[19]} | training_cost
    if method == "gnrl" and not quick:
        metrics |= measure_rollout_stability(model, task, seed)
    return metrics


def measure_rollout_stability(model: gnrl.Model, task: str, seed: int) -> dict[str, float]:
    """Return the peak joint speed and body height over 1,000 predicted steps, relative to the true peaks."""
    data = gnrl_envs.collect(gnrl_envs.make(task), 16_000, seed=TEST_SEED + seed, episode_length=1000)
    predicted_states, truth = predict_windows(model, *select_evaluation_windows(data, 1000))
    predicted_height = gnrl.Frames(data.robot, predicted_states).centres()[..., 2].abs().max()
    true_height = gnrl.Frames(data.robot, truth.states).centres()[..., 2].abs().max()
    return {
        "top_speed_1000": float(predicted_states.qvel.abs().max() / truth.states.qvel.abs().max()),
        "top_height_1000": float(predicted_height / true_height),
    }
