"""Put any box on a target, which may be on top of other boxes, and take the hand away."""

import math
from functools import partial

import torch
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params
from gnrl_envs.tasks.shaping import soft_distance, tolerance
from gnrl_envs.tasks.spec import TaskSpec, compute_target_offset, read_site_positions

BOX_WIDTH = 0.044
"""The falloff distance of the placement score, in m."""
CLEARANCE = 0.1
"""The smallest distance from hand to target that earns the full reward, in m."""
DISTANCE_TOLERANCE = 0.01
"""The falloff distance of the clearance score, and the smoothing length of distances, in m."""
ARM_LENGTH = 0.5
"""The length scale of the distance penalty, in m."""


def _compute_offsets(box_count: int, robot: Robot, state: State, params: Params) -> tuple[Tensor, Tensor]:
    """Return the [..., 3] offsets from the target of the nearest box and of the hand."""
    frames = Frames(robot, state)
    offsets = [
        compute_target_offset(frames.position("site", f"box{index}"), params) for index in range(box_count)
    ]
    box_offsets = torch.stack(offsets, -2)
    nearest = box_offsets.take_along_dim(box_offsets.norm(dim=-1, keepdim=True).argmin(-2, keepdim=True), -2)
    return nearest[..., 0, :], compute_target_offset(frames.position("site", "grasp"), params)


def _score_placement(box_offset: Tensor) -> Tensor:
    return tolerance(box_offset.norm(dim=-1), margin=BOX_WIDTH)


def compute_reward(box_count: int, robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the product of scores for any box at the target and for the hand away from it."""
    box_offset, hand_offset = _compute_offsets(box_count, robot, state, params)
    clearance_score = tolerance(hand_offset.norm(dim=-1), CLEARANCE, math.inf, margin=DISTANCE_TOLERANCE)
    return _score_placement(box_offset) * clearance_score


def compute_smooth_reward(
    box_count: int, robot: Robot, state: State, action: Tensor, params: Params
) -> Tensor:
    """Attract the hand to the nearest box and that box to the target, and then repel the hand."""
    box_offset, hand_offset = _compute_offsets(box_count, robot, state, params)
    placement_score = _score_placement(box_offset)
    clearance_score = (hand_offset.norm(dim=-1) / (CLEARANCE + DISTANCE_TOLERANCE)).clamp(max=1)
    box_distance = soft_distance(box_offset, DISTANCE_TOLERANCE)
    hand_distance = soft_distance(box_offset - hand_offset, DISTANCE_TOLERANCE)
    remaining_distance = box_distance + hand_distance * (1 - placement_score)
    return placement_score * (1 + clearance_score) / 2 - remaining_distance / ARM_LENGTH


def _make_stack_spec(box_count: int) -> TaskSpec:
    return TaskSpec(
        partial(compute_reward, box_count),
        partial(compute_smooth_reward, box_count),
        repeat=2,
        lookahead=0.5,
        params=partial(read_site_positions, target="target"),
    )


STACK_2 = _make_stack_spec(2)
STACK_4 = _make_stack_spec(4)
