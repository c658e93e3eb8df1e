"""The default model's rollouts against `mujoco.rollout`, their gradients, threads and GPU throughput."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

import gnrl
import gnrl_envs
from gnrl.compiler import KernelMonitor
from gnrl.data import Trajectory, Windows
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.external_data import find_external_file
from gnrl_experiments.harness.timing import time_interleaved
from gnrl_experiments.harness.trials import get_seeds
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "speedup"
"""The headline metric: MuJoCo's time over gnrl's, for the same simulated time."""
TASKS = {
    "cheetah": "cheetah-run",
    "walker": "walker-walk",
    "quadruped": "quadruped-walk",
    "humanoid": "humanoid-stand",
    "dog": "dog-stand",
}
ROBOT_FILES = {"ur5e": "robots/ur5e.xml", "go1": "robots/go1.xml"}
"""Timed only with `--data`."""
MAIN_BATCH_SIZE = 64
"""Gradients and threads are timed at this batch, except on the dog. MuJoCo runs no larger one."""
BATCH_SIZES = (MAIN_BATCH_SIZE, 8, 1024)
GPU_BATCH_SIZES = (256, 4096, 65_536)
GPU_ROBOTS = ("cheetah", "humanoid")
HORIZON = 20
ROUND_COUNT = 5
DATA_STEPS = 1500


@dataclass(frozen=True)
class Workload:
    """A default model and its simulator. A kernel's time does not depend on the values of its weights."""

    model: gnrl.Model
    simulator: gnrl.Model
    data: gnrl.Episodes

    def sample_windows(self, batch_size: int, seed: int) -> Trajectory:
        """Return recorded start states and random actions."""
        return Windows(self.data, HORIZON).sample(batch_size, np.random.default_rng(seed))

    def predict(self, model: gnrl.Model, windows: Trajectory, compile: bool = True) -> torch.Tensor:
        with model.tuned("none", compile=compile):
            return model.rollout(self.data.robot, windows.states[:, 0], windows.actions).qpos

    def differentiate(self, model: gnrl.Model, windows: Trajectory) -> None:
        """Compute the gradient with respect to the actions and the start state."""
        actions = windows.actions.clone().requires_grad_()
        start = windows.states[:, 0].map(lambda values: values.clone().requires_grad_())
        with model.tuned("inputs"):
            model.rollout(self.data.robot, start, actions).qpos.sum().backward()


@cache
def make_workload(source: str | Path) -> Workload:
    env = gnrl_envs.make(source, seed=0)
    data = gnrl_envs.collect(env, DATA_STEPS)
    model = gnrl.train(data, updates=2, validations=1, compile=False)
    return Workload(model, gnrl_envs.Simulator(env), data)


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield the runs of each seed, robot and batch size, and those of the GPU if there is one."""
    sources: dict[str, str | Path] = {"cartpole": "gnrl-cartpole"} if options.quick else dict(TASKS)
    if options.data is not None:
        sources |= {robot: find_external_file(options, name) for robot, name in ROBOT_FILES.items()}
    for seed in get_seeds(options):
        for robot, source in sources.items():
            for batch_size in BATCH_SIZES[: 1 if options.quick else None]:
                measure = partial(time_on_cpu, source, batch_size, seed)
                yield from make_shared_runs(f"{robot}-{batch_size}", ("gnrl", "mujoco"), seed, measure)
        if torch.cuda.is_available() and not options.quick:
            for robot, batch_size in product(GPU_ROBOTS, GPU_BATCH_SIZES):
                measure = partial(time_on_gpu, sources[robot], batch_size, seed)
                yield from make_shared_runs(f"{robot}-cuda-{batch_size}", ("gnrl", "eager"), seed, measure)


def time_on_cpu(source: str | Path, batch_size: int, seed: int) -> Scores:
    """Time both on the same states and actions, in one thread.

    Raises:
        AssertionError: If the model did not run as a kernel, or differs from its eager reference.
    """
    workload = make_workload(source)
    model = workload.model
    windows = workload.sample_windows(batch_size, seed)
    simulated = windows[:MAIN_BATCH_SIZE]
    with KernelMonitor() as monitor:
        first_step = workload.predict(model, simulated)[:, 0]
    assert monitor.call_count == 1
    reference = workload.predict(model, simulated.until(1), compile=False)[:, 0]
    assert (first_step - reference).abs().amax(1).median() < 1e-4

    def predict_in_two_threads() -> None:
        torch.set_num_threads(2)
        workload.predict(model, windows)
        torch.set_num_threads(1)

    functions: dict[str, Callable[[], object]] = {
        "gnrl": partial(workload.predict, model, windows),
        "mujoco": partial(workload.predict, workload.simulator, simulated),
    }
    if batch_size == MAIN_BATCH_SIZE and source != TASKS["dog"]:
        functions |= {
            "gradient": partial(workload.differentiate, model, windows),
            "threads": predict_in_two_threads,
        }
    timings = time_interleaved(
        functions, ROUND_COUNT if batch_size <= MAIN_BATCH_SIZE else 1, measure_memory=False
    )
    milliseconds = {name: timing["median_ms"] for name, timing in timings.items()}
    scores = {
        method: {"microseconds_per_step": 1000 * milliseconds[method] / (len(batch.actions) * HORIZON)}
        for method, batch in (("gnrl", windows), ("mujoco", simulated))
    }
    scores["gnrl"]["speedup"] = (
        scores["mujoco"]["microseconds_per_step"] / scores["gnrl"]["microseconds_per_step"]
    )
    if "gradient" in functions:
        scores["gnrl"]["gradient_cost"] = milliseconds["gradient"] / milliseconds["gnrl"]
        scores["gnrl"]["two_thread_speedup"] = milliseconds["gnrl"] / milliseconds["threads"]
    return scores


def time_on_gpu(source: str | Path, batch_size: int, seed: int) -> Scores:
    """Time forward rollouts as a captured graph and eagerly.

    Raises:
        AssertionError: If the model did not run as a graph, or differs from its eager reference.
    """
    workload = make_workload(source)
    model = copy.deepcopy(workload.model).cuda()
    windows = workload.sample_windows(batch_size, seed).to(model.device)
    with KernelMonitor() as monitor:
        first_step = workload.predict(model, windows, compile=True)[:, 0]
    assert monitor.call_count == 1
    reference = workload.predict(model, windows.until(1), compile=False)[:, 0]
    assert (first_step - reference).abs().amax(1).median() < 1e-4

    def predict(compile: bool) -> None:
        workload.predict(model, windows, compile)
        torch.cuda.synchronize()

    functions = {"gnrl": partial(predict, True), "eager": partial(predict, False)}
    timings = time_interleaved(functions, 3, measure_memory=False)
    return {
        method: {"steps_per_second": 1000 * batch_size * HORIZON / timing["median_ms"]}
        for method, timing in timings.items()
    }
