"""Stand up, and then walk or run forwards."""

import math
from functools import partial

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import compute_reverse_penalty, tolerance
from gnrl_envs.tasks.spec import TaskSpec

STAND_HEIGHT = 1.2
"""The smallest torso height that counts as standing, in m."""
WALK_SPEED = 1.0
"""In m/s."""
RUN_SPEED = 8.0
"""In m/s."""


def _compute_height(frames: Frames) -> Tensor:
    return frames.position("body", "torso")[..., 2]


def _score_posture(frames: Frames) -> Tensor:
    standing = tolerance(_compute_height(frames), STAND_HEIGHT, math.inf, margin=STAND_HEIGHT / 2)
    upright = (1 + frames.rotation("body", "torso")[..., 2, 2]) / 2
    return (3 * standing + upright) / 4


def _score_height(frames: Frames) -> Tensor:
    """Return a score that is linear in height, since the Gaussian one has no gradient near the floor."""
    return (_compute_height(frames) / STAND_HEIGHT).clamp(max=1)


def _score_locomotion(frames: Frames, speed_ratio: Tensor) -> Tensor:
    return _score_posture(frames) * (1 + 5 * speed_ratio.clamp(0, 1)) / 6


def compute_stand_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the weighted mean of scores for torso height (3/4) and an upright torso (1/4)."""
    return _score_posture(Frames(robot, state))


def compute_smooth_stand_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the mean of the posture score and a linear height score."""
    frames = Frames(robot, state)
    return (_score_posture(frames) + _score_height(frames)) / 2


def compute_move_reward(speed: float, robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the posture score times a score for moving forward at `speed` m/s."""
    frames = Frames(robot, state)
    return _score_locomotion(frames, frames.com_velocity()[..., 0] / speed)


def compute_smooth_move_reward(
    speed: float, robot: Robot, state: State, action: Tensor, params: Params
) -> Tensor:
    """Add a linear height score and a penalty on backward speed."""
    frames = Frames(robot, state)
    speed_ratio = frames.com_velocity()[..., 0] / speed
    reward = _score_locomotion(frames, speed_ratio)
    return reward + _score_height(frames) / 4 + compute_reverse_penalty(speed_ratio)


STAND = TaskSpec(compute_stand_reward, compute_smooth_stand_reward, repeat=2, lookahead=0.5)
WALK = TaskSpec(
    partial(compute_move_reward, WALK_SPEED),
    partial(compute_smooth_move_reward, WALK_SPEED),
    repeat=2,
    lookahead=0.5,
)
RUN = TaskSpec(
    partial(compute_move_reward, RUN_SPEED),
    partial(compute_smooth_move_reward, RUN_SPEED),
    repeat=2,
    lookahead=0.5,
)
