"""Swing a weak pendulum up, and hold it there."""

import math

from torch import Tensor

from gnrl.robot import Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import tolerance
from gnrl_envs.tasks.spec import TaskSpec

UPRIGHT_COSINE = math.cos(math.radians(8))
"""The cosine of the largest angle from vertical that earns the reward."""


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the pole within 8 degrees of upright, and otherwise 0."""
    return tolerance(state.qpos[..., 0].cos(), UPRIGHT_COSINE, math.inf)


def compute_smooth_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the normalized height plus a high power of it, since height alone is almost flat at the top."""
    height = (1 + state.qpos[..., 0].cos()) / 2
    return (height + height**32) / 2


SWINGUP = TaskSpec(compute_reward, compute_smooth_reward, repeat=2, lookahead=1.5)
