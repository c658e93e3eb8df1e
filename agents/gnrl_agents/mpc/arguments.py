"""Validation and normalization of the arguments of `MPC`."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gnrl import Model, Policy, Robot, Task
from gnrl.planning import Planner

MAX_HORIZON_STEPS = 10_000
"""The longest plan, in model steps."""
POLICY_LOOKAHEAD_FRACTION = 1 / 9
"""The fraction of a policy's value horizon that is planned. Its critic covers the rest."""


def resolve_ensemble(
    model: Model | Sequence[Model], robot: Robot, planner: Planner, transfer: bool
) -> list[Model]:
    """Return all ensemble members of `model` as separate models, bound to `robot`.

    Raises:
        ValueError: If there is no model, the models' steps differ, `planner` needs gradients that a model
            lacks, or a model was trained on another robot and `transfer` is False.
    """
    models = [model] if isinstance(model, Model) else list(model)
    if not models:
        raise ValueError("The ensemble is empty. Pass a model, or a list of them.")
    members = []
    for candidate in models:
        if not transfer:
            candidate.validate_robot(robot)
        if planner.needs_gradients and not candidate.differentiable:
            raise ValueError(
                f"{type(candidate).__name__} has no gradients. Plan through it with the mppi planner."
            )
        bound = candidate.on(robot)
        models[0].on(robot).validate_dt(bound.dt)
        members += bound.split_ensemble()
    return members


def compute_horizon(task: Task, dt: float, lookahead: float | None, policy: Policy | None) -> int:
    """Return the number of steps of `dt` seconds that cover `lookahead` seconds.

    The default is the task's, or a part of the value horizon of `policy`.

    Raises:
        ValueError: If the lookahead is not positive or exceeds `MAX_HORIZON_STEPS` steps.
    """
    if lookahead is None and policy is not None:
        lookahead = POLICY_LOOKAHEAD_FRACTION * policy.value_horizon_steps * policy.config.step_seconds
    elif lookahead is None:
        lookahead = task.lookahead
    max_lookahead = MAX_HORIZON_STEPS * dt
    if not 0 < lookahead <= max_lookahead:
        raise ValueError(f"The lookahead must be above 0 and at most {max_lookahead:g} s, not {lookahead}.")
    return math.ceil(lookahead / dt - 1e-6)


def parse_fallback_action(action: ArrayLike, robot: Robot) -> Tensor:
    """Return `action` as an [action] tensor. A single number applies to every actuator.

    Raises:
        ValueError: If its length is wrong or a value is outside [-1, 1].
    """
    actuator_count = robot.topology.nu
    values = torch.tensor(np.asarray(action), dtype=torch.float32)
    if values.shape not in ((), (1,), (actuator_count,)) or not (values.abs() <= 1).all():
        raise ValueError(
            f"The fallback must be 1 or {actuator_count} numbers in [-1, 1], not {values.tolist()}."
        )
    return values.expand(actuator_count)
