"""Rendering of grid games."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from gnrl_envs.games.grid import GridGame

CELL_PIXELS = 32
"""The side of one grid cell."""
GRID_COLOR = "#eef1f5"
"""The color of the lines between cells."""


def render_game(game: GridGame, env_index: int = 0) -> UInt8[np.ndarray, "height width 3"]:
    """Render one env of `game` in RGB. Players are discs, items squares, and collected items outlines."""
    image = Image.new("RGB", (CELL_PIXELS * game.grid_size,) * 2, "white")
    draw = ImageDraw.Draw(image)
    for coordinate in range(0, image.width, CELL_PIXELS):
        draw.line([coordinate, 0, coordinate, image.height], GRID_COLOR)
        draw.line([0, coordinate, image.width, coordinate], GRID_COLOR)
    for entity in reversed(range(game.entity_count)):
        kind = game.kinds[game.kind_indices[entity]]
        x, y = (CELL_PIXELS * game.cells[env_index, entity]).tolist()
        is_player = entity < game.player_count
        # Players of higher index are larger, so that all players in one cell are visible.
        inset = 3 + 2 * (game.player_count - entity) if is_player else 3
        side = CELL_PIXELS * kind.side
        bounds = [x + inset, y + inset, x + side - inset, y + side - inset]
        if is_player:
            draw.ellipse(bounds, kind.color, "white")
        else:
            fill_color = kind.color if game.present[env_index, entity] else None
            draw.rounded_rectangle(bounds, 5, fill_color, kind.color)
    return np.array(image)
