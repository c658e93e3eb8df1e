"""Precision tasks on robot files: a moving target for the UR5e, and fingertip targets for the Shadow hand."""

import math

import torch
from torch import Tensor

from gnrl import Frames
from gnrl.task import Params
from gnrl_envs import RobotEnv
from gnrl_envs.tasks.shaping import soft_distance

TRACKING_PARAMS = {"center": (0.45, 0.1, 0.55), "radius": 0.15, "frequency": 0.5}
"""The UR5e's target follows a vertical circle: its center and radius in m, and its frequency in Hz."""
TRACKING_SCALE = 0.02
"""The distance from the target at which the tracking reward is about a half, in m."""
FINGERTIP_BODIES = tuple(f"rh_{finger}distal" for finger in ("ff", "mf", "rf", "lf", "th"))
"""The last link of each of the Shadow hand's fingers."""
FINGERTIP_OFFSET = 0.025
"""The distance from the origin of a last link to its tip, along its z axis, in m."""
FINGERTIP_PARAMS = {"targets": [(0.0, 0.0, 0.0)] * len(FINGERTIP_BODIES)}
"""The shape of the fingertip task's parameters. `sample_fingertip_targets` gives their values."""
FINGERTIP_SCALE = 0.01
"""The distance from its target at which a fingertip's reward is about a half, in m."""
SETTLING_STEPS = 25
"""The actions in which the hand reaches a random pose."""


def compute_tracking_reward(frames: Frames, action: Tensor, params: Params, time: Tensor) -> Tensor:
    """Return a reward in (0, 1] for the UR5e's distance from a target that moves on a circle."""
    phase = 2 * math.pi * params["frequency"] * time
    direction = torch.stack([torch.zeros_like(phase), phase.sin(), phase.cos()], -1)
    target = params["center"] + params["radius"][..., None] * direction
    return score_offset(frames.position("site", "attachment_site") - target, TRACKING_SCALE)


def compute_fingertip_reward(frames: Frames, action: Tensor, params: Params, time: Tensor) -> Tensor:
    """Return the mean over the fingertips of a reward in (0, 1] for the distance from their targets."""
    return score_offset(compute_fingertips(frames) - params["targets"], FINGERTIP_SCALE).mean(-1)


def score_offset(offset: Tensor, scale: float) -> Tensor:
    """Map a [..., 3] `offset` to 1 at zero and about a half at a length of `scale`, with a long tail."""
    return 1 / (1 + soft_distance(offset, scale / 10) / scale)


def compute_fingertips(frames: Frames) -> Tensor:
    """Return the [..., finger, 3] world positions of the Shadow hand's fingertips."""
    tips = [
        frames.position("body", name) + FINGERTIP_OFFSET * frames.rotation("body", name)[..., 2]
        for name in FINGERTIP_BODIES
    ]
    return torch.stack(tips, -2)


def sample_fingertip_targets(env: RobotEnv) -> None:
    """Set the targets of `env` to the fingertips of a pose that a random constant action reaches."""
    env.reset()
    action = env.np_random.uniform(-0.8, 0.8, env.robot.topology.nu)
    for _ in range(SETTLING_STEPS):
        env.step(action)
    env.set_params(targets=compute_fingertips(Frames(env.robot, env.state())).numpy())
