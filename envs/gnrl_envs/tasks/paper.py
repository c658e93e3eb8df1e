"""The rewards that Sanchez-Gonzalez et al. (2018) plan with on one model of the cheetah or the walker.

They are in SI units. Each has the action repeat of its robot's suite tasks, so all can share one model.
"""

import torch
from torch import Tensor

from gnrl.robot import Frames, Robot, State
from gnrl.task import Params, Task
from gnrl_envs.tasks import cheetah, walker
from gnrl_envs.tasks.spec import Score, TaskSpec

LIMBS = ("torso", "right_thigh", "right_leg", "left_thigh", "left_leg")
"""The walker's bodies whose orientation the inversion reward averages."""


def compute_forward_speed(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the torso's velocity along x, in m/s."""
    return Frames(robot, state).velocity("body", "torso")[..., 0]


def compute_height(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the torso's height, in m."""
    return Frames(robot, state).position("body", "torso")[..., 2]


def compute_squared_vertical_speed(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the square of the torso's velocity along z."""
    return Frames(robot, state).velocity("body", "torso")[..., 2].square()


def compute_squared_pitch_rate(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return the square of the torso's angular velocity about y."""
    return Frames(robot, state).angular_velocity("body", "torso")[..., 1].square()


def compute_inversion(robot: Robot, state: State, action: Tensor, params: Params) -> Tensor:
    """Return 1 in a headstand and -1 when standing. The paper omits its angle term, so this uses a cosine."""
    frames = Frames(robot, state)
    return -torch.stack([frames.rotation("body", limb)[..., 2, 2] for limb in LIMBS]).mean(0)


def _make_specs(base: TaskSpec, **rewards: Score) -> dict[str, TaskSpec]:
    return {name: TaskSpec(reward, None, base.repeat, base.lookahead) for name, reward in rewards.items()}


PAPER_RECIPES = {
    "cheetah": _make_specs(
        cheetah.RUN,
        speed=compute_forward_speed,
        height=compute_height,
        vertical_speed=compute_squared_vertical_speed,
        spin=compute_squared_pitch_rate,
    ),
    "walker": _make_specs(
        walker.RUN, speed=compute_forward_speed, height=compute_height, inversion=compute_inversion
    ),
}
"""The `TaskSpec` of each of the paper's rewards, by robot name and then reward name."""


def paper_task(robot: Robot, name: str) -> Task:
    """Return one of the paper's rewards as a `Task`.

    Args:
        robot: The suite's cheetah or walker.
        name: A reward name from `PAPER_RECIPES`, such as "height".

    Raises:
        ValueError: If the paper has no such reward for `robot`.
    """
    specs = PAPER_RECIPES.get(robot.name, {})
    if name not in specs:
        available = "; ".join(f"{key} has {', '.join(names)}" for key, names in PAPER_RECIPES.items())
        raise ValueError(f"The paper has no reward {name!r} for {robot.name}: {available}.")
    return specs[name].bind(f"{robot.name}-{name}", robot, {})
