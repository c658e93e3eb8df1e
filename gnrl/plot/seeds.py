"""Curves of several methods, each as the mean over seeds with a confidence interval."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from gnrl.plot.style import FOREGROUND, add_legend, create_panels, disable_mathtext, get_method_colors

Series = tuple[ArrayLike, ArrayLike]
"""The x coordinates [point], and the values [seed, point]."""


def seed_curves(
    cases: Mapping[str, Mapping[str, Series]], x_label: str = "environment steps", y_label: str = "return"
) -> Figure:
    """Plot one panel per case. With two or more seeds, a band shows the 90% Student-t interval of the mean.

    Args:
        cases: The series by case, and then by method.
        x_label: Label of the x axes.
        y_label: Label of the y axes.
    """
    # scipy.stats takes half a second to import, and no other figure needs it.
    from scipy.stats import t

    figure, grid = create_panels(len(cases), min(len(cases), 2), 2.6)
    colors = get_method_colors(sorted({method for methods in cases.values() for method in methods}))
    lines: dict[str, Artist] = {}
    for axes, (case, methods) in zip(grid, cases.items(), strict=True):
        for method, (x, values) in methods.items():
            samples = np.asarray(values, float)
            mean = samples.mean(0)
            is_emphasized = method == "gnrl"
            (lines[method],) = axes.plot(
                x,
                mean,
                color=colors[method],
                linewidth=2.2 if is_emphasized else 1.3,
                zorder=3 if is_emphasized else 2,
            )
            if len(samples) > 1:
                half_width = t.ppf(0.95, len(samples) - 1) * samples.std(0, ddof=1) / len(samples) ** 0.5
                axes.fill_between(
                    x, mean - half_width, mean + half_width, color=colors[method], alpha=0.13, linewidth=0
                )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_title(case, loc="left", color=FOREGROUND, fontsize=10.5, fontweight="bold")
        axes.set_xlabel(x_label, color=FOREGROUND)
    for axes in grid[::2]:
        axes.set_ylabel(y_label, color=FOREGROUND)
    add_legend(figure, lines)
    return disable_mathtext(figure)
