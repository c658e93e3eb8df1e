"""gnrl-arm: move the tip of a three-joint arm to a target, and hold it there against gravity."""

from typing import override

import mujoco
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.base import Array
from gnrl_envs.bundled.base import BundledEnv
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, get_target_radius

ARM_LENGTH = 0.55
"""From the shoulder to the tip, in meters."""
SMOOTHING_RADIUS = 0.02
"""The distance in meters below which the smooth reward is quadratic."""
RANGE_FRACTION = 0.5
"""Initial and target poses are drawn from this central fraction of each joint's range."""


def compute_tip_offset(robot: Robot, state: State, params: Params) -> Tensor:
    """Return the vector from the target to the tip in meters, [..., 3]."""
    return compute_target_offset(Frames(robot, state).position("site", "tip"), params)


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the tip within `target_radius` of `target`, and otherwise 0."""
    distance = compute_tip_offset(robot, state, params).norm(dim=-1)
    return tolerance(distance, upper=get_target_radius(params, distance))


def compute_smooth_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 at the target, and decreasing with the tip's distance from it."""
    return 1 - soft_distance(compute_tip_offset(robot, state, params), SMOOTHING_RADIUS) / ARM_LENGTH


class ArmEnv(BundledEnv):
    """The gnrl-arm task, with a new initial pose and target in each episode."""

    task_name = "gnrl-arm"
    file_name = "arm.xml"
    task_spec = TaskSpec(compute_reward, compute_smooth_reward, repeat=2, lookahead=0.4)

    @override
    def start_episode(self) -> None:
        # The target is the tip's position in a random pose, so it is always reachable.
        self._sample_pose()
        self.model.site("target").pos = self.data.site("tip").xpos
        self._sample_pose()

    @override
    def read_params(self) -> dict[str, Array]:
        target = self.model.site("target")
        return {"target": target.pos.copy(), "target_radius": target.size[:1].copy()}

    def _sample_pose(self) -> None:
        lower, upper = self.model.jnt_range.T
        margin = (1 - RANGE_FRACTION) / 2 * (upper - lower)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = self.np_random.uniform(lower + margin, upper - margin)
        mujoco.mj_forward(self.model, self.data)
