"""The state of a construction task. It is immutable, so that a tree search can branch from it."""

import math
from enum import IntEnum
from typing import NamedTuple

BLOCK_HEIGHT = 0.7
"""The height of every block, and so of one layer."""
OBSTACLE_HEIGHT = 0.35
"""The height of every obstacle, and the side of a point target."""
FLOOR_HALF_WIDTH = 7.0
"""Block centers must lie within this distance of x = 0."""
CLEARANCE = 0.04
"""The vertical gap between a new block and the height at which it is meant to rest."""
BLOCK_WIDTHS = (0.7, 0.7, 0.7, 2.1, 2.1, 2.1, 3.5)
"""The widths of the blocks that are available at the start of an episode."""
OFFSETS = tuple(13 / 12 * step / 7 for step in range(-7, 8))
"""The x offsets of relative actions. At 1 and -1, a block's side is aligned with its reference's opposite."""


class Kind(IntEnum):
    """The role of a box. The value is its index in one-hot node features."""

    FLOOR = 0
    PLACED = 1
    AVAILABLE = 2
    OBSTACLE = 3
    TARGET = 4


class Box(NamedTuple):
    """A rectangle with its center at (`x`, `y`), rotated counterclockwise by `angle` radians."""

    kind: Kind
    x: float
    y: float
    width: float
    height: float
    angle: float = 0.0
    sticky: bool = False
    group: int = 0
    """The rigid body that the box belongs to. Bonded blocks share one, and group 0 is static."""

    def compute_corners(self) -> list[tuple[float, float]]:
        """Return the four (x, y) corners in counterclockwise order."""
        half_cos = math.cos(self.angle) / 2
        half_sin = math.sin(self.angle) / 2
        signs = ((-1, -1), (1, -1), (1, 1), (-1, 1))
        diagonals = [(x_sign * self.width, y_sign * self.height) for x_sign, y_sign in signs]
        return [
            (self.x + half_cos * dx - half_sin * dy, self.y + half_sin * dx + half_cos * dy)
            for dx, dy in diagonals
        ]

    def compute_bounds(self) -> tuple[float, float, float, float]:
        """Return the left, bottom, right and top of the axis-aligned bounding box."""
        half_cos = abs(math.cos(self.angle)) / 2
        half_sin = abs(math.sin(self.angle)) / 2
        half_width = half_cos * self.width + half_sin * self.height
        half_height = half_sin * self.width + half_cos * self.height
        return self.x - half_width, self.y - half_height, self.x + half_width, self.y + half_height


FLOOR = Box(Kind.FLOOR, 0, -BLOCK_HEIGHT / 2, 2 * FLOOR_HALF_WIDTH, BLOCK_HEIGHT)
"""The first box of every scene. Its top is at y = 0."""


class Scene(NamedTuple):
    """The full state of an episode between two steps, when every block is at rest."""

    task: str
    boxes: tuple[Box, ...]
    """The floor, the obstacles, the targets, and then the blocks in placement order."""
    steps_left: int
    available_widths: tuple[float, ...] = BLOCK_WIDTHS

    def get_boxes(self, kind: Kind) -> list[Box]:
        """Return the boxes of one `kind`, in order."""
        return [box for box in self.boxes if box.kind == kind]


def get_layer_y(layer: int) -> float:
    """Return the y of the center of a block in `layer`. Layer 0 rests on the floor."""
    return BLOCK_HEIGHT * (layer + 0.5)


def make_block(width: float, x: float, y: float, sticky: bool = False) -> Box:
    """Return a horizontal block with its center at (`x`, `y`)."""
    return Box(Kind.PLACED, x, y, width, BLOCK_HEIGHT, 0.0, sticky)


def make_relative_block(width: float, reference: Box, offset_index: int, sticky: bool = False) -> Box:
    """Return a block just above `reference`, or at its height if it is a target.

    Args:
        width: The block's width.
        reference: The box that the position is relative to.
        offset_index: The index in `OFFSETS` of the x offset, whose unit is the mean of the two widths.
        sticky: Whether the block bonds to what it touches.
    """
    x = reference.x + OFFSETS[offset_index] * (reference.width + width) / 2
    y = reference.y if reference.kind == Kind.TARGET else reference.compute_bounds()[3] + BLOCK_HEIGHT / 2
    return make_block(width, x, y + CLEARANCE, sticky)
