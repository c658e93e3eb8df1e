"""A figure of the relations between tracked points."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gnrl.plot.relations import TYPE_COLORS
from gnrl.plot.style import FOREGROUND, LIGHT, MUTED, add_legend, create_panels, disable_mathtext
from gnrl.tracks import TrackRelations

MAX_LABELED_OBJECTS = 40
"""With more objects than this, names are omitted."""
TRAIL_FRAMES = 30
"""Past frames drawn behind each object."""


def track_relations(result: TrackRelations, sequence: int = 0, plane: tuple[int, int] = (0, 1)) -> Figure:
    """Plot the objects at the last frame, with their recent trajectories and a line for each relation.

    Args:
        result: The result of `relate`.
        sequence: Index of the sequence to draw.
        plane: Indices of the coordinates on the horizontal and vertical axes.
    """
    tracks = result.tracks
    config = result.model.config
    figure, (axes,) = create_panels(1, 1, 5.2)
    # A column of zeros provides the second coordinate of one-dimensional tracks.
    trails = np.pad(tracks.positions[sequence, -TRAIL_FRAMES:], [(0, 0), (0, 0), (0, 1)])[..., plane]
    axes.add_collection(LineCollection(list(trails.swapaxes(0, 1)), colors=LIGHT, linewidths=0.8))
    types = result.links.probabilities[sequence].argmax(-1).numpy()
    senders = result.links.senders[sequence].numpy()
    entries: dict[str, Artist] = {}
    for type_index, name in list(enumerate(result.get_type_names()))[config.silent :]:
        receivers, slots = np.nonzero(types == type_index)
        starts = trails[-1, senders[receivers, slots]]
        ends = trails[-1, receivers]
        style: dict[str, Any] = {"color": TYPE_COLORS[type_index - config.silent], "alpha": 0.7}
        entries[f"type {name}"] = axes.add_collection(
            LineCollection(list(np.stack([starts, ends], 1)), **style)
        )
        if config.directed and len(ends):
            axes.quiver(
                *starts.T,
                *(0.8 * (ends - starts)).T,
                angles="xy",
                scale_units="xy",
                scale=1,
                width=0.004,
                **style,
            )
    axes.scatter(trails[-1, :, 0], trails[-1, :, 1], s=18, color=FOREGROUND, zorder=3)
    if len(tracks.names) <= MAX_LABELED_OBJECTS:
        for name, position in zip(tracks.names, trails[-1], strict=True):
            axes.annotate(name[:30], position, (4, 4), textcoords="offset points", size=7, color=MUTED)
    labels = (*tracks.axes, "")
    axes.set(xlabel=labels[plane[0]], ylabel=labels[plane[1]], aspect="equal", adjustable="datalim")
    add_legend(figure, entries)
    return disable_mathtext(figure)
