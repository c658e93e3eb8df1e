"""The bounding box of training inputs, for detecting out-of-distribution data."""

import numpy as np
import torch

from gnrl.data.episodes import Episodes
from gnrl.robot.symmetry import PositionKinds


def compute_bounds(episodes: Episodes) -> np.ndarray:
    """Return the [2, input] minimum and maximum of each model input in `episodes`."""
    inputs = _stack_inputs(episodes)
    return np.stack([inputs.min(0), inputs.max(0)])


def compute_fraction_outside(boxes: list[np.ndarray], episodes: Episodes) -> float:
    """Return the fraction of the steps of `episodes` that lie in none of `boxes`, from `compute_bounds`."""
    inputs = _stack_inputs(episodes)
    is_inside = np.zeros(len(inputs), bool)
    for low, high in boxes:
        if len(low) == inputs.shape[1]:
            is_inside |= ((low <= inputs) & (inputs <= high)).all(1)
    return float(1 - is_inside.mean())


def _stack_inputs(episodes: Episodes) -> np.ndarray:
    """Return [step, input] rows of the positions that have no symmetry, the velocities and the action."""
    columns = PositionKinds.get_or_build(episodes.robot, torch.zeros(0)).raw.numpy()
    final_rows = episodes.state_starts + episodes.lengths
    rows = np.delete(np.arange(len(episodes.qpos)), final_rows)
    return np.hstack([episodes.qpos[rows[:, None], columns], episodes.qvel[rows], episodes.actions])
