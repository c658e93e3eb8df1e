"""Training a `TrackModel`: stochastic EM on one-step errors, then fine-tuning on multi-step forecasts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from gnrl.config import STRICT_CONFIG
from gnrl.tracks.candidates import to_row_indices
from gnrl.tracks.forces import CentralForces
from gnrl.tracks.model import (
    MAX_MESSAGES_PER_CHUNK,
    Links,
    States,
    TrackConfig,
    TrackModel,
    to_rows,
    validate_states,
)
from gnrl.training import TrainConfig, fit

WINDOW_FRAMES = 50
"""Maximum length of a training window."""
RESTART_COUNT = 4
"""Random initializations of a model with more than two types."""
FINE_TUNING_MESSAGE_COUNT = 2_000_000
"""Approximate limit on candidate edges times frames in the fine-tuning data."""
INPUT_NOISE_SCHEDULE = ((0.4, 0.5), (0.6, 0.1))
"""For each stage, its fraction of the updates and the general decoder's `input_noise_std`."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class TrackFitConfig:
    """Training options of `fit_tracks`."""

    updates: NonNegativeInt
    """EM updates on one-step errors."""
    edges: PositiveInt
    """Candidate edges per EM batch, each over a window of frames."""
    polish: NonNegativeInt
    """Fine-tuning updates on forecasts."""
    horizon: PositiveInt
    """Forecast steps in fine-tuning."""
    polish_edges: PositiveInt
    """Candidate edges per fine-tuning batch."""
    learning_rate: float = 2e-2
    polish_learning_rate: float = 5e-3


DEFAULT_FIT_CONFIGS = {
    "forces": TrackFitConfig(
        updates=800,
        edges=400,
        polish=300,
        horizon=1,
        polish_edges=2000,
        learning_rate=3e-2,
        polish_learning_rate=1e-2,
    ),
    "general": TrackFitConfig(updates=1500, edges=200, polish=300, horizon=10, polish_edges=1000),
}
"""The defaults for each `TrackConfig.decoder`."""


def fit_tracks(
    states: ArrayLike,
    config: TrackConfig = TrackConfig(),  # noqa: B008
    *,
    seed: int = 0,
    progress: bool = False,
    **settings: Any,
) -> TrackModel:
    """Fit a `TrackModel` to unlabeled sequences.

    Args:
        states: `[sequence, frame, object, feature]`. The forces decoder needs positions, then velocities.
        config: Model options.
        seed: Seed for initialization and batch sampling.
        progress: Whether to show a progress bar.
        **settings: Fields of `TrackFitConfig` that override `DEFAULT_FIT_CONFIGS`.

    Raises:
        ValueError: If `states` has the wrong shape or is not finite, or a setting is invalid.
    """
    sequences = validate_states(states)
    fit_config = TrackFitConfig(**vars(DEFAULT_FIT_CONFIGS[config.decoder]) | settings)
    seeds = [seed]
    if config.types > 2:
        # Two types can converge to the same law and miss another, so keep the best of several restarts.
        seeds = np.random.SeedSequence(seed).generate_state(RESTART_COUNT).tolist()
    trainers = [
        TrackTrainer(create_model(sequences, config, restart_seed), fit_config, restart_seed, progress)
        for restart_seed in seeds
    ]
    for trainer in trainers:
        for fraction, noise_std in INPUT_NOISE_SCHEDULE:
            trainer.model.decoder.input_noise_std = noise_std
            trainer.train_decoder(sequences, math.ceil(fraction * fit_config.updates))
        trainer.model.decoder.input_noise_std = 0
    best_trainer = max(trainers, key=lambda trainer: trainer.model.compute_explained_fraction(sequences))
    model = best_trainer.model
    if isinstance(model.decoder, CentralForces):
        fit_walls(model.decoder, sequences)
    if fit_config.polish:
        messages_per_sequence = sequences.shape[1] * model.find_neighbors(sequences[:1]).numel()
        subset = sequences[: math.ceil(FINE_TUNING_MESSAGE_COUNT / messages_per_sequence)]
        best_trainer.fine_tune(subset, model.infer(subset))
    return model


def create_model(states: States, config: TrackConfig, seed: int) -> TrackModel:
    """Return an untrained model, initialized from `seed`, with its scales calibrated on `states`.

    Raises:
        ValueError: If the sequences are too short for `config.lags`.
    """
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = TrackModel(config, *states.shape[2:])
    if states.shape[1] <= model.decoder.history_length:
        raise ValueError(
            f"lags={config.lags} need more than the {states.shape[1]} frames of a sequence. Use shorter lags."
        )
    subset = states[: math.ceil(MAX_MESSAGES_PER_CHUNK / states[0, ..., 0].numel())]
    model.decoder.calibrate(to_rows(subset), to_row_indices(model.find_neighbors(subset)))
    return model


class TrackTrainer:
    """Runs the two training stages on `model` in place, with batches drawn from `seed`."""

    def __init__(self, model: TrackModel, config: TrackFitConfig, seed: int, progress: bool = False) -> None:
        self.model = model
        self.config = config
        self.rng = np.random.default_rng(seed)
        self.progress = progress

    def train_decoder(self, states: States, updates: int) -> None:
        """Run `updates` steps of stochastic EM: infer a batch's edge types, and fit the decoder to them."""
        sequence_count, frame_count, object_count, _ = states.shape
        neighbors = self.model.find_neighbors(states)
        window_length = min(frame_count, WINDOW_FRAMES)
        row_count = math.ceil(self.config.edges / neighbors.shape[2])
        if object_count <= 2 * row_count:
            # Round up to whole sequences.
            row_count = object_count * math.ceil(row_count / object_count)

        def sample_batch(rng: np.random.Generator) -> tuple[States, Tensor, slice]:
            batch_size = math.ceil(row_count / object_count)
            sequences = torch.from_numpy(rng.integers(sequence_count, size=batch_size))
            first_frames = torch.from_numpy(rng.integers(frame_count - window_length + 1, size=batch_size))
            frames = first_frames[:, None] + torch.arange(window_length)
            first_row = int(rng.integers(batch_size * object_count - row_count + 1))
            rows = slice(first_row, first_row + row_count)
            return states[sequences[:, None], frames], neighbors[sequences], rows

        self._fit(sample_batch, lambda batch: self.model.loss(*batch), updates, self.config.learning_rate)

    def fine_tune(self, states: States, links: Links) -> None:
        """Train on forecasts of `config.horizon` steps, with each sequence's graph fixed to `links`."""
        history_length = self.model.decoder.history_length
        batch_size = math.ceil(self.config.polish_edges / links.senders[0].numel())
        horizon = min(self.config.horizon, states.shape[1] - history_length)
        changes = states.diff(dim=1)
        scale = changes.abs().mean((0, 1, 2)).clamp(min=1e-12) * torch.arange(1, horizon + 1)[:, None, None]
        # Sample steps in proportion to their largest change: those are rare, and cause most of the error.
        magnitudes = (changes / scale[0]).abs().amax((2, 3)).double()
        weights = magnitudes[:, history_length - 1 : states.shape[1] - horizon] + 1e-6
        cumulative_weights = weights.flatten().cumsum(0).div(weights.sum()).numpy()[:-1]

        def sample_batch(rng: np.random.Generator) -> tuple[States, Links]:
            indices = torch.from_numpy(cumulative_weights.searchsorted(rng.random(batch_size)))
            sequences, first_frames = torch.unravel_index(indices, weights.shape)
            frames = first_frames[:, None] + torch.arange(history_length + horizon)
            batch_links = Links(links.senders[sequences], links.probabilities[sequences])
            return states[sequences[:, None], frames], batch_links

        def compute_loss(batch: tuple[States, Links]) -> Tensor:
            window, batch_links = batch
            predicted = self.model.rollout(window[:, :history_length], horizon, batch_links)
            errors = (predicted - window[:, history_length:]) / scale
            return (errors.square() + 1e-6).sqrt().log1p().mean()

        self._fit(sample_batch, compute_loss, self.config.polish, self.config.polish_learning_rate)

    def _fit[Batch](
        self,
        sample_batch: Callable[[np.random.Generator], Batch],
        compute_loss: Callable[[Batch], Tensor],
        updates: int,
        learning_rate: float,
    ) -> None:
        if not updates:
            return
        seed = int(self.rng.integers(2**32))
        config = TrainConfig(updates, learning_rate=learning_rate, weight_decay=0, validations=1, seed=seed)
        # With a single validation, `fit` keeps the final weights regardless of the validation loss.
        fit(self.model, sample_batch, compute_loss, lambda: 0.0, config, progress=self.progress)


def fit_walls(decoder: CentralForces, states: States) -> None:
    """Set `decoder.walls` to each bound of `states` at which nearly all objects reflect elastically."""
    position, velocity = states.chunk(2, -1)
    bounds = torch.stack([position.amin((0, 1, 2)), position.amax((0, 1, 2))])
    velocity_before = velocity[:, :-1]
    velocity_after = velocity[:, 1:]
    extrapolated_position = position[:, :-1] + decoder.dt * velocity_before
    is_reversed = (velocity_before + velocity_after).abs() < 0.2 * velocity_before.abs()
    for side, sign in enumerate((-1, 1)):
        would_cross = sign * (extrapolated_position - bounds[side]) > 0
        reflection_count = (would_cross & is_reversed).sum((0, 1, 2))
        is_wall = (reflection_count >= 5) & (reflection_count > 0.8 * would_cross.sum((0, 1, 2)))
        decoder.walls[side, is_wall] = bounds[side, is_wall]
