"""The predicted reward of one step, and its finite-difference gradient with respect to the action."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gnrl import Robot, State
from gnrl.models.base import StepTiming
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import integrate_positions
from gnrl.robot.servos import PositionServos
from gnrl.task import Reward
from gnrl.task_state import TaskState, compute_step_rewards

FINITE_DIFFERENCE_STEP = 0.5
"""Perturbation of a motor's action. A position servo's is its maximum change in one step."""


def compute_reward_features(
    robot: Robot,
    reward: Reward,
    timing: StepTiming,
    task_state: TaskState,
    action: Float[Tensor, "batch action"],
    next_state: State,
    action_jacobian: Float[Tensor, "batch dof action"],
) -> Float[Tensor, "batch 1+action"]:
    """Return the reward of a predicted step, followed by its gradient with respect to `action`.

    The states after perturbed actions are linear extrapolations, so they cost no further model step.

    Args:
        robot: The robot's description.
        reward: The reward function.
        timing: The duration of the step.
        task_state: The [batch] states before the step.
        action: The action of the step.
        next_state: The [batch] predicted states after the step.
        action_jacobian: The derivative of `next_state.qvel` with respect to `action`.
    """
    servos = PositionServos.get_or_build(robot, action)
    magnitudes = torch.where(servos.is_servo, servos.get_max_step(timing.dt), FINITE_DIFFERENCE_STEP)
    # Each perturbation points towards zero, so the perturbed action stays in [-1, 1].
    step_sizes = magnitudes * (1 - 2 * (action > 0))
    # The shape is [batch, 1 + action, action], and the first variant is unperturbed.
    perturbations = nn.functional.pad(step_sizes.diag_embed(), (0, 0, 1, 0))
    variant_count = perturbations.shape[1]

    qvel_changes = (perturbations @ action_jacobian.mT).flatten(0, 1)
    end = next_state.repeat_interleave(variant_count)
    tree = KinematicTree.get_or_build(robot, action)
    end = replace(
        end,
        qpos=integrate_positions(tree, end.qpos, timing.dt / 2 * qvel_changes),
        qvel=end.qvel + qvel_changes,
    )
    start = task_state.repeat_interleave(variant_count)
    actions = (action[:, None] + perturbations).flatten(0, 1)
    paths = start.extend_path(end[:, None], actions[:, None], timing.dt)
    rewards = compute_step_rewards(reward, paths, timing.repeat).view(-1, variant_count)
    return torch.cat([rewards[:, :1], (rewards[:, 1:] - rewards[:, :1]) / step_sizes], 1)
