"""Absolute corrections: a model's factors multiply the constants of the description that it was trained on.

If they multiplied those of an edited description, a correction that the user had also made in the robot file
would be applied twice.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from gnrl.robot import Robot
from gnrl.robot.cache import RobotCache

CORRECTED_FIELDS = (
    "mass",
    "inertia",
    "damping",
    "armature",
    "gear",
    "body_gear",
    "coupling_gear",
    "force_law",
)
"""The tensors of `Robot` that the factors of a context scale."""
IDENTIFIED_FIELDS = (*CORRECTED_FIELDS, "stiffness", "reference", "force_range")
"""Those that an `Identification` sets, besides `body_pose`."""


class RestoredRobots(RobotCache):
    """The results of `restore_constants` by training description, so that their caches are built once."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        self.by_training_robot: dict[Robot, Robot] = {}


def restore_constants(
    robot: Robot, training_robot: Robot, randomized_fields: Collection[str], is_identified: bool = False
) -> Robot:
    """Restore the constants of the training description in a robot with the same topology.

    Args:
        robot: The description that the caller supplied. Tensors that have a batch axis or require gradients
            are per-sample values, and are kept.
        training_robot: The description to which the model's factors refer.
        randomized_fields: Names of tensors that differ between episodes, which are kept too.
        is_identified: Whether `training_robot` has identified parameters, so that `IDENTIFIED_FIELDS` apply.

    Returns:
        `robot` itself if those constants are unchanged, and otherwise a cached copy.
    """
    if robot is training_robot:
        return robot
    cache = RestoredRobots.get_or_build(robot, robot.mass).by_training_robot
    if training_robot not in cache:
        candidates = IDENTIFIED_FIELDS if is_identified else CORRECTED_FIELDS
        names = [name for name in candidates if _is_edited(name, robot, training_robot)]
        if "force_law" in names:
            names.append("force_range")
        # An edit of a mass or an inertia also moves the principal axes, unless the joints moved too.
        if (is_identified or {"mass", "inertia"} & set(names)) and not _is_edited(
            "anchor", robot, training_robot
        ):
            names.append("body_pose")
        changes = {
            name: getattr(training_robot, name).to(getattr(robot, name))
            for name in names
            if name not in randomized_fields and _is_edited(name, robot, training_robot)
        }
        cache[training_robot] = robot.replace(**changes) if changes else robot
    return cache[training_robot]


def restore_episode_constants(episode_robot: Robot, nominal: Robot, restored: Robot) -> Robot:
    """Apply the difference between `nominal` and `restored` to a batch of per-episode robots."""
    if restored is nominal:
        return episode_robot
    changes = {
        name: tensor
        for name, tensor in restored.tensors().items()
        if getattr(episode_robot, name).shape == tensor.shape and tensor is not getattr(nominal, name)
    }
    return episode_robot.replace(**changes)


def compute_factor_offsets(source: Robot, target: Robot) -> Tensor:
    """Convert factors on the constants of `source` into factors on those of `target`.

    Returns:
        [factor]: the offsets of the logarithms, in the order of `get_factor_names`. It is zero where either
        constant is zero, and for friction and drag, which no description has.
    """
    if source is target:
        return torch.zeros(len(_list_constants(source)))
    offsets = (_list_constants(source) / _list_constants(target)).log()
    return offsets.nan_to_num(0, 0, 0).float()


def _list_constants(robot: Robot) -> Tensor:
    transmission = torch.cat([robot.gear, robot.body_gear, robot.coupling_gear], -1).norm(dim=-1)
    actuator_gain = transmission * robot.force_law[:, 0].abs()
    specific_inertia = robot.inertia.sum(-1) / robot.mass
    parts = [robot.mass, specific_inertia, actuator_gain, robot.damping, robot.armature]
    return torch.cat([*parts, robot.mass.new_ones(2)]).detach().cpu()


def _is_edited(name: str, robot: Robot, training_robot: Robot) -> bool:
    current: Tensor = getattr(robot, name)
    original: Tensor = getattr(training_robot, name)
    if current.requires_grad or current.shape != original.shape:
        return False
    return not torch.allclose(current, original.to(current), rtol=1e-6, atol=1e-15)
