"""The files of each format version stay as they were written, and every later gnrl must open them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import gnrl

FIXTURES = Path(__file__).parent / "version-1"


def test_version_1_files_reproduce_recorded_predictions():
    model = gnrl.load(FIXTURES)
    (data,) = gnrl.load_data(FIXTURES / "data.npz")
    expected = json.loads((FIXTURES / "expected.json").read_text())
    assert data.digests.tolist() == expected["digests"]
    assert data.rewards.sum() == pytest.approx(expected["return"], abs=1e-5)
    start = gnrl.State(*(torch.tensor(values[data.state_starts + 20]) for values in (data.qpos, data.qvel)))
    future = model.rollout(data.robot, start, torch.tensor(data.actions.reshape(2, 30, -1)[:, 20:25]))
    torch.testing.assert_close(future.qpos[:, -1], torch.tensor(expected["qpos"]), atol=1e-4, rtol=0)
    torch.testing.assert_close(future.qvel[:, -1], torch.tensor(expected["qvel"]), atol=2e-3, rtol=0)


class UnpickleDetector:
    """Creates the file at `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("load", [gnrl.load, gnrl.load_data, gnrl.load_policy])
def test_pickle_raises_and_is_not_executed(load, tmp_path):
    detector = UnpickleDetector(tmp_path / "ran")
    (tmp_path / "plain").write_bytes(pickle.dumps(detector))
    torch.save(detector, tmp_path / "torch")
    np.savez(tmp_path / "numpy.npz", header=np.array([detector]))
    for name in ("plain", "torch", "numpy.npz"):
        with pytest.raises(ValueError, match=name):
            load(tmp_path / name)
    assert not detector.path.exists()
