"""Writing a figure to a file."""

from pathlib import Path

from matplotlib.figure import Figure

from gnrl.files import replacing

SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")
"""Supported file suffixes."""


def save(figure: Figure, path: str | Path) -> None:
    """Write `figure` to `path` atomically, in the format that its suffix names.

    Raises:
        ValueError: If the suffix is not one of `SUFFIXES`.
    """
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"Cannot save a figure as {path}. End the name with one of: {', '.join(SUFFIXES)}.")
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=160)
