"""gnrl-cartpole: swing a hanging pole up, and balance it over the middle of the rail."""

import math
from typing import override

import mujoco
from torch import Tensor

from gnrl.robot import Robot, State
from gnrl.task import Params
from gnrl_envs.bundled.base import BundledEnv
from gnrl_envs.tasks.spec import TaskSpec

POSITION_SCALE = 1.5
"""The cart's distance from the middle, in meters, that alone halves the reward."""
SPEED_SCALE = 10.0
"""The pole's angular speed, in rad/s, that alone halves the reward."""
START_NOISE = 0.05
"""The largest initial offset of each joint from hanging at the middle, in meters or radians."""


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the pole upright and at rest over the middle, and 0 with the pole hanging."""
    position, angle = state.qpos.unbind(-1)
    penalty = (position / POSITION_SCALE).square() + (state.qvel[..., 1] / SPEED_SCALE).square()
    return (1 + angle.cos()) / 2 / (1 + penalty)


class CartpoleEnv(BundledEnv):
    """The gnrl-cartpole task, whose episodes start with the pole hanging."""

    task_name = "gnrl-cartpole"
    file_name = "cartpole.xml"
    task_spec = TaskSpec(compute_reward, None, repeat=2, lookahead=1.0)

    @override
    def start_episode(self) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = self.np_random.uniform(-START_NOISE, START_NOISE, self.model.nq)
        self.data.joint("hinge").qpos += math.pi
        mujoco.mj_forward(self.model, self.data)
