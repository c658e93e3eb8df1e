"""Batched rollouts of construction policies, and the greedy and random policies."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Float

from gnrl_agents.construction.network import Builder, encode_scene
from gnrl_envs.construction import Box, Scene, make_relative_block, step
from gnrl_envs.construction.scene import OFFSETS

Policy = Callable[[Sequence[Scene]], list[Box]]
"""Maps scenes to the block to place in each."""


def build(policy: Policy, initial_scenes: Sequence[Scene]) -> tuple[list[Scene], Float[np.ndarray, " scene"]]:
    """Roll out `policy` for one episode from each scene.

    Args:
        policy: Called once per step, with the scenes whose episodes are still running.
        initial_scenes: The start of each episode.

    Returns:
        The final scenes, and the undiscounted returns.
    """
    scenes = list(initial_scenes)
    returns = np.zeros(len(scenes))
    running = set(range(len(scenes)))
    while running:
        indices = sorted(running)
        blocks = policy([scenes[index] for index in indices])
        for index, block in zip(indices, blocks, strict=True):
            scenes[index], reward, ending = step(scenes[index], block)
            returns[index] += reward
            if ending:
                running.remove(index)
    return scenes, returns


@torch.no_grad()
def greedy(builder: Builder, scenes: Sequence[Scene]) -> list[Box]:
    """Greedy policy: return the block with the highest Q-value under `builder` in each of `scenes`."""
    actions = builder([encode_scene(scene) for scene in scenes]).argmax(1).tolist()
    return list(map(builder.decode_action, scenes, actions, strict=True))


def sample_random_blocks(rng: np.random.Generator, scenes: Sequence[Scene]) -> list[Box]:
    """Random policy: return the block of a uniformly sampled relative action in each of `scenes`."""
    blocks = []
    for scene in scenes:
        action_shape = [len(scene.available_widths), len(scene.boxes), len(OFFSETS), 2]
        width_index, box_index, offset_index, sticky = rng.integers(action_shape).tolist()
        width = scene.available_widths[width_index]
        blocks.append(make_relative_block(width, scene.boxes[box_index], offset_index, bool(sticky)))
    return blocks
