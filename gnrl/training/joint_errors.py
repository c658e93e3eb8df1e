"""Open-loop joint errors on windows that do not depend on the model, for comparing models on logs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gnrl.data import Episodes, Windows
from gnrl.data.windows import limit_batch_size
from gnrl.models.base import Model
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import differentiate_positions
from gnrl.training.evaluation import MAX_BATCH_SIZE, predict_windows

MAX_WINDOW_COUNT = 512
"""Default limit on the number of rollouts."""
COMPARISON_SECONDS = 0.5
"""The rollout length of `compare_joint_errors`."""


@dataclass(frozen=True)
class JointErrors:
    """The absolute position errors of open-loop rollouts."""

    errors: np.ndarray
    """[rollout, step, dof] in rad or m. Entry k follows k + 1 model steps. Angles are at most pi."""
    is_rotational: np.ndarray
    """[dof]: whether the error is an angle."""
    dt: float
    """Duration of one model step, in seconds."""

    def get_mean_degrees(self, seconds: float) -> float:
        """Return the mean error of the rotational dofs, in degrees, at `seconds` into the rollouts."""
        return float(np.degrees(self.errors[:, round(seconds / self.dt) - 1, self.is_rotational].mean()))


def measure_joint_errors(
    model: Model,
    episodes: Episodes,
    horizon: int,
    history_steps: int,
    max_window_count: int = MAX_WINDOW_COUNT,
) -> JointErrors:
    """Roll `model` out over evenly spaced windows of `episodes`.

    Args:
        model: The model to evaluate.
        episodes: The data, at the model's step.
        horizon: The rollout length in model steps.
        history_steps: The recorded steps before each rollout, of which the model may observe any number.
        max_window_count: The limit on the number of rollouts.

    Raises:
        ValueError: If no episode has `history_steps + horizon` steps, or the model has another step.
    """
    robot = episodes.robot
    model = model.on(robot, episodes.dt)
    model.validate_dt(episodes.dt)
    spans = Windows(episodes, history_steps + horizon)
    indices = np.linspace(0, len(spans) - 1, min(max_window_count, len(spans))).round().astype(int)
    episode_indices, span_starts = spans.locate(indices)
    starts = span_starts + history_steps
    windows = Windows(episodes, horizon)
    batch_count = -(-len(starts) // limit_batch_size(MAX_BATCH_SIZE, robot))
    batches = []
    for batch_index in range(batch_count):
        # `predict_windows` limits the history to a batch's earliest start, so each includes window 0.
        batch = np.append(0, np.arange(batch_index, len(starts), batch_count))
        predicted, truth = predict_windows(model, windows, episode_indices[batch], starts[batch])
        tree = KinematicTree.get_or_build(robot, truth.actions)
        batches.append(differentiate_positions(tree, truth.states.qpos[:, 1:], predicted.qpos)[1:].numpy())
    offsets = np.concatenate(batches)
    is_rotational = np.array(robot.topology.dof_kind) != "slide"
    errors = np.abs(np.where(is_rotational, (offsets + np.pi) % (2 * np.pi) - np.pi, offsets))
    return JointErrors(errors, is_rotational, episodes.dt)


def compare_joint_errors(models: Mapping[str, Model], episodes: Episodes) -> list[dict[str, str | float]]:
    """Return a row for each of `models`, with its mean joint errors on the same rollouts of `episodes`.

    The rollouts last `COMPARISON_SECONDS`, or less if the episodes are short. A row has `model`, `seconds`,
    and the error at that time: `degrees` if the robot has a rotational dof, and `millimetres` if a slide.
    """
    step_count = int(np.sort(episodes.lengths)[len(episodes) // 2])
    history_steps = min(max(model.window for model in models.values()), step_count // 3)
    horizon = min(max(round(COMPARISON_SECONDS / episodes.dt), 1), step_count - history_steps)
    rows = []
    for name, model in models.items():
        result = measure_joint_errors(model, episodes, horizon, history_steps, MAX_BATCH_SIZE)
        row: dict[str, str | float] = {"model": name, "seconds": horizon * episodes.dt}
        if result.is_rotational.any():
            row["degrees"] = result.get_mean_degrees(horizon * episodes.dt)
        if not result.is_rotational.all():
            row["millimetres"] = 1000 * float(result.errors[:, -1, ~result.is_rotational].mean())
        rows.append(row)
    return rows
