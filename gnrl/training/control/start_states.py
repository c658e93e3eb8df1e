"""Exploration inside the model: a search for novel and rewarding states from which rollouts can start."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from gnrl.data import Episodes
from gnrl.objectives.rollout import Prediction
from gnrl.robot.cache import KinematicTree
from gnrl.robot.contacts import compute_ground_clearance
from gnrl.robot.coordinates import differentiate_positions, integrate_positions
from gnrl.robot.reference import get_reference_qpos
from gnrl.robot.robot import ROBOT_PARAM_PREFIX
from gnrl.robot.servos import PositionServos, compute_holding_action
from gnrl.robot.symmetry import PositionKinds, is_free_floating
from gnrl.task_state import TaskState

SEARCH_ITERATIONS = 12
"""The number of perturbations that each state tries."""
REFERENCE_FRACTION = 0.25
"""The fraction of the states whose first perturbation is towards the reference pose."""
MIN_STEP_FRACTION = 0.02
"""The size of a perturbation is log-uniform from this fraction of each coordinate's range to a half."""
RANGE_MARGIN = 0.25
"""The fraction of its recorded range by which a coordinate without limits, or a speed, may exceed it."""
MIN_SPEED = 0.01
"""The speed in rad/s or m/s that is plausible for a dof that never moves in the data."""


class ScoredStates(NamedTuple):
    """States, and the mean reward per model step in the first steps of the policy from each."""

    states: TaskState
    rewards: Float[Tensor, " batch"]
    """-inf for an invalid state."""


def get_max_point_coordinate(data: Episodes) -> float:
    """Return the largest absolute coordinate of the task's 3D points in `data`, or 0 if it has none."""
    points = [
        values
        for name, values in data.params.items()
        if values.shape[1:] == (3,) and not name.startswith(ROBOT_PARAM_PREFIX)
    ]
    return max((float(abs(values).max()) for values in points), default=0)


class StatePerturbation:
    """Random changes of states, within the joint limits and near the ranges in `data`."""

    def __init__(self, data: Episodes, like: Tensor) -> None:
        robot = data.robot
        self.robot = robot
        self.has_servos = bool(PositionServos.get_or_build(robot, like).is_servo.any())
        self.is_free_floating = is_free_floating(robot)
        self.tree = KinematicTree.get_or_build(robot, like)
        qpos = like.new_tensor(data.qpos)
        margin = RANGE_MARGIN * (qpos.amax(0) - qpos.amin(0))
        # Random motion keeps a mobile robot near its start, and its targets may be anywhere.
        is_slide = torch.tensor([kind == "slide" for kind in robot.topology.dof_kind])
        is_level = (robot.axis @ robot.gravity).abs().cpu() < 1e-6
        mobile_indices = self.tree.dof_qpos[is_slide & is_level]
        margin[mobile_indices] = margin[mobile_indices].clamp(min=get_max_point_coordinate(data))
        bounds = torch.stack([qpos.amin(0) - margin, qpos.amax(0) + margin], 1)
        scalar_dofs = [dof for dof, kind in enumerate(robot.topology.dof_kind) if kind != "ball"]
        scalar_indices = self.tree.dof_qpos[scalar_dofs]
        limits = robot.limits.to(like)[scalar_dofs]
        bounds[scalar_indices] = torch.where(limits.isfinite(), limits, bounds[scalar_indices])
        is_bounded = torch.zeros_like(margin, dtype=torch.bool)
        is_bounded[scalar_indices] = True
        is_bounded[PositionKinds.get_or_build(robot, like).circular] = False
        self.lower = torch.where(is_bounded, bounds[:, 0], -math.inf)
        self.upper = torch.where(is_bounded, bounds[:, 1], math.inf)
        self.position_range = (self.upper - self.lower).nan_to_num(posinf=2 * math.pi)[self.tree.dof_qpos]
        self.max_speed = (1 + RANGE_MARGIN) * like.new_tensor(data.qvel).abs().amax(0).clamp(min=MIN_SPEED)

    def apply(self, starts: TaskState, min_fraction: float = MIN_STEP_FRACTION) -> TaskState:
        """Return the [batch] `starts` with random changes of `min_fraction` to a half of their ranges."""
        state = starts.state
        batch_size, dof_count = state.qvel.shape
        step_fraction = 0.5 * (2 * min_fraction) ** torch.rand(batch_size, 1)
        # Changing a random subset of the dofs lets a state improve in a few without losing the others.
        is_changed = torch.rand(2, batch_size, dof_count) < torch.rand(batch_size, 1)
        noise = (step_fraction * is_changed * torch.randn(2, batch_size, dof_count)).to(state.qvel)
        qpos = integrate_positions(self.tree, state.qpos, noise[0] * self.position_range)
        qvel = (1 - step_fraction.to(qpos)) * state.qvel + noise[1] * self.max_speed / 2
        return self._move(starts, qpos, qvel, math.inf)

    def approach_reference(self, starts: TaskState) -> TaskState:
        """Return the [batch] `starts` moved a random part of the way to rest in the reference pose.

        Most robots stand in that pose, which random changes of many joints would not find.
        """
        state = starts.state
        reference = get_reference_qpos(self.robot, state.qpos).expand_as(state.qpos)
        remainder = torch.rand(len(reference), 1).square().to(reference)
        displacement = remainder * differentiate_positions(self.tree, reference, state.qpos)
        qpos = integrate_positions(self.tree, reference, displacement)
        return self._move(starts, qpos, remainder * state.qvel, 0)

    def _move(self, starts: TaskState, qpos: Tensor, qvel: Tensor, max_clearance: float) -> TaskState:
        """Return `starts` at `qvel` and the bounded `qpos`. Servo targets move with their joints.

        A free-floating robot is shifted vertically to between 0 and `max_clearance` meters above any ground.
        """
        qpos = qpos.clamp(self.lower, self.upper)
        if self.is_free_floating:
            robot = self.robot.apply_overrides(starts.params) or self.robot
            if (clearance := compute_ground_clearance(robot, qpos)) is not None:
                qpos[:, 2] += clearance.clamp(0, max_clearance) - clearance
        action = starts.previous_action
        if self.has_servos:
            old, new = (compute_holding_action(self.robot, each) for each in (starts.state.qpos, qpos))
            action = (action + (new - old)).clamp(-1, 1)
        return replace(starts, state=replace(starts.state, qpos=qpos, qvel=qvel), previous_action=action)

    def is_plausible(self, paths: TaskState) -> Bool[Tensor, " batch"]:
        """Return whether each path has recorded speeds. Interpenetrating bodies separate much faster."""
        return (paths.state.qvel.abs() <= self.max_speed).all((1, 2))


@torch.no_grad()
def search_start_states(
    starts: TaskState, predict_steps: Callable[[TaskState], Prediction], perturbation: StatePerturbation
) -> tuple[ScoredStates, ScoredStates]:
    """Improve each of `starts` by random search, using torch's global RNG.

    A perturbation is accepted unless it lowers the reward. So the states spread out where a sparse reward is
    flat, and stay in any region that has one. Each keeps its task parameters.

    Args:
        starts: The [batch] recorded states.
        predict_steps: Returns a short prediction for the policy from a batch of states, with its path.
        perturbation: Proposes the changes.

    Returns:
        The final states, and all the states that were tried.
    """

    def score_states(states: TaskState) -> ScoredStates:
        rewards, alive, _, paths = predict_steps(states)
        assert paths is not None
        is_valid = perturbation.is_plausible(paths) & alive[:, 0] & rewards.isfinite().all(1)
        return ScoredStates(states, torch.where(is_valid, rewards.mean(1), -math.inf))

    best = score_states(starts)
    tried = [best]
    indices = torch.arange(len(best.rewards), device=best.rewards.device)
    for iteration in range(SEARCH_ITERATIONS):
        reference_count = 0 if iteration else round(REFERENCE_FRACTION * len(indices))
        proposals = perturbation.apply(best.states)
        if reference_count:
            proposals = TaskState.concatenate(
                [perturbation.approach_reference(best.states[:reference_count]), proposals[reference_count:]]
            )
        candidates = score_states(proposals)
        is_accepted = (candidates.rewards >= best.rewards) & candidates.rewards.isfinite()
        best = ScoredStates(
            TaskState.concatenate([best.states, candidates.states])[indices + len(indices) * is_accepted],
            torch.where(is_accepted, candidates.rewards, best.rewards),
        )
        tried.append(candidates)
    states, rewards = zip(*tried, strict=True)
    return best, ScoredStates(TaskState.concatenate(states), torch.cat(rewards))
