"""GIF encoding with a fixed palette and a size limit."""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageColor

from gnrl.plot.style import ACCENT, ACCENT_LIGHT, BACKGROUND, FAINT, FOREGROUND, HIGHLIGHT, LIGHT, MUTED

MAX_BYTES = 1_000_000
"""File size at which frames are dropped."""
LAST_FRAME_MS = 600
"""Duration of the last frame, so that the restart of the loop is not mistaken for motion."""
PALETTE_GRADIENTS = (
    (BACKGROUND, FAINT, 2),
    (LIGHT, MUTED, 4),
    (MUTED, FOREGROUND, 3),
    (BACKGROUND, ACCENT_LIGHT, 4),
    (ACCENT_LIGHT, ACCENT, 5),
    (BACKGROUND, HIGHLIGHT, 4),
)
"""Pairs of colors that meet at antialiased edges, and the shades per pair. More shades enlarge the file."""


def encode_gif(frames: Iterable[Image.Image], times: np.ndarray) -> bytes:
    """Encode a looping GIF that shows `frames` at `times` (s), dropping frames evenly to fit `MAX_BYTES`."""
    palette = _build_palette()
    quantized = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    for stride in range(1, len(quantized) + 1):
        indices = [*range(0, len(quantized) - 1, stride), len(quantized) - 1]
        # Delays are in hundredths of a second, and browsers lengthen delays below 2.
        delays = 10 * np.maximum(np.diff((100 * times[indices]).round()), 2).astype(int)
        first, *rest = (quantized[index] for index in indices)
        durations = [*delays.tolist(), LAST_FRAME_MS]
        file = io.BytesIO()
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False)
        if file.tell() < MAX_BYTES:
            break
    return file.getvalue()


def _build_palette() -> Image.Image:
    shades = [
        np.linspace(ImageColor.getrgb(start), ImageColor.getrgb(end), count)
        for start, end, count in PALETTE_GRADIENTS
    ]
    image = Image.new("P", (1, 1))
    image.putpalette(np.unique(np.concatenate(shades).round().astype(np.uint8), axis=0).tobytes())
    return image
