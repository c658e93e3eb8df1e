"""Stand on four legs, move forwards, or bring a ball to a target.

dm_control also multiplies by a factor between 0.9 and 1 for the weight on the paws. It needs contact
forces, which no state holds, so it is left out.
"""

import math
from functools import partial

import torch
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import compute_reverse_penalty, ramp, soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, get_target_radius, read_target_geom

STAND_HEIGHTS = {"torso": 0.373698, "pelvis": 0.42854841}
"""The standing threshold of each body, in m: 90% of its height at rest."""
UPRIGHT_COSINE = math.cos(math.radians(30))
"""The cosine of the largest tilt that counts as upright."""
BITE_RADIUS = 0.005
"""The mean distance from the jaws within which the ball is held, in m."""
BITE_MARGIN = 2.0
"""The falloff distance of the bite score, in m."""
ARENA_RADIUS = 10.0
"""The falloff distance of the target score, in m."""


def _score_posture(frames: Frames) -> Tensor:
    """Return [..., 5] scores: the heights of two bodies, and the uprightness of three."""
    height_scores = [
        tolerance(frames.position("body", body)[..., 2], height, math.inf, margin=height)
        for body, height in STAND_HEIGHTS.items()
    ]
    upright_scores = [
        ramp(frames.rotation("body", body)[..., 2, 2], -1.0, UPRIGHT_COSINE)
        for body in ("skull", "torso", "pelvis")
    ]
    return torch.stack([*height_scores, *upright_scores], -1)


def _compute_speed_ratio(frames: Frames, speed: float) -> Tensor:
    heading = frames.rotation("body", "torso")[..., 0]
    return (frames.com_velocity("torso") * heading).sum(-1) / speed


def _score_speed(speed_ratio: Tensor) -> Tensor:
    """Return 1 for ratios from 1 to 2, falling linearly to negative values below 0 and above 3."""
    return torch.minimum(speed_ratio, 3 - speed_ratio).clamp(max=1)


def _score_locomotion(posture: Tensor, speed_score: Tensor) -> Tensor:
    return posture.prod(-1) * (1 + 4 * speed_score.clamp(min=0)) / 5


def _compute_ball_offsets(frames: Frames, params: Params) -> tuple[Tensor, Tensor]:
    """Return the ball's [..., 2, 3] offsets from the jaws, and its [..., 3] offset from the target."""
    ball = frames.position("geom", "ball")
    jaws = [ball - frames.position("site", site) for site in ("upper_bite", "lower_bite")]
    return torch.stack(jaws, -2), compute_target_offset(ball, params)


def _is_delivered(from_target: Tensor, params: Params) -> Tensor:
    """Return whether the ball is near enough to the target to be released."""
    return from_target.norm(dim=-1) < 2 * get_target_radius(params, from_target)


def compute_stand_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the product of the posture scores."""
    return _score_posture(Frames(robot, state)).prod(-1)


def compute_smooth_stand_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Add the mean posture score, which has a gradient where the product is 0, as for a dog on its back."""
    posture = _score_posture(Frames(robot, state))
    return (posture.prod(-1) + posture.mean(-1)) / 2


def compute_move_reward(speed: float, robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the posture score times a score for moving forward at `speed` m/s."""
    frames = Frames(robot, state)
    return _score_locomotion(_score_posture(frames), _score_speed(_compute_speed_ratio(frames, speed)))


def compute_smooth_move_reward(
    speed: float, robot: Robot, state: State, action: Tensor, params: Params
) -> Tensor:
    """Add the mean posture score and a penalty where the speed score is flat."""
    frames = Frames(robot, state)
    posture = _score_posture(frames)
    speed_score = _score_speed(_compute_speed_ratio(frames, speed))
    reward = _score_locomotion(posture, speed_score)
    return (reward + posture.mean(-1) + compute_reverse_penalty(speed_score)) / 2


def compute_fetch_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the posture score times scores for holding the ball and for its distance to the target."""
    frames = Frames(robot, state)
    from_jaws, from_target = _compute_ball_offsets(frames, params)
    bite_score = tolerance(
        from_jaws.norm(dim=-1).mean(-1), upper=BITE_RADIUS, margin=BITE_MARGIN, tail="reciprocal"
    )
    holding_score = torch.where(_is_delivered(from_target, params), 1.0, (1 + 6 * bite_score) / 7)
    radius = get_target_radius(params, bite_score)
    target_score = tolerance(from_target.norm(dim=-1), upper=radius, margin=ARENA_RADIUS, tail="reciprocal")
    return _score_posture(frames).prod(-1) * holding_score * (1 + target_score) / 2


def compute_smooth_fetch_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the posture score minus the distances from jaws to ball and from ball to target."""
    frames = Frames(robot, state)
    from_jaws, from_target = _compute_ball_offsets(frames, params)
    to_ball = soft_distance(from_jaws, BITE_RADIUS).mean(-1) * ~_is_delivered(from_target, params)
    remaining_distance = to_ball + soft_distance(from_target, get_target_radius(params, to_ball))
    posture = _score_posture(frames)
    return (posture.prod(-1) + posture.mean(-1) - remaining_distance) / 2


def _make_move_spec(speed: float) -> TaskSpec:
    return TaskSpec(
        partial(compute_move_reward, speed),
        partial(compute_smooth_move_reward, speed),
        repeat=2,
        lookahead=0.45,
    )


STAND = TaskSpec(compute_stand_reward, compute_smooth_stand_reward, repeat=2, lookahead=0.45)
WALK = _make_move_spec(1.0)
TROT = _make_move_spec(3.0)
RUN = _make_move_spec(9.0)
FETCH = TaskSpec(
    compute_fetch_reward, compute_smooth_fetch_reward, repeat=2, lookahead=0.6, params=read_target_geom
)
