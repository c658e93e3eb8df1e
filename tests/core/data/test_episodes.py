import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gnrl
from gnrl.data import Windows


@pytest.fixture
def data(episodes):
    return episodes("reacher-easy", 500)


def rewrite_arrays(path, **changes):
    with np.load(path) as file:
        arrays = dict(file) | changes
    np.savez(path, **arrays)
    return path


def test_save_and_load_round_trip_preserves_every_group(data, episodes, tmp_path):
    first = replace(
        data, hidden={"mass": np.arange(4.0)}, terminated=np.arange(4) > 1, dropped=1, dropped_steps=9
    )
    groups = [first, episodes("hopper-hop", 300)]
    gnrl.save_data(tmp_path / "data", groups)
    for saved, loaded in zip(groups, gnrl.load_data(tmp_path / "data"), strict=True):
        assert loaded.robot.equals(saved.robot)
        assert loaded.summarize() == saved.summarize()
        for name in ("qpos", "qvel", "actions", "lengths", "terminated", "params", "hidden"):
            np.testing.assert_equal(getattr(loaded, name), getattr(saved, name))
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_windows_cover_each_episode_and_never_cross_a_boundary(data):
    windows = Windows(data, 60)
    assert data.lengths.tolist() == [150, 150, 150, 50]
    assert len(windows) == 3 * 91
    all_windows = windows.take(np.arange(len(windows)))
    assert_allclose(all_windows.states.qpos[90], data.qpos[90:151], rtol=1e-6)
    assert_allclose(all_windows.states.qpos[91], data.qpos[151:212], rtol=1e-6)
    assert_array_equal(all_windows.actions[91], data.actions[150:210])
    with pytest.raises(ValueError, match=r"longest episode .* has 150"):
        Windows(data, 151)


@pytest.mark.parametrize("seed", range(4))
def test_split_holds_out_complete_long_episodes(data, seed):
    train_data, validation_data = data.split(0.25, seed)
    assert (train_data.lengths.tolist(), validation_data.lengths.tolist()) == ([150, 150, 50], [150])
    assert not np.isin(validation_data.qpos[:, 0], train_data.qpos[:, 0]).any()
    assert not np.isin(validation_data.params["target"][:, 0], train_data.params["target"][:, 0]).any()


def test_invalid_array_error_names_episode_and_step(data):
    qvel = data.qvel.copy()
    qvel[160, 1] = np.nan
    with pytest.raises(ValueError, match="qvel is NaN or infinite in episode 1, step 9"):
        replace(data, qvel=qvel)
    with pytest.raises(ValueError, match=r"qpos must be floats of shape \(504, 2\)"):
        replace(data, qpos=data.qpos[1:])
    with pytest.raises(ValueError, match=r"\[-1, 1\]"):
        replace(data, actions=3 * data.actions)


def test_truncated_file_raises(data, tmp_path):
    path = tmp_path / "data.npz"
    gnrl.save_data(path, data)
    content = path.read_bytes()
    for size in np.linspace(0, len(content) - 1, 12).astype(int):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="cut short"):
            gnrl.load_data(path)


def test_foreign_newer_and_corrupt_files_raise(data, tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, weights=np.ones(3))
    with pytest.raises(ValueError, match="not a gnrl data file"):
        gnrl.load_data(path)
    gnrl.save_data(path, data)
    header = json.loads(str(np.load(path)["header"]))
    with pytest.raises(ValueError, match="version 99"):
        gnrl.load_data(rewrite_arrays(path, header=json.dumps(header | {"version": 99})))
    header["groups"][0]["robot"]["topology"]["body_parent"] = [1, 0]
    with pytest.raises(ValueError, match="do not form a tree"):
        gnrl.load_data(rewrite_arrays(path, header=json.dumps(header)))
    gnrl.save_data(path, data)
    with pytest.raises(ValueError, match=r"data\.npz.*qpos is NaN"):
        gnrl.load_data(rewrite_arrays(path, **{"0/qpos": data.qpos * np.nan}))


def test_pickled_array_is_never_unpickled(data, tmp_path):
    path = tmp_path / "data.npz"
    pickled = io.BytesIO()
    gnrl.save_data(path, data)
    np.save(pickled, np.array([{}], dtype=object))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("0/params/extra.npy", pickled.getvalue())
    with pytest.raises(ValueError, match="allow_pickle"):
        gnrl.load_data(path)


def test_failed_write_keeps_existing_file(data, tmp_path):
    path = tmp_path / "data.npz"
    gnrl.save_data(path, data)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="allow_pickle"):
        gnrl.save_data(path, replace(data, hidden={"notes": np.array([{}] * 4)}))
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
