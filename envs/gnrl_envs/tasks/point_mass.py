"""Push a puck onto a small target. In `hard`, each reset turns the directions of the two motors."""

from dataclasses import replace

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import gentleness, soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, get_target_radius, read_target_geom

ARENA_RADIUS = 0.3
"""The length scale of the distance penalty, in m."""


def _compute_offset_and_radius(robot: Robot, state: State, params: Params) -> tuple[Tensor, Tensor]:
    position = Frames(robot, state).position("geom", "pointmass")
    return compute_target_offset(position, params), get_target_radius(params, position)


def _score_distance_and_action(offset: Tensor, radius: Tensor, action: Tensor) -> Tensor:
    return tolerance(offset.norm(dim=-1), upper=radius, margin=radius) * gentleness(action)


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the product of scores for the mass in the target and for small actions."""
    return _score_distance_and_action(*_compute_offset_and_radius(robot, state, params), action)


def compute_smooth_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Add a penalty on the distance to the target."""
    offset, radius = _compute_offset_and_radius(robot, state, params)
    return _score_distance_and_action(offset, radius, action) - soft_distance(offset, radius) / ARENA_RADIUS


EASY = TaskSpec(compute_reward, compute_smooth_reward, repeat=2, lookahead=0.8, params=read_target_geom)
HARD = replace(EASY, varies=("gear",))
