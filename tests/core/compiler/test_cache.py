"""The kernel cache on disk."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from gnrl.compiler import KernelMonitor, Stage, cache, scan

KILLED_BUILD = """
import os, signal, torch
from gnrl.compiler import Stage, building, scan
building.compile_module = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
scan([Stage(lambda values: {"y": values["x"] + 1}, ["x"])], {}, {"x": torch.ones(1, 1)}, ["y"])
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    return tmp_path / "gnrl"


def run(factor):
    constant = torch.tensor(factor)
    stage = Stage(lambda values: {"y": values["x"] * constant}, ["x"])
    return scan([stage], {}, {"x": torch.full((1, 1), 2.0)}, ["y"])["y"].item()


def test_entry_is_reused_until_a_constant_changes(directory, monkeypatch):
    assert (run(3.0), run(4.0)) == (6, 8)
    assert len(list(directory.iterdir())) == 2
    monkeypatch.delattr(cache, "build_binary")
    assert run(3.0) == 6


@pytest.mark.parametrize("position", [0.0, 0.2, 0.5, 0.9])
@pytest.mark.parametrize("is_truncated", [False, True])
def test_damaged_entry_is_rebuilt(directory, position, is_truncated):
    run(3.0)
    (path,) = directory.iterdir()
    expected = cache.read_binary(path).objects
    content = path.read_bytes()
    start = int(position * len(content))
    path.write_bytes(
        content[:start] if is_truncated else content[:start] + b"\xff" * 40 + content[start + 40 :]
    )
    assert run(3.0) == 6
    assert cache.read_binary(path).objects == expected


def test_unwritable_cache_still_compiles(directory, caplog):
    directory.write_text("")
    assert run(5.0) == 10
    assert "not writable" in caplog.text


@pytest.mark.skipif(os.name != "posix", reason="SIGKILL is a POSIX signal")
def test_killed_build_leaves_no_file(directory):
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD]).returncode == -signal.SIGKILL
    assert list(directory.parent.rglob("*")) == []


def test_monitor_counts_builds_inside_its_block_only(directory):
    with KernelMonitor() as monitor:
        run(6.0)
    build_seconds = monitor.build_seconds
    run(7.0)
    assert monitor.build_seconds == build_seconds > 0
    assert monitor.call_count == 1
