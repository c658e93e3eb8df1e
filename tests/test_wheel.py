"""The built wheel, installed with its declared dependencies and without dm_control."""

import json
import os
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest

PACKAGES = ("gnrl", "gnrl_envs", "gnrl_agents", "gnrl_experiments")
# One process runs every command, because importing torch takes longer than the commands do.
PROGRAM = f"""
import json, sys
from importlib.util import find_spec
import {", ".join(PACKAGES)}
from gnrl_experiments.cli.main import main

assert find_spec("dm_control") is None
assert all(sys.modules[name].__file__.startswith(sys.argv[1]) for name in {PACKAGES})
options = "--steps 400 --repeat 20 --substeps 1 --updates 2 --episodes 1".split()
tasks = ("gnrl-cartpole", "gnrl-arm", "cartpole-swingup", "jaco-reach_palm")
print(json.dumps([main(["run", task, "--out", task, *options]) for task in tasks]))
"""


def link_dependencies(directory):
    """Fill `directory` with links to everything installed here, except dm_control and gnrl itself."""
    directory.mkdir()
    for path in distribution("torch").locate_file("").iterdir():
        if not path.name.startswith(("dm_control", "gnrl")):
            (directory / path.name).symlink_to(path)


@pytest.mark.usefixtures("use_kernels")
def test_wheel_runs_bundled_robots_without_dm_control(tmp_path):
    def run_python(*arguments, **environment):
        command = [sys.executable, *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result

    site = tmp_path / "site"
    dependencies = tmp_path / "dependencies"
    offline_flags = ("--no-deps", "--no-index")
    run_python("-m", "pip", "wheel", *offline_flags, "--no-build-isolation", Path(__file__).parents[1])
    run_python(
        "-m", "pip", "install", *offline_flags, "--no-compile", "--target", site, *tmp_path.glob("*.whl")
    )
    assert (site / "bin/gnrl").exists()
    link_dependencies(dependencies)
    # A user's own modules with these names must not shadow anything that gnrl imports.
    for name in ("envs", "agents", "experiments"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('imported a module of the user')")

    # -S leaves this environment's site-packages off the path.
    result = run_python("-S", "-c", PROGRAM, site, PYTHONPATH=f"{site}{os.pathsep}{dependencies}")

    assert json.loads(result.stdout.splitlines()[-1]) == [0, 0, 2, 2], result.stderr
    assert result.stderr.count("pip install --no-deps dm-control\n") == 2
    for task in ("gnrl-cartpole", "gnrl-arm"):
        summary = json.loads((tmp_path / task / "summary.json").read_text())
        assert summary["env_steps"] == 400
        assert 0 <= summary["return_mean"] <= 200
        assert task in (tmp_path / task / "report.html").read_text()
