"""Line plots of training losses, prediction errors and returns."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from gnrl.plot.style import (
    ACCENT,
    FOREGROUND,
    MUTED,
    add_legend,
    create_panels,
    disable_mathtext,
    format_log_axis,
    get_method_colors,
)
from gnrl.training.evaluation import RolloutErrors

MAX_PLOTTED_ERROR = 100.0
"""Upper limit of the error axis, so that a diverged rollout does not flatten the other curves."""


def loss_curves(histories: Mapping[str, Sequence[Mapping[str, float]]]) -> Figure:
    """Plot training and validation losses. Each model has a panel, since their scales differ.

    Args:
        histories: `LearnedModel.history` by model name.

    Raises:
        ValueError: If `histories` is empty.
    """
    if not histories:
        raise ValueError("There are no histories to plot. Pass at least one, as {name: model.history}.")
    figure, grid = create_panels(len(histories), 2 if len(histories) == 4 else min(len(histories), 3), 2.3)
    for axes, (name, color) in zip(grid, get_method_colors(histories).items(), strict=True):
        updates = [row["update"] for row in histories[name]]
        train = np.array([row["train_loss"] for row in histories[name]])
        validation = np.array([row["validation_loss"] for row in histories[name]])
        axes.plot(updates, train, color=color, linestyle="--", linewidth=1.2, alpha=0.7)
        axes.plot(updates, validation, color=color, marker="o", markersize=3)
        # A log axis needs positive losses, and at least one that is not NaN.
        if (validation > 0).any() and not (np.append(train, validation) <= 0).any():
            axes.set_yscale("log")
            format_log_axis(axes.yaxis)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.set_title(name, loc="left", color=FOREGROUND, fontsize=10.5, fontweight="bold")
        axes.set_xlabel("updates", color=FOREGROUND)
    grid[0].set_ylabel("loss", color=FOREGROUND)
    entries = {
        "training": Line2D([], [], color=MUTED, linestyle="--", linewidth=1.2),
        "validation": Line2D([], [], color=MUTED, marker="o", markersize=3),
    }
    add_legend(figure, entries)
    return disable_mathtext(figure)


def error_curves(errors: Mapping[str, RolloutErrors]) -> Figure:
    """Plot the relative rollout error against the horizon, on a logarithmic axis.

    Args:
        errors: The result of `rollout_errors` by model name.

    Raises:
        ValueError: If `errors` is empty, or the models differ in `dt`.
    """
    if not errors:
        raise ValueError("There are no errors to plot. Pass at least one, as {name: rollout_errors(...)}.")
    dt = next(iter(errors.values())).dt
    if not np.allclose([error.dt for error in errors.values()], dt):
        steps = ", ".join(f"{name} {1000 * error.dt:g} ms" for name, error in errors.items())
        raise ValueError(f"The models' steps differ in length ({steps}). Score them on the same episodes.")
    figure, (axes,) = create_panels(1, 1, 3.5)
    lines: dict[str, Artist] = {}
    for name, color in get_method_colors(errors).items():
        relative = errors[name].relative
        is_emphasized = name == "gnrl"
        (lines[name],) = axes.plot(
            np.arange(1, len(relative) + 1),
            np.where(relative > 0, np.minimum(relative, 10 * MAX_PLOTTED_ERROR), np.nan),
            color=color,
            linewidth=2.6 if is_emphasized else 1.6,
            zorder=3 if is_emphasized else 2,
            marker="o" if len(relative) == 1 else "",
        )
    lines["standing still"] = axes.axhline(1, color=FOREGROUND, linestyle=":", linewidth=1.2)
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, 0.5), np.clip(high, 1.5, MAX_PLOTTED_ERROR))
    axes.set_xlim(left=0)
    format_log_axis(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel("horizon (model steps)", color=FOREGROUND)
    axes.set_ylabel("error relative to standing still", color=FOREGROUND)
    time_axis = axes.secondary_xaxis(
        "top", (lambda steps: np.asarray(steps) * dt, lambda times: np.asarray(times) / dt)
    )
    time_axis.set_xlabel("horizon (s)", color=FOREGROUND)
    time_axis.spines["top"].set_visible(False)
    time_axis.tick_params(color=MUTED, labelcolor=MUTED, labelsize=9)
    add_legend(figure, lines)
    return disable_mathtext(figure)


def return_curves(times: ArrayLike, predicted: ArrayLike, realised: ArrayLike) -> Figure:
    """Plot the predicted and the realized return over the planning horizon, at each decision of one episode.

    Args:
        times: `[decision]` times in seconds.
        predicted: `[decision]` returns that the planner predicted.
        realised: `[decision]` returns that the environment gave.

    Raises:
        ValueError: If the three are not vectors of the same length.
    """
    times = np.asarray(times, dtype=float)
    predicted = np.asarray(predicted, dtype=float)
    realised = np.asarray(realised, dtype=float)
    if times.ndim != 1 or not times.shape == predicted.shape == realised.shape:
        raise ValueError(
            "times, predicted and realised need one value for each decision, "
            f"but have shapes {times.shape}, {predicted.shape} and {realised.shape}."
        )
    figure, (axes,) = create_panels(1, 1, 2.6)
    axes.fill_between(times, predicted, realised, color=ACCENT, alpha=0.1, linewidth=0)
    (predicted_line,) = axes.plot(times, predicted, color=ACCENT, linewidth=1.6, zorder=3)
    (realised_line,) = axes.plot(times, realised, color=FOREGROUND, linewidth=1.6)
    axes.set_xlabel("time of the decision (s)", color=FOREGROUND)
    axes.set_ylabel("return over the horizon", color=FOREGROUND)
    add_legend(figure, {"predicted": predicted_line, "realised": realised_line})
    return figure


def learning_curves(
    rows: Sequence[Mapping[str, float]],
    references: Mapping[str, float] | None = None,
    other_curves: Mapping[str, Sequence[tuple[int, float]]] | None = None,
) -> Figure:
    """Plot the return with and without planning against environment steps.

    Args:
        rows: `Learned.curve`.
        references: Constant returns by name, such as that of random actions.
        other_curves: The (steps, return) points of other agents, by name.
    """
    figure, (axes,) = create_panels(1, 1, 3.0)
    lines: dict[str, Artist] = {}
    for key, label, color in (
        ("return", "with planning", ACCENT),
        ("policy_return", "policy alone", FOREGROUND),
    ):
        if points := [(row["env_steps"], row[key]) for row in rows if key in row]:
            (lines[label],) = axes.plot(*np.transpose(points), color=color, marker="o", markersize=4)
    other_curves = other_curves or {}
    for name, color in get_method_colors(other_curves).items():
        (lines[name],) = axes.plot(
            *np.transpose(other_curves[name]), "s--", color=color, markersize=3, linewidth=1
        )
    for (name, value), style in zip((references or {}).items(), cycle((":", "-."))):
        lines[name] = axes.axhline(value, color=MUTED, linestyle=style, linewidth=1.2)
    axes.set_xlim(left=0)
    axes.set_xlabel("environment steps", color=FOREGROUND)
    axes.set_ylabel("return", color=FOREGROUND)
    add_legend(figure, lines)
    return disable_mathtext(figure)
