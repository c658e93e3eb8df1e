"""Training batches, and the sampler that draws them from episodes."""

from dataclasses import dataclass

import numpy as np

from gnrl.data import Trajectory, Windows
from gnrl.models import Context


@dataclass(frozen=True)
class Batch:
    """Windows of one robot."""

    trajectory: Trajectory
    context: Context | None = None
    """Inferred context of each window, or None for a robot that does not vary between episodes."""
    encoder_indices: np.ndarray | None = None
    """Indices of the histories in the `ContextPool` that the relation encoder is trained on."""


@dataclass(frozen=True)
class BatchSampler:
    """Draws `windows` uniformly, without contexts."""

    windows: Windows

    def sample(self, batch_size: int, rng: np.random.Generator, shard: slice) -> Batch:
        """Draw `batch_size` windows, and return the `shard` of them that belongs to this process."""
        return Batch(self.windows.sample(batch_size, rng, shard))
