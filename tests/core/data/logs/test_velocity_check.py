import numpy as np
import pytest
from scipy.signal import lfilter

import gnrl

DT = 0.005
TIME = DT * np.arange(1200)[:, None]
FREQUENCIES = 2 * np.pi * np.array([0.5, 1.3, 2.0])
POSITIONS = 0.6 * np.sin(FREQUENCIES * TIME + [0, 1, 2])
VELOCITIES = 0.6 * FREQUENCIES * np.cos(FREQUENCIES * TIME + [0, 1, 2])


@pytest.fixture
def import_arrays(tmp_path):
    def import_npz(positions=POSITIONS, velocities=VELOCITIES, **options):
        np.savez(tmp_path / "log.npz", t=TIME, q=positions, v=velocities)
        options = {"time": "t", "positions": "q", "velocities": "v"} | options
        return gnrl.import_logs(tmp_path / "log.npz", **options).episodes

    return import_npz


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"velocities": VELOCITIES * [1, 30 / np.pi, 1]},
            r"'v\[1\]' is not the derivative.* 9.55 times.*rpm",
        ),
        ({"velocities": np.degrees(VELOCITIES)}, "velocities may be in degrees"),
        ({"velocities": np.degrees(VELOCITIES), "degrees": True}, "velocities may be in degrees"),
        ({"positions": np.degrees(POSITIONS), "degrees": True}, "positions may be in degrees"),
        ({"velocities": VELOCITIES * [1, 1, -1]}, r"'v\[2\]'.*sign"),
        ({"velocities": VELOCITIES[:, [0, 2, 1]]}, r"'v\[2\]' fits instead.*swapped"),
        ({"velocities": VELOCITIES[:, [1, 2, 0]]}, "swapped"),
        ({"velocities": VELOCITIES * [0, 1, 1]}, "0 times"),
        ({"positions": POSITIONS * [0, 1, 1], "velocities": 2 * VELOCITIES}, r"'v\[0\]'"),
        ({"time_unit": "ms"}, "time unit may be wrong"),
        ({"time": None, "step": 2 * DT}, " 2 times"),
    ],
)
def test_inconsistent_velocities_raise_with_cause(import_arrays, arguments, message):
    with pytest.raises(ValueError, match=message):
        import_arrays(**arguments)


def test_swapped_columns_with_similar_motion_raise(import_arrays):
    amplitudes = np.array([1, 0.7])
    with pytest.raises(ValueError, match="swapped"):
        import_arrays(POSITIONS[:, :1] * amplitudes, VELOCITIES[:, :1] * amplitudes[::-1])


@pytest.mark.parametrize("seed", range(3))
def test_noisy_filtered_velocities_are_accepted_unchanged(import_arrays, seed):
    rng = np.random.default_rng(seed)
    is_moving = np.array([0, 1, 1])
    positions = np.round(POSITIONS * is_moving + rng.normal(0, 0.003, POSITIONS.shape), 2)
    velocities = VELOCITIES * is_moving + rng.normal(0.05, 1, VELOCITIES.shape)
    # A first-order low-pass filter with a time constant of 50 ms, and then spikes.
    velocities = lfilter([0.1], [1, -0.9], velocities, axis=0)
    velocities[rng.integers(len(TIME), size=5)] = 30
    episodes = import_arrays(positions, velocities)
    np.testing.assert_allclose(episodes.qvel[:150], velocities[:150], atol=1e-6)
