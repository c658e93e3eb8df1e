"""Touch a target with the finger of a planar arm."""

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, get_target_radius, read_target_geom

FINGER_RADIUS = 0.01
"""In m."""
ARM_LENGTH = 0.24
"""The length scale of the distance penalty, in m."""


def _compute_finger_offset(robot: Robot, state: State, params: Params) -> Tensor:
    finger = Frames(robot, state).position("geom", "finger")
    return compute_target_offset(finger, params)[..., :2]


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the finger touching the target, and otherwise 0."""
    distance = _compute_finger_offset(robot, state, params).norm(dim=-1)
    return tolerance(distance, upper=get_target_radius(params, distance) + FINGER_RADIUS)


def compute_smooth_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 minus the scaled distance from finger to target."""
    return 1 - soft_distance(_compute_finger_offset(robot, state, params), FINGER_RADIUS) / ARM_LENGTH


REACH = TaskSpec(compute_reward, compute_smooth_reward, repeat=2, lookahead=0.4, params=read_target_geom)
