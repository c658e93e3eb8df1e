"""Stand on one leg, or hop forwards on it."""

from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import gentleness, tolerance
from gnrl_envs.tasks.spec import TaskSpec

STAND_HEIGHTS = (0.6, 2.0)
"""The range of the torso's height above the foot that counts as standing, in m."""
HOP_SPEED = 2.0
"""The forward speed that earns the full reward, in m/s."""
PLANNING_HEIGHT = 0.75
"""The smooth rewards' target in m. It exceeds the standing threshold, as a margin for model error."""
GATE_WIDTH = 0.1
"""The width of the sigmoid that replaces the standing threshold, in m."""


def _compute_height(frames: Frames) -> Tensor:
    return (frames.position("inertial", "torso") - frames.position("inertial", "foot"))[..., 2]


def _score_height(height: Tensor) -> Tensor:
    return (height / PLANNING_HEIGHT).clamp(max=1)


def _compute_speed_ratio(frames: Frames) -> Tensor:
    return frames.com_velocity()[..., 0] / HOP_SPEED


def compute_stand_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the score for small actions while standing, and otherwise 0."""
    return tolerance(_compute_height(Frames(robot, state)), *STAND_HEIGHTS) * gentleness(action)


def compute_smooth_stand_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the mean of a linear height score and the score for small actions."""
    return (_score_height(_compute_height(Frames(robot, state))) + gentleness(action)) / 2


def compute_hop_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the forward speed as a fraction of `HOP_SPEED`, clipped to [0, 1], while standing."""
    frames = Frames(robot, state)
    return tolerance(_compute_height(frames), *STAND_HEIGHTS) * _compute_speed_ratio(frames).clamp(0, 1)


def compute_smooth_hop_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Soften the standing threshold, and add linear terms in height and speed."""
    frames = Frames(robot, state)
    height = _compute_height(frames)
    speed_ratio = _compute_speed_ratio(frames)
    standing = ((height - STAND_HEIGHTS[0]) / GATE_WIDTH).sigmoid()
    return standing * speed_ratio.clamp(0, 1) + (_score_height(height) + speed_ratio.clamp(max=1)) / 4


STAND = TaskSpec(compute_stand_reward, compute_smooth_stand_reward, repeat=2, lookahead=0.6)
HOP = TaskSpec(compute_hop_reward, compute_smooth_hop_reward, repeat=2, lookahead=0.6)
