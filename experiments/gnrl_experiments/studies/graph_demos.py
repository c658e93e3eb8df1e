"""The three graph_nets demos: shortest paths, sorting, and a pinned chain."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor
from torch.nn import functional

from gnrl.graph import Aggregation, Graph, batch_graphs, pool_edges, pool_nodes
from gnrl.nn import EncodeProcessDecode, Widths
from gnrl.training import TrainConfig, fit
from gnrl_envs.particles import Chain
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.datasets.graph_problems import (
    GraphProblem,
    make_shortest_path_problem,
    make_sorting_problem,
)
from gnrl_experiments.harness.learned_physics import compute_velocity_change, fit_scenes, simulate_scenes
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.results import Run

METRIC = "solved"
"""The headline metric."""
TRAINING_SIZE_RANGE = (8, 17)
"""The half-open range of node counts in training."""
DOUBLE_SIZE_RANGE = (16, 33)
"""The half-open range of node counts in the generalization test."""
TEST_PROBLEM_COUNT = 1000
"""The test problems in each size range."""
TEST_BATCH_SIZE = 50
"""The test problems in one forward pass."""
WIDTH = 32
"""The width of the latent features and hidden layers."""
CHAIN_STEPS = 50
"""The length of a chain's trajectories."""


class Demo(NamedTuple):
    """A node and edge classification problem, and the hyperparameters of its network."""

    make_problem: Callable[[np.random.Generator, int], GraphProblem]
    rounds: int
    aggregate: Aggregation
    problem_count: int
    batch_size: int
    updates: int


DEMOS = {
    "shortest-path": Demo(make_shortest_path_problem, 10, "max", 12_000, 32, 3000),
    "sorting": Demo(make_sorting_problem, 2, "sum", 4000, 8, 1500),
}
"""The classification demos, by case."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed and demo."""
    for seed in get_seeds(options):
        for case, demo in DEMOS.items():
            yield Run(case, "gnrl", seed, partial(train_and_evaluate, demo, seed, options.quick))
        yield Run("chain", "gnrl", seed, partial(measure_chain_error, seed, options.quick))


def batch_problems(problems: list[GraphProblem]) -> GraphProblem:
    """Return the disjoint union of `problems`."""
    graphs, node_labels, edge_labels = zip(*problems, strict=True)
    return GraphProblem(batch_graphs(graphs), torch.cat(node_labels), torch.cat(edge_labels))


def train_and_evaluate(demo: Demo, seed: int, quick: bool) -> dict[str, float]:
    """Train a network on `demo`, and return the percentage of test problems solved in each size range."""
    torch.manual_seed(seed)

    def generate_problems(count: int, size_range: tuple[int, int], *entropy: int) -> list[GraphProblem]:
        rng = np.random.default_rng(entropy)
        sizes = rng.integers(*size_range, 2 if quick else count).tolist()
        return [demo.make_problem(rng, size) for size in sizes]

    start_time = time.process_time()
    train_problems = generate_problems(demo.problem_count, TRAINING_SIZE_RANGE, seed, 0)
    validation_batch = batch_problems(generate_problems(200, TRAINING_SIZE_RANGE, seed, 1))
    input_widths = Widths(validation_batch.graph.nodes.shape[-1], 1)
    model = EncodeProcessDecode(
        input_widths, Widths(WIDTH, WIDTH), Widths(1, 1), [WIDTH], demo.rounds, aggregate=demo.aggregate
    )

    def compute_loss(batch: GraphProblem) -> Tensor:
        output = model(batch.graph)
        logits = torch.cat([output.nodes, output.edges])[:, 0]
        labels = torch.cat([batch.node_labels, batch.edge_labels]).float()
        return functional.binary_cross_entropy_with_logits(logits, labels)

    def sample_batch(rng: np.random.Generator) -> GraphProblem:
        indices = rng.integers(len(train_problems), size=demo.batch_size)
        return batch_problems([train_problems[index] for index in indices])

    config = TrainConfig(2 if quick else demo.updates, validations=5, seed=seed)
    fit(model, sample_batch, compute_loss, lambda: compute_loss(validation_batch).item(), config)
    metrics = {"cpu_seconds": time.process_time() - start_time}
    for metric, size_range in (("solved", TRAINING_SIZE_RANGE), ("solved_double", DOUBLE_SIZE_RANGE)):
        test_problems = generate_problems(TEST_PROBLEM_COUNT, size_range, TEST_SEED + seed)
        batches = (
            batch_problems(test_problems[start : start + TEST_BATCH_SIZE])
            for start in range(0, len(test_problems), TEST_BATCH_SIZE)
        )
        with torch.no_grad():
            solved = torch.cat([is_solved(model(batch.graph), batch) for batch in batches])
        metrics[metric] = 100 * solved.float().mean().item()
    return metrics


def is_solved(logits: Graph, problems: GraphProblem) -> Bool[Tensor, "graph 1"]:
    """Return whether `logits` classifies every node and edge of each graph correctly."""
    mistakes = logits.replace(
        nodes=((logits.nodes > 0) != problems.node_labels[:, None]).float(),
        edges=((logits.edges > 0) != problems.edge_labels[:, None]).float(),
    )
    return pool_nodes(mistakes) + pool_edges(mistakes) == 0


def measure_chain_error(seed: int, quick: bool) -> dict[str, float]:
    """Train on chains of 5 to 8 masses, and return the position errors on chains of 4 and 9.

    `error_<size>` is the mean over `CHAIN_STEPS` steps, relative to that of predicting no motion.
    """
    torch.manual_seed(seed)
    train_scenes = [Chain.draw(2 if quick else 500, size) for size in range(5, 9)]
    config = TrainConfig(2 if quick else 3000, batch_size=128, validations=1, seed=seed)
    model = fit_scenes(train_scenes, CHAIN_STEPS, compute_velocity_change, "relations", config)
    metrics = {}
    for size in (4, 9):
        initial_scenes = Chain.draw(100, size, 0.5)
        true_positions = simulate_scenes(initial_scenes, CHAIN_STEPS + 1).position
        predicted_positions = simulate_scenes(initial_scenes, CHAIN_STEPS + 1, model.step).position
        errors = (predicted_positions - true_positions).norm(dim=-1)
        static_errors = (initial_scenes.position.repeat(CHAIN_STEPS + 1, 1, 1) - true_positions).norm(dim=-1)
        metrics[f"error_{size}"] = (errors.mean() / static_errors.mean()).item()
        metrics[f"worst_metres_{size}"] = errors.max().item()
    return metrics
