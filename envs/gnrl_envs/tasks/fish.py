"""Turn upright in water, or swim until the mouth is in a target."""

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, get_target_radius, read_target_geom

MOUTH_RADIUS = 0.005
"""In m."""
TANK_RADIUS = 0.4
"""The length scale of the distance penalty, in m."""


def _score_upright(frames: Frames) -> Tensor:
    return (1 + frames.rotation("body", "torso")[..., 2, 2]) / 2


def _compute_mouth_offset(frames: Frames, params: Params) -> Tensor:
    return compute_target_offset(frames.position("geom", "mouth"), params)


def _score_swim(frames: Frames, offset: Tensor, params: Params) -> Tensor:
    radius = get_target_radius(params, offset) + MOUTH_RADIUS
    return (7 * tolerance(offset.norm(dim=-1), upper=radius, margin=2 * radius) + _score_upright(frames)) / 8


def compute_upright_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the torso upright, with a Gaussian falloff."""
    return tolerance(_score_upright(Frames(robot, state)), 1.0, 1.0, margin=0.5)


def compute_smooth_upright_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the cosine of the torso's tilt, mapped to [0, 1]."""
    return _score_upright(Frames(robot, state))


def compute_swim_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the weighted mean of scores for the mouth in the target (7/8) and an upright torso (1/8)."""
    frames = Frames(robot, state)
    return _score_swim(frames, _compute_mouth_offset(frames, params), params)


def compute_smooth_swim_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Add a penalty on the distance from mouth to target."""
    frames = Frames(robot, state)
    offset = _compute_mouth_offset(frames, params)
    return _score_swim(frames, offset, params) - soft_distance(offset, MOUTH_RADIUS) / TANK_RADIUS


UPRIGHT = TaskSpec(compute_upright_reward, compute_smooth_upright_reward, repeat=2, lookahead=1.2)
SWIM = TaskSpec(
    compute_swim_reward, compute_smooth_swim_reward, repeat=2, lookahead=1.6, params=read_target_geom
)
