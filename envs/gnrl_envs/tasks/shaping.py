"""Reward shaping functions. All have finite gradients everywhere."""

import math
from typing import Literal

from torch import Tensor

VALUE_AT_MARGIN = 0.1
"""The value of `tolerance` at a distance of `margin` from the bounds."""


def tolerance(
    x: Tensor,
    lower: float | Tensor = 0.0,
    upper: float | Tensor = 0.0,
    margin: float | Tensor | None = None,
    tail: Literal["gaussian", "long", "reciprocal"] = "gaussian",
) -> Tensor:
    """Score how nearly `x` lies in an interval, elementwise, as dm_control's `rewards.tolerance` does.

    Args:
        x: The values, of any shape.
        lower: The lower bound, which may be infinite.
        upper: The upper bound, which may be infinite.
        margin: The distance from the interval at which the score is 0.1. With None, it is 0 outside.
        tail: The shape of the falloff.

    Returns:
        Scores from 0 to 1, which are 1 inside the interval.
    """
    # Clamping, unlike torch.where, keeps an infinite bound out of the gradient.
    violation = (lower - x).clamp(min=0) + (x - upper).clamp(min=0)
    if margin is None:
        return (violation == 0).to(x.dtype)
    scaled_excess = violation / margin
    if tail == "gaussian":
        return (math.log(VALUE_AT_MARGIN) * scaled_excess.square()).exp()
    return 1 / (1 + (1 / VALUE_AT_MARGIN - 1) * (scaled_excess.square() if tail == "long" else scaled_excess))


def ramp(x: Tensor, zero: float | Tensor, one: float | Tensor) -> Tensor:
    """Return the elementwise linear map of `x` that is 0 at `zero` and 1 at `one`, clipped to [0, 1]."""
    return ((x - zero) / (one - zero)).clamp(0, 1)


def soft_distance(offset: Tensor, rounding: float | Tensor) -> Tensor:
    """Return the [...] pseudo-Huber norm of `offset` [..., n], which is quadratic below length `rounding`."""
    return (offset.square().sum(-1) + rounding**2).sqrt() - rounding


def gentleness(action: Tensor) -> Tensor:
    """Small-control score: map `action` [..., actuator] to [...], from 1 at zero to 0.8 at full scale."""
    return 1 - action.square().clamp(max=1).mean(-1) / 5


def compute_reverse_penalty(speed_ratio: Tensor) -> Tensor:
    """Return a linear penalty on a negative `speed_ratio`, where speed rewards have no gradient.

    Add it to the reward. Multiplied by a standing score, it would make falling over reduce the penalty.
    """
    return speed_ratio.clamp(max=0) / 4
