"""Histograms of the joint positions and velocities in a data set."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from gnrl.data import Episodes
from gnrl.plot.style import (
    ACCENT,
    ACCENT_LIGHT,
    FOREGROUND,
    HIGHLIGHT,
    MUTED,
    add_legend,
    create_panels,
    disable_mathtext,
)

MAX_DOFS = 12
"""Maximum number of degrees of freedom in one figure."""
BIN_COUNT = 40
"""Bins per histogram."""
UNITS = {"hinge": ("rad", "rad/s"), "slide": ("m", "m/s"), "ball": ("quaternion", "rad/s")}
"""Units of position and velocity, by joint kind."""


def coverage(episodes: Episodes) -> Figure:
    """Plot position and velocity histograms for up to `MAX_DOFS` evenly spaced degrees of freedom."""
    robot = episodes.robot
    topology = robot.topology
    dofs = np.linspace(0, topology.nv - 1, min(topology.nv, MAX_DOFS)).round().astype(int).tolist()
    figure, grid = create_panels(2 * len(dofs), 4 if len(dofs) > 3 else 2, 1.3)
    for dof, position_axes, velocity_axes in zip(dofs, grid[::2], grid[1::2], strict=True):
        joint = topology.dof_joint[dof]
        kind = topology.dof_kind[dof]
        name = topology.joints[joint]
        limits = robot.limits[dof].numpy(force=True)
        if kind == "ball":
            # A ball joint's limit bounds the rotation angle, not a single component.
            name = f"{name} {'xyz'[dof - topology.dof_joint.index(joint)]}"
            limits = limits[:0]
        _draw_histogram(position_axes, episodes.qpos[:, topology.dof_qpos[dof]], ACCENT, UNITS[kind][0])
        _draw_histogram(velocity_axes, episodes.qvel[:, dof], ACCENT_LIGHT, UNITS[kind][1])
        for limit in limits[np.isfinite(limits)]:
            position_axes.axvline(limit, color=HIGHLIGHT, linewidth=1.4)
        position_axes.set_title(name, loc="left", color=FOREGROUND, fontsize=9.5, fontweight="bold")
    title = f"{episodes.task}: {len(episodes.qpos):,} states"
    if len(dofs) < topology.nv:
        title += f", {len(dofs)} of {topology.nv} degrees of freedom"
    figure.suptitle(title, color=FOREGROUND, fontsize=11)
    figure.set_size_inches(7.5, figure.get_figheight() + 0.4)
    entries = {
        "position": Patch(color=ACCENT),
        "velocity": Patch(color=ACCENT_LIGHT),
        "limit": Line2D([], [], color=HIGHLIGHT),
    }
    add_legend(figure, entries)
    return disable_mathtext(figure)


def _draw_histogram(axes: Axes, values: np.ndarray, color: str, unit: str) -> None:
    axes.stairs(*np.histogram(values.astype(float), BIN_COUNT), fill=True, color=color)
    axes.set_xlabel(unit, color=MUTED, fontsize=8.5, labelpad=1)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
