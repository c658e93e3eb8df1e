"""The planner base class, and the search that keeps the best finite plan within a deadline."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.planning.deadline import Deadline, DeadlineExceededError
from gnrl.planning.objective import Actions, Candidates, Objective, Values

PlanStatus = Literal["complete", "cut short", "invalid"]
DEFAULT_BATCH_SIZE = 64
"""The candidates per pass that are assumed for a planner that does not override `batch`."""


@dataclass(frozen=True)
class Plan:
    """The best action sequence of each environment.

    Attributes:
        actions: The sequences, in [-1, 1].
        value: Their predicted values. Where no candidate was finite, minus infinity with the initial guess.
        rejected_count: The number of candidates whose value was not finite.
        cut_short: Whether the deadline ended the search.
    """

    actions: Actions
    value: Float[Tensor, " env"]
    rejected_count: Int[Tensor, " env"]
    cut_short: bool = False

    @classmethod
    def from_guess(cls, guess: Actions) -> Plan:
        """Return an unevaluated plan, which any finite candidate replaces."""
        value = guess.new_full(guess.shape[:1], -torch.inf)
        return cls(guess, value, torch.zeros_like(value, dtype=torch.long))

    @property
    def status(self) -> list[PlanStatus]:
        """The status for each environment. An invalid plan must not be executed."""
        valid_status: PlanStatus = "cut short" if self.cut_short else "complete"
        return [valid_status if is_valid else "invalid" for is_valid in self.value.isfinite().tolist()]

    def keep_best(self, candidates: Candidates, values: Values) -> Plan:
        """Return, for each environment, the best of this plan and the finite `candidates`."""
        best_value, best_index = _mask_non_finite(values).max(1)
        best_actions = candidates[torch.arange(len(best_index)), best_index]
        is_better = best_value > self.value
        return Plan(
            torch.where(is_better[:, None, None], best_actions, self.actions),
            torch.where(is_better, best_value, self.value),
            self.rejected_count + (~values.isfinite()).sum(1),
        )


class Search:
    """Evaluates an objective for one decision, and keeps the best candidate in `plan`.

    Args:
        objective: The function to maximize.
        guess: The actions of `plan` until a candidate has a finite value.
        deadline: The time limit. A pass that would exceed it raises `DeadlineExceededError`.
    """

    def __init__(self, objective: Objective, guess: Actions, deadline: Deadline) -> None:
        self.objective = objective
        self.deadline = deadline
        self.plan = Plan.from_guess(guess)
        self.pass_count = 0

    def evaluate(self, candidates: Candidates) -> Values:
        """Return the values of `candidates`, with minus infinity for non-finite ones."""
        with self.deadline.time_pass(candidates.shape, self.pass_count == 0), torch.no_grad():
            values = self.objective(candidates)
        return self._record_pass(candidates, values)

    def compute_value_and_grad(self, candidates: Candidates) -> tuple[Values, Candidates]:
        """Return the values as `evaluate` does, and their gradients with non-finite entries set to zero.

        Raises:
            ValueError: If the objective has no gradient.
        """
        kind = (candidates.shape, "gradients")
        with self.deadline.time_pass(kind, self.pass_count == 0), torch.enable_grad():
            inputs = candidates.clone().requires_grad_()
            values = self.objective(inputs)
            if not values.requires_grad:
                raise ValueError(
                    "The reward has no gradient. Give the task a smooth_reward, or plan with MPPI."
                )
            (gradients,) = torch.autograd.grad(values.sum(), inputs)
        return self._record_pass(candidates, values.detach()), gradients.nan_to_num(0, 0, 0)

    def _record_pass(self, candidates: Candidates, values: Values) -> Values:
        self.plan = self.plan.keep_best(candidates, values)
        self.pass_count += 1
        return _mask_non_finite(values)


class Planner:
    """Base class of trajectory optimizers. A subclass implements `explore`."""

    @property
    def needs_gradients(self) -> bool:
        """Whether the objective must be differentiable."""
        return False

    @property
    def batch(self) -> int:
        """The candidates per environment in a typical pass, which sets the chunk size of a kernel."""
        return DEFAULT_BATCH_SIZE

    @property
    def pass_count(self) -> int:
        """The objective evaluations per search, which decide whether compilation pays off."""
        return 1

    def explore(self, search: Search, guess: Actions, generator: torch.Generator) -> None:
        """Evaluate candidates in [-1, 1] through `search`, which keeps the best one.

        Args:
            search: Gives access to the objective.
            guess: The warm start.
            generator: The CPU generator for all noise.
        """
        raise NotImplementedError

    def __call__(
        self,
        objective: Objective,
        guess: Actions,
        generator: torch.Generator,
        deadline: Deadline | None = None,
    ) -> Plan:
        """Maximize `objective`.

        Args:
            objective: Maps [env, plan, time, action] candidates to [env, plan] values.
            guess: The warm start, in [-1, 1].
            generator: The CPU generator for all noise.
            deadline: A started time limit, or None for no limit.

        Returns:
            The best candidate that was evaluated for each environment.

        Raises:
            ValueError: If the planner needs gradients and `objective` has none.
        """
        search = Search(objective, guess, deadline or Deadline(math.inf))
        try:
            self.explore(search, guess, generator)
        except DeadlineExceededError:
            return replace(search.plan, cut_short=True)
        return search.plan


def _mask_non_finite(values: Values) -> Values:
    return values.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
