"""Monte Carlo tree search with Q-values as priors and the true simulator as its model."""

from collections.abc import Sequence

import numpy as np
import torch

from gnrl_agents.construction.network import Builder, encode_scene
from gnrl_agents.construction.q_learning import DISCOUNT
from gnrl_agents.construction.rollout import greedy
from gnrl_envs.construction import Box, Scene, step

UCB_COEFFICIENT = 0.3
"""The exploration bonus of an action with one visit. It falls with the square root of the visit count."""


class Node:
    """A search node. Each action starts with the network's Q-value and one visit (Hamrick et al., 2020)."""

    def __init__(self, scene: Scene, q_values: np.ndarray) -> None:
        self.scene = scene
        self.q_values = q_values
        self.visit_counts = np.ones_like(q_values)
        self.children: dict[int, tuple[float, Node | None]] = {}
        """The reward and the next node of each expanded action. The node is None if the episode ends."""

    def select_path(self) -> list[tuple[Node, int]]:
        """Follow the highest upper confidence bounds, down to an unexpanded or terminal action."""
        action = int((self.q_values + UCB_COEFFICIENT * self.visit_counts**-0.5).argmax())
        _, child = self.children.get(action, (0, None))
        return [(self, action), *(child.select_path() if child else ())]

    def back_up(self, action: int) -> None:
        """Apply a Bellman backup to `action`: a maximum, not a mean, since the simulator is deterministic."""
        reward, child = self.children[action]
        self.q_values[action] = reward + (DISCOUNT * child.q_values.max() if child else 0)
        self.visit_counts[action] += 1


@torch.no_grad()
def searched(builder: Builder, simulations: int, scenes: Sequence[Scene]) -> list[Box]:
    """Tree search policy: return the block of the best expanded root action in each scene.

    Args:
        builder: The Q-network. One forward pass per simulation evaluates the new leaves of all trees.
        simulations: The number of simulations per scene. With 0, this is `greedy`.
        scenes: The root of each tree.
    """
    if not simulations:
        return greedy(builder, scenes)
    roots = _make_nodes(builder, scenes)
    for _ in range(simulations):
        paths = [root.select_path() for root in roots]
        _expand_leaves(builder, [path[-1] for path in paths])
        for path in paths:
            for node, action in reversed(path):
                node.back_up(action)
    return [
        builder.decode_action(root.scene, max(root.children, key=root.q_values.__getitem__)) for root in roots
    ]


def _make_nodes(builder: Builder, scenes: Sequence[Scene]) -> list[Node]:
    if not scenes:
        return []
    q_values = builder([encode_scene(scene) for scene in scenes]).numpy()
    return list(map(Node, scenes, q_values, strict=True))


def _expand_leaves(builder: Builder, leaves: list[tuple[Node, int]]) -> None:
    """Simulate each unexpanded (node, action) of `leaves`, and store its reward and child."""
    unexpanded = [(node, action) for node, action in leaves if action not in node.children]
    results = [step(node.scene, builder.decode_action(node.scene, action)) for node, action in unexpanded]
    children = iter(_make_nodes(builder, [result.scene for result in results if not result.ending]))
    for (node, action), result in zip(unexpanded, results, strict=True):
        node.children[action] = (result.reward, None if result.ending else next(children))
