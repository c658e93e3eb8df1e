"""Flick a free spinner: keep it turning, or turn its tip to a target."""

import math

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, get_target_radius, read_target_site

SPIN_SPEED = 15.0
"""The smallest spinner speed that earns the reward, in rad/s."""
PLANNING_SPEED = 20.0
"""The smooth reward's target in rad/s. It exceeds `SPIN_SPEED`, since the spinner slows between flicks."""
SPINNER_LENGTH = 0.26
"""In m."""
DISTANCE_SMOOTHING = 0.01
"""The smoothing length of the distance to the target, in m."""
REACH_WEIGHT = 0.25
"""The penalty per m from finger to spinner. Out of reach, the other terms have no action gradient."""


def _compute_tip_offset(frames: Frames, params: Params) -> Tensor:
    return compute_target_offset(frames.position("site", "tip"), params)[..., ::2]


def _compute_reach_penalty(frames: Frames) -> Tensor:
    offset = frames.position("geom", "fingertip") - frames.position("body", "spinner")
    return REACH_WEIGHT * offset.norm(dim=-1).clamp(min=SPINNER_LENGTH / 2)


def compute_spin_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 while the spinner turns at `SPIN_SPEED` or faster in the negative direction, or else 0."""
    return tolerance(-Frames(robot, state).joint_velocity("hinge"), SPIN_SPEED, math.inf)


def compute_smooth_spin_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the spinner's speed as a fraction of `PLANNING_SPEED`, minus the reach penalty."""
    frames = Frames(robot, state)
    return (-frames.joint_velocity("hinge") / PLANNING_SPEED).clamp(max=1) - _compute_reach_penalty(frames)


def compute_turn_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the spinner's tip in the target, and otherwise 0."""
    distance = _compute_tip_offset(Frames(robot, state), params).norm(dim=-1)
    return tolerance(distance, upper=get_target_radius(params, distance))


def compute_smooth_turn_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 minus the tip's scaled distance to the target, which the reach penalty amplifies."""
    frames = Frames(robot, state)
    error = soft_distance(_compute_tip_offset(frames, params), DISTANCE_SMOOTHING) / SPINNER_LENGTH
    return 1 - error * (1 + _compute_reach_penalty(frames))


SPIN = TaskSpec(compute_spin_reward, compute_smooth_spin_reward, repeat=2, lookahead=0.4)
TURN = TaskSpec(
    compute_turn_reward, compute_smooth_turn_reward, repeat=2, lookahead=0.6, params=read_target_site
)
