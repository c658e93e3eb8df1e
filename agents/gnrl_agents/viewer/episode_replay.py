"""Recorded episodes and a model's open-loop prediction of them. This module has no GUI."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gnrl import Episodes, Model, Robot, State
from gnrl.data import Windows, to_episode_groups
from gnrl.training.evaluation import compute_step_errors, predict_windows
from gnrl_envs.base import Array


@dataclass(frozen=True)
class Segment:
    """Part of an episode and its prediction. Both start at the same recorded state.

    Attributes:
        recorded_qpos: [time + 1, nq].
        predicted_qpos: [time + 1, nq].
        position_errors: [time + 1] mean distances between the bodies' centers of mass, in m.
        angle_errors: [time + 1] mean errors of the rotational joints, in rad.
    """

    recorded_qpos: Array
    predicted_qpos: Array
    position_errors: Array
    angle_errors: Array


def select_groups(data: Episodes | Sequence[Episodes], robot: Robot | None) -> list[Episodes]:
    """Return the groups of `data` that have the bodies and joints of `robot`, or all if `robot` is None.

    Raises:
        ValueError: If no group matches `robot`, or if `robot` is None and `data` has several robots.
    """
    groups = to_episode_groups(data)
    task_names = ", ".join(dict.fromkeys(group.task for group in groups))
    topology = (robot or groups[0].robot).topology
    matches = [
        group
        for group in groups
        if all(
            getattr(group.robot.topology, name) == getattr(topology, name)
            for name in ("bodies", "joints", "joint_kind")
        )
    ]
    if robot is None and len(matches) < len(groups):
        raise ValueError(f"The data has several robots, from {task_names}. Name the env of one of them.")
    if robot is not None and not matches:
        raise ValueError(
            f"The data is from {task_names}, whose bodies or joints are not those of {robot.name}. "
            "Name the env that the data is from, or leave the env out."
        )
    # Different robots may have the same names of bodies and joints.
    return [group for group in matches if robot and group.robot.name == robot.name] or matches


class EpisodeReplay:
    """Predicts segments of the episodes of `groups`, which are indexed consecutively.

    Args:
        model: The forward model.
        groups: Episodes of one robot.
        transfer: Whether to allow a robot that `model` was not trained on.
        compile: Whether to run `model` as native kernels. None does so on a CPU.

    Attributes:
        episodes: The group of each episode, and its index in that group.

    Raises:
        ValueError: If the robot or the step of a group does not match `model`.
    """

    def __init__(
        self, model: Model, groups: Sequence[Episodes], transfer: bool = False, compile: bool | None = None
    ) -> None:
        for group in groups:
            if not transfer:
                model.validate_robot(group.robot)
            model.on(group.robot, group.dt).validate_dt(group.dt)
        self.model = model
        self.episodes = [(group, index) for group in groups for index in range(len(group))]
        self._compile = compile

    def get_step_count(self, episode: int) -> int:
        """Return the number of model steps in the episode with index `episode`."""
        group, index = self.episodes[episode]
        return int(group.lengths[index])

    def get_params(self, episode: int) -> dict[str, Array]:
        """Return the task parameters of the episode with index `episode`."""
        group, index = self.episodes[episode]
        return {name: values[index] for name, values in group.params.items()}

    def predict_segment(self, episode: int, start_step: int, horizon: int) -> Segment:
        """Roll the model out under the recorded actions, for `horizon` steps or until the episode ends."""
        group, index = self.episodes[episode]
        windows = Windows(group, min(horizon, self.get_step_count(episode) - start_step))
        model = self.model.on(group.robot, group.dt)
        with model.tuned("none", compile=self._compile):
            predicted, truth = predict_windows(model, windows, np.array([index]), np.array([start_step]))
        errors = compute_step_errors(truth.robot(group.robot), predicted, truth.states)[:, 0]
        position_errors, _, angle_errors, _ = torch.nn.functional.pad(errors, (1, 0)).double().numpy()
        predicted_path = State.concatenate([truth.states[:, :1], predicted], 1)
        return Segment(
            truth.states.qpos[0].double().numpy(),
            predicted_path.qpos[0].double().numpy(),
            position_errors,
            angle_errors,
        )
