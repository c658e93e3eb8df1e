"""Probing: an open-loop plan at the start of an episode that excites the robot for system identification."""

import torch
from torch import Tensor

from gnrl import Model
from gnrl.models.force.identification.inference import MIN_WINDOW_STEPS
from gnrl.objectives.action_transform import ActionTransform
from gnrl.objectives.information_gain import InformationGainObjective
from gnrl.planning import MPPI, Plan
from gnrl.task_state import TaskState

PROBE_PLANNER = MPPI(samples=32, rounds=2, noise=1.0, knots=10)
"""A sampling planner, because the information gain has no gradient."""


def validate_probe(model: Model, step_count: int) -> None:
    """Raise ValueError unless `step_count` is 0 or `model` can identify a robot from that many steps."""
    if step_count and not (model.identifier is not None and MIN_WINDOW_STEPS <= step_count <= model.window):
        raise ValueError(
            f"probe must be between {MIN_WINDOW_STEPS} and model.window={model.window}, got {step_count}. "
            "Set probe=0 unless the model was trained on a robot that varies between episodes."
        )


def plan_probe(
    model: Model,
    action_transform: ActionTransform,
    task_state: TaskState,
    step_count: int,
    generator: torch.Generator,
) -> Plan:
    """Search for the moves that maximize the information gain about the robot's parameters.

    Args:
        model: A model that passes `validate_probe`.
        action_transform: Converts moves to the robot's actions.
        task_state: The [env] initial states.
        step_count: The length of the probe in model steps.
        generator: The source of the planner's noise.

    Returns:
        A plan of [env, step_count, action] moves, whose value is in nats.
    """
    robot = action_transform.robot
    information_gain = InformationGainObjective(model, robot, task_state.state)

    def evaluate_moves(moves: Tensor) -> Tensor:
        previous_action = task_state.previous_action.repeat_interleave(moves.shape[1], 0)
        return information_gain(action_transform(previous_action, moves.flatten(0, 1)).view_as(moves))

    guess = task_state.time.new_zeros(len(task_state.time), step_count, robot.topology.nu)
    return PROBE_PLANNER(evaluate_moves, guess, generator)
