"""The robots and training metadata that a fine-tuned model inherits from its parent model."""

import numpy as np

from gnrl.data import Episodes
from gnrl.models.base import StepTiming
from gnrl.models.learned import LearnedModel, SingleRobotModel
from gnrl.robot import Robot


def get_parent_only_robots(parent: LearnedModel, groups: list[Episodes]) -> list[tuple[Robot, StepTiming]]:
    """Return the robots of `parent` that `groups` does not contain, with their step timings.

    Raises:
        ValueError: If a group's step differs from the parent's, or a single-robot parent has another robot.
    """
    for group in groups:
        if isinstance(parent, SingleRobotModel):
            parent.check_topology(group.robot)
        parent.on(group.robot, group.dt).validate_dt(group.dt)
    timed_robots = zip(parent.robots, parent.step_timings, strict=True)
    return [
        (robot, timing)
        for robot, timing in timed_robots
        if all(robot.topology != group.robot.topology for group in groups)
    ]


def inherit_training_record(model: LearnedModel, parent: LearnedModel) -> None:
    """Merge the step count, episode digests and input bounds of `parent` into those of `model`."""
    model.trained_steps += parent.trained_steps
    model.trained_episodes = np.union1d(model.trained_episodes, parent.trained_episodes)
    trained_robots = model.robots[: len(model.extents)]
    for robot, parent_bounds in zip(parent.robots, parent.extents, strict=True):
        matches = [index for index, other in enumerate(trained_robots) if other.topology == robot.topology]
        if not matches:
            model.extents = [*model.extents, parent_bounds]
        elif (bounds := model.extents[matches[0]]).shape == parent_bounds.shape:
            lower = np.minimum(bounds[0], parent_bounds[0])
            upper = np.maximum(bounds[1], parent_bounds[1])
            model.extents[matches[0]] = np.stack([lower, upper])
