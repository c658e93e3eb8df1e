"""Run forwards."""

import torch
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.spec import TaskSpec

RUN_SPEED = 10.0
"""The forward speed that earns the full reward, in m/s."""
SAFE_PITCH = 0.4
"""The largest torso pitch without a penalty, in rad."""


def _compute_speed_ratio(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    return (Frames(robot, state).com_velocity()[..., 0] / RUN_SPEED).clamp(max=1)


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the forward speed as a fraction of `RUN_SPEED`, clipped to [0, 1]."""
    return _compute_speed_ratio(robot, state, action, params).clamp(min=0)


def compute_smooth_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Allow negative speeds, and penalize pitch, since a flip's cost lies beyond the planning horizon."""
    pitch = Frames(robot, state).joint_position("rooty")
    tilt = torch.atan2(pitch.sin(), pitch.cos()).abs()
    return _compute_speed_ratio(robot, state, action, params) - (tilt - SAFE_PITCH).relu().square().tanh()


RUN = TaskSpec(compute_reward, compute_smooth_reward, repeat=4, lookahead=0.48)
