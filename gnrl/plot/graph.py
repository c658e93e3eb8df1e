"""A diagram of a robot's graph: bodies are nodes, and joints, couplings and contacts are edges."""

import textwrap
from collections.abc import Container

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gnrl.plot.animation.geometry import get_thruster_bodies
from gnrl.plot.layout import ROW_INCHES, compute_layout
from gnrl.plot.style import (
    ACCENT,
    ACCENT_LIGHT,
    BACKGROUND,
    FAINT,
    FIGURE_WIDTH,
    FOREGROUND,
    LIGHT,
    MUTED,
    add_legend,
    disable_mathtext,
)
from gnrl.robot import WORLD, Robot, Topology

NAME_WIDTH = 11
"""Characters per line of a body's label."""
MAX_CONTACT_LINES = 24
"""With more contact pairs than this, the bodies are outlined instead of connected by lines."""
COUPLING_COLORS = {"tendon": "#14967f", "equality": "#a855b5"}
"""Line color by coupling kind."""
JOINT_MARKERS = {"hinge": "o", "slide": "s", "ball": "D"}
"""Matplotlib marker by joint kind."""


def robot_graph(robot: Robot) -> Figure:
    """Draw the kinematic tree of `robot`, with its actuated joints, couplings and possible contacts."""
    topology = robot.topology
    positions = compute_layout(topology)
    width, height = np.ptp(list(positions.values()), axis=0) + np.array([1.1, 1.1])
    figure = Figure((max(width, FIGURE_WIDTH), height + 0.65), facecolor=BACKGROUND, layout="constrained")
    axes = figure.add_subplot()
    configure_tree_axes(axes, positions, height)

    entries = draw_joints(axes, robot, positions) | _draw_couplings(axes, topology, positions)
    contacts = _get_contact_pairs(topology)
    thruster_bodies = get_thruster_bodies(robot)
    outlined: set[int] = set()
    if thruster_bodies:
        entries["thrusters"] = Patch(facecolor=ACCENT_LIGHT, edgecolor=LIGHT)
    if len(contacts) > MAX_CONTACT_LINES:
        outlined = {body for pair in contacts for body in pair}
        entries[f"can touch ({len(contacts):,} pairs)"] = Patch(
            facecolor=FAINT, edgecolor=MUTED, linestyle="--"
        )
    elif contacts:
        entries["possible contact"] = _draw_contacts(axes, contacts, positions)
    add_legend(figure, entries)
    draw_bodies(axes, topology, positions, thruster_bodies, outlined)
    return disable_mathtext(figure)


def configure_tree_axes(axes: Axes, positions: dict[int, np.ndarray], height: float) -> None:
    """Center `axes`, which is `height` inches high, on `positions`, at about one inch per unit."""
    points = np.array(list(positions.values()))
    width = axes.figure.bbox.width / axes.figure.dpi
    center = (points.min(0) + points.max(0)) / 2
    axes.set_axis_off()
    axes.set_xlim(center[0] - width / 2, center[0] + width / 2)
    axes.set_ylim(center[1] - height / 2, center[1] + height / 2)


def draw_bodies(
    axes: Axes,
    topology: Topology,
    positions: dict[int, np.ndarray],
    tinted: Container[int] = (),
    outlined: Container[int] = (),
) -> None:
    """Draw a labeled box at each of `positions`: blue if in `tinted`, and dashed if in `outlined`."""
    for body, (x, y) in positions.items():
        name = "world" if body == WORLD else topology.bodies[body]
        fill = FOREGROUND if body == WORLD else FAINT
        text_color = BACKGROUND if body == WORLD else FOREGROUND
        box = {
            "boxstyle": "round,pad=0.45,rounding_size=0.8",
            "facecolor": ACCENT_LIGHT if body in tinted else fill,
        }
        box |= {"edgecolor": MUTED, "linestyle": "--"} if body in outlined else {"edgecolor": LIGHT}
        axes.text(
            x, y, wrap_label(name), ha="center", va="center", fontsize=9, color=text_color, bbox=box, zorder=4
        )


def draw_joints(axes: Axes, robot: Robot, positions: dict[int, np.ndarray]) -> dict[str, Artist]:
    """Draw a line for each joint, with a marker for its kind, and return the legend entries."""
    topology = robot.topology
    actuated_joints = {topology.dof_joint[dof] for dof in robot.gear.nonzero()[:, -1].tolist()}
    lines: dict[str, Artist] = {}
    markers: dict[str, Artist] = {}
    for joint, (kind, body) in enumerate(zip(topology.joint_kind, topology.joint_body, strict=True)):
        lane = joint - topology.joint_body.index(body) - (topology.joint_body.count(body) - 1) / 2
        curve = _compute_joint_curve(positions[topology.body_parent[body]], positions[body], lane)
        is_actuated = joint in actuated_joints
        name = "actuated" if is_actuated else "passive"
        color = ACCENT if is_actuated else MUTED
        width = 2.6 if is_actuated else 1.3
        (lines[name],) = axes.plot(*curve.T, color=color, linewidth=width)
        axes.plot(
            *curve[len(curve) // 2], JOINT_MARKERS[kind], color=color, mfc=BACKGROUND, mew=1.5, zorder=3
        )
        markers[kind] = Line2D(
            [], [], marker=JOINT_MARKERS[kind], linestyle="", color=FOREGROUND, markerfacecolor=BACKGROUND
        )
    return dict(sorted(lines.items())) | markers


def _draw_couplings(axes: Axes, topology: Topology, positions: dict[int, np.ndarray]) -> dict[str, Artist]:
    """Draw each coupling kind between two bodies, curved to its own side, and return the legend entries."""
    lines: dict[str, Artist] = {}
    pairs = (tuple(sorted(pair)) for pair in topology.coupling_bodies)
    for kind, (first, second) in sorted(set(zip(topology.coupling_kind, pairs, strict=True))):
        side = 1 if kind == "tendon" else -1
        if first == second:
            curve = _compute_self_loop(positions[first], side)
        else:
            curve = compute_arc(positions[first], positions[second], 0.4 * side)
        (lines[kind],) = axes.plot(*curve.T, color=COUPLING_COLORS[kind], linewidth=1.6, clip_on=False)
    return lines


def _get_contact_pairs(topology: Topology) -> list[tuple[int, ...]]:
    return sorted({tuple(sorted(topology.geom_body[geom] for geom in pair)) for pair in topology.geom_pairs})


def _draw_contacts(axes: Axes, pairs: list[tuple[int, ...]], positions: dict[int, np.ndarray]) -> Artist:
    """Draw a dashed arc for each of `pairs`, curved away from the middle to avoid the joints."""
    curves = []
    for first, second in pairs:
        start = positions[first]
        end = positions[second]
        side = 1 if start[1] + end[1] > 2 * positions[WORLD][1] else -1
        curves.append(compute_arc(start, end, side * min(0.3 + 0.05 * abs(end[0] - start[0]), 0.5)))
    lines = LineCollection(curves, colors=LIGHT, linewidths=1, linestyles="--", zorder=1, clip_on=False)
    axes.add_collection(lines, autolim=False)
    return lines


def _compute_joint_curve(start: np.ndarray, end: np.ndarray, lane: float) -> np.ndarray:
    """Return a joint's curve, offset by `lane`. A curve to a distant row stays between the columns."""
    dx, dy = end - start
    fraction = np.linspace(0, 1, 25)
    if not dx or abs(dy) <= 1.01 * ROW_INCHES:
        return compute_arc(start, end, 0.15 * lane)
    x_fraction = (1 + (2 * fraction - 1) ** 5) / 2 + 0.12 * lane * np.sin(np.pi * fraction)
    return start + np.column_stack([dx * x_fraction, dy * (1 - np.cos(np.pi * fraction)) / 2])


def _compute_self_loop(center: np.ndarray, side: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 25)
    return center + 0.2 * np.column_stack([np.sin(angles), side * (1 - np.cos(angles))])


def compute_arc(start: np.ndarray, end: np.ndarray, bulge: float) -> np.ndarray:
    """Return `[point, 2]` on a parabola from `start` to `end`, whose middle is `bulge` to the left."""
    fraction = np.linspace(0, 1, 25)[:, None]
    offset = end - start
    normal = np.array([-offset[1], offset[0]]) / np.linalg.norm(offset)
    return start + fraction * offset + 4 * fraction * (1 - fraction) * bulge * normal


def wrap_label(name: str) -> str:
    """Wrap `name` to at most three lines, at underscores where possible."""
    lines = []
    start = 0
    # textwrap breaks at hyphens but not at underscores, so wrap a copy and slice the original.
    for line in textwrap.wrap(name.replace("_", "-"), NAME_WIDTH, drop_whitespace=False, expand_tabs=False):
        lines.append(name[start : start + len(line)])
        start += len(line)
    return "\n".join(lines if len(lines) <= 3 else [lines[0], "…", lines[-1]])
