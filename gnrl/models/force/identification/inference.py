"""Maximum a posteriori inference of a context from a window of motion, without labels.

The log factors and the relation strengths are fitted by Gauss-Newton steps on the model's one-step residuals,
under a Student's t likelihood. The encoder proposes a relation graph, and a local search refines it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from gnrl.models.force.identification.encoder import EncoderInputs
from gnrl.models.force.identification.linearization import Linearization
from gnrl.models.force.identification.prior import PRIOR_LOG_STD, ContextEstimate, ContextPrior
from gnrl.models.force.identification.regression import Regression, compute_robust_weights
from gnrl.nn.relations import RelationEncoder
from gnrl.relations import refine

MIN_WINDOW_STEPS = 10
"""Length of the shortest window from which a context is inferred."""
TYPICAL_RELATION_EFFECT = 2
"""Prior scale of a relation's effect, in typical velocity changes of one step."""
EVIDENCE_PER_STEP = 1.5
"""Weight of one step in the log-likelihood of a relation graph."""
MAX_EVIDENCE = 100
"""Maximum weight of a whole window. Model errors are autocorrelated, so long windows add little."""
MAX_ITERATIONS = 3
"""Maximum number of Gauss-Newton steps."""
STEP_TOLERANCE = 0.1
"""Change of the log factors below which the iteration has converged."""
MAX_STEP = 1
"""Maximum change of a log factor in one Gauss-Newton step."""
MAX_LOG_FACTOR = 3
"""Maximum magnitude of a log factor."""
INITIAL_PENALTY_SCALES = (0.1, 1)
"""Scales of the sparsity penalty in the two passes of the first iteration.

The initial residuals contain the effect of the relations, so the robust weights attenuate that effect.
"""


@dataclass(frozen=True)
class InferenceResult:
    """The inferred context of each window, with its uncertainty."""

    estimate: ContextEstimate
    variances: Float[Tensor, "batch factor"]
    """Posterior variance of each log factor."""
    probabilities: Float[Tensor, "batch pair type"]
    """Type 0 is no relation. They compare the selected graph with its neighbors in the local search."""
    encoder_probabilities: Float[Tensor, "batch pair type"]
    """The encoder's proposal, or `probabilities` if the encoder did not run."""
    encoder_inputs: EncoderInputs | None
    """None if the encoder did not run."""


def infer_context(
    linearize: Callable[[ContextEstimate], Linearization],
    prior: ContextPrior,
    encoder: RelationEncoder | None,
    pooled: bool,
) -> InferenceResult:
    """Fit the log factors and the relation strengths to a batch of windows.

    Args:
        linearize: Returns the residuals of the windows and their Jacobian at an estimate.
        prior: Initial estimate and, unless `pooled`, the Gaussian prior of the log factors.
        encoder: Relation encoder, or None to infer no relations.
        pooled: Whether to fit one estimate to all windows, under a wide prior centered on the description.
    """
    estimate = prior.get_mean_estimate()
    prior_mean = prior.get_nominal_estimate().factors if pooled else estimate.factors
    prior_std = torch.full_like(prior.spread, PRIOR_LOG_STD) if pooled else prior.spread
    prior_std = prior_std * prior.identifies_factors
    encoder_inputs = None
    proposal = None
    for iteration in range(MAX_ITERATIONS):
        linearization = linearize(estimate)
        if pooled:
            linearization = linearization.pool_windows()
        jacobian = linearization.jacobian
        residuals = linearization.residuals
        estimate = estimate.expand(len(jacobian))
        strengths = estimate.strengths
        target = residuals + linearization.predict_effect(estimate.factors - prior_mean, strengths)
        margins = torch.zeros_like(strengths)
        evidence_weight = min(EVIDENCE_PER_STEP * target.shape[1], MAX_EVIDENCE)
        relation_effects = jacobian[..., len(prior_std) :].unflatten(3, strengths.shape[1:])
        strength_scale = TYPICAL_RELATION_EFFECT / (relation_effects.square().mean((1, 2, 3)).sqrt() + 0.02)

        penalty_scales = INITIAL_PENALTY_SCALES if iteration == 0 else (1,)
        for penalty_scale in penalty_scales:
            weights = compute_robust_weights(residuals)
            regression = Regression(jacobian, target, weights, prior_std, strengths.shape[1:])
            if prior.slot_count and encoder is not None:
                initial_graph = strengths > 0
                if proposal is None and not pooled:
                    encoder_inputs = regression.make_encoder_inputs(linearization.body_features)
                    logits = encoder(encoder_inputs.body_features, prior.pairs, encoder_inputs.pair_features)
                    proposal = logits.softmax(-1)
                    initial_graph = functional.one_hot(proposal.argmax(-1), proposal.shape[2])[..., 1:].bool()
                penalty = penalty_scale * float(encoder.prior[0] - encoder.prior[1]) / evidence_weight
                strengths, margins = refine(
                    regression.columns,
                    regression.target,
                    initial_graph,
                    penalty,
                    prior.slot_count,
                    strength_scale,
                    regression.residual_floor,
                )
            deviations = regression.solve_factors(strengths)
            residuals = target - linearization.predict_effect(deviations, strengths)

        # The step is scaled as a whole, because motion determines ratios of factors better than their sizes.
        step = prior_mean + deviations - estimate.factors
        step = step / (step.abs().amax(1, keepdim=True) / MAX_STEP).clamp(min=1)
        factors = (estimate.factors + step).clamp(-MAX_LOG_FACTOR, MAX_LOG_FACTOR)
        estimate = ContextEstimate(factors, strengths)
        if iteration > 0 and step.abs().max() < STEP_TOLERANCE:
            break
    probabilities = functional.pad(evidence_weight * margins, (1, 0)).softmax(-1)
    encoder_probabilities = probabilities if proposal is None else proposal
    return InferenceResult(
        estimate, regression.variances, probabilities, encoder_probabilities, encoder_inputs
    )
