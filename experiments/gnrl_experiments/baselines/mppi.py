"""The pytorch-mppi library as a gnrl planner."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, override

import torch
from pytorch_mppi.mppi import KMPPI, MPPI, RBFKernel
from torch import Tensor

from gnrl.planning import Deadline, Objective, Plan, Planner
from gnrl.planning.objective import Actions

INVALID_VALUE = -1e9
"""Replaces the NaN value of a diverged rollout, which would spread to every weight."""


@dataclass
class PytorchMPPI(Planner):
    """Scores all of the library's samples in one call of the objective, as gnrl's planners do.

    The library keeps its own warm start, so an instance serves one episode of one environment.

    Attributes:
        samples: The rollouts per decision.
        noise: The standard deviation of the action noise.
        temperature: The softmax temperature, lambda.
        knots: The support points of KMPPI, whose noise is smooth in time, or None for plain MPPI.
    """

    samples: int = 64
    noise: float = 0.6
    temperature: float = 0.1
    knots: int | None = None
    _controller: Any = field(default=None, init=False)
    _objective: Objective | None = field(default=None, init=False)

    @override
    def __call__(
        self,
        objective: Objective,
        guess: Actions,
        generator: torch.Generator,
        deadline: Deadline | None = None,
    ) -> Plan:
        if self._controller is None:
            self._controller = self._make_controller(*guess.shape[1:])
        # The searches of one decision share their objective.
        is_new_decision = self._objective is not None and self._objective is not objective
        self._objective = objective
        self._controller.command(torch.zeros(1), shift_nominal_trajectory=is_new_decision)
        actions = self._controller.U[None].clamp(-1, 1)
        return Plan(actions, torch.zeros(1), torch.zeros(1, dtype=torch.long))

    def _compute_costs(self, states: Tensor, actions: Tensor) -> Tensor:
        assert self._objective is not None
        return -self._objective(actions)[0].nan_to_num(INVALID_VALUE)

    def _make_controller(self, horizon: int, action_count: int) -> Any:
        """Return a controller without dynamics or running costs, which the objective replaces."""
        make_controller = MPPI
        if self.knots is not None:
            make_controller = partial(
                KMPPI, num_support_pts=self.knots, kernel=RBFKernel(horizon / self.knots)
            )
        return make_controller(
            lambda state, action: state,
            lambda state, action: state.new_zeros(len(state)),
            1,
            self.noise**2 * torch.eye(action_count),
            num_samples=self.samples,
            horizon=horizon,
            terminal_state_cost=self._compute_costs,
            lambda_=self.temperature,
            u_min=-torch.ones(action_count),
            u_max=torch.ones(action_count),
            U_init=torch.zeros(horizon, action_count),
        )
