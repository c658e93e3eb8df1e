"""Bring a chain of masses on springs to rest, with little force."""

import torch
from torch import Tensor

from gnrl.robot import Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.spec import TaskSpec

CONTROL_COST = 0.1
"""The weight of the squared controls, relative to the squared positions."""
TERMINATION_NORM = 1e-6
"""The episode terminates when the norm of the whole state is below this."""


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 minus the quadratic cost of positions and controls."""
    return 1 - (state.qpos.square().sum(-1) + CONTROL_COST * robot.controls(action).square().sum(-1)) / 2


def is_settled(robot: Robot, state: State, params: Params) -> Tensor:
    """Return whether the state has converged to the origin."""
    return torch.cat([state.qpos, state.qvel], -1).norm(dim=-1) < TERMINATION_NORM


SETTLE = TaskSpec(compute_reward, None, repeat=2, lookahead=1.8, terminated=is_settled)
