"""Approximate posterior inference of edge types, given the message that each type would send.

A receiver's motion is linear in the indicators of its edge types. Each iteration computes the likelihood
of one edge's type with the other edges marginalized as Gaussians, whose moments come from the previous
iteration's posterior.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

ITERATION_COUNT = 6
"""Default number of posterior updates."""
DAMPING = 0.3
"""Weight of the previous posterior in each update."""
MIN_INDICATOR_VARIANCE = 1e-4
"""Variance added to each indicator, so that its covariance stays invertible."""
MESSAGE_RELATIVE_ERROR = 0.03
"""Relative error assumed in each message, so that the largest messages do not dominate."""
CORRELATED_STEP_COUNT = 4
"""Consecutive steps that count as one independent observation, because their errors are correlated."""


class RegressionTerms(NamedTuple):
    """The linear model `target = sum over slots of messages[type of the slot] + noise`."""

    target: Float[Tensor, "row step output"]
    """The motion that the messages must explain. Exact zeros are excluded from the noise estimate."""
    messages: Float[Tensor, "row slot type step output"]
    prior: Float[Tensor, "row slot type"]
    """Prior logits."""


class EdgePosterior(NamedTuple):
    """The result of `infer_edge_types`."""

    probabilities: Float[Tensor, "row slot type"]
    variance: Float[Tensor, "row step output"]
    """Squared scale of each observation's Student-t error."""


def sum_messages(
    messages: Float[Tensor, "row slot type step output"], weights: Float[Tensor, "row slot type"]
) -> Float[Tensor, "row step output"]:
    """Return the sum of `messages` over slots and types, weighted by `weights`."""
    total = weights.flatten(1)[:, None] @ messages.flatten(1, 2).flatten(2)
    return total[:, 0].unflatten(1, messages.shape[3:])


def estimate_variance(errors: Float[Tensor, "row step output"]) -> Float[Tensor, " output"]:
    """Return a robust variance of `errors`: twice the median of a subsample of their nonzero squares."""
    samples = errors.flatten(0, 1)
    squares = samples[:: 1 + len(samples) // 4000].square()
    return 2 * squares.where(squares > 0, torch.nan).nanmedian(0).values.nan_to_num(1) + 1e-10


@torch.no_grad()
def infer_edge_types(
    terms: RegressionTerms, reverse: Int[Tensor, "row slot"] | None, iteration_count: int = ITERATION_COUNT
) -> EdgePosterior:
    """Infer the type of every candidate edge.

    Args:
        terms: The regression problem.
        reverse: `Candidates.reverse`, to give an edge and its reverse the same type. None if directed.
        iteration_count: Number of posterior updates, at least 1.
    """
    target, messages, prior = terms
    _, slot_count, type_count = messages.shape[:3]
    # Type 0 is the reference, so the unknowns are the indicators of the other types.
    columns = messages[:, :, 1:] - messages[:, :, :1]
    target = target - messages[:, :, 0].sum(1)
    design = columns.flatten(1, 2).flatten(2)
    message_variance = MESSAGE_RELATIVE_ERROR**2 * columns.square().sum((1, 2))
    identity = torch.eye(type_count - 1, dtype=torch.float64)
    damped_probabilities = prior.softmax(-1)
    indicators = damped_probabilities[..., 1:]
    for _ in range(iteration_count):
        # Student-t weights with three degrees of freedom: close encounters and walls cause outliers.
        errors = target - sum_messages(columns, indicators)
        variance = estimate_variance(errors) + message_variance
        weights = 4 / (3 * variance + errors.square()) / CORRELATED_STEP_COUNT
        weighted_design = design * weights.flatten(1)[:, None]

        # The Gaussian with the moments of each edge's categorical distribution, in information form.
        mean = damped_probabilities[..., 1:].double()
        second_moment = (mean + MIN_INDICATOR_VARIANCE)[..., None] * identity
        precision = torch.linalg.inv(second_moment - mean[..., None] * mean[..., None, :])
        information = precision @ mean[..., None]

        # The joint Gaussian posterior of a row's indicators.
        joint_precision = (weighted_design @ design.mT).double()
        _view_diagonal_blocks(joint_precision, slot_count).add_(precision)
        covariance = torch.linalg.inv(joint_precision)
        moments = (weighted_design @ target.flatten(1)[..., None]).double()
        solution = (covariance @ (moments + information.flatten(1, 2))).view_as(information)

        # Dividing each edge's marginal by its own Gaussian leaves the likelihood of its type.
        marginal_precision = torch.linalg.inv(_view_diagonal_blocks(covariance, slot_count))
        linear_term = (marginal_precision @ solution - information)[..., 0]
        log_likelihood = linear_term - (marginal_precision - precision).diagonal(dim1=2, dim2=3) / 2
        if reverse is not None:
            reverse_log_likelihood = log_likelihood.flatten(0, 1)[reverse] * (reverse >= 0)[..., None]
            log_likelihood = log_likelihood + reverse_log_likelihood
        probabilities = (functional.pad(log_likelihood, (1, 0)) + prior).softmax(-1).to(damped_probabilities)
        damped_probabilities = probabilities.lerp(damped_probabilities, DAMPING)
        indicators = solution[..., 0].to(damped_probabilities)
    return EdgePosterior(probabilities, variance)


def _view_diagonal_blocks(
    matrix: Float[Tensor, "row unknown unknown"], slot_count: int
) -> Float[Tensor, "row slot type type"]:
    """Return a writable view of the `slot_count` diagonal blocks of `matrix`."""
    shape = (slot_count, matrix.shape[1] // slot_count)
    return matrix.unflatten(2, shape).unflatten(1, shape).diagonal(dim1=1, dim2=3).movedim(3, 1)
