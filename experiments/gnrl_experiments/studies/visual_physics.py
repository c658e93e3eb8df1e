"""Position error of a Visual Interaction Network on three discs, from six frames of 32 by 32 pixels."""

import time
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gnrl import plot
from gnrl.training import TrainConfig, fit
from gnrl_envs.particles import AttractingDiscs, Billiards, Discs, SprungDiscs, render_discs
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.results import Run
from gnrl_experiments.visual_network import OBSERVED_FRAME_COUNT, Dynamics, Locator, Positions

METRIC = "error_20"
"""The headline metric."""
CASES: dict[str, tuple[type[Discs], int]] = {
    "springs": (SprungDiscs, 3),
    "gravity": (AttractingDiscs, 3),
    "billiards": (Billiards, 3),
    "invisible": (SprungDiscs, 2),
}
"""The system and the number of rendered discs of each case."""
OBJECT_COUNT = 3
"""The simulated discs in a scene."""
SCENE_COUNT = 4000
"""The size of the training set."""
TEST_SCENE_COUNT = 1000
"""The size of the test set."""
FRAME_COUNT = 40
"""The length of a training trajectory."""
FORECAST_STEPS = 50
"""The length of a test forecast."""
REPORTED_STEPS = (0, 20, FORECAST_STEPS)
"""The steps after the last observed frame at which the error is reported."""
LOCATOR_UPDATES = 3000
"""The gradient steps of the locator."""
DYNAMICS_SCHEDULE = ((4, 2500), (20, 400))
"""The rollout horizon and the number of updates of each training stage of the dynamics."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, case and method."""
    for seed in get_seeds(options, 1):
        for case in ["invisible"] if options.quick else CASES:
            for method in ("gnrl", "no-relations"):
                measure = partial(measure_errors, case, method, seed, options.quick, options.out)
                yield Run(case, method, seed, measure)


def compute_distances(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the Euclidean distances over the last axis, smoothed so that they are differentiable at 0."""
    return ((predicted - target).square().sum(-1) + 1e-8).sqrt()


def render_and_locate(locator: Locator, case: str, positions: Positions) -> Positions:
    """Render the visible discs at `positions`, and return the positions that `locator` estimates."""
    system, visible_count = CASES[case]
    batches = positions[:, :, :visible_count].split(64)
    return torch.cat([locator(render_discs(batch, system.RADIUS)) for batch in batches])


@lru_cache(1)
def train_locator(case: str, seed: int, quick: bool) -> tuple[Locator, Positions, Positions]:
    """Return a trained locator, and the true and the estimated positions in the training set."""
    torch.manual_seed(seed)
    system, visible_count = CASES[case]
    true_positions = system.draw(8 if quick else SCENE_COUNT, OBJECT_COUNT).simulate_positions(FRAME_COUNT)
    locator = Locator(visible_count)
    single_frames = true_positions[:, :, :visible_count].flatten(0, 1)[:, None]

    def sample_batch(rng: np.random.Generator) -> Positions:
        return single_frames[rng.integers(len(single_frames), size=32).tolist()]

    def compute_loss(positions: Positions) -> Tensor:
        return compute_distances(render_and_locate(locator, case, positions), positions).mean()

    config = TrainConfig(2 if quick else LOCATOR_UPDATES, learning_rate=1e-2, validations=1, seed=seed)
    fit(locator, sample_batch, compute_loss, lambda: compute_loss(single_frames[:64]).item(), config)
    with torch.no_grad():
        return locator, true_positions, render_and_locate(locator, case, true_positions)


def fit_dynamics(
    model: Dynamics,
    true_positions: Positions,
    estimated_positions: Positions,
    horizon: int,
    config: TrainConfig,
) -> None:
    """Train `model` to predict `horizon` steps of `true_positions` from windows of `estimated_positions`."""
    window_length = OBSERVED_FRAME_COUNT + horizon

    def sample_batch(rng: np.random.Generator) -> tuple[Positions, Positions]:
        scenes = torch.from_numpy(rng.integers(len(true_positions), size=(config.batch_size, 1)))
        starts = rng.integers(FRAME_COUNT - window_length + 1, size=(config.batch_size, 1))
        frames = torch.from_numpy(starts + np.arange(window_length))
        observed = estimated_positions[scenes, frames[:, :OBSERVED_FRAME_COUNT]]
        return observed, true_positions[scenes, frames[:, OBSERVED_FRAME_COUNT - 1 :]]

    def compute_loss(batch: tuple[Positions, Positions]) -> Tensor:
        observed, target = batch
        return compute_distances(model(observed, horizon), target).mean()

    def validate() -> float:
        return compute_loss(sample_batch(np.random.default_rng(0))).item()

    fit(model, sample_batch, compute_loss, validate, config)


def measure_errors(
    case: str, method: str, seed: int, quick: bool, output_directory: Path | None
) -> dict[str, float]:
    """Train the dynamics, and return the position errors in percent of the frame's width."""
    system, visible_count = CASES[case]
    locator, true_positions, estimated_positions = train_locator(case, seed, quick)
    torch.manual_seed(seed)
    model = Dynamics(OBJECT_COUNT, relations=method == "gnrl")
    start_time = time.process_time()
    for horizon, updates in DYNAMICS_SCHEDULE:
        learning_rate = 1e-2 / horizon**0.5
        config = TrainConfig(
            2 if quick else updates, batch_size=128, learning_rate=learning_rate, validations=1, seed=seed
        )
        fit_dynamics(model, true_positions, estimated_positions, horizon, config)
    metrics = {"cpu_seconds": time.process_time() - start_time}

    torch.manual_seed(TEST_SEED + seed)
    test_scenes = system.draw(4 if quick else TEST_SCENE_COUNT, OBJECT_COUNT)
    test_positions = test_scenes.simulate_positions(OBSERVED_FRAME_COUNT + FORECAST_STEPS)
    target = test_positions[:, OBSERVED_FRAME_COUNT - 1 :]
    with torch.no_grad():
        observed = render_and_locate(locator, case, test_positions[:, :OBSERVED_FRAME_COUNT])
        predicted = model(observed, FORECAST_STEPS)
    errors = 100 * compute_distances(predicted, target).mean(0)
    metrics |= {f"error_{step}": errors[step].mean().item() for step in REPORTED_STEPS}
    if visible_count < OBJECT_COUNT:
        mean_position = true_positions[:, :, -1].mean((0, 1))
        baseline_error = 100 * compute_distances(mean_position, target[:, 0, -1]).mean()
        metrics["invisible_error"] = errors[0, -1].item()
        metrics["invisible_error_of_mean"] = baseline_error.item()
    if output_directory is not None and method == "gnrl":
        trajectories = {"true": target[0].numpy(), "predicted": predicted[0].numpy()}
        plot.animate_discs(
            trajectories, np.full(OBJECT_COUNT, system.RADIUS), output_directory / f"{case}.gif"
        )
    return metrics
