"""Smooth random actions, which explore further than white noise."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

# The minimum and maximum number of actions between two knots.
KNOT_SPACING = (2, 20)


def sample_spline_actions(rng: np.random.Generator, length: int, actuator_count: int) -> NDArray[np.float32]:
    """Return actions [length, actuator_count] in [-1, 1], on a cubic spline through uniform knots."""
    spacing = int(rng.integers(*KNOT_SPACING, endpoint=True))
    times = spacing * np.arange(math.ceil(length / spacing) + 1)
    knots = rng.uniform(-1.0, 1.0, (len(times), actuator_count))
    return CubicSpline(times, knots)(np.arange(length)).clip(-1.0, 1.0).astype(np.float32)
