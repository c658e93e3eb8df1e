"""Tracks of ten moving dots, some pairs of which are linked."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from gnrl_envs.particles import LinkedDots

DOT_COUNT = 10
"""The dots in a scene."""
FRAME_COUNT = 16
"""The frames in a track."""
FRAME_STRIDE = 3
"""The simulation steps between two frames."""


def sample_tracks(
    scene_count: int,
) -> tuple[Float[Tensor, "scene dot feature"], Bool[Tensor, "scene dot dot"]]:
    """Return each dot's scaled x and y in every frame, and the adjacency matrix. Uses torch's global RNG."""
    scenes = LinkedDots.draw(scene_count, DOT_COUNT)
    # Dots with low indices have more links, so the order is shuffled.
    order = torch.rand(scene_count, DOT_COUNT).argsort()
    positions = scenes.simulate_positions(FRAME_COUNT * FRAME_STRIDE)[:, ::FRAME_STRIDE]
    tracks = 4 * (positions - 0.5).transpose(1, 2).flatten(2)
    adjacency = scenes.get_adjacency().take_along_dim(order[:, :, None], 1).take_along_dim(order[:, None], 2)
    return tracks.take_along_dim(order[..., None], 1), adjacency
