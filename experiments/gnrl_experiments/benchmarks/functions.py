"""CPU seconds of each compute-heavy public function, on a small input and one ten times larger."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import limit_if_quick
from gnrl_experiments.harness.workloads import SCALES, TimedCalls, graphs, robots
from gnrl_experiments.results import Run

METRIC = "seconds"
"""The headline metric: the total over a workload's calls."""
Workload = Callable[[int, Path], TimedCalls]


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each workload and input size."""
    workloads: list[Workload] = [graphs.networks]
    if not options.quick:
        # These need Stable-Baselines3, which is optional.
        from gnrl_experiments.harness.workloads import agents

        workloads += [graphs.parts, graphs.tracks, robots.envs, robots.models, robots.control]
        workloads += [agents.agents, agents.teams, agents.wrappers, agents.building]
    for workload in workloads:
        for size in limit_if_quick(SCALES, options.quick):
            yield Run(workload.__name__, size, 0, partial(time_workload, workload, SCALES[size]))


def time_calls(workload: Workload, scale: int) -> dict[str, float]:
    """Return the CPU seconds of each call that `workload` yields."""
    torch.manual_seed(0)
    durations = {}
    with TemporaryDirectory() as directory:
        for name, function in workload(scale, Path(directory)):
            start_time = time.process_time()
            function()
            durations[name] = time.process_time() - start_time
    return durations


def time_workload(workload: Workload, scale: int) -> dict[str, float]:
    """Return the CPU seconds of each call in `workload`, and their total."""
    if scale == 1:
        # The small input runs first, so an untimed pass absorbs the lazy imports.
        time_calls(workload, scale)
    durations = time_calls(workload, scale)
    return durations | {METRIC: sum(durations.values())}
