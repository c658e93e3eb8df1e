"""Open-loop predictions of each joint, drawn over a log."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from gnrl.data import Episodes, Windows
from gnrl.models import Model
from gnrl.plot.style import FOREGROUND, LIGHT, add_legend, create_panels, disable_mathtext, get_method_colors
from gnrl.training.evaluation import predict_windows

MAX_EPISODE_COUNT = 4
"""The number of episodes that are drawn side by side."""
MAX_STEP_COUNT = 1000
"""The limit on the steps of each episode."""
HISTORY_FRACTION = 0.1
"""The first part of each episode, which the models observe."""


def joint_predictions(models: Mapping[str, Model], episodes: Episodes) -> Figure:
    """Plot each hinge's and slide's logged position, and each model's open-loop prediction of it.

    Args:
        models: The models by name.
        episodes: The log. Up to four evenly spaced episodes are drawn one after the other, and each
            prediction starts after a tenth of its episode.

    Raises:
        ValueError: If the robot has no hinge or slide.
    """
    topology = episodes.robot.topology
    dofs = [dof for dof, kind in enumerate(topology.dof_kind) if kind != "ball"]
    if not dofs:
        raise ValueError(f"{episodes.robot.name} has no hinge or slide to plot.")
    step_count = min(int(np.sort(episodes.lengths)[len(episodes) // 2]), MAX_STEP_COUNT)
    history_steps = int(HISTORY_FRACTION * step_count)
    candidates = np.flatnonzero(episodes.lengths >= step_count)
    indices = np.unique(candidates[np.linspace(0, len(candidates) - 1, MAX_EPISODE_COUNT).astype(int)])
    starts = np.full(len(indices), history_steps)
    logged = Windows(episodes, step_count).get_at(indices, 0 * starts).states.qpos.numpy()
    windows = Windows(episodes, step_count - history_steps)
    predictions = {
        name: predict_windows(model, windows, indices, starts)[0].qpos.numpy()
        for name, model in models.items()
    }
    # [step, episode], so that matplotlib draws one line for each episode.
    times = episodes.dt * np.arange(logged[..., 0].size).reshape(len(indices), -1).T
    column_count = 1 if len(dofs) < 4 else 2
    figure, grid = create_panels(len(dofs), column_count, 1.5)
    lines: dict[str, Artist] = {}
    for axes, dof in zip(grid, dofs, strict=True):
        column = topology.dof_qpos[dof]
        unit, scale = ("m", 1.0) if topology.dof_kind[dof] == "slide" else ("°", 180 / np.pi)
        lines["log"] = axes.plot(
            times, scale * logged[..., column].T, color=FOREGROUND, linewidth=2.4, alpha=0.35
        )[0]
        # The log sets the range, so that a diverged prediction does not flatten it.
        axes.margins(0, 0.2)
        axes.set_ylim(axes.get_ylim())
        for name, color in get_method_colors(predictions).items():
            values = scale * predictions[name][..., column].T
            lines[name] = axes.plot(times[history_steps + 1 :], values, color=color, linewidth=0.9)[0]
        for start_time in times[0, 1:]:
            axes.axvline(start_time, color=LIGHT, linewidth=0.8)
        title = f"{topology.joints[topology.dof_joint[dof]]} ({unit})"
        axes.set_title(title, loc="left", color=FOREGROUND, fontsize=9.5)
    for axes in grid[-column_count:]:
        axes.set_xlabel("seconds", color=FOREGROUND)
    add_legend(figure, lines)
    return disable_mathtext(figure)
