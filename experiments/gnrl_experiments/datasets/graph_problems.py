"""The sorting and shortest-path problems of the graph_nets demos, as graphs and their labels."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist
from torch import Tensor

from gnrl.graph import Graph

CONNECTION_THRESHOLD = 20
"""The parameter theta of the geographical threshold graph. A larger value gives fewer edges."""
VALUE_RESOLUTION = 1e-5
"""The smallest difference between two values that the edge features of a sorting problem resolve."""


class GraphProblem(NamedTuple):
    """An input graph, and the binary label of each of its nodes and edges."""

    graph: Graph
    node_labels: Bool[Tensor, " node"]
    edge_labels: Bool[Tensor, " edge"]


def make_sorting_problem(rng: np.random.Generator, node_count: int) -> GraphProblem:
    """Return a complete graph of random values, whose edge features are the differences of their endpoints.

    The positive labels are the smallest value and each edge from a value to the next larger one.
    """
    values = torch.from_numpy(rng.random(node_count))
    senders, receivers = torch.cartesian_prod(torch.arange(node_count), torch.arange(node_count)).T
    ranks = values.argsort().argsort()
    differences = ((values[receivers] - values[senders]) / VALUE_RESOLUTION).asinh() / 8
    graph = Graph(values[:, None].float(), differences[:, None].float(), senders, receivers)
    return GraphProblem(graph, ranks == 0, ranks[receivers] == ranks[senders] + 1)


def make_shortest_path_problem(rng: np.random.Generator, node_count: int) -> GraphProblem:
    """Return the union of a geographical threshold graph and its points' minimum spanning tree.

    The node features are x, y, weight, is_start and is_end, and the edge feature is 4 times the length.
    The positive labels are the nodes and directed edges of the shortest path from the start to the end.
    """
    positions = rng.random((node_count, 2))
    weights = rng.exponential(size=node_count)
    distances = cdist(positions, positions)
    adjacency = weights[:, None] + weights >= CONNECTION_THRESHOLD * distances**2
    adjacency |= minimum_spanning_tree(distances).toarray() > 0
    lengths = distances * (adjacency | adjacency.T)

    # The hop count between the start and the end is uniformly distributed.
    hop_counts = shortest_path(lengths, unweighted=True)
    start, end = rng.choice(np.argwhere(hop_counts == rng.integers(1, hop_counts.max() + 1)))
    _, predecessors = shortest_path(lengths, indices=start, return_predecessors=True)
    reversed_path = [end]
    while reversed_path[-1] != start:
        reversed_path.append(predecessors[reversed_path[-1]])
    is_path_edge = np.zeros((node_count, node_count), bool)
    is_path_edge[reversed_path[1:], reversed_path[:-1]] = True

    senders, receivers = lengths.nonzero()
    node_indices = np.arange(node_count)
    node_features = np.column_stack([positions, weights, node_indices == start, node_indices == end])
    graph = Graph(
        torch.tensor(node_features, dtype=torch.float32),
        torch.tensor(4 * lengths[senders, receivers, None], dtype=torch.float32),
        torch.from_numpy(senders),
        torch.from_numpy(receivers),
    )
    node_labels = torch.from_numpy(np.isin(node_indices, reversed_path))
    return GraphProblem(graph, node_labels, torch.from_numpy(is_path_edge[senders, receivers]))
