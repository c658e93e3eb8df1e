"""Inferred relations and parameters of whole episodes, by name and in physical units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.data import Episodes, Trajectory, Windows
from gnrl.data.windows import limit_batch_size
from gnrl.models.base import Model
from gnrl.models.force.corrections import compute_factor_offsets
from gnrl.models.force.identification.encoder import get_relation_types
from gnrl.models.force.identification.identifier import SystemIdentifier
from gnrl.models.force.identification.inference import MIN_WINDOW_STEPS
from gnrl.models.force.interactions import get_factor_names, split_factors
from gnrl.robot import Robot

MAX_WINDOW_STEPS = 200
"""Maximum number of steps of an episode from which one context is inferred."""
MAX_BATCH_STEPS = 8192
"""Maximum number of steps in one inference batch."""
TYPE_NAMES = ("spring", "damper")
"""Names of the odd and of the even relation types."""
TYPE_UNITS = ("N/m", "N s/m")
"""Coefficient units of the odd and of the even relation types."""


@dataclass(frozen=True)
class Relations:
    """Inference results, with a row for each window.

    Type 0 is no relation. Odd types are springs, and the other even types are dampers.
    """

    robot: Robot
    pairs: np.ndarray
    """[pair, 2] candidate pairs, as indices into `robot.topology.bodies`."""
    episode: np.ndarray
    """[row] index of the window's episode."""
    end: np.ndarray
    """[row] step of the episode at which the window ends. No later step affects the row."""
    types: np.ndarray
    """[row, pair] inferred relation type."""
    probabilities: np.ndarray
    """[row, pair, type] probability of each type. They are suitable for ranking, but are not calibrated."""
    proposed: np.ndarray
    """[row, pair] type that the encoder proposed, before the local search refined it."""
    coefficients: np.ndarray
    """[row, pair] stiffness in N/m or damping in N s/m, at rest in the reference pose."""
    factors: np.ndarray
    """[row, factor] true constants over described ones, in the order of `constants`."""
    rest_length: float = 0.0
    """Rest length of every spring, in meters."""

    def matrix(self) -> np.ndarray:
        """Return the symmetric [body, body] probability of any relation, averaged over the rows."""
        body_count = len(self.robot.topology.bodies)
        matrix = np.zeros((body_count, body_count))
        matrix[*self.pairs.T] = 1 - self.probabilities[..., 0].mean(0)
        return matrix + matrix.T

    def table(self) -> list[dict[str, Any]]:
        """Return a record for each relation that occurs in any row, the most frequent first."""
        relations = {(pair, self.types[row, pair]) for row, pair in np.argwhere(self.types)}
        records = []
        for pair, relation_type in sorted(relations):
            is_present = self.types[:, pair] == relation_type
            first, second = self.pairs[pair]
            records.append(
                {
                    "first": self.robot.topology.bodies[first],
                    "second": self.robot.topology.bodies[second],
                    "type": get_type_name(relation_type),
                    "share": float(is_present.mean()),
                    "confidence": float(self.probabilities[is_present, pair, relation_type].mean()),
                    "coefficient": float(np.median(self.coefficients[is_present, pair])),
                    "unit": TYPE_UNITS[(relation_type - 1) % 2],
                    "rest_length": self.rest_length if relation_type % 2 else None,
                }
            )
        return sorted(records, key=lambda record: -record["share"])

    def constants(self) -> list[dict[str, Any]]:
        """Return a record for each factor, with its median, minimum and maximum over the rows."""
        names_by_kind = get_factor_names(self.robot.topology)
        labels = [(kind, name) for kind, names in names_by_kind.items() for name in names]
        quantiles = np.quantile(self.factors, [0.5, 0, 1], axis=0).T.tolist()
        return [
            {"constant": kind, "of": name, "factor": median, "lowest": minimum, "highest": maximum}
            for (kind, name), (median, minimum, maximum) in zip(labels, quantiles, strict=True)
        ]


def get_type_name(relation_type: int) -> str:
    """Return "spring", "damper", "spring 2", "damper 2" and so on, for the types from 1."""
    name = TYPE_NAMES[(relation_type - 1) % 2]
    return name if relation_type <= 2 else f"{name} {(relation_type + 1) // 2}"


def find_relations(model: Model, episodes: Episodes, every: int | None = None) -> Relations:
    """Infer the hidden relations and the parameter factors of `episodes`.

    Args:
        model: Trained model that has an identifier.
        episodes: Episodes of a robot that the model was trained on.
        every: Interval in steps between two rows of an episode. Each row is inferred from the preceding
            `model.config.window` steps. By default, each episode has one row, from its first 200 steps.
            Rows that end before step 10 are omitted.

    Raises:
        ValueError: If the model has no identifier or does not match `episodes`, `every` is less than 1, or
            no episode is long enough.
    """
    identifier = model.identifier
    if identifier is None:
        raise ValueError(
            "This model infers no relations. Train one with the default model and options, "
            "or for logs with --relations 2 (identification=None in Python)."
        )
    model = identifier.model
    robot = episodes.robot
    model.validate_robot(robot)
    model.on(robot).validate_dt(episodes.dt)
    episode_indices, ends = select_window_ends(episodes.lengths, every)
    window_lengths = ends if every is None else np.minimum(ends, model.config.window)
    row_batches = []
    results = []
    for length in np.unique(window_lengths).tolist():
        matching_rows = np.flatnonzero(window_lengths == length)
        batch_size = max(limit_batch_size(MAX_BATCH_STEPS, robot) // length, 1)
        for rows in np.split(matching_rows, range(batch_size, len(matching_rows), batch_size)):
            history = Windows(episodes, length).get_at(episode_indices[rows], ends[rows] - length)
            results.append(infer_rows(identifier, robot, history.to(model.device)))
            row_batches.append(rows)
    order = np.argsort(np.concatenate(row_batches))
    columns = {
        name: torch.cat([result[name] for result in results]).numpy(force=True)[order] for name in results[0]
    }
    calibration = model.get_calibration(robot)
    pairs = identifier.get_prior(robot).pairs.numpy(force=True)
    rest_length = (calibration.rest * calibration.distance).item()
    return Relations(robot, pairs, episode_indices, ends, **columns, rest_length=rest_length)


def select_window_ends(lengths: np.ndarray, every: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the episode index and the end step of each row of `find_relations`."""
    if every is None:
        episode_indices = np.arange(len(lengths))
        ends = np.minimum(lengths, MAX_WINDOW_STEPS)
    elif every < 1:
        raise ValueError(f"`every` must be at least 1, got {every}.")
    else:
        episode_indices = np.repeat(np.arange(len(lengths)), lengths // every)
        ends = np.concatenate([np.arange(every, length + 1, every) for length in lengths])
    is_long_enough = ends >= MIN_WINDOW_STEPS
    if not is_long_enough.any():
        raise ValueError(
            f"Inference needs a window of {max(MIN_WINDOW_STEPS, every or 0)} steps, but the longest episode "
            f"has {lengths.max()}. Use longer episodes."
        )
    return episode_indices[is_long_enough], ends[is_long_enough]


@torch.no_grad()
def infer_rows(identifier: SystemIdentifier, robot: Robot, history: Trajectory) -> dict[str, Tensor]:
    """Return the inferred fields of `Relations` for the windows of `history`, by field name."""
    reference_robot = identifier.model.get_reference_robot(robot)
    result = identifier.infer(reference_robot, history)
    strengths = result.estimate.strengths
    offsets = compute_factor_offsets(reference_robot, robot).to(strengths.device)
    factors, common_scale = remove_common_scale(robot, result.estimate.factors + offsets)
    return {
        "types": get_relation_types(strengths),
        "probabilities": result.probabilities,
        "proposed": result.encoder_probabilities.argmax(-1),
        "coefficients": (strengths * identifier.compute_coefficients(robot)).sum(-1) / common_scale,
        "factors": factors,
    }


def remove_common_scale(robot: Robot, log_factors: Float[Tensor, "batch factor"]) -> tuple[Tensor, Tensor]:
    """Return the [batch, factor] factors, and the [batch, 1] scale that was divided out of them.

    Without a described spring, a factor common to all masses and forces is unobservable. The median of the
    mass and gear factors is then set to 1.
    """
    factors = log_factors.exp()
    views = split_factors(robot.topology, factors)
    scale = torch.ones_like(factors[:, :1])
    if not (robot.stiffness.any() or robot.coupling_stiffness.any()):
        scale = torch.cat([views["mass"], views["gear"]], 1).quantile(0.5, 1, keepdim=True)
    for name in ("mass", "gear", "damping", "armature"):
        views[name] /= scale
    for name in ("damping", "armature"):
        views[name][:, getattr(robot, name) == 0] = 1
    return factors, scale
