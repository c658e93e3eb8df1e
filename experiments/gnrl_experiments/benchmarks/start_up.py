"""Seconds to the help text, and those that `gnrl run` spends on kernels with an empty and a warm cache."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "seconds"
"""The headline metric."""
TASKS = {"cheetah": "cheetah-run", "humanoid": "humanoid-stand"}
HELP_PROGRAM = "from gnrl_experiments.cli.main import main; main(['--help'])"
RUN_PROGRAM = """
import sys
from gnrl.compiler import KernelMonitor
from gnrl_experiments.cli.main import main
with KernelMonitor() as monitor:
    status = main(sys.argv[1:])
print(monitor.build_seconds)
sys.exit(status)
"""
SHORT_RUN = "--steps 2000 --updates 100 --episodes 1 --lookahead 0.2 --replan-every 4"
"""These options shorten the run, which still needs every kernel of a default one."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield the run of the help text, and a cold and a warm run for each robot."""
    yield Run("help", "gnrl", 0, lambda: {"seconds": median(run_python(HELP_PROGRAM)[0] for _ in range(5))})
    if not options.quick:
        for robot, task in TASKS.items():
            yield from make_shared_runs(robot, ("cold", "warm"), 0, partial(time_kernel_builds, task))


def run_python(program: str, *arguments: str, **variables: str) -> tuple[float, str]:
    """Run `program` in a new process, and return its wall-clock seconds and its standard output."""
    start_time = time.perf_counter()
    command = [sys.executable, "-c", program, *arguments]
    process = subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True)
    return time.perf_counter() - start_time, process.stdout


def time_kernel_builds(task: str) -> Scores:
    """Return the seconds spent on tracing, building and loading kernels, and those of the whole process."""
    scores = {}
    with TemporaryDirectory() as directory:
        for method in ("cold", "warm"):
            arguments = ["run", task, *SHORT_RUN.split(), "--out", f"{directory}/{method}"]
            process_seconds, output = run_python(RUN_PROGRAM, *arguments, TORCH_HOME=directory)
            scores[method] = {"seconds": float(output.split()[-1]), "process_seconds": process_seconds}
    return scores
