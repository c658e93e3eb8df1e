"""Rendering of construction scenes."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from gnrl_envs.construction.scene import BLOCK_HEIGHT, FLOOR_HALF_WIDTH, Kind, Scene

FILL_COLORS = {Kind.FLOOR: "#39424e", Kind.PLACED: "#8fb8e8", Kind.OBSTACLE: "#d1495b"}
"""The fill color of each kind of solid box."""
STICKY_COLOR = "#2456a6"
"""The fill color of sticky blocks."""
TARGET_COLOR = "#2a9d6f"
"""The outline color of targets."""
MARGIN = 1.5
"""The space on each side of the floor, in scene units."""


def picture(scene: Scene, width: int = 480) -> UInt8[np.ndarray, "row column 3"]:
    """Render `scene` as an RGB image that is `width` pixels wide.

    Blocks are light blue, sticky blocks dark blue, obstacles red, and targets green outlines.
    """
    scale = width / (2 * (FLOOR_HALF_WIDTH + MARGIN))
    image = Image.new("RGB", (width, round(scale * 10 * BLOCK_HEIGHT)), "white")
    draw = ImageDraw.Draw(image)
    for box in sorted(scene.boxes, key=lambda box: box.kind):
        corners = [
            (width / 2 + scale * x, image.height - scale * (y + BLOCK_HEIGHT / 2))
            for x, y in box.compute_corners()
        ]
        if box.kind == Kind.TARGET:
            draw.polygon(corners, None, TARGET_COLOR, 2)
        else:
            draw.polygon(corners, STICKY_COLOR if box.sticky else FILL_COLORS[box.kind], "white")
    return np.array(image)
