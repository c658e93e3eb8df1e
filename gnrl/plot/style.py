"""The palette and style of all figures. They are set per figure, so that `rcParams` is never modified."""

import math
from collections.abc import Iterable, Mapping
from itertools import cycle

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

BACKGROUND = "#ffffff"
"""White."""
FAINT = "#eef1f5"
"""The lightest gray, for grids and fills."""
LIGHT = "#c5cdd8"
"""Light gray, for spines and outlines."""
MUTED = "#667385"
"""Medium gray, for secondary text and lines."""
FOREGROUND = "#1f2937"
"""Nearly black, for text."""
ACCENT = "#1d63d8"
"""Blue, for the main series."""
ACCENT_LIGHT = "#8fb8f7"
"""Light blue, for fills."""
HIGHLIGHT = "#e8702a"
"""Orange, for goals and limits."""
METHOD_COLORS = {
    "gnrl": ACCENT,
    "paper": "#a855b5",
    "mlp": HIGHLIGHT,
    "mlp-rigid": "#14967f",
    "rigid": MUTED,
    "plain": FOREGROUND,
    "file": HIGHLIGHT,
}
"""Fixed colors by method name."""
SPARE_COLORS = ("#c9a100", "#d23c5a", "#3fb4d8", "#7a5230", "#6aa52b")
"""Colors for other methods, used cyclically."""
FIGURE_WIDTH = 6.2
"""Default figure width in inches."""


def get_method_colors(names: Iterable[str]) -> dict[str, str]:
    """Return a color for each of `names`. A method in `METHOD_COLORS` has the same color in every figure."""
    fallback_colors = cycle(SPARE_COLORS)
    return {name: METHOD_COLORS.get(name) or next(fallback_colors) for name in names}


def create_panels(count: int, columns: int, row_height: float) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` styled axes in `columns` columns, each `row_height` inches high."""
    rows = math.ceil(count / columns)
    figure = Figure((FIGURE_WIDTH, rows * row_height + 0.4), facecolor=BACKGROUND, layout="constrained")
    grid = [figure.add_subplot(rows, columns, index + 1, facecolor=BACKGROUND) for index in range(count)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(LIGHT)
        axes.tick_params(which="both", color=LIGHT, labelcolor=MUTED, labelsize=9)
        axes.grid(color=FAINT)
        axes.set_axisbelow(True)
    return figure, grid


def format_log_axis(axis: Axis) -> None:
    """Label a logarithmic `axis` with plain numbers, spaced to suit its range. Call this after plotting."""
    low, high = axis.get_view_interval()
    decades = math.log10(high / low)
    multiples: tuple[int, ...]
    if decades > 2.5:
        multiples = (1,)
    elif decades > 0.6:
        multiples = (1, 2, 5)
    else:
        multiples = tuple(range(1, 10))
    axis.set_major_locator(LogLocator(subs=multiples, numticks=9))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(NullLocator())


def add_legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """Add a legend below the axes, from `entries` that map labels to artists."""
    figure.legend(
        list(entries.values()),
        list(entries),
        loc="outside lower center",
        ncols=min(len(entries), 6),
        frameon=False,
        fontsize=9,
        handlelength=1.4,
        handletextpad=0.5,
        columnspacing=1.1,
        labelcolor=FOREGROUND,
    )


def disable_mathtext(figure: Figure) -> Figure:
    """Render all text literally, since names from user files may contain `$`. Return `figure`."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure
