"""Supervised and one-shot classification of scenes by the relations of their objects."""

from itertools import count

import torch
from jaxtyping import Int
from torch import Tensor, nn
from torch.nn import functional

from gnrl.nn import RelationNetwork, mlp
from gnrl_experiments.datasets.scene_classes import (
    FEATURE_COUNT,
    SCENE_SIZE,
    enumerate_forests,
    sample_scenes,
)
from gnrl_experiments.harness.reasoning.budget import TrainingBudget, compute_percentage
from gnrl_experiments.harness.trials import TEST_SEED, count_parameters

CLASS_COUNT = 10
"""The classes in supervised classification."""
TRAINING_WAYS = 16
"""The classes in a one-shot training episode."""
TEST_WAYS = 5
"""The classes in a one-shot evaluation episode."""
HELD_OUT_CLASS_COUNT = 25
"""The classes that only the one-shot test uses."""
EMBEDDING_SIZE = 32
"""The dimension of a scene's one-shot embedding."""


def build_network(method: str, output_size: int, entangled: bool) -> nn.Module:
    """Return a Relation Network on flattened scenes, or for `mlp` the narrowest MLP that is no smaller.

    If `entangled`, the Relation Network starts with a linear layer that must learn to separate the objects.
    """
    # The layer is always built, because the seeded results depend on the random numbers it draws.
    input_layer = nn.Linear(SCENE_SIZE, SCENE_SIZE)
    network = nn.Sequential(
        *([input_layer] if entangled else []),
        nn.Unflatten(1, (-1, FEATURE_COUNT)),
        RelationNetwork(FEATURE_COUNT, output_size, width=48),
    )
    if method != "mlp":
        return network
    baselines = (mlp([SCENE_SIZE, width, width, width, output_size]) for width in count(8, 4))
    return next(baseline for baseline in baselines if count_parameters(baseline) >= count_parameters(network))


def shuffle_classes() -> Int[Tensor, "forest type"]:
    """Return all classes in random order."""
    classes = enumerate_forests()
    return classes[torch.randperm(len(classes))]


def train_and_evaluate(method: str, budget: TrainingBudget, entangled: bool = False) -> dict[str, float]:
    """Return the training cost and the test `accuracy`. `entangled` applies a fixed input permutation."""
    classes = shuffle_classes()[:CLASS_COUNT]
    permutation = torch.randperm(SCENE_SIZE) if entangled else torch.arange(SCENE_SIZE)
    model = build_network(method, CLASS_COUNT, entangled)

    def classify_new_scenes(labels: Tensor) -> Tensor:
        return model(sample_scenes(classes[labels]).flatten(1)[:, permutation])

    def measure_accuracy(batch_count: int) -> float:
        labels = torch.randint(CLASS_COUNT, (budget.scale_count(batch_count), 50))
        predictions = torch.stack([classify_new_scenes(batch).argmax(-1) for batch in labels])
        return compute_percentage(predictions == labels)

    metrics = budget.train(
        model,
        lambda _: torch.randint(CLASS_COUNT, (32,)),
        lambda labels: functional.cross_entropy(classify_new_scenes(labels), labels),
        lambda: -measure_accuracy(20),
        3e-3,
    )
    torch.manual_seed(TEST_SEED + budget.seed)
    with torch.no_grad():
        return metrics | {"accuracy": measure_accuracy(100)}


def train_and_evaluate_one_shot(method: str, budget: TrainingBudget) -> dict[str, float]:
    """Return the training cost, and the `accuracy` of nearest-neighbour matching on held-out classes."""
    all_classes = shuffle_classes()
    train_classes = all_classes[HELD_OUT_CLASS_COUNT:]
    test_classes = all_classes[:HELD_OUT_CLASS_COUNT]
    model = build_network(method, EMBEDDING_SIZE, entangled=False)

    def run_episode(classes: Tensor, ways: int) -> Tensor:
        """Return the [query, support] similarities, with one query and one support scene of each class."""
        sampled_classes = classes[torch.randperm(len(classes))[:ways]]
        queries, supports = model(sample_scenes(sampled_classes.repeat(2, 1)).flatten(1)).chunk(2)
        return -(queries[:, None] - supports).square().sum(-1)

    def compute_loss(classes: Tensor) -> Tensor:
        return functional.cross_entropy(run_episode(classes, TRAINING_WAYS), torch.arange(TRAINING_WAYS))

    def measure_accuracy(classes: Tensor, episode_count: int) -> float:
        predictions = [
            run_episode(classes, TEST_WAYS).argmax(-1) for _ in range(budget.scale_count(episode_count))
        ]
        return compute_percentage(torch.stack(predictions) == torch.arange(TEST_WAYS))

    metrics = budget.train(
        model, lambda _: train_classes, compute_loss, lambda: -measure_accuracy(train_classes, 100), 3e-3
    )
    torch.manual_seed(TEST_SEED + budget.seed)
    with torch.no_grad():
        return metrics | {"accuracy": measure_accuracy(test_classes, 1000)}
