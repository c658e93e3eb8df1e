"""A locomotion task on a robot file: the Go1 trots at a commanded speed."""

import math

from torch import Tensor

from gnrl import Frames
from gnrl.task import Params

WALKING_PARAMS = {"speed": 0.5}
"""The commanded speed along the world's x axis, in m/s."""
FOOT_PHASES = {"FR": 0.0, "FL": math.pi, "RR": math.pi, "RL": 0.0}
"""The phase of each foot's site in a trot, in rad."""
GAIT_FREQUENCY = 2.0
"""Strides per second."""
SWING_HEIGHT = 0.06
"""The peak height of a foot's swing, in m."""
FOOT_RADIUS = 0.023
"""The height of a foot's site on the floor, in m."""
TRUNK_HEIGHT = 0.28
"""The target height of the trunk, in m."""
STANDING_ANGLES = (0.0, 0.9, -1.8) * 4
"""The joint angles of the standing pose, in rad."""


def compute_walking_reward(frames: Frames, action: Tensor, params: Params, time: Tensor) -> Tensor:
    """Return a reward in (0, 1] for the commanded velocity, a level trunk and a trot's foot heights."""
    velocity = frames.velocity("body", "trunk")
    rotation = frames.rotation("body", "trunk")
    cost = 8 * ((velocity[:, 0] - params["speed"]).square() + velocity[:, 1].square())
    cost = cost + 100 * (frames.position("body", "trunk")[:, 2] - TRUNK_HEIGHT).square()
    cost = cost + 20 * (1 - rotation[:, 2, 2]) + 5 * (1 - rotation[:, 0, 0])
    cost = cost + 0.2 * (frames.state.qpos[:, 7:] - action.new_tensor(STANDING_ANGLES)).square().sum(-1)
    for foot, phase in FOOT_PHASES.items():
        height = FOOT_RADIUS + SWING_HEIGHT * (2 * math.pi * GAIT_FREQUENCY * time + phase).sin().relu()
        cost = cost + 100 * (frames.position("site", foot)[:, 2] - height).square()
    return 1 / (1 + cost)
