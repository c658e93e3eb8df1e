"""Procedural generation of each task's obstacles and targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnrl_envs.construction.scene import (
    BLOCK_HEIGHT,
    BLOCK_WIDTHS,
    FLOOR_HALF_WIDTH,
    OBSTACLE_HEIGHT,
    Box,
    Kind,
    get_layer_y,
)

Layout = tuple[list[Box], int]
"""The obstacles and targets of an episode, and its step limit."""

LARGER = -1
"""The generalization level, whose scenes are larger than any in the curriculum."""
MIN_SUPPORT_OVERLAP = 0.63
"""The horizontal overlap that a silhouette target needs with a target in the layer below."""
MIN_SEPARATION = 1.4
"""The smallest horizontal gap between the boxes of one row."""
TILE_GAP = 0.35
"""The horizontal gap between neighboring tiles of a silhouette."""


class ConnectingLevel(NamedTuple):
    """The parameters of one level of the connecting task."""

    target_layer: int
    obstacle_layers: tuple[int, ...]
    obstacle_count_range: tuple[int, int]
    """Inclusive bounds on the number of obstacles per layer."""
    step_limit: int


CONNECTING_LEVELS = [
    ConnectingLevel(0, (), (0, 0), 7),
    ConnectingLevel(1, (), (0, 0), 7),
    ConnectingLevel(1, (0,), (1, 1), 7),
    ConnectingLevel(1, (0,), (1, 2), 7),
    ConnectingLevel(1, (0,), (2, 3), 7),
    ConnectingLevel(2, (0,), (2, 3), 14),
    ConnectingLevel(3, (0,), (3, 3), 21),
    ConnectingLevel(3, (0, 2), (3, 3), 21),
    ConnectingLevel(4, (0, 2), (3, 3), 21),
    ConnectingLevel(5, (0, 2, 4), (3, 3), 21),
    ConnectingLevel(7, (0, 2, 4, 6), (3, 3), 26),
]
"""Indexed by level, so the last entry is `LARGER`."""


def sample_row(rng: np.random.Generator, kind: Kind, layer: int, widths: np.ndarray) -> list[Box]:
    """Place thin boxes of `kind` and `widths` in `layer`, at random x and at least `MIN_SEPARATION` apart."""
    padded_widths = widths + MIN_SEPARATION
    slack = 2 * FLOOR_HALF_WIDTH - MIN_SEPARATION - padded_widths.sum() + MIN_SEPARATION
    shifts = np.sort(rng.uniform(0, slack, len(widths)))
    right_edges = padded_widths.cumsum() - MIN_SEPARATION / 2 - FLOOR_HALF_WIDTH + shifts
    centers = right_edges - widths / 2
    return [
        Box(kind, x, get_layer_y(layer), width, OBSTACLE_HEIGHT)
        for x, width in zip(centers.tolist(), widths.tolist(), strict=True)
    ]


def sample_obstacles(
    rng: np.random.Generator, layers: Sequence[int], count_range: tuple[int, int], max_width: float
) -> list[Box]:
    """Sample a row of obstacles up to `max_width` wide in each of `layers`. `count_range` is inclusive."""
    widths_by_layer = {
        layer: rng.uniform(0.7, max_width, rng.integers(*count_range, endpoint=True)) for layer in layers
    }
    obstacles = []
    for layer, widths in widths_by_layer.items():
        obstacles += sample_row(rng, Kind.OBSTACLE, layer, widths)
    return obstacles


def sample_connecting(rng: np.random.Generator, level: int) -> Layout:
    """Sample three point targets above the obstacle rows of `level`."""
    spec = CONNECTING_LEVELS[level]
    obstacles = sample_obstacles(rng, spec.obstacle_layers, spec.obstacle_count_range, max_width=2.8)
    targets = sample_row(rng, Kind.TARGET, spec.target_layer, np.full(3, OBSTACLE_HEIGHT))
    return obstacles + targets, spec.step_limit


def sample_covering(rng: np.random.Generator, level: int) -> Layout:
    """Sample `level + 1` obstacle rows, or 4 for `LARGER`, in every other layer."""
    row_count = 4 if level == LARGER else level + 1
    return sample_obstacles(rng, range(0, 2 * row_count, 2), (1, 2), max_width=2.8), 28


def sample_covering_hard(rng: np.random.Generator, level: int) -> Layout:
    """Sample `level + 1` obstacle rows, or 3 for `LARGER`, in consecutive layers."""
    row_count = 3 if level == LARGER else level + 1
    return sample_obstacles(rng, range(row_count), (1, 2), max_width=3.5), len(BLOCK_WIDTHS)


def sample_silhouette(rng: np.random.Generator, level: int) -> Layout:
    """Sample `level + 1` targets, or 16 for `LARGER`, that form a structure rising from the floor.

    Each layer is tiled with random blocks. Targets are drawn one at a time from the supported tiles, with a
    preference for higher layers. Obstacles replace unused tiles on the floor or next to the structure.
    """
    target_count = 16 if level == LARGER else level + 1
    max_obstacles = 4 if level == LARGER else min(level - 1, 4)
    tile_layers = _sample_tiles(rng, min(target_count, 6))
    targets: list[Box] = []
    while len(targets) < target_count:
        tiles = _find_supported_tiles(tile_layers, targets, MIN_SUPPORT_OVERLAP)
        if not tiles:
            return sample_silhouette(rng, level)
        weights = (1.0 + np.array([tile_layers[tile] for tile in tiles])) ** 1.75
        targets.append(tiles[rng.choice(len(tiles), p=weights / weights.sum())])
    tiles = _find_supported_tiles(tile_layers, targets, -TILE_GAP)
    order = rng.permutation(len(tiles))
    obstacle_count = rng.integers(1, max_obstacles + 1) if max_obstacles > 0 else 0
    obstacles = [
        tiles[index]._replace(kind=Kind.OBSTACLE, height=OBSTACLE_HEIGHT) for index in order[:obstacle_count]
    ]
    return obstacles + targets, target_count


def _sample_tiles(rng: np.random.Generator, layer_count: int) -> dict[Box, int]:
    """Tile each layer with targets of random block widths, and return the layer of each tile."""
    tile_layers = {}
    for layer in range(layer_count):
        left = rng.uniform(0, 2 * TILE_GAP) - FLOOR_HALF_WIDTH
        while left + (width := BLOCK_WIDTHS[rng.integers(len(BLOCK_WIDTHS))]) < FLOOR_HALF_WIDTH:
            tile_layers[Box(Kind.TARGET, left + width / 2, get_layer_y(layer), width, BLOCK_HEIGHT)] = layer
            left += width + TILE_GAP
    return tile_layers


def _find_supported_tiles(tile_layers: dict[Box, int], targets: list[Box], min_overlap: float) -> list[Box]:
    """Return the unused tiles that are on the floor, or overlap a target below by `min_overlap` in x."""

    def is_supported_by(tile: Box, target: Box) -> bool:
        overlap = min((tile.width + target.width) / 2 - abs(tile.x - target.x), tile.width, target.width)
        return tile_layers[tile] == tile_layers[target] + 1 and overlap >= min_overlap

    return [
        tile
        for tile, layer in tile_layers.items()
        if tile not in targets and (layer == 0 or any(is_supported_by(tile, target) for target in targets))
    ]
