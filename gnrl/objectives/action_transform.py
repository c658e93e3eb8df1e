"""The transform from the moves that a planner or a policy outputs to the robot's actions."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.robot import Robot
from gnrl.robot.servos import convert_actions_to_moves, convert_moves_to_actions

ActionSequence = Float[Tensor, "batch time action"]


@dataclass(frozen=True)
class ActionTransform:
    """Integrates servo increments and applies a rate limit. Moves and actions are in [-1, 1].

    Attributes:
        robot: The controlled robot.
        dt: Seconds per step.
        gradual: Whether a position servo's move is an increment of its target. Any other move is the action.
        max_rate: The maximum change of an action per second, or None for no limit.

    Raises:
        ValueError: If `max_rate` is not positive.
    """

    robot: Robot
    dt: float
    gradual: bool = False
    max_rate: float | None = None

    def __post_init__(self) -> None:
        if self.max_rate is not None and not self.max_rate > 0:
            raise ValueError(f"max_rate must be above 0, not {self.max_rate}. For no limit, leave it out.")

    def __call__(
        self, previous_action: Float[Tensor, "batch action"], moves: ActionSequence
    ) -> ActionSequence:
        """Return the actions that result from applying `moves` after `previous_action`."""
        if self.max_rate is None:
            return self._integrate_moves(previous_action, moves)
        actions = []
        for move in moves.split(1, 1):
            target_action = self._integrate_moves(previous_action, move)[:, 0]
            previous_action = self.limit_rate(previous_action, target_action)
            actions.append(previous_action)
        return torch.stack(actions, 1)

    def limit_rate(self, previous_action: Tensor, target_action: Tensor) -> Tensor:
        """Clip the [batch, action] `target_action` to within one step's change of `previous_action`."""
        if self.max_rate is None:
            return target_action
        max_change = self.max_rate * self.dt
        return target_action.clamp(previous_action - max_change, previous_action + max_change)

    def to_moves(self, previous_actions: ActionSequence, actions: ActionSequence) -> ActionSequence:
        """Return the moves that lead from each of `previous_actions` to the matching one of `actions`."""
        if not self.gradual:
            return actions
        return convert_actions_to_moves(self.robot, self.dt, previous_actions, actions)

    def _integrate_moves(self, previous_action: Tensor, moves: ActionSequence) -> ActionSequence:
        if not self.gradual:
            return moves
        return convert_moves_to_actions(self.robot, self.dt, previous_action, moves)
