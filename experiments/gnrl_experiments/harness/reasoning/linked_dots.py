"""Link prediction between moving dots, from their tracks."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gnrl.nn import RelationNetwork, mlp
from gnrl_experiments.datasets.linked_dots import DOT_COUNT, FRAME_COUNT, sample_tracks
from gnrl_experiments.harness.reasoning.budget import TrainingBudget, compute_percentage
from gnrl_experiments.harness.trials import TEST_SEED


def build_network(method: str) -> nn.Module:
    """Return an MLP for `mlp`, and otherwise a Relation Network with 2 rounds for `gnrl` and else 1."""
    if method == "mlp":
        return nn.Sequential(nn.Flatten(), mlp([2 * FRAME_COUNT * DOT_COUNT, 256, 256, DOT_COUNT**2]))
    rounds = 2 if method == "gnrl" else 1
    return RelationNetwork(2 * FRAME_COUNT, 1, width=64, contrasts=64, rounds=rounds, per_pair=True)


def train_and_evaluate(method: str, budget: TrainingBudget) -> dict[str, float]:
    """Return the training cost, and as `accuracy` the percentage of test scenes with every pair correct."""
    train_tracks, train_adjacency = sample_tracks(budget.scale_count(20_000))
    validation_data = sample_tracks(budget.scale_count(500))
    model = build_network(method)

    def compute_logits(tracks: Tensor) -> Tensor:
        directed_logits = model(tracks).view(-1, DOT_COUNT, DOT_COUNT)
        return directed_logits + directed_logits.mT

    def is_correct(tracks: Tensor, adjacency: Tensor) -> Tensor:
        return torch.cat([compute_logits(batch) > 0 for batch in tracks.split(50)]) == adjacency

    def sample_indices(rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(rng.integers(len(train_tracks), size=32))

    def compute_loss(indices: Tensor) -> Tensor:
        logits = compute_logits(train_tracks[indices])
        return functional.binary_cross_entropy_with_logits(logits, train_adjacency[indices].float())

    def validate() -> float:
        return -compute_percentage(is_correct(*validation_data))

    metrics = budget.train(model, sample_indices, compute_loss, validate, 5e-3)
    torch.manual_seed(TEST_SEED + budget.seed)
    with torch.no_grad():
        is_solved = is_correct(*sample_tracks(budget.scale_count(2000))).all((1, 2))
    return metrics | {"accuracy": compute_percentage(is_solved)}
