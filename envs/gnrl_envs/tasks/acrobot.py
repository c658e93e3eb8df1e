"""Raise the tip of a double pendulum that is driven only at the elbow."""

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec

TARGET = (0.0, 0.0, 4.0)
"""The target's world position, in m."""
TARGET_RADIUS = 0.2
"""In m."""
HANGING_DISTANCE = 4.0
"""The distance from tip to target when the pendulum hangs, in m."""
LINKS = ("upper_arm", "lower_arm")
"""The body names of the two links."""
GRAVITY = 9.81
"""In m/s^2."""
UPRIGHT_HEIGHT = 3.0
"""The height of the center of mass when upright, in m."""
ENERGY_SMOOTHING = 0.02
"""The smoothing length of the energy error, in m."""


def _compute_tip_offset(frames: Frames) -> Tensor:
    tip = frames.position("site", "tip")
    return tip - tip.new_tensor(TARGET)


def _score_distance(tip_offset: Tensor) -> Tensor:
    return tolerance(tip_offset.norm(dim=-1), upper=TARGET_RADIUS, margin=1.0)


def compute_dense_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the tip in the target, with a Gaussian falloff outside."""
    return _score_distance(_compute_tip_offset(Frames(robot, state)))


def compute_sparse_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the tip in the target, and otherwise 0."""
    return tolerance(_compute_tip_offset(Frames(robot, state)).norm(dim=-1), upper=TARGET_RADIUS)


def compute_smooth_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Add a penalty on the error from the upright energy, since a swing-up outlasts any planning horizon."""
    frames = Frames(robot, state)
    tip_offset = _compute_tip_offset(frames)
    # Mechanical energy divided by weight, in m.
    energy = frames.com()[..., 2]
    for link in LINKS:
        velocity = frames.velocity("inertial", link)
        angular_velocity = frames.angular_velocity("inertial", link)
        # The links are uniform rods of equal mass, 1 m long.
        squared_speed = (velocity.square() + angular_velocity.square() / 12).sum(-1)
        energy = energy + squared_speed / (2 * GRAVITY * len(LINKS))
    energy_error = soft_distance(energy[..., None] - UPRIGHT_HEIGHT, ENERGY_SMOOTHING).log1p()
    distance_penalty = soft_distance(tip_offset, TARGET_RADIUS) / (2 * HANGING_DISTANCE)
    return _score_distance(tip_offset) - energy_error - distance_penalty


SWINGUP = TaskSpec(compute_dense_reward, compute_smooth_reward, repeat=5, lookahead=2.4)
SWINGUP_SPARSE = TaskSpec(compute_sparse_reward, compute_smooth_reward, repeat=5, lookahead=2.4)
