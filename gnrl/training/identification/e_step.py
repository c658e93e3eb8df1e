"""The E-step: select the identification mode, infer contexts and update the prior."""

from typing import NamedTuple

import numpy as np
import torch

from gnrl.data import Windows
from gnrl.models.force.identification.identifier import SystemIdentifier
from gnrl.models.force.identification.inference import InferenceResult
from gnrl.models.force.identification.prior import ContextEstimate, ContextPrior, IdentificationMode
from gnrl.training.identification.model_selection import select_identification_mode, select_rest_length
from gnrl.training.identification.pool import ContextPool

TRAINING_POOL_SIZE = 32
"""Number of histories whose contexts one round is trained on."""
SELECTION_POOL_SIZES = (12, 48)
"""Numbers of histories for model selection. The second is used only if the first is inconclusive."""
SELECTION_PROGRESS = (0.05, 0.1, 0.2, 0.4, 0.7)
"""Fractions of training at which model selection runs."""
EARLY_PROGRESS = 0.2
"""Fraction of training before which new relations are kept without a test."""
MIN_UPDATES_BEFORE_SELECTION = 10
"""With fewer updates, a context would fit the errors of the untrained network instead of the robot."""


class TrainingRound(NamedTuple):
    """Position in the schedule of a round, which is the updates between two validations."""

    previous_progress: float
    """Fraction of training at the start of the previous round."""
    progress: float
    """Fraction of training at the start of this round."""
    update_count: int
    """Number of updates before this round."""

    @property
    def is_selection_due(self) -> bool:
        """Whether model selection runs before this round."""
        return self.update_count >= MIN_UPDATES_BEFORE_SELECTION and any(
            self.previous_progress < threshold <= self.progress for threshold in SELECTION_PROGRESS
        )


@torch.no_grad()
def run_e_step(
    identifier: SystemIdentifier, windows: Windows, training_round: TrainingRound, rng: np.random.Generator
) -> ContextPool | None:
    """Update the robot's prior in place, and infer the contexts for the next round.

    The result depends only on the arguments and the model's `state_dict`, so checkpoints do not store it.

    Args:
        identifier: Identifier of the model that is trained.
        windows: Training windows of one robot.
        training_round: The round that follows.
        rng: Generator that draws the histories.

    Returns:
        The pool to sample batches from, or None unless the robot varies between episodes.
    """
    episodes = windows.episodes
    if episodes.lengths.max() < identifier.min_history_steps:
        return None
    prior = identifier.get_prior(windows.robot)
    # A real robot never equals its description, even if sensor noise hides that from model selection.
    min_mode = IdentificationMode.CORRECTED if episodes.logged else IdentificationMode.AS_DESCRIBED
    if prior.mode < min_mode:
        prior.set_mode(min_mode, prior.get_mean_estimate())
    if training_round.is_selection_due:
        is_early = training_round.previous_progress < EARLY_PROGRESS
        if episodes.logged and prior.slot_count and is_early:
            select_rest_length(ContextPool(identifier, windows, SELECTION_POOL_SIZES[0], rng), rng)
        for pool_size in SELECTION_POOL_SIZES:
            pool = ContextPool(identifier, windows, pool_size, rng)
            is_conclusive = select_identification_mode(pool, min_mode, is_early, rng)
            if is_conclusive:
                break
    if prior.mode != IdentificationMode.VARIES:
        return None
    pool = ContextPool(identifier, windows, TRAINING_POOL_SIZE, rng)
    fit_prior(prior, pool.inference_result)
    return pool


def fit_prior(prior: ContextPrior, result: InferenceResult) -> None:
    """Set the mean and the standard deviation of `prior` to those of the posteriors in `result`."""
    estimate = result.estimate
    mean = ContextEstimate(estimate.factors.mean(0)[None], estimate.strengths.median(0).values[None])
    prior.set_mode(IdentificationMode.VARIES, mean)
    variance = estimate.factors.var(0, correction=0) + result.variances.mean(0)
    prior.spread.copy_(variance.sqrt().clamp(0.01, 1))
