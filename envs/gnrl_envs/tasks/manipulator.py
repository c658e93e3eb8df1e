"""Bring a ball or a peg to a target with a planar arm. In `insert`, a cup or a slot surrounds the target."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, read_site_positions

DISTANCE_TOLERANCE = 0.01
"""The distance within which two points coincide, in m."""
ARM_LENGTH = 0.5
"""The length scale of the distance penalty, in m."""
PEG_TARGETS = {"target": "target_peg", "target_tip": "target_peg_tip"}
"""The site that gives each task parameter of the peg tasks."""

Offsets = tuple[Tensor, Tensor]
"""The [..., point, 3] offsets of the object's key points from those of the hand and of the target."""


def _compute_ball_offsets(robot: Robot, state: State, params: Params) -> Offsets:
    frames = Frames(robot, state)
    ball = frames.position("site", "ball")
    return (ball - frames.position("site", "grasp"))[..., None, :], compute_target_offset(ball, params)[
        ..., None, :
    ]


def _compute_peg_offsets(robot: Robot, state: State, params: Params) -> Offsets:
    get_site_position = partial(Frames(robot, state).position, "site")
    from_hand = [
        get_site_position("peg_grasp") - get_site_position("grasp"),
        get_site_position("peg_pinch") - get_site_position("pinch"),
    ]
    from_target = [
        compute_target_offset(get_site_position("peg"), params),
        compute_target_offset(get_site_position("peg_tip"), params, "target_tip"),
    ]
    return torch.stack(from_hand, -2), torch.stack(from_target, -2)


def _score_offsets(offsets: Tensor) -> Tensor:
    return tolerance(offsets.norm(dim=-1), upper=DISTANCE_TOLERANCE, margin=2 * DISTANCE_TOLERANCE).mean(-1)


def _score_approach(from_hand: Tensor, from_target: Tensor) -> Tensor:
    """Penalize the object's distance to the target, and the hand's to the object until that has arrived."""
    target_score = _score_offsets(from_target)
    hand_distance = soft_distance(from_hand, DISTANCE_TOLERANCE).mean(-1)
    target_distance = soft_distance(from_target, DISTANCE_TOLERANCE).mean(-1)
    remaining_distance = hand_distance * (1 - target_score) + target_distance
    return target_score - remaining_distance / ARM_LENGTH


def compute_ball_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the ball at the target, with a Gaussian falloff."""
    return _score_offsets(_compute_ball_offsets(robot, state, params)[1])


def compute_smooth_ball_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Add penalties on the distances from hand to ball and from ball to target."""
    return _score_approach(*_compute_ball_offsets(robot, state, params))


def compute_peg_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the score for the peg at the target, or a third of that for grasping it if this is higher."""
    from_hand, from_target = _compute_peg_offsets(robot, state, params)
    return torch.maximum(_score_offsets(from_target), _score_offsets(from_hand) / 3)


def compute_smooth_peg_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the target score minus the distances from hand to peg and from peg to target."""
    return _score_approach(*_compute_peg_offsets(robot, state, params))


BRING_BALL = TaskSpec(
    compute_ball_reward,
    compute_smooth_ball_reward,
    repeat=2,
    lookahead=0.5,
    params=partial(read_site_positions, target="target_ball"),
)
BRING_PEG = TaskSpec(
    compute_peg_reward,
    compute_smooth_peg_reward,
    repeat=2,
    lookahead=0.5,
    params=partial(read_site_positions, **PEG_TARGETS),
)
INSERT_BALL = replace(BRING_BALL, varies=("geom_pose",))
INSERT_PEG = replace(BRING_PEG, varies=("geom_pose",))
