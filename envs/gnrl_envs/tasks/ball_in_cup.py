"""Swing a ball on a string up and into a cup."""

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec

CATCH_TOLERANCE = 0.025
"""The largest offset along x and z of a caught ball from the cup's center, in m."""
ABOVE_RIM = (0.0, 0.08)
"""The (x, z) offset from the cup's center to a point above its rim, in m."""
HANGING_DISTANCE = 0.45
"""The length scale of the distance penalty, in m."""


def _compute_ball_offset(robot: Robot, state: State) -> Tensor:
    """Return the [..., 2] offset in x and z of the ball from the cup's center."""
    frames = Frames(robot, state)
    return (frames.position("body", "ball") - frames.position("site", "target"))[..., ::2]


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the ball in the cup, and otherwise 0."""
    return tolerance(_compute_ball_offset(robot, state).abs().amax(-1), upper=CATCH_TOLERANCE)


def compute_smooth_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Penalize the distance to a point above the rim. The cup's center would attract the ball to its base."""
    offset = _compute_ball_offset(robot, state)
    in_cup = tolerance(offset.norm(dim=-1), upper=CATCH_TOLERANCE, margin=CATCH_TOLERANCE)
    return in_cup - soft_distance(offset - offset.new_tensor(ABOVE_RIM), CATCH_TOLERANCE) / HANGING_DISTANCE


CATCH = TaskSpec(compute_reward, compute_smooth_reward, repeat=2, lookahead=1.0)
