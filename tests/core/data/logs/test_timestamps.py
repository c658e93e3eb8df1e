from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose

ROW_COUNT = 60
RAMP_OPTIONS = {"positions": "q", "velocities": (), "controls": (), "robot": None}
# The log crosses a second, a day and a year.
START = datetime(2024, 12, 31, 23, 59, 59, 700_000)


def format_ramp(timestamps, header="time"):
    """Return a log whose position increases by 0.03 per row."""
    return f"{header},q\n" + "".join(f"{stamp},{0.03 * row!r}\n" for row, stamp in enumerate(timestamps))


def get_datetime(row):
    return START + timedelta(milliseconds=10 * row)


def split_unix_time(row):
    return "{},{}".format(*divmod(1_735_689_599_700_000_000 + 10_000_000 * row, 10**9))


@pytest.mark.parametrize(
    ("header", "format_stamp", "options"),
    [
        ("time", lambda row: get_datetime(row).isoformat(), {}),
        ("time", lambda row: f"{get_datetime(row):%Y-%m-%d %H:%M:%S.%f}000Z", {}),
        ("time", lambda row: f"{get_datetime(row + row // 30 * 360_000).isoformat()}+0{row // 30}:00", {}),
        ("time", lambda row: f"{get_datetime(row):%Y/%m/%d %H:%M:%S.%f}", {}),
        ("time", lambda row: f"08:15:00.{row:02}", {}),
        ("%time", lambda row: 10**18 + 10**7 * row, {"time": "%time", "time_unit": "ns"}),
        ("sec,nanosec", split_unix_time, {"time": "sec", "nanoseconds": "nanosec"}),
        ("t [ms]", lambda row: 10 * row, {"time": "t [ms]"}),
        ("t_us", lambda row: 10_000 * row, {"time": "t_us", "time_unit": "us"}),
    ],
    ids=[
        "iso",
        "iso utc",
        "iso offset change",
        "slashes",
        "time of day",
        "rostopic",
        "two columns",
        "ms",
        "us",
    ],
)
def test_time_formats_give_same_step_and_velocity(import_log, header, format_stamp, options):
    text = format_ramp(map(format_stamp, range(ROW_COUNT)), header)
    episodes = import_log(text, **RAMP_OPTIONS, **options).episodes
    assert (episodes.dt, episodes.steps) == (0.01, ROW_COUNT - 1)
    assert_allclose(episodes.qvel, 3, rtol=1e-4)


@pytest.mark.parametrize(
    ("header", "timestamps", "options", "message"),
    [
        ("time", ["2025-01-01T00:00:00", "2025-01-01T00:00:00.1Z"], {}, "row 3.*UTC offset"),
        ("time", ["2025-01-01T00:00:00", "2025-13-01T00:00:00"], {}, "row 3.*ISO 8601"),
        ("time", ["01/02/2025 10:00:00", "01/02/2025 10:00:01"], {}, "row 2.*ISO 8601"),
        ("time", ["10:00:00.0", "10:00:00.1"], {"time_unit": "ms"}, "Omit the time unit"),
        ("time,ns", ["7,0", "7,5000000", "8,0"], {}, "nanoseconds option"),
        ("time,ns", ["7,0", "7,2000000000"], {"nanoseconds": "ns"}, "row 3.*999,999,999"),
        ("time,us", ["7,990000", "8,0"], {"nanoseconds": "us"}, "not nanoseconds"),
    ],
)
def test_ambiguous_timestamps_raise(import_log, header, timestamps, options, message):
    with pytest.raises(ValueError, match=message):
        import_log(format_ramp(timestamps, header), **RAMP_OPTIONS, **options)


@pytest.mark.parametrize("rate", [30, 120, 240, 400])
@pytest.mark.parametrize("start_time", [0.0004, 1.7e9])
def test_timestamps_rounded_to_milliseconds_give_exact_rate(import_log, rate, start_time):
    lines = format_ramp(f"{start_time + row / rate:.3f}" for row in range(200)).splitlines(keepends=True)
    del lines[100:130]  # A gap.
    del lines[50]  # A dropped sample.
    result = import_log("".join(lines), **RAMP_OPTIONS)
    assert result.episodes.dt == pytest.approx(1 / rate, rel=1e-9)
    assert result.episodes.lengths.tolist() == [98, 70]
    assert_allclose(result.episodes.qvel, 0.03 * rate, rtol=1e-6)


def test_jittered_timestamps_are_preserved(import_log, format_csv):
    time = np.random.default_rng(0).integers(7, 14, 100).cumsum() / 1000
    episodes = import_log(format_csv(np.column_stack([time, 3 * time]), "time,q"), **RAMP_OPTIONS).episodes
    assert_allclose(episodes.qvel, 3)


def test_interleaved_signals_equal_dense_log(import_log, table, assert_episodes_close):
    rows = np.repeat(table, 3, 0)
    for offset, empty_columns in enumerate([[3, 4, 5], [1, 2, 5], [1, 2, 3, 4]]):
        rows[offset::3, empty_columns] = np.nan
    result = import_log(rows)
    assert_episodes_close(result.episodes, import_log(table).episodes)
    assert (result.counts[0]["no_position"], result.counts[0]["filled_cells"]) == (602, 903)


def test_slower_angle_is_interpolated_across_wraparound(import_log, table):
    table[:, 2] = np.linspace(0, 20, 301)
    expected = import_log(table, velocities=()).episodes.qpos
    table[:, 2] %= 2 * np.pi
    table[np.arange(301) % 4 > 0, 2] = np.nan
    assert_allclose(import_log(table, velocities=()).episodes.qpos, expected, atol=1e-9)


def test_controls_between_position_rows_are_held_and_averaged(import_log):
    text = "time,x,angle,force\n0,0,0,\n0.008,,,1\n0.01,0,0,\n0.014,,,-0.5\n0.02,0,0,\n0.03,0,0,\n"
    result = import_log(text, velocities=())
    assert_allclose(result.episodes.actions[:, 0], [0.4 * 1 - 0.6 * 0.5, -0.5])
    assert result.counts[0]["incomplete"] == 1, "the first row precedes the first control"


@pytest.mark.parametrize("column", [2, 4, 5])
def test_dropout_of_one_signal_splits_episodes(import_log, table, column):
    table[100:200, column] = np.nan
    result = import_log(table)
    assert result.episodes.lengths.tolist() == [99, 100]
    assert result.counts[0]["incomplete"] == 100


def test_empty_column_raises(import_log, table):
    table[:, 5] = np.nan
    with pytest.raises(ValueError, match="'force': every cell is empty"):
        import_log(table)
