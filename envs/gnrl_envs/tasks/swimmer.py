"""Swim until the nose is in a target."""

from torch import Tensor
from torch.nn import functional

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, get_target_radius, read_target_geom

SPEED_SCALE = 0.2
"""The closing speed that earns half of the largest speed bonus, in m/s."""


def _compute_offset_and_radius(frames: Frames, params: Params) -> tuple[Tensor, Tensor]:
    # The head rotates only about z, so planar distances are equal in its frame and in the world frame.
    nose = frames.position("geom", "nose")
    return compute_target_offset(nose, params)[..., :2], get_target_radius(params, nose)


def _score_distance(offset: Tensor, radius: Tensor) -> Tensor:
    return tolerance(offset.norm(dim=-1), upper=radius, margin=5 * radius, tail="long")


def compute_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 with the nose in the target, with a long-tailed falloff."""
    return _score_distance(*_compute_offset_and_radius(Frames(robot, state), params))


def compute_smooth_reward(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Add a bonus for closing speed. Distance changes too little in one step for a critic to resolve."""
    frames = Frames(robot, state)
    offset, radius = _compute_offset_and_radius(frames, params)
    distance = soft_distance(offset, radius) + radius
    closing_speed = -(offset * frames.com_velocity()[..., :2]).sum(-1) / distance
    distance_score = _score_distance(offset, radius)
    return distance_score + (1 - distance_score) * functional.softsign(closing_speed / SPEED_SCALE) / 2


SWIM = TaskSpec(compute_reward, compute_smooth_reward, repeat=2, lookahead=1.2, params=read_target_geom)
