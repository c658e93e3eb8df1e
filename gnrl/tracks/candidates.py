"""Candidate edges. A fixed number of neighbors per object keeps the cost linear in the number of objects.

A *row* is one object of one sequence. It has one *slot* for each of its candidate senders.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor

SNAPSHOT_COUNT = 6
"""Evenly spaced frames at which trajectories are compared to find neighbors."""
NO_EDGE = -1
"""The index of a reverse edge that is not a candidate."""


@dataclass(frozen=True)
class Candidates:
    """The candidate incoming edges of each row."""

    senders: Int[Tensor, "row slot"]
    """Row index of each edge's sender."""
    reverse: Int[Tensor, "row slot"]
    """Index of the reverse edge in the flattened `[row, slot]` array, or `NO_EDGE`."""

    @classmethod
    def from_neighbors(cls, neighbors: Int[Tensor, "sequence object slot"]) -> Candidates:
        """Build the candidates from `neighbors`, which holds object indices within each sequence."""
        senders = to_row_indices(neighbors)
        slot_count = neighbors.shape[2]
        is_reverse = senders[senders] == torch.arange(len(senders))[:, None, None]
        reverse = slot_count * senders + is_reverse.byte().argmax(-1)
        return cls(senders, torch.where(is_reverse.any(-1), reverse, NO_EDGE))

    def __getitem__(self, rows: slice) -> Candidates:
        """Select `rows`. Reverse edges outside them become `NO_EDGE`."""
        reverse = self.reverse[rows] - rows.start * self.reverse.shape[1]
        is_inside = (reverse >= 0) & (reverse < reverse.numel())
        return Candidates(self.senders[rows], torch.where(is_inside, reverse, NO_EDGE))


def to_row_indices(neighbors: Int[Tensor, "sequence object slot"]) -> Int[Tensor, "row slot"]:
    """Convert object indices within each sequence to row indices over all sequences."""
    offsets = neighbors.shape[1] * torch.arange(len(neighbors))[:, None, None]
    return (neighbors + offsets).flatten(0, 1)


def find_nearest_neighbors(
    positions: Float[Tensor, "sequence frame object axis"], max_neighbors: int
) -> Int[Tensor, "sequence object slot"]:
    """Return up to `max_neighbors` other objects for each object: those with the nearest trajectories.

    If all other objects fit, they are in index order. Otherwise they are sorted by distance.
    """
    sequence_count, frame_count, object_count, _ = positions.shape
    if object_count - 1 <= max_neighbors:
        slots = torch.arange(object_count - 1)
        return (slots + (slots >= torch.arange(object_count)[:, None])).expand(sequence_count, -1, -1)
    frames = np.linspace(0, frame_count - 1, SNAPSHOT_COUNT).astype(int).tolist()
    trajectories = positions[:, frames].transpose(1, 2).flatten(2).numpy()
    nearest = np.stack([KDTree(points).query(points, max_neighbors + 1)[1] for points in trajectories])
    # Move each object itself to the end. It need not come first if another has the same trajectory.
    order = np.argsort(nearest == np.arange(object_count)[:, None], kind="stable")
    return torch.from_numpy(np.take_along_axis(nearest, order[..., :max_neighbors], -1))
