"""The training data, validation data and losses of one robot."""

import numpy as np
from torch import Tensor

from gnrl.data import Episodes, Windows
from gnrl.models import LearnedModel
from gnrl.training.batches import Batch, BatchSampler
from gnrl.training.identification import ContextPool, TrainingRound, run_e_step
from gnrl.training.validation import ValidationSet

ENCODER_LOSS_WEIGHT = 0.1
"""Weight of the relation encoder's loss, relative to the dynamics loss."""


def make_windows(model: LearnedModel, episodes: Episodes, horizon: int) -> Windows:
    """Return the windows of the loss: `model.memory_steps` steps of history, and then `horizon` steps."""
    step_count = model.memory_steps + horizon
    # An observer would take a padded history, which has velocities but no motion, for a disturbance.
    if any(model.identifications) and episodes.lengths.max() >= step_count:
        return Windows(episodes, step_count)
    return Windows(episodes, horizon, model.memory_steps)


class RobotTraining:
    """The part of a training run that belongs to one robot.

    Args:
        model: Model that is trained.
        train_data: Episodes that give gradients.
        validation_data: Episodes on which the best weights are selected.
        velocity_scale: [dof] typical velocity change in one step, on the training device.
        horizon: Number of open-loop steps in the loss.
    """

    def __init__(
        self,
        model: LearnedModel,
        train_data: Episodes,
        validation_data: Episodes,
        velocity_scale: Tensor,
        horizon: int,
    ) -> None:
        self.model = model
        self.robot = train_data.robot
        self.velocity_scale = velocity_scale
        self.windows = make_windows(model, train_data, horizon)
        self.validation_set = ValidationSet(model, make_windows(model, validation_data, horizon))
        self.pool: ContextPool | None = None

    @property
    def sampler(self) -> BatchSampler | ContextPool:
        """Read-only source of the current round's batches."""
        return BatchSampler(self.windows) if self.pool is None else self.pool

    def update_contexts(self, training_round: TrainingRound, rng: np.random.Generator) -> None:
        """Run the E-step, which modifies the model's prior, if the model has an identifier."""
        if self.model.identifier is not None:
            self.pool = run_e_step(self.model.identifier, self.windows, training_round, rng)

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the scalar dynamics loss of `batch`. Its gradient includes that of the encoder's loss."""
        trajectory = batch.trajectory.to(self.velocity_scale.device)
        loss = self.model.loss(self.robot, trajectory, self.velocity_scale, batch.context)
        if self.pool is None or batch.encoder_indices is None:
            return loss
        encoder_loss = self.pool.compute_encoder_loss(batch.encoder_indices)
        # Adds only the gradient, so that the history records the dynamics loss.
        return loss + ENCODER_LOSS_WEIGHT * (encoder_loss - encoder_loss.detach())

    def compute_validation_loss(self) -> Tensor:
        """Return the scalar dynamics loss of the fixed validation windows."""
        return self.compute_loss(self.validation_set.make_batch())
