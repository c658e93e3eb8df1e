"""Curves of a score against a budget, such as the return against the time per decision."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from gnrl.plot.style import (
    FOREGROUND,
    add_legend,
    create_panels,
    disable_mathtext,
    format_log_axis,
    get_method_colors,
)


class BudgetPoint(NamedTuple):
    """A positive budget, and the score of each seed with it."""

    budget: float
    scores: Sequence[float]


def plot_budget_curves(
    cases: Mapping[str, Mapping[str, Sequence[BudgetPoint]]], x_label: str, y_label: str
) -> Figure:
    """Plot one panel per case, with a line through each method's means and a bar over its seeds' range."""
    figure, grid = create_panels(len(cases), min(len(cases), 2), 2.1)
    colors = get_method_colors(sorted({method for methods in cases.values() for method in methods}))
    lines: dict[str, Artist] = {}
    for axes, (case, methods) in zip(grid, cases.items(), strict=True):
        for method, points in methods.items():
            budgets, scores = zip(*sorted(points), strict=True)
            means = [np.mean(values) for values in scores]
            (lines[method],) = axes.plot(budgets, means, "o-", color=colors[method], markersize=4)
            axes.vlines(budgets, list(map(min, scores)), list(map(max, scores)), colors[method], alpha=0.4)
        axes.set_xscale("log")
        format_log_axis(axes.xaxis)
        axes.set_title(case, loc="left", color=FOREGROUND, fontsize=10.5, fontweight="bold")
        axes.set_xlabel(x_label, color=FOREGROUND)
    for axes in grid[::2]:
        axes.set_ylabel(y_label, color=FOREGROUND)
    add_legend(figure, lines)
    return disable_mathtext(figure)
