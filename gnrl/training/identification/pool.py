"""A read-only batch sampler whose windows carry the inferred context of their episode."""

import numpy as np
import torch
from torch import Tensor

from gnrl.data import Windows
from gnrl.models.force.identification.identifier import SystemIdentifier
from gnrl.training.batches import Batch
from gnrl.training.identification.histories import HistorySet

ENCODER_BATCH_SIZE = 8
"""Number of histories that the relation encoder is trained on in one update."""


class ContextPool:
    """Random histories, with the contexts that the model infers from them at construction.

    Args:
        identifier: Identifier of the model that is trained.
        windows: Loss windows that batches consist of.
        max_count: Maximum number of histories.
        rng: Generator that draws the histories.
    """

    def __init__(
        self, identifier: SystemIdentifier, windows: Windows, max_count: int, rng: np.random.Generator
    ) -> None:
        self.identifier = identifier
        self.model = identifier.model
        self.windows = windows
        self.robot = windows.robot
        self.prior = identifier.get_prior(self.robot)
        self.histories = HistorySet(self.model.config, windows, max_count, rng)
        self.trajectory = self.histories.trajectory.to(self.model.device)
        self.inference_result = identifier.infer(self.robot, self.trajectory)

    def __len__(self) -> int:
        return len(self.histories)

    def sample(self, batch_size: int, rng: np.random.Generator, shard: slice) -> Batch:
        """Draw `batch_size` windows with contexts, and return the `shard` that belongs to this process."""
        indices = rng.integers(len(self), size=batch_size)
        starts = self.histories.sample_window_starts(indices, rng)
        episodes = self.histories.episode_indices[indices]
        trajectory = self.windows.get_at(episodes[shard], starts[shard]).to(self.model.device)
        estimate = self.inference_result.estimate[torch.from_numpy(indices[shard])]
        context = self.prior.make_context(estimate, trajectory.get_sample_robot(self.robot))
        return Batch(trajectory, context, rng.integers(len(self), size=ENCODER_BATCH_SIZE))

    def compute_encoder_loss(self, indices: np.ndarray) -> Tensor:
        """Return the relation encoder's scalar loss on the histories in `indices`, or 0 without relations."""
        result = self.inference_result
        if self.model.encoder is None or result.encoder_inputs is None:
            return result.variances.new_zeros(())
        rows = torch.from_numpy(indices)
        return result.encoder_inputs[rows].compute_loss(
            self.model.encoder, self.prior.pairs, result.estimate.strengths[rows]
        )
