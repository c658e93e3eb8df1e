"""Animation of particles in a plane."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from gnrl.files import replacing
from gnrl.plot.animation.gif import encode_gif
from gnrl.plot.style import ACCENT, BACKGROUND, FOREGROUND, MUTED

PANEL_PIXELS = 240
"""Width and height of each panel."""
MAX_FRAMES = 100
"""Longer motions are subsampled to this many frames."""
DURATION_SECONDS = 4
"""Playback time of the whole motion."""


def animate_discs(
    motions: Mapping[str, Float[np.ndarray, "frame object 2"]], radii: np.ndarray, path: str | Path
) -> None:
    """Write a four-second GIF with one panel per motion.

    Args:
        motions: Positions by panel title. Every panel is framed to contain most of the first motion.
        radii: `[object]` disc radii, in the units of the positions.
        path: Output file.
    """
    reference = next(iter(motions.values()))
    low, high = np.quantile(reference, [0.02, 0.98], (0, 1))
    center = (low + high) / 2
    scale = 0.8 * PANEL_PIXELS / max((high - low).max(), 1e-9)
    pixel_radii = np.maximum(scale * radii, 2)
    steps = np.unique(np.linspace(0, len(reference) - 1, MAX_FRAMES).astype(int))

    def render_frame(step: int) -> Image.Image:
        image = Image.new("RGB", (PANEL_PIXELS * len(motions), PANEL_PIXELS), BACKGROUND)
        for index, (name, motion) in enumerate(motions.items()):
            panel = Image.new("RGB", (PANEL_PIXELS, PANEL_PIXELS), BACKGROUND)
            draw = ImageDraw.Draw(panel)
            pixels = (motion[step] - center) * (scale, -scale) + PANEL_PIXELS / 2
            pixels = np.nan_to_num(pixels).clip(-PANEL_PIXELS, 2 * PANEL_PIXELS)
            for pixel, radius in zip(pixels, pixel_radii, strict=True):
                draw.circle(tuple(pixel), radius, ACCENT if index else MUTED)
            draw.text((6, 4), name, FOREGROUND)
            image.paste(panel, (index * PANEL_PIXELS, 0))
        return image

    times = np.linspace(0, DURATION_SECONDS, len(steps))
    with replacing(Path(path)) as temporary:
        temporary.write_bytes(encode_gif(map(render_frame, steps), times))
