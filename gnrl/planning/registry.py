"""The planners that can be selected by name."""

from gnrl.planning.adam import AdamPlanner
from gnrl.planning.gradient import GradientPlanner
from gnrl.planning.hybrid import HybridPlanner
from gnrl.planning.icem import ICEM
from gnrl.planning.mppi import MPPI
from gnrl.planning.search import Planner

PLANNERS: dict[str, Planner] = {
    "adam": AdamPlanner(),
    "hybrid": HybridPlanner(),
    "guided": HybridPlanner(samples=24, elites=12, fresh=0),
    "gradient": GradientPlanner(),
    "quick": GradientPlanner(starts=8, survivors=2),
    "precise": GradientPlanner(starts=16, rounds=3, step_lengths=(0.002, 0.01, 0.05, 0.3)),
    "mppi": MPPI(),
    "icem": ICEM(),
}
"""Planner presets by name."""
DEFAULT_PLANNER = "adam"
"""The name of the planner that runs without a policy, unless another is selected."""


def get_planner(planner: str | Planner) -> Planner:
    """Look up a name in `PLANNERS`. A planner instance is returned unchanged.

    Raises:
        ValueError: If the name is unknown.
    """
    if not isinstance(planner, str):
        return planner
    if planner not in PLANNERS:
        raise ValueError(f"There is no planner {planner!r}. Choose from: {', '.join(PLANNERS)}.")
    return PLANNERS[planner]
