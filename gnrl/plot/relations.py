"""Inferred relations, as a matrix and on the robot's tree."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from gnrl.models.force.identification.relations import Relations, get_type_name
from gnrl.plot.graph import compute_arc, configure_tree_axes, draw_bodies, draw_joints
from gnrl.plot.layout import compute_layout
from gnrl.plot.style import (
    ACCENT,
    BACKGROUND,
    FAINT,
    FIGURE_WIDTH,
    FOREGROUND,
    HIGHLIGHT,
    SPARE_COLORS,
    add_legend,
    disable_mathtext,
)

TYPE_COLORS = (HIGHLIGHT, "#14967f", "#a855b5", *SPARE_COLORS)
"""Colors of the nonzero relation types."""
MIN_ANNOTATED_PROBABILITY = 0.1
"""Matrix cells below this probability show no number."""
MAX_ANNOTATED_BODIES = 16
"""The matrix of a robot with more bodies shows no numbers."""
MAX_DRAWN_RELATIONS = 24
"""Maximum number of relations drawn on the tree."""
CELL_INCHES = 0.36
"""Side of a matrix cell."""
LABEL_INCHES = 1.3
"""Space for the body names beside the matrix."""
ARC_INCHES = 0.75
"""Maximum height of a relation's arc."""


def relations(result: Relations) -> Figure:
    """Plot the result of `find_relations`: each pair's mean probability, as a matrix and on the tree."""
    topology = result.robot.topology
    positions = compute_layout(topology)
    width, height = np.ptp(list(positions.values()), axis=0) + np.array([1.1, 2 * ARC_INCHES + 0.4])
    matrix_inches = min(CELL_INCHES * len(topology.bodies), 8) + LABEL_INCHES
    figure = Figure(
        (max(width, matrix_inches, FIGURE_WIDTH), height + matrix_inches + 0.5),
        facecolor=BACKGROUND,
        layout="constrained",
    )
    matrix_axes, tree_axes = figure.subplots(2, height_ratios=[matrix_inches, height])
    _draw_matrix(matrix_axes, result.matrix(), topology.bodies)
    configure_tree_axes(tree_axes, positions, height)
    entries: dict[str, Artist] = draw_joints(tree_axes, result.robot, positions)
    mean_probabilities = result.probabilities.mean(0)[:, 1:]
    for flat_index in np.argsort(-mean_probabilities, axis=None)[:MAX_DRAWN_RELATIONS]:
        pair, type_index = np.unravel_index(flat_index, mean_probabilities.shape)
        if not (result.types[:, pair] == type_index + 1).any():
            continue
        probability = float(mean_probabilities[pair, type_index])
        start, end = (positions[body] for body in result.pairs[pair])
        # An arc to a lower row passes below the bodies in between.
        side = -1 if end[1] < start[1] else (-1) ** type_index
        bulge = side * min(0.2 + 0.12 * float(np.linalg.norm(end - start)), ARC_INCHES)
        (line,) = tree_axes.plot(
            *compute_arc(start, end, bulge).T,
            clip_on=False,
            color=TYPE_COLORS[type_index],
            linewidth=1 + 2 * probability,
            alpha=0.3 + 0.7 * probability,
        )
        entries.setdefault(f"hidden {get_type_name(int(type_index) + 1)}", line)
    draw_bodies(tree_axes, topology, positions)
    add_legend(figure, entries)
    return disable_mathtext(figure)


def _draw_matrix(axes: Axes, matrix: np.ndarray, names: tuple[str, ...]) -> None:
    axes.imshow(matrix, LinearSegmentedColormap.from_list("confidence", [FAINT, ACCENT]), vmin=0, vmax=1)
    is_annotated = len(names) <= MAX_ANNOTATED_BODIES
    font_size = 9 if is_annotated else min(7, 450 / len(names))
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(length=0, labelcolor=FOREGROUND, labelsize=font_size)
    axes.spines[:].set_visible(False)
    axes.set_title("Probability of a hidden relation", fontsize=10, color=FOREGROUND)
    if not is_annotated:
        return
    for row, column in np.argwhere(matrix >= MIN_ANNOTATED_PROBABILITY).tolist():
        probability = matrix[row, column]
        color = BACKGROUND if probability > 0.6 else FOREGROUND
        axes.text(column, row, f"{probability:.2f}", ha="center", va="center", size=8, c=color)
