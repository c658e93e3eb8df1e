"""Figures and animations of robots, data and results. None needs a display, OpenGL or a simulator."""

from gnrl.plot.animation import animate, animate_discs
from gnrl.plot.comparison import comparison
from gnrl.plot.curves import error_curves, learning_curves, loss_curves, return_curves
from gnrl.plot.graph import robot_graph
from gnrl.plot.histograms import coverage
from gnrl.plot.predictions import joint_predictions
from gnrl.plot.relations import relations
from gnrl.plot.saving import save
from gnrl.plot.seeds import seed_curves
from gnrl.plot.tracks import track_relations

__all__ = [
    "animate",
    "animate_discs",
    "comparison",
    "coverage",
    "error_curves",
    "joint_predictions",
    "learning_curves",
    "loss_curves",
    "relations",
    "return_curves",
    "robot_graph",
    "save",
    "seed_curves",
    "track_relations",
]
