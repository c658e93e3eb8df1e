"""Parquet files, and LeRobot and Minari datasets."""

import json
import sys

import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from minari.data_collector.episode_buffer import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import gnrl
from gnrl.data.logs import parquet


@pytest.fixture
def import_parquet(tmp_path, table, episode):
    """A function that writes `table` with a timestamp, a list and a struct, and imports it."""

    def write_and_import(kept_bytes=None, **changed_columns):
        columns = {
            "stamp": pa.array(np.round(1e6 * table[:, 0]).astype(int) + 10**15, pa.timestamp("us", "UTC")),
            "q": list(table[:, 1:3]),
            "rate": [{"x": row[3], "angle": row[4]} for row in table],
            "force": table[:, 5],
            "comment": ["none"] * len(table),
        }
        path = tmp_path / "log.parquet"
        pq.write_table(pa.table(columns | changed_columns), path, row_group_size=100)
        path.write_bytes(path.read_bytes()[:kept_bytes])
        names = {"positions": "q", "velocities": ["rate.x", "rate.angle"], "controls": "force"}
        return gnrl.import_logs(path, time="stamp", robot=episode.robot, **names)

    return write_and_import


def test_parquet_equals_csv(monkeypatch, import_parquet, import_log, table, assert_episodes_close):
    monkeypatch.setattr(parquet, "BATCH_ROW_COUNT", 64)
    assert_episodes_close(import_parquet().episodes, import_log(table).episodes)
    positions = [None if index < 70 or index == 90 else row for index, row in enumerate(table[:, 1:3])]
    result = import_parquet(q=positions)
    table[[*range(70), 90], 1:3] = np.nan
    assert_episodes_close(result.episodes, import_log(table).episodes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kept_bytes": -20}, "truncated, corrupt or not a Parquet file"),
        ({"kept_bytes": 0}, "truncated, corrupt or not a Parquet file"),
        ({"q": [[0.0, 0.0]] * 300 + [[0.0]]}, "row 300, column 'q': the list has 1 values"),
        ({"force": ["1"] * 301}, "'force' must hold numbers"),
        ({"force": [np.inf] * 301}, "row 0, column 'force': inf is not a finite"),
    ],
)
def test_invalid_parquet_is_rejected(options, message, import_parquet):
    with pytest.raises(ValueError, match=message):
        import_parquet(**options)


def test_missing_extra_gives_the_install_command(monkeypatch, import_parquet):
    monkeypatch.delitem(sys.modules, parquet.__name__)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"pip install 'gnrl\[parquet\]'"):
        import_parquet()


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot_episodes_are_matched_by_name(version, tmp_path, table, episode):
    frames = pa.table(
        {
            "observation.state": pa.array(list(table[:300, 2:0:-1]), pa.list_(pa.float64(), 2)),
            "action": list(table[:300, 5:]),
            "frame_index": np.arange(300) % 150,
            "episode_index": np.arange(300) // 150,
        }
    )
    names = ["hinge_1.pos", "slider.pos"]
    files = {"file-000": frames}
    if version == "v2.1":
        names = {"motors": names}
        files = {"episode_000000": frames[:150], "episode_000001": frames[150:]}
    (tmp_path / "data/chunk-000").mkdir(parents=True)
    for name, rows in files.items():
        pq.write_table(rows, tmp_path / f"data/chunk-000/{name}.parquet")
    (tmp_path / "meta").mkdir()
    features = {"observation.state": {"names": names}, "action": {"names": None}}
    info = {"codebase_version": version, "fps": round(1 / episode.dt), "features": features}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    options = {"positions": "observation.state", "controls": "action", "robot": episode.robot}
    episodes = gnrl.import_logs(tmp_path, offset={"slider.pos": 0.01}, **options).episodes
    assert episodes.dt == episode.dt
    assert episodes.lengths.tolist() == [149, 149]
    np.testing.assert_allclose(episodes.qpos, episode.qpos[:300] + np.array([0.01, 0]), atol=1e-8)
    np.testing.assert_allclose(episodes.actions[149:], episode.actions[150:299], atol=1e-8)
    (tmp_path / "meta/info.json").write_text(json.dumps(info | {"codebase_version": "v1.6"}))
    with pytest.raises(ValueError, match="only v2 and v3"):
        gnrl.import_logs(tmp_path, **options)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_episodes_are_read_without_making_their_env(data_format, tmp_path, episode):
    box = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    observation_space = gymnasium.spaces.Dict(q=box, v=box)
    storage = MinariStorage.new(tmp_path / "data", observation_space, action_space, data_format=data_format)
    storage.update_episodes(
        EpisodeBuffer(
            observations={"q": episode.qpos[start : start + 151], "v": episode.qvel[start : start + 151]},
            actions=episode.actions[start : start + 150].astype(float),
            rewards=[0.0] * 150,
            terminations=[False] * 150,
            truncations=[False] * 149 + [True],
        )
        for start in (0, 150)
    )
    names = {"positions": "observations.q", "velocities": "observations.v", "controls": "actions"}
    episodes = gnrl.import_logs(tmp_path, step=episode.dt, robot=episode.robot, **names).episodes
    np.testing.assert_allclose(episodes.qvel[151:], episode.qvel[150:], atol=1e-8)
    np.testing.assert_allclose(episodes.actions, episode.actions, atol=1e-8)
    metadata = MinariStorage.read_raw_metadata(tmp_path / "data")
    del metadata["action_space"]
    (tmp_path / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="lacks action_space"):
        gnrl.import_logs(tmp_path, step=episode.dt, **names)
