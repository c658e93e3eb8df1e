"""The messages between the control loop and the background planner."""

from dataclasses import dataclass

import numpy as np

from gnrl_agents.feedback import FeedbackPlan


@dataclass(frozen=True)
class Measurement:
    """The observation at the start of a model step.

    Attributes:
        epoch: Increases whenever the control loop discards its plans. Plans of other epochs are ignored.
        step: Model steps since the start of the episode.
        observation: The plant's observation.
        previous_action: The [action] that led to it.
        timestamp: When the control loop received it, by a clock that both processes share.
        is_reset: Whether it starts an episode. The plant then waits for the plan.
    """

    epoch: int
    step: int
    observation: dict[str, np.ndarray]
    previous_action: np.ndarray
    timestamp: float
    is_reset: bool = False


@dataclass(frozen=True, eq=False)
class ScheduledPlan:
    """The result of a search.

    Attributes:
        epoch: That of the measurement from which it was planned.
        start_step: The model step of its first action.
        due_step: The model step by which the next plan should replace it.
        plan: The control law.
    """

    epoch: int
    start_step: int
    due_step: int
    plan: FeedbackPlan


@dataclass(frozen=True)
class PlannerFailure:
    """A search that gave no plan, with its epoch and an error message that names the cause."""

    epoch: int
    message: str


def find_active_plan(plans: list[ScheduledPlan], step: int) -> ScheduledPlan | None:
    """Return the last of `plans` that has an action for the model step `step`, or None."""
    return next(
        (each for each in reversed(plans) if 0 <= step - each.start_step < len(each.plan.actions)), None
    )
