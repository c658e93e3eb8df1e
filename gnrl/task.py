"""Tasks: rewards and termination conditions as torch functions of states."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from gnrl.robot.state import State

Params = Mapping[str, Tensor]
"""Task parameters by name, such as a target position."""
Reward = Callable[[State, Tensor, State, Params, Tensor], Tensor]
"""(before, action, after, params, time) -> the reward of one control step.

States, action, parameters and time share their leading axes, and the result has just those axes.
`time` is the seconds from the start of the episode to `after`.
"""


@dataclass(frozen=True)
class Task:
    """A control objective and its planning defaults.

    Attributes:
        name: The task's name.
        reward: The true reward, which every reported return uses.
        smooth_reward: A shaped reward that planners maximize instead, for a true reward with flat regions.
        terminated: Maps a state and parameters to [*batch] termination flags. Truncation is not termination.
        params: A value for each parameter, with no batch axis. Observations carry the current values.
        repeat: The recommended number of control steps for which an action is held.
        lookahead: The recommended planning horizon in seconds.
        gradual: Whether plans move position servos' targets in increments, as stiff servos require.
    """

    name: str
    reward: Reward
    smooth_reward: Reward | None = None
    terminated: Callable[[State, Params], Tensor] | None = None
    params: Params = field(default_factory=dict)
    repeat: int = 1
    lookahead: float = 0.5
    gradual: bool = False

    @property
    def planning_reward(self) -> Reward:
        """The reward that planners maximize: `smooth_reward` if there is one, and else `reward`."""
        return self.smooth_reward or self.reward
