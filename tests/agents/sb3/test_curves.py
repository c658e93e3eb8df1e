import numpy as np
import pytest

from gnrl_agents.sb3.curves import compute_learning_curve, compute_step_ratio, compute_step_ratio_interval

LINEAR_CURVE = np.arange(1, 51.0)


def test_learning_curve_includes_an_episode_only_after_its_end():
    values = compute_learning_curve(np.array([[25, 1], [30, 3], [71, 10]]), 500)
    assert np.isnan(values[:2]).all()
    assert values[2:9].tolist() == [2] * 5 + [10] * 2


def test_step_ratio_uses_smoothed_means_and_is_inverted_for_a_slower_method():
    slow = LINEAR_CURVE[None] + [[-5], [5]]
    fast = 4 * LINEAR_CURVE[None]
    # Smoothing lags by two points, so the slow curve ends at 48, which the fast one reaches at point 14.
    assert compute_step_ratio(slow, fast) == 50 / 14
    assert compute_step_ratio(fast, slow) == 14 / 50
    assert compute_step_ratio(slow, slow) == 1
    assert compute_step_ratio_interval(slow, fast) == pytest.approx((50 / 16, 50 / 13))
