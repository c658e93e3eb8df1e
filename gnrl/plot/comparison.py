"""A strip plot that compares methods, with one point per seed."""

from collections.abc import Mapping, Sequence

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from gnrl.plot.style import (
    MUTED,
    add_legend,
    create_panels,
    disable_mathtext,
    format_log_axis,
    get_method_colors,
)


def comparison(values: Mapping[str, Mapping[str, Sequence[float]]], metric: str) -> Figure:
    """Plot one row per case. The axis is logarithmic if the values are positive and span at least a decade.

    Args:
        values: The value of each seed, by case and then by method.
        metric: Label of the x axis.
    """
    figure, (axes,) = create_panels(1, 1, 0.8 + 0.42 * len(values))
    colors = get_method_colors(sorted({method for methods in values.values() for method in methods}))
    entries: dict[str, Artist] = {}
    for index, (method, color) in enumerate(colors.items()):
        offset = 0.6 * ((index + 0.5) / len(colors) - 0.5)
        points = [
            (value, row + offset)
            for row, case in enumerate(values.values())
            for value in case.get(method, ())
        ]
        x, y = zip(*points, strict=True)
        entries[method] = axes.scatter(x, y, s=20, color=color, alpha=0.8, linewidths=0)
    axes.set_yticks(range(len(values)), list(values))
    axes.set_ylim(len(values) - 0.5, -0.5)
    axes.set_xlabel(metric, color=MUTED)
    low, high = axes.dataLim.intervalx
    if 0 < 10 * low <= high:
        axes.set_xscale("log")
        format_log_axis(axes.xaxis)
    add_legend(figure, entries)
    return disable_mathtext(figure)
