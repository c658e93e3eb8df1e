import numpy as np
import pytest
from numpy.testing import assert_allclose


def test_regular_log_round_trips(import_log, table, episode):
    episodes = import_log(table).episodes
    assert (episodes.dt, episodes.lengths.tolist()) == (episode.dt, [150, 150])
    assert_allclose(np.delete(episodes.qpos, 150, 0), episode.qpos, atol=1e-9)
    assert_allclose(np.delete(episodes.qvel, 150, 0), episode.qvel, atol=1e-9)
    assert_allclose(episodes.actions, episode.actions, atol=1e-9)


def test_irregular_rows_are_interpolated_and_controls_averaged(import_log):
    time = np.array([0, 0.004, 0.015, 0.02])
    table = np.column_stack([7 + time, 2 * time, 3 * time, time, -time, [1, 0, -0.5, 1]])
    episodes = import_log(table, step=0.01).episodes
    assert episodes.lengths.tolist() == [1, 1], "training needs two episodes"
    assert_allclose(episodes.qpos[1], [0.02, 0.03])
    assert_allclose(episodes.actions[:, 0], [0.4, -0.25])


def test_gaps_split_episodes(import_log, table):
    result = import_log(np.delete(table, np.r_[100:120, 121:140], 0))
    assert result.episodes.lengths.tolist() == [99, 150, 10]
    assert (result.counts[0]["gaps"], result.counts[0]["left_over"]) == (2, 1)
    assert import_log(np.delete(table, np.r_[100:120], 0), gap=1).episodes.steps == 300


def test_missing_velocities_are_estimated(import_log, table):
    error = import_log(table, velocities=()).episodes.qvel - import_log(table).episodes.qvel
    assert np.abs(error).mean() < 0.05 * np.abs(table[:, 3:5]).mean()


def test_hinges_are_unwrapped_and_slides_are_not(import_log, table):
    table[:, 2] = np.linspace(0, 20, 301)
    table[200:, 1] += 6.3
    wrapped = table.copy()
    wrapped[:, 2] %= 2 * np.pi
    result = import_log(wrapped, velocities=())
    assert_allclose(np.delete(result.episodes.qpos, 150, 0), table[:, 1:3], atol=1e-9)
    assert result.counts[0]["unwrapped"] == 3


def test_options_convert_degrees_and_milliseconds(import_log, table, assert_episodes_close):
    scaled_table = table * [1000, 1, 180 / np.pi, 1, 180 / np.pi, 1]
    assert_episodes_close(
        import_log(scaled_table, degrees=True, time_unit="ms").episodes, import_log(table).episodes
    )
    with pytest.raises(ValueError, match="time unit"):
        import_log(scaled_table, degrees=True)


def test_undeclared_degrees_warn_or_raise(import_log, table):
    table[:, 2] = np.linspace(0, 90, 301)
    assert "degrees" in import_log(table, velocities=()).notes[-1]
    table[:, 2] *= 12
    with pytest.raises(ValueError, match=r"row 3, column 'angle'.* degrees"):
        import_log(table)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"step": 1e-9}, "upsample"),
        ({"step": 10}, "shorter step"),
        ({"step": float("inf")}, "positive and finite"),
        ({"time": None}, "Name the time column"),
        ({"positions": ["x"]}, "in this order: slider, hinge_1"),
        ({"controls": []}, "one for each of its actuators"),
        ({"positions": ["x", "x"]}, "named twice"),
        ({"driven": ["slider"]}, "no actuators"),
    ],
)
def test_invalid_options_raise(import_log, table, overrides, message):
    with pytest.raises(ValueError, match=message):
        import_log(table, **overrides)
