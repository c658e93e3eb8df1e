"""CPU seconds of each command, including Python's startup, on a small input and one ten times larger."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import limit_if_quick
from gnrl_experiments.harness.workloads import SCALES
from gnrl_experiments.harness.workloads.inputs import write_chain_urdf, write_log_file, write_tracks_file
from gnrl_experiments.results import Run

METRIC = "seconds"
"""The headline metric: the total over all commands."""
GNRL_COMMAND = (sys.executable, "-m", "gnrl_experiments.cli.main")
"""Runs the CLI with this interpreter."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each input size."""
    for size in limit_if_quick(SCALES, options.quick):
        yield Run("commands", size, 0, partial(time_commands, SCALES[size], options.quick))


def make_command_lines(scale: int) -> dict[str, str]:
    """Return the arguments of each command, by metric. Later commands read the outputs of earlier ones."""
    # Compilation would add a cost that does not depend on `scale`.
    env = "Reacher-v5 --compile off"
    return {
        "inspect-file": "inspect chain.urdf",
        "import": "import log.csv --time t --positions q1 q2 --controls u1 u2 --out log.npz",
        "collect": f"collect Reacher-v5 --steps {20_000 * scale} --out data.npz",
        "inspect-data": "inspect data.npz",
        "train": f"train data.npz --updates {100 * scale} --out model",
        "eval": "eval model data.npz",
        "relations": "relations model data.npz",
        "relations-tracks": f"relations tracks.csv --updates {50 * scale}",
        "export": f"export model --onnx step.onnx --batch {4 * scale}",
        "plan": f"plan model {env} --episodes {scale}",
        "run": f"run {env} --steps {2000 * scale} --updates {50 * scale} --episodes {scale} --out run",
        "learn": f"learn {env} --steps {500 * scale} --policy-updates 100 --episodes {scale} --out learn",
        "agent": f"agent {env} --steps {400 * scale} --model-updates {20 * scale} --out agent",
    }


def time_commands(scale: int, quick: bool) -> dict[str, float]:
    """Run each command in a subprocess, and return the CPU seconds of each and their total."""
    durations = {}
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_chain_urdf(directory, 4 * scale)
        write_log_file(directory, 100 if quick else 50_000 * scale)
        write_tracks_file(directory, 100 * scale)
        for name, command_line in limit_if_quick(make_command_lines(scale).items(), quick):
            start_time = get_child_cpu_seconds()
            subprocess.run(
                [*GNRL_COMMAND, *command_line.split()], cwd=directory, check=True, capture_output=True
            )
            durations[name] = get_child_cpu_seconds() - start_time
    return durations | {METRIC: sum(durations.values())}


def get_child_cpu_seconds() -> float:
    """Return the user and system CPU time of all terminated child processes."""
    times = os.times()
    return times.children_user + times.children_system
