"""Keep a chain of poles upright over the middle of a rail."""

import math

from torch import Tensor

from gnrl.robot import Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import gentleness, tolerance
from gnrl_envs.tasks.spec import TaskSpec

CART_RANGE = 0.25
"""The largest cart displacement that earns the sparse reward, in m."""
UPRIGHT_COSINE = 0.995
"""The smallest cosine of a pole's angle that earns the sparse reward."""


def _compute_pole_cosines(state: State) -> Tensor:
    # The hinges are parallel, so angles add along the chain, which is far cheaper than full kinematics.
    return state.qpos[..., 1:].cumsum(-1).cos()


def compute_dense_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the product of scores for upright poles, a centered cart, slow rotation and small actions."""
    upright = (1 + _compute_pole_cosines(state).mean(-1)) / 2
    centered = (1 + tolerance(state.qpos[..., 0], margin=2.0)) / 2
    small_velocity = (1 + tolerance(state.qvel[..., 1:], margin=5.0).amin(-1)) / 2
    return upright * centered * small_velocity * gentleness(action)


def compute_sparse_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with every pole upright and the cart centered, and otherwise 0."""
    upright = tolerance(_compute_pole_cosines(state).amin(-1), UPRIGHT_COSINE, math.inf)
    return upright * tolerance(state.qpos[..., 0], -CART_RANGE, CART_RANGE)


DENSE = TaskSpec(compute_dense_reward, None, repeat=5, lookahead=1.2)
SPARSE = TaskSpec(compute_sparse_reward, compute_dense_reward, repeat=5, lookahead=1.2)
