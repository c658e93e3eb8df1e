"""Estimation of the state, and of a disturbance force, from a noisy history."""

from dataclasses import replace

import torch
from torch import Tensor

from gnrl.compiler import Stage, Values
from gnrl.data import Trajectory
from gnrl.models.execution import STATE_NAMES, Dynamics, flatten_state, unflatten_state
from gnrl.models.force.hardware import HardwareLaws
from gnrl.models.force.layout import GraphLayout
from gnrl.robot import Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import differentiate_positions, integrate_positions

MEASURED_PREFIX = "measured."
"""Marks the sequences of a scan that hold the logged state at the end of each step."""


def correct_state(robot: Robot, laws: HardwareLaws, dt: Tensor, values: Values) -> Values:
    """Move the predicted state in `values` toward the measured one, with the constant gains of `laws`.

    Ball joints, a floating base and activations take their measured values.
    """
    measured = unflatten_state(values, MEASURED_PREFIX)
    tree = KinematicTree.get_or_build(robot, measured.qpos)
    layout = GraphLayout.get_or_build(robot, measured.qpos)
    is_filtered = layout.identity[layout.scalar_joint_dofs].sum(0)
    position_error = is_filtered * differentiate_positions(tree, values["qpos"], measured.qpos)
    velocity_error = is_filtered * (measured.qvel - values["qvel"])
    correction = laws.observer_velocity * velocity_error + laws.observer_difference * position_error / dt
    disturbance, other_memory = values["memory"].tensor_split([layout.dof_count], 1)
    corrected = State(
        integrate_positions(tree, measured.qpos, (laws.observer_position - 1) * position_error),
        measured.qvel - velocity_error + correction,
        measured.act,
        torch.cat([disturbance + laws.observer_disturbance * correction / dt, other_memory], 1),
    )
    return flatten_state(corrected)


def estimate_state(dynamics: Dynamics, correction: Stage, memory: Tensor, history: Trajectory) -> State:
    """Return the estimate at the end of `history` [batch, time], by alternating prediction and correction.

    Args:
        dynamics: One model step.
        correction: The stage that calls `correct_state`.
        memory: The memory at the start of `history`.
        history: Measured states, and at least one action.
    """
    states = replace(history.states, memory=None)
    initial = flatten_state(replace(states[:, 0], memory=memory))
    sequences = {"action": history.actions} | flatten_state(states[:, 1:], MEASURED_PREFIX)
    return unflatten_state(dynamics.bind(initial, after=[correction])(sequences, STATE_NAMES))[:, -1]
