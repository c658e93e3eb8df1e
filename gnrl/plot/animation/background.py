"""The floor, distance ticks and text of an animation frame."""

import math
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gnrl.plot.animation.camera import FOOTER_HEIGHT, HEADER_HEIGHT, HEIGHT, WIDTH, Camera
from gnrl.plot.style import BACKGROUND, FAINT, LIGHT, MUTED


def render_background(camera: Camera, frame: int, floor_height: float | None) -> Image.Image:
    """Return a new image with the floor and ticks at time index `frame`. No height means no floor grid."""
    image = Image.new("RGB", (WIDTH, HEIGHT), BACKGROUND)
    if camera.view != "side" and floor_height is not None:
        _draw_grid(image, camera, frame, floor_height)
    draw = ImageDraw.Draw(image)
    top = HEIGHT - FOOTER_HEIGHT
    if camera.view == "oblique":
        if floor_height is not None:
            draw_text(image, (WIDTH - 16, HEIGHT - 18), f"grid of {camera.tick_spacing:g} m", MUTED, align=1)
        return image
    draw.rectangle((0, top, WIDTH, HEIGHT), FAINT)
    draw.line((0, top, WIDTH, top), LIGHT, 2)
    left, right = camera.to_meters(np.array([[-40, 0], [WIDTH + 40, 0]]), frame)[:, 0] / camera.tick_spacing
    for tick in range(math.floor(left), math.ceil(right)):
        x = round(tick * camera.tick_spacing * camera.scale + camera.origins[frame, 0])
        draw.line((x, top + 2, x, top + 10), MUTED)
        draw_text(image, (x, top + 25), f"{tick * camera.tick_spacing:g} m", MUTED, align=0.5)
    return image


def _draw_grid(image: Image.Image, camera: Camera, frame: int, floor_height: float) -> None:
    """Draw a grid of crosses on the floor, `camera.tick_spacing` apart."""
    grid_basis = camera.plane[:, :2] * camera.tick_spacing
    grid_origin = camera.plane[:, 2] * floor_height
    corners = camera.to_meters(np.array([[0, 0], [WIDTH, 0], [0, HEIGHT], [WIDTH, HEIGHT]]), frame)
    cells = np.linalg.solve(grid_basis, (corners - grid_origin).T)
    grid = np.meshgrid(*(np.arange(math.floor(axis.min()), axis.max()) for axis in cells))
    draw = ImageDraw.Draw(image)
    for x, y in (
        camera.to_pixels(np.stack(grid, -1).reshape(-1, 2) @ grid_basis.T + grid_origin, frame)
        .round()
        .tolist()
    ):
        if 0 <= x < WIDTH and HEADER_HEIGHT <= y < HEIGHT - FOOTER_HEIGHT:
            draw.line((x - 3, y, x + 3, y), LIGHT)
            draw.line((x, y - 3, x, y + 3), LIGHT)


def draw_text(
    image: Image.Image, position: tuple[float, float], text: str, color: str, align: float = 0
) -> int:
    """Draw `text` with the fraction `align` of it left of the pixel `position`, and return its width."""
    mask = _render_text_mask(text)
    image.paste(color, (round(position[0] - align * mask.width), round(position[1] - mask.height / 2)), mask)
    return mask.width


@lru_cache(maxsize=64)
def _render_text_mask(text: str) -> Image.Image:
    line = " ".join(text.split())
    mask = Image.new("L", (math.ceil(_load_font().getlength(line)) + 1, 20))
    ImageDraw.Draw(mask).text((0, 10), line, 255, _load_font(), anchor="lm")
    return mask


@cache
def _load_font() -> ImageFont.FreeTypeFont:
    """Load the font that matplotlib bundles and uses in the figures."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 13)
