"""Get upright on four legs, and then move forwards, climb out of a valley, or push a ball to a target."""

import math
from functools import partial

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import compute_reverse_penalty, ramp, soft_distance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, get_target_radius, read_target_site

TERRAIN_RADIUS = 30.0
"""The distance from the origin that earns the full escape reward, in m."""
ESCAPE_COSINE = math.cos(math.radians(20))
"""The cosine of the largest tilt that counts as upright in the escape task."""
ARENA_DIAGONAL = 15 * math.sqrt(2)
"""The falloff distance of the fetch scores, in m."""
REACH_RADIUS = 0.45
"""The radius of the workspace in front of the torso plus that of the ball, in m."""
DISTANCE_SCALE = 2.0
"""The distance that has the same weight in the smooth rewards as being upright, in m."""


def _score_upright(frames: Frames, upright_cosine: float = 1.0) -> Tensor:
    return ramp(frames.rotation("body", "torso")[..., 2, 2], -1.0, upright_cosine)


def _compute_speed_ratio(frames: Frames, speed: float) -> Tensor:
    return (frames.velocity("site", "torso") * frames.rotation("site", "torso")[..., 0]).sum(-1) / speed


def _compute_escape_distance(frames: Frames) -> Tensor:
    return frames.position("site", "workspace").norm(dim=-1).clamp(max=TERRAIN_RADIUS)


def _compute_ball_offsets(frames: Frames, params: Params) -> tuple[Tensor, Tensor]:
    """Return the ball's horizontal [..., 2] offsets from the workspace and from the target."""
    ball = frames.position("body", "ball")
    return (ball - frames.position("site", "workspace"))[..., :2], compute_target_offset(ball, params)[
        ..., :2
    ]


def _score_distance(offset: Tensor, radius: float | Tensor) -> Tensor:
    return ramp(offset.norm(dim=-1), radius + ARENA_DIAGONAL, radius)


def compute_move_reward(speed: float, robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the upright score times a score for moving forward at `speed` m/s."""
    frames = Frames(robot, state)
    return _score_upright(frames) * ramp(_compute_speed_ratio(frames, speed), -1.0, 1.0)


def compute_smooth_move_reward(
    speed: float, robot: Robot, state: State, action: Tensor, params: Params
) -> Tensor:
    """Add the upright score and a penalty where the speed score is flat."""
    frames = Frames(robot, state)
    upright = _score_upright(frames)
    speed_ratio = _compute_speed_ratio(frames, speed)
    return (upright * ramp(speed_ratio, -1.0, 1.0) + upright + compute_reverse_penalty(speed_ratio + 1)) / 2


def compute_escape_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the upright score times the distance from the origin, as a fraction of `TERRAIN_RADIUS`."""
    frames = Frames(robot, state)
    return _score_upright(frames, ESCAPE_COSINE) * _compute_escape_distance(frames) / TERRAIN_RADIUS


def compute_smooth_escape_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Sum the two terms, since near the origin their product barely depends on the orientation."""
    frames = Frames(robot, state)
    return _score_upright(frames, ESCAPE_COSINE) + _compute_escape_distance(frames) / DISTANCE_SCALE


def compute_fetch_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the upright score times scores for reaching the ball and for its distance to the target."""
    frames = Frames(robot, state)
    from_robot, from_target = _compute_ball_offsets(frames, params)
    target_score = _score_distance(from_target, get_target_radius(params, from_target))
    return _score_upright(frames) * _score_distance(from_robot, REACH_RADIUS) * (1 + target_score) / 2


def compute_smooth_fetch_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the upright score minus the distances from robot to ball and from ball to target."""
    frames = Frames(robot, state)
    from_robot, from_target = _compute_ball_offsets(frames, params)
    target_distance = soft_distance(from_target, get_target_radius(params, from_target))
    remaining_distance = soft_distance(from_robot, REACH_RADIUS) + target_distance
    return _score_upright(frames) - remaining_distance / DISTANCE_SCALE


def _make_move_spec(speed: float) -> TaskSpec:
    return TaskSpec(
        partial(compute_move_reward, speed),
        partial(compute_smooth_move_reward, speed),
        repeat=2,
        lookahead=0.6,
    )


WALK = _make_move_spec(0.5)
RUN = _make_move_spec(5.0)
ESCAPE = TaskSpec(
    compute_escape_reward, compute_smooth_escape_reward, repeat=2, lookahead=0.8, varies=("terrain",)
)
FETCH = TaskSpec(
    compute_fetch_reward, compute_smooth_fetch_reward, repeat=2, lookahead=0.8, params=read_target_site
)
