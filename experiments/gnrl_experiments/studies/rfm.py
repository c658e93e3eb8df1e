"""How many steps ahead the relational forward model predicts players' moves, and what its messages encode."""

import time
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gnrl import plot
from gnrl_agents.games import RFM, GameEpisodes, compute_prediction_scores, watch
from gnrl_agents.games.features import get_game_shape
from gnrl_agents.games.predictor import fit_move_predictor
from gnrl_envs.games import make_game
from gnrl_envs.games.grid import MOVES
from gnrl_envs.games.rules import STAG_REWARD
from gnrl_experiments.baselines.move_predictors import BASELINES, make_baseline
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.game_agents import STUDY_GAMES, get_game_pipeline
from gnrl_experiments.harness.trials import TEST_SEED, count_parameters, get_seeds
from gnrl_experiments.results import Results, Run

METRIC = "correct_run"
"""The headline metric."""
TRAINING_STEPS = 150_000
"""The size of the training set, in game steps."""
TEST_EPISODE_COUNT = 2_500
"""The size of the test set."""
UPDATES = 500
"""The gradient steps of each predictor."""
REPORTED_RANK_COUNT = 5
"""The strongest incoming messages for which the player's approach is reported."""
MAX_CAPTURE_LAG = 5
"""The steps before and after a stag's capture for which the message norm is reported."""

MessageNorms = Float[Tensor, "episode time player sender"]


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, game and predictor."""
    for seed in get_seeds(options):
        for game in STUDY_GAMES[-1:] if options.quick else STUDY_GAMES:
            for method in ("gnrl", *BASELINES):
                yield Run(game, method, seed, partial(measure_predictor, game, method, seed, options.quick))


@lru_cache(1)
def collect_datasets(game: str, seed: int, quick: bool) -> tuple[GameEpisodes, GameEpisodes]:
    """Record and cache the training set and the test set, both played by trained agents."""
    teammates = get_game_pipeline(game, quick).get_teammates(seed, None)
    arena = make_game(game, 4 if quick else TEST_EPISODE_COUNT)
    train_data = watch(arena, teammates, 1 if quick else TRAINING_STEPS, seed, 0)[0]
    test_data = watch(arena, teammates, 1, TEST_SEED + seed, 0)[0]
    return train_data, test_data


def measure_predictor(game: str, method: str, seed: int, quick: bool) -> dict[str, float]:
    """Train a predictor, and return its test scores. For `gnrl`, also analyse its messages."""
    train_data, test_data = collect_datasets(game, seed, quick)
    shape = get_game_shape(make_game(game))
    start_time = time.process_time()
    torch.manual_seed(seed)
    model = RFM(shape) if method == "gnrl" else make_baseline(method, shape)
    fit_move_predictor(model, train_data, seed=seed, updates=1 if quick else UPDATES)
    metrics = {"weights": count_parameters(model), "cpu_seconds": time.process_time() - start_time}
    metrics |= compute_prediction_scores(model, test_data)
    if isinstance(model, RFM) and method == "gnrl":
        message_norms = model.predict(test_data).messages
        assert message_norms is not None
        metrics |= compute_approach_by_rank(model, test_data, message_norms)
        if game == "stag-hunt":
            metrics |= compute_norms_around_captures(test_data, message_norms)
    return metrics


def compute_approach_by_rank(model: RFM, data: GameEpisodes, message_norms: MessageNorms) -> dict[str, float]:
    """Return how much a player's move reduces its Manhattan distance to a sender, by the message's rank."""
    is_moving = data.moves > 0
    if not is_moving.any():
        return {}
    positions = data.entities[..., :2]
    player_count = model.shape.players
    sender_positions = positions[:, :, model.links[:, 0]].unflatten(2, (player_count, -1))
    offsets = sender_positions - positions[:, :, :player_count, None]
    displacements = torch.from_numpy(MOVES)[data.moves][..., None, :]
    approach = offsets.abs().sum(-1) - (offsets - displacements).abs().sum(-1)
    mean_by_rank = approach.take_along_dim(message_norms.argsort(-1, descending=True), -1)[is_moving].mean(0)
    reported = mean_by_rank[:REPORTED_RANK_COUNT].tolist()
    metrics = {f"approach_{rank}": value for rank, value in enumerate(reported, 1)}
    return metrics | {"approach_any": mean_by_rank.mean().item()}


def compute_norms_around_captures(data: GameEpisodes, message_norms: MessageNorms) -> dict[str, float]:
    """Return the norm of the two hunters' messages relative to its mean, by the steps since a capture."""
    is_capture = data.rewards[:, MAX_CAPTURE_LAG:-MAX_CAPTURE_LAG, 0] >= STAG_REWARD
    if not is_capture.any():
        return {}
    episodes, steps = is_capture.nonzero().unbind(1)
    capture_steps = steps + MAX_CAPTURE_LAG
    hunter_norms = message_norms[..., 0].mean(-1)
    return {
        f"hunters_at_{lag}": (hunter_norms[episodes, capture_steps + lag].mean() / hunter_norms.mean()).item()
        for lag in range(-MAX_CAPTURE_LAG, MAX_CAPTURE_LAG + 1)
    }


def gather_curves(results: Results, prefix: str, x_values: range) -> dict[str, tuple[list[int], np.ndarray]]:
    """Return by game the x values that have a metric `<prefix><x>`, and gnrl's [seed, x] values of it."""
    points_by_game: dict[str, dict[int, list[float]]] = {}
    for x in x_values:
        for game, values_by_method in results.get_metric_values(f"{prefix}{x}").items():
            points_by_game.setdefault(game, {})[x] = values_by_method["gnrl"]
    return {
        game: (list(points), np.transpose(list(points.values()))) for game, points in points_by_game.items()
    }


def conclude(results: Results, output_directory: Path) -> None:
    """Plot the two analyses of the messages."""
    if curves := gather_curves(results, "approach_", range(1, REPORTED_RANK_COUNT + 1)):
        figure = plot.seed_curves(
            {"Moves towards each sender": curves}, "rank of the sender's message", "cells gained in a move"
        )
        plot.save(figure, output_directory / "approach.png")
    if curves := gather_curves(results, "hunters_at_", range(-MAX_CAPTURE_LAG, MAX_CAPTURE_LAG + 1)):
        figure = plot.seed_curves(
            {"Messages between hunters": curves}, "steps since the capturing move", "norm over its mean"
        )
        plot.save(figure, output_directory / "captures.png")
