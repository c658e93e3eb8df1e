"""The Interaction Network on gravitating bodies, bouncing balls and a string: motion and energy."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from gnrl import plot
from gnrl.training import TrainConfig
from gnrl_envs.particles import Balls, Bodies, Scenes, String
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.learned_physics import (
    ScenePredictor,
    compute_energy,
    compute_squared_error,
    compute_velocity_change,
    fit_scenes,
    simulate_scenes,
)
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.results import Run


class System(NamedTuple):
    """A kind of scene, and its object count in training and in the two generalization tests."""

    scene_type: type[Scenes]
    training_size: int
    smaller_size: int
    larger_size: int


METRIC = "mse"
"""The headline metric."""
SYSTEMS = {
    "n-body": System(Bodies, 6, 3, 12),
    "balls": System(Balls, 6, 3, 9),
    "string": System(String, 15, 5, 30),
}
"""The systems, by case."""
TRAINING_SCENE_COUNT = 600
"""The initial states in the training set."""
TEST_SCENE_COUNT = 100
"""The initial states in the test set. A generalization test uses a quarter as many."""
TRAJECTORY_STEPS = 1000
"""The steps simulated from each initial state."""
UPDATES = 3000
"""The gradient steps of training."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run of gnrl for each seed and case. The first seed also has a baseline and the animations."""
    seeds = get_seeds(options)
    for seed in seeds:
        output_directory = options.out if seed == seeds[0] else None
        for case in (*SYSTEMS, "n-body-energy", "string-energy"):
            methods = ["gnrl"]
            if seed == seeds[0]:
                methods.append("mlp" if case.endswith("energy") else "no-relations")
            for method in methods:
                measure = partial(measure_errors, case, method, seed, options.quick, output_directory)
                yield Run(case, method, seed, measure)


def measure_errors(
    case: str, method: str, seed: int, quick: bool, output_directory: Path | None
) -> dict[str, float]:
    """Train a predictor of velocity or energy, and return its one-step mean squared errors."""
    torch.manual_seed(seed)
    system = SYSTEMS[case.removesuffix("-energy")]
    predicts_energy = case.endswith("energy")
    compute_target = compute_energy if predicts_energy else compute_velocity_change
    steps = 4 if quick else TRAJECTORY_STEPS
    # An update of the MLP baseline takes over three times as long.
    updates = UPDATES * 5 // 2 if predicts_energy and method == "gnrl" else UPDATES
    config = TrainConfig(2 if quick else updates, batch_size=48, validations=1, seed=seed)

    start_time = time.process_time()
    train_scenes = system.scene_type.draw(4 if quick else TRAINING_SCENE_COUNT, system.training_size)
    kind = "relations" if method == "gnrl" else method
    model = fit_scenes([train_scenes], steps, compute_target, kind, config)
    metrics = {"cpu_seconds": time.process_time() - start_time}

    torch.manual_seed(TEST_SEED + seed)
    sizes = {"": system.training_size}
    if method == "gnrl":
        sizes |= {"_smaller": system.smaller_size, "_larger": system.larger_size}
    for suffix, size in sizes.items():
        scene_count = TEST_SCENE_COUNT if size == system.training_size else TEST_SCENE_COUNT // 4
        test_scenes = simulate_scenes(system.scene_type.draw(2 if quick else scene_count, size), steps)
        metrics[f"mse{suffix}"] = compute_squared_error(model, compute_target, test_scenes)
        if not predicts_energy:
            metrics[f"constant_velocity{suffix}"] = compute_squared_error(None, compute_target, test_scenes)
    if output_directory is not None and method == "gnrl" and not predicts_energy:
        initial_scene = system.scene_type.draw(1, system.training_size)
        save_animation(model, initial_scene, steps, output_directory / f"{case}.gif")
    return metrics


def save_animation(model: ScenePredictor, initial_scene: Scenes, steps: int, path: Path) -> None:
    """Write a GIF of the true and the predicted trajectory from `initial_scene` to `path`."""
    # The last four objects of `Balls` are walls, which are not drawn as discs.
    discs = slice(-4 if isinstance(initial_scene, Balls) else None)
    positions = {
        "true": simulate_scenes(initial_scene, steps).position[:, discs].numpy(),
        "predicted": simulate_scenes(initial_scene, steps, model.step).position[:, discs].numpy(),
    }
    plot.animate_discs(positions, initial_scene.radius[0, discs, 0].numpy(), path)
