"""The planner state that MPC keeps for each environment between decisions."""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.planning.search import PlanStatus
from gnrl.task_state import TaskState
from gnrl_agents.feedback import FeedbackPlan


@dataclass(frozen=True)
class PlannerState:
    """One environment's latest plan.

    Attributes:
        task_state: The state that `moves` starts from, as a batch of one.
        moves: The remaining plan: actions, increments of gradual servos, or offsets from a policy's output.
        value: The return that the latest search predicted, under the planning reward.
        status: The outcome of the latest search.
        rejected_count: The candidates so far in this episode whose predicted value was not finite.
        feedback_plan: The control law until the next search, or None to execute `moves`.
        plan_step: Model steps since the latest search.
    """

    task_state: TaskState
    moves: Float[Tensor, "time action"]
    value: float = -math.inf
    status: PlanStatus = "invalid"
    rejected_count: int = 0
    feedback_plan: FeedbackPlan | None = None
    plan_step: int = 0

    @classmethod
    def create_initial(cls, task_state: TaskState, horizon: int) -> PlannerState:
        """Return the state at the start of an episode: an invalid plan of `horizon` zero moves."""
        action = task_state.previous_action
        return cls(task_state, action.new_zeros(horizon, action.shape[1]))

    def shift_plan(self, task_state: TaskState, elapsed_steps: int, repeat_last: bool) -> PlannerState:
        """Drop the executed moves and pad the plan to its former length.

        Args:
            task_state: The current state, as a batch of one.
            elapsed_steps: Model steps since `self.task_state`.
            repeat_last: Whether to pad with the last move instead of zeros.
        """
        padding = repeat_last * self.moves[-1:].expand(elapsed_steps, -1)
        moves = torch.cat([self.moves[elapsed_steps:], padding])
        plan_step = self.plan_step + elapsed_steps
        return replace(self, task_state=task_state, moves=moves[: len(self.moves)], plan_step=plan_step)
