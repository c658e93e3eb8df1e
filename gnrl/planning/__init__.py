"""Trajectory optimizers over a black-box objective. They import no model, policy or robot.

To add a planner, subclass `Planner` in a module of its own and list it in `registry.PLANNERS`.
"""

from gnrl.planning.adam import AdamPlanner
from gnrl.planning.deadline import Deadline
from gnrl.planning.gradient import GradientPlanner
from gnrl.planning.hybrid import HybridPlanner
from gnrl.planning.icem import ICEM
from gnrl.planning.mppi import MPPI
from gnrl.planning.objective import Objective
from gnrl.planning.registry import DEFAULT_PLANNER, PLANNERS, get_planner
from gnrl.planning.search import Plan, Planner, Search

__all__ = [
    "DEFAULT_PLANNER",
    "ICEM",
    "MPPI",
    "PLANNERS",
    "AdamPlanner",
    "Deadline",
    "GradientPlanner",
    "HybridPlanner",
    "Objective",
    "Plan",
    "Planner",
    "Search",
    "get_planner",
]
