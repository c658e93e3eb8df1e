"""Open-loop rollout error, relative to a baseline that predicts no motion."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.data import Episodes, Trajectory, Windows, to_episode_groups
from gnrl.data.windows import limit_batch_size
from gnrl.models.base import Model
from gnrl.robot import Frames, Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import differentiate_positions

HORIZONS = (1, 20, 100)
"""Rollout lengths at which errors are reported, in model steps."""
MAX_START_STEP = 50
"""Latest step of an episode at which a rollout starts."""
MAX_BATCH_SIZE = 256
"""Maximum number of rollouts that are predicted at once."""
MIN_ROLLOUT_COUNT = 32
"""With fewer episodes than this, each gives several rollouts."""


@dataclass(frozen=True)
class RolloutErrors:
    """Rollout errors. Entry k - 1 of each array is the mean over all rollouts and model steps 1 to k."""

    relative: np.ndarray
    """Distance between predicted and true centers of mass, divided by that of the no-motion baseline.

    For a robot with no geometry, it is the same ratio of joint angle errors.
    """
    millimetres: np.ndarray
    """Distance between predicted and true centers of mass. Zero for a robot with no geometry."""
    degrees: np.ndarray
    """Angle error of the rotational joints. Zero for a robot with none."""
    dt: float
    """Duration of one model step, in seconds."""

    def at_horizons(self, name: str = "relative") -> dict[str, float]:
        """Return the field `name` at 1, 20 and 100 steps, omitting horizons beyond the rollouts."""
        values = getattr(self, name)
        return {str(steps): float(values[steps - 1]) for steps in HORIZONS if steps <= len(values)}


def rollout_errors(
    model: Model, data: Episodes | Sequence[Episodes], horizon: int = HORIZONS[-1], *, transfer: bool = False
) -> RolloutErrors:
    """Compute the open-loop prediction errors of `model` on `data`.

    Args:
        model: Model to evaluate.
        data: Episodes of one robot.
        horizon: Rollout length in model steps. It is limited to the median episode length.
        transfer: Whether to accept a robot that the model was not trained on.

    Raises:
        ValueError: If `data` has several groups of episodes, or its robot or step does not match the model.
    """
    episodes, *other_groups = to_episode_groups(data)
    if other_groups:
        raise ValueError(f"The data has {len(other_groups) + 1} groups of episodes. Score each on its own.")
    robot = episodes.robot
    if not transfer:
        model.validate_robot(robot)
    model = model.on(robot, episodes.dt)
    model.validate_dt(episodes.dt)
    windows, episode_indices, starts = select_evaluation_windows(episodes, horizon)
    error_sums = torch.zeros(4, windows.length, dtype=torch.float64)
    history_lengths = np.minimum(starts, model.window)
    for indices in iterate_batches(history_lengths, limit_batch_size(MAX_BATCH_SIZE, robot)):
        predicted, truth = predict_windows(model, windows, episode_indices[indices], starts[indices])
        error_sums += compute_step_errors(robot, predicted, truth.states).sum(1)
    means = error_sums.cumsum(1) / torch.arange(1, windows.length + 1) / len(starts)
    distance, baseline_distance, angle, baseline_angle = means.numpy()
    # Only the default robot of an imported log lacks frames: a description has one for each body.
    if not robot.topology.frames:
        relative = angle / np.maximum(baseline_angle, 1e-12)
        return RolloutErrors(relative, 0 * distance, np.degrees(angle), episodes.dt)
    relative = distance / np.maximum(baseline_distance, 1e-12)
    return RolloutErrors(relative, 1000 * distance, np.degrees(angle), episodes.dt)


def select_evaluation_windows(
    episodes: Episodes, horizon: int = HORIZONS[-1]
) -> tuple[Windows, np.ndarray, np.ndarray]:
    """Select the rollouts on which a model is evaluated.

    Each episode gives one, from `MAX_START_STEP` or the latest step that fits. With fewer than
    `MIN_ROLLOUT_COUNT` episodes, each also gives rollouts from earlier steps.

    Returns:
        All windows of the rollout length, and the [rollout] episode indices and start steps.
    """
    median_length = int(np.sort(episodes.lengths)[len(episodes) // 2])
    windows = Windows(episodes, min(horizon, median_length))
    episode_indices = np.flatnonzero(windows.counts)
    latest_starts = np.minimum(MAX_START_STEP, windows.counts[episode_indices] - 1)
    rollouts_per_episode = math.ceil(MIN_ROLLOUT_COUNT / len(episode_indices))
    # The first fifth is reserved for warming up a model's memory.
    starts = np.linspace(latest_starts, latest_starts // 5, rollouts_per_episode).round().astype(int)
    is_unique = np.diff(starts, axis=0, prepend=-1) != 0
    return windows, np.broadcast_to(episode_indices, starts.shape)[is_unique], starts[is_unique]


@torch.no_grad()
def predict_windows(
    model: Model, windows: Windows, episode_indices: np.ndarray, starts: np.ndarray
) -> tuple[State, Trajectory]:
    """Roll `model` out over the windows at `episode_indices` and `starts`, after it observes their history.

    Returns:
        The predicted [rollout, time] states and the true trajectories, both on the CPU.
    """
    truth = windows.get_at(episode_indices, starts)
    history_steps = min(model.window, int(starts.min()))
    history = Windows(windows.episodes, history_steps).get_at(episode_indices, starts - history_steps)
    state, context = model.observe(windows.robot, history.to(model.device))
    predicted = model.rollout(windows.robot, state, truth.actions.to(model.device), context)
    predicted = State(predicted.qpos, predicted.qvel, predicted.act)
    return predicted.map(lambda values: values.to(truth.actions)), truth


def iterate_batches(history_lengths: np.ndarray, max_batch_size: int) -> Iterator[np.ndarray]:
    """Yield the rollout indices of each batch. The rollouts of one batch have the same history length."""
    for length in np.unique(history_lengths):
        indices = np.flatnonzero(history_lengths == length)
        yield from np.split(indices, range(max_batch_size, len(indices), max_batch_size))


def compute_step_errors(robot: Robot, predicted: State, truth: State) -> Float[Tensor, "4 rollout time"]:
    """Return the position error (m) of `predicted` and of the baseline, then their angle errors (rad).

    `truth` has one more step than `predicted`, because it includes the start state.
    """
    true_centers = Frames(robot, truth).centres()
    tree = KinematicTree.get_or_build(robot, true_centers)
    errors = [
        (Frames(robot, predicted).centres() - true_centers[:, 1:]).norm(dim=-1).mean(-1),
        (true_centers[:, :1] - true_centers[:, 1:]).norm(dim=-1).mean(-1),
        compute_mean_angle(tree, truth.qpos[:, 1:], predicted.qpos),
        compute_mean_angle(tree, truth.qpos[:, 1:], truth.qpos[:, :1].expand_as(predicted.qpos)),
    ]
    return torch.stack(errors)


def compute_mean_angle(tree: KinematicTree, start_qpos: Tensor, end_qpos: Tensor) -> Tensor:
    """Return the absolute angle between two poses in radians, averaged over the rotational dofs."""
    angles = differentiate_positions(tree, start_qpos, end_qpos)[..., ~tree.is_slide]
    wrapped_angles = (angles + torch.pi) % (2 * torch.pi) - torch.pi
    return wrapped_angles.abs().sum(-1) / max(angles.shape[-1], 1)
