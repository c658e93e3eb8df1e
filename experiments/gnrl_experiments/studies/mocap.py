"""Forecasts of a walking person's 31 joints, with an inferred graph, the skeleton, all pairs, or none."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import one_hot

from gnrl import plot
from gnrl.data.mocap import Skeleton
from gnrl.tracks import Links, TrackConfig, TrackModel, TrackRelations, Tracks, read_motion, read_skeleton
from gnrl.tracks.fitting import TrackFitConfig, TrackTrainer, create_model
from gnrl.training import TrainConfig, fit
from gnrl_experiments.baselines.lstm import JointLSTM
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.external_data import find_external_file
from gnrl_experiments.harness.trials import get_seeds
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "mse_40"
"""The headline metric."""
SKELETON_FILE = "35.asf"
"""The skeleton of subject 35 in the CMU motion capture database."""
TRAINING_TRIALS = range(1, 13)
"""The numbers of the recordings for training."""
VALIDATION_TRIALS = range(13, 17)
"""The numbers of the recordings for validation."""
TEST_TRIALS = range(28, 35)
"""The numbers of the recordings for testing."""
FRAME_RATE = 120
"""The frames per second."""
OBSERVED_FRAMES = 50
"""The frames that a forecast is conditioned on."""
TRAINING_WINDOW_FRAMES = 64
"""The length of a training window of the graph models."""
FORECAST_FRAMES = 40
"""The length of a forecast."""
REPORTED_FRAMES = (1, 20, FORECAST_FRAMES)
"""The frames of a forecast at which the error is reported."""
REINFERENCE_INTERVAL = 5
"""The frames after which the method `dynamic` infers the graph again."""
MODEL_CONFIG = TrackConfig("general", directed=True, neighbours=5, axes=3, body=True, lags=(4, 10))
"""The graph model."""
INFERENCE_UPDATES = 200
"""The updates that train the decoder together with relation inference."""
FINE_TUNING_SCHEDULE = ((10, 500), (40, 600))
"""The rollout horizon and the number of updates of each fine-tuning stage."""

Windows = Float[Tensor, "window frame joint 3"]
"""Joint positions, in metres."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield runs of the inferred graphs for each seed. The first seed also has the baselines and a figure."""
    directory = find_external_file(options, f"cmu_mocap_35/{SKELETON_FILE}").parent
    seeds = get_seeds(options)
    for seed in seeds:
        figure_path = options.out / "relations.png" if seed == seeds[0] and options.out else None
        measure = partial(measure_inferred_graphs, directory, seed, options.quick, figure_path)
        yield from make_shared_runs("walking", ("gnrl", "dynamic"), seed, measure)
        if seed == seeds[0]:
            for method in ("skeleton", "full-graph", "lstm"):
                yield Run(
                    "walking", method, seed, partial(measure_baseline, method, directory, seed, options.quick)
                )


@cache
def load_windows(directory: Path, trials: range, length: int, stride: int) -> Windows:
    """Return windows of `length` frames that start every `stride` frames in the recordings `trials`."""
    skeleton = read_skeleton(directory / SKELETON_FILE)
    windows = []
    for trial in trials:
        positions = read_motion(directory / f"35_{trial:02}.amc", skeleton).positions[0]
        windows.append(torch.tensor(positions, dtype=torch.float32).unfold(0, length, stride).movedim(3, 1))
    return torch.cat(windows)


def load_training_windows(directory: Path, quick: bool) -> Windows:
    """Return the training set of the graph models."""
    stride = TRAINING_WINDOW_FRAMES if quick else 10
    return load_windows(directory, TRAINING_TRIALS, TRAINING_WINDOW_FRAMES, stride)


def score_forecasts(forecast: Callable[[Windows], Windows], directory: Path) -> dict[str, float]:
    """Return the test errors of `forecast`, which maps the observed frames to the next `FORECAST_FRAMES`.

    As in dNRI, positions and velocities have equal weight, each in units of half its range in training.
    """
    train_windows = load_windows(directory, TRAINING_TRIALS, OBSERVED_FRAMES, OBSERVED_FRAMES)
    test_windows = load_windows(directory, TEST_TRIALS, 2 * OBSERVED_FRAMES, 2 * OBSERVED_FRAMES)
    future = test_windows[:, OBSERVED_FRAMES : OBSERVED_FRAMES + FORECAST_FRAMES]
    with torch.no_grad():
        position_errors = forecast(test_windows[:, :OBSERVED_FRAMES]) - future
    velocity_errors = position_errors.diff(dim=1, prepend=0 * position_errors[:, :1])

    def compute_scaled_mse(errors: Tensor, train_values: Tensor) -> Tensor:
        return (2 * errors / (train_values.max() - train_values.min())).square().mean((0, 2, 3))

    position_mse = compute_scaled_mse(position_errors, train_windows)
    velocity_mse = compute_scaled_mse(velocity_errors, train_windows.diff(dim=1))
    mse = (position_mse + velocity_mse) / 2
    metrics = {f"mse_{frame}": mse[frame - 1].item() for frame in REPORTED_FRAMES}
    return metrics | {"millimetres_40": 1000 * position_errors[:, -1].norm(dim=-1).mean().item()}


def fine_tune_decoder(
    model: TrackModel, train_windows: Windows, links: Links, seed: int, quick: bool
) -> None:
    """Train the decoder of `model` on rollouts with the fixed graphs `links`."""
    for horizon, updates in FINE_TUNING_SCHEDULE:
        config = TrackFitConfig(0, 1, 1 if quick else updates, horizon, 1500, polish_learning_rate=1e-2)
        TrackTrainer(model, config, seed).fine_tune(train_windows, links)


def measure_inferred_graphs(directory: Path, seed: int, quick: bool, figure_path: Path | None) -> Scores:
    """Score forecasts with a graph that is inferred once (`gnrl`) or periodically (`dynamic`)."""
    train_windows = load_training_windows(directory, quick)
    start_time = time.process_time()
    model = create_model(train_windows, MODEL_CONFIG, seed)
    trainer = TrackTrainer(model, TrackFitConfig(0, 250, 0, 1, 1), seed)
    trainer.train_decoder(train_windows, 1 if quick else INFERENCE_UPDATES)
    # Fine-tuning changes the decoder, so a frozen copy infers the graphs.
    inference_model = copy.deepcopy(model)
    fine_tune_decoder(model, train_windows, inference_model.infer(train_windows), seed, quick)
    training_cost = {"cpu_seconds": time.process_time() - start_time}

    def forecast_static(observed: Windows) -> Windows:
        return model.rollout(observed, FORECAST_FRAMES, inference_model.infer(observed))

    def forecast_dynamic(frames: Windows) -> Windows:
        for _ in range(FORECAST_FRAMES // REINFERENCE_INTERVAL):
            links = inference_model.infer(frames[:, -OBSERVED_FRAMES:])
            frames = torch.cat([frames, model.rollout(frames, REINFERENCE_INTERVAL, links)], 1)
        return frames[:, OBSERVED_FRAMES:]

    if figure_path is not None:
        save_relations_figure(inference_model, directory, figure_path)
    return {
        "gnrl": score_forecasts(forecast_static, directory) | training_cost,
        "dynamic": score_forecasts(forecast_dynamic, directory),
    }


def save_relations_figure(model: TrackModel, directory: Path, path: Path) -> None:
    """Draw the graph that `model` infers for the first test window, and save it to `path`."""
    window = load_windows(directory, TEST_TRIALS, OBSERVED_FRAMES, OBSERVED_FRAMES)[:1]
    bone_names = [bone.name for bone in read_skeleton(directory / SKELETON_FILE).bones]
    tracks = Tracks.from_array(window, 1 / FRAME_RATE, bone_names)
    relations = TrackRelations(tracks, model, window, model.infer(window))
    plot.save(plot.track_relations(relations, plane=(2, 1)), path)


def make_fixed_links(skeleton: Skeleton, fully_connected: bool, window_count: int) -> Links:
    """Return the bones of `skeleton`, or all pairs if `fully_connected`, as the graph of every window."""
    parents = torch.tensor([bone.parent for bone in skeleton.bones])
    is_parent = parents[:, None] == torch.arange(len(parents))
    adjacency = ~torch.eye(len(parents), dtype=torch.bool) if fully_connected else is_parent | is_parent.T
    types, senders = adjacency.long().topk(int(adjacency.sum(1).max()))
    probabilities = one_hot(types, 2).float()
    return Links(senders.expand(window_count, -1, -1), probabilities.expand(window_count, -1, -1, -1))


def measure_baseline(method: str, directory: Path, seed: int, quick: bool) -> dict[str, float]:
    """Train and score the LSTM, or the graph model with a fixed graph."""
    torch.manual_seed(seed)
    train_windows = load_training_windows(directory, quick)
    start_time = time.process_time()
    forecast: Callable[[Windows], Windows]
    if method == "lstm":
        forecast = partial(train_lstm(directory, seed, quick).forecast, steps=FORECAST_FRAMES)
    else:
        make_links = partial(
            make_fixed_links, read_skeleton(directory / SKELETON_FILE), method == "full-graph"
        )
        config = replace(MODEL_CONFIG, neighbours=make_links(1).senders.shape[2])
        model = create_model(train_windows, config, seed)
        fine_tune_decoder(model, train_windows, make_links(len(train_windows)), seed, quick)

        def forecast(observed: Windows) -> Windows:
            return model.rollout(observed, FORECAST_FRAMES, make_links(len(observed)))

    return {"cpu_seconds": time.process_time() - start_time} | score_forecasts(forecast, directory)


def train_lstm(directory: Path, seed: int, quick: bool) -> JointLSTM:
    """Train the LSTM baseline with the horizons of `FINE_TUNING_SCHEDULE`."""
    length = OBSERVED_FRAMES + FORECAST_FRAMES
    train_windows = load_windows(directory, TRAINING_TRIALS, length, 2)
    validation_windows = load_windows(directory, VALIDATION_TRIALS, length, OBSERVED_FRAMES)
    model = JointLSTM(train_windows[::20], centred=True)

    def sample_batch(rng: np.random.Generator) -> Windows:
        return train_windows[rng.integers(len(train_windows), size=16).tolist()]

    def validate() -> float:
        return model.compute_loss(validation_windows, FORECAST_FRAMES).item()

    for horizon, updates in FINE_TUNING_SCHEDULE:
        # An LSTM update is cheaper, so it gets more updates in the same time.
        config = TrainConfig(1 if quick else updates * 5 // 4, learning_rate=5e-3, validations=4, seed=seed)
        fit(model, sample_batch, partial(model.compute_loss, horizon=horizon), validate, config)
    return model
