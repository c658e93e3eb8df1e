"""Stand up, and then keep still or move in any direction. Both humanoids have this reward."""

import math
from dataclasses import dataclass

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import gentleness, ramp, soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec

WALK_SPEED = 1.0
"""In m/s."""
RUN_SPEED = 10.0
"""In m/s."""
STAND_HEIGHT = 1.4
"""The smallest head height that counts as standing, in m."""
UPRIGHT_COSINE = 0.9
"""The cosine of the largest chest tilt that counts as upright."""
DRIFT_MARGIN = 2.0
"""The falloff speed of the score for standing still, in m/s."""
DRIFT_WEIGHT = 0.1
"""The smooth standing reward's penalty per m/s of horizontal speed."""


@dataclass(frozen=True)
class Gait:
    """The rewards of one humanoid at one target speed."""

    chest: str
    """The body that should be upright. The speed is that of its subtree."""
    up_axis: int
    """The index of the chest's local axis that should point up."""
    speed: float
    """The target horizontal speed in m/s, or 0 for standing."""

    def make_spec(self) -> TaskSpec:
        """Return the task specification with these rewards."""
        return TaskSpec(self.compute_reward, self.compute_smooth_reward, repeat=1, lookahead=0.5)

    def compute_reward(self, robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
        """Return the product of scores for head height, an upright chest, velocity and small actions."""
        return self._combine_scores(*self._compute_features(robot, state), action)

    def compute_smooth_reward(self, robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
        """Add linear terms, since the Gaussian height score has no gradient near the floor."""
        height, upright, velocity = self._compute_features(robot, state)
        height_ratio = (height / STAND_HEIGHT).clamp(max=1)
        drift_penalty = 0.0 if self.speed else DRIFT_WEIGHT * soft_distance(velocity, DRIFT_MARGIN)
        reward = self._combine_scores(height, upright, velocity, action)
        return (2 * reward + height_ratio + upright - drift_penalty) / 4

    def _compute_features(self, robot: Robot, state: State) -> tuple[Tensor, Tensor, Tensor]:
        frames = Frames(robot, state)
        upright = ramp(frames.rotation("body", self.chest)[..., 2, self.up_axis], -1.0, UPRIGHT_COSINE)
        return frames.position("body", "head")[..., 2], upright, frames.com_velocity(self.chest)[..., :2]

    def _combine_scores(self, height: Tensor, upright: Tensor, velocity: Tensor, action: Tensor) -> Tensor:
        if self.speed:
            velocity_score = (1 + 5 * ramp(velocity.norm(dim=-1), 0.0, self.speed)) / 6
        else:
            velocity_score = tolerance(velocity, margin=DRIFT_MARGIN).mean(-1)
        standing = tolerance(height, STAND_HEIGHT, math.inf, margin=STAND_HEIGHT / 4)
        return standing * upright * velocity_score * gentleness(action)


STAND = Gait("torso", 2, 0.0).make_spec()
WALK = Gait("torso", 2, WALK_SPEED).make_spec()
RUN = Gait("torso", 2, RUN_SPEED).make_spec()
CMU_STAND = Gait("thorax", 1, 0.0).make_spec()
CMU_WALK = Gait("thorax", 1, WALK_SPEED).make_spec()
CMU_RUN = Gait("thorax", 1, RUN_SPEED).make_spec()
