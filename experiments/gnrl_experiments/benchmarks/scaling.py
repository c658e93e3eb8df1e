"""Time and memory of the eager model, against the length of a chain, the horizon and the dataset's size."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

import gnrl
import gnrl_envs
from gnrl.data import Windows
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.timing import time_interleaved
from gnrl_experiments.harness.trials import get_seeds, limit_if_quick
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "median_ms"
"""The headline metric."""
LINK_COUNTS = (5, 10, 20, 50, 100)
"""The lengths of the chains."""
BATCH_SIZES = (16, 64)
"""The batch sizes for the chains. The horizons use the first."""
HORIZONS = (10, 100, 1000)
"""The lengths of the rollouts, in steps."""
DATASET_SIZES = (10**4, 10**5, 10**6, 10**7)
"""The sizes of the datasets, in control steps."""
ROUND_COUNT = 9
"""The timed calls for each chain."""
UPDATES = 100
"""The gradient steps that are timed on each dataset."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed and each chain, horizon and dataset size."""
    link_counts = limit_if_quick(LINK_COUNTS, options.quick, 2)
    chain_names = [f"{link_count}-links" for link_count in link_counts]
    for seed in get_seeds(options, 1):
        for batch_size in limit_if_quick(BATCH_SIZES, options.quick):
            measure = partial(time_chains, link_counts, batch_size, seed, 1 if options.quick else ROUND_COUNT)
            yield from make_shared_runs(f"chain-batch-{batch_size}", chain_names, seed, measure)
        for horizon in limit_if_quick(HORIZONS, options.quick):
            yield Run("horizon", f"{horizon}-steps", seed, partial(measure_rollout_cost, horizon, seed))
        for steps in limit_if_quick(DATASET_SIZES, options.quick):
            measure_cost = partial(measure_dataset_cost, steps, seed, 2 if options.quick else UPDATES)
            yield Run("data", f"{steps}-steps", seed, measure_cost)


def make_rollout(link_count: int, batch_size: int, horizon: int, seed: int) -> Callable[[], Tensor]:
    """Return a function that eagerly rolls out a swimmer to a scalar, differentiable by the actions."""
    data = gnrl_envs.collect(gnrl_envs.make(f"swimmer-swimmer{link_count}", seed), 40)
    model = gnrl.train(data, updates=1, batch_size=2, seed=seed, compile=False)
    initial_states = Windows(data, 1).sample(batch_size, np.random.default_rng(seed)).states[:, 0]
    actions = torch.zeros(batch_size, horizon, link_count - 1, requires_grad=True)

    def roll_out() -> Tensor:
        with model.tuned("inputs", compile=False):
            return model.rollout(data.robot, initial_states, actions).qpos.sum()

    return roll_out


def run_forward_and_backward(rollout: Callable[[], Tensor]) -> None:
    """Call `rollout`, and backpropagate its result."""
    rollout().backward()


def time_chains(link_counts: list[int], batch_size: int, seed: int, round_count: int) -> Scores:
    """Return the time of one step with gradients for each chain, also relative to that of 10 links."""
    functions = {
        f"{link_count}-links": partial(
            run_forward_and_backward, make_rollout(link_count, batch_size, 1, seed)
        )
        for link_count in link_counts
    }
    scores = time_interleaved(functions, round_count)
    for metrics in scores.values():
        metrics["times_10_links"] = metrics["median_ms"] / scores["10-links"]["median_ms"]
    return scores


def measure_rollout_cost(horizon: int, seed: int) -> dict[str, float]:
    """Return the time per step with gradients, and the memory per step that autograd saves."""
    rollout = make_rollout(6, BATCH_SIZES[0], horizon, seed)
    bytes_by_storage = {}

    def record_storage(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        bytes_by_storage[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        rollout()
    start_time = time.perf_counter()
    run_forward_and_backward(rollout)
    return {
        "ms_per_step": 1000 * (time.perf_counter() - start_time) / horizon,
        "megabytes_per_step": sum(bytes_by_storage.values()) / 1e6 / horizon,
    }


def measure_dataset_cost(steps: int, seed: int, updates: int) -> dict[str, float]:
    """Return the times to collect, prepare and train on `steps` control steps of the pendulum.

    `peak_megabytes` covers the allocations of Python and NumPy during collection and preparation.
    """
    env = gnrl_envs.make("pendulum-swingup", seed)
    tracemalloc.start()
    start_time = time.perf_counter()
    data = gnrl_envs.collect(env, steps, episode_length=1000)
    collection_end_time = time.perf_counter()
    gnrl.train(data, updates=1)
    preparation_end_time = time.perf_counter()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    model = gnrl.train(data, updates=updates, validations=1)
    return {
        "collect_microseconds_per_step": 1e6 * (collection_end_time - start_time) / steps,
        "preparation_seconds": preparation_end_time - collection_end_time,
        "ms_per_update": 1000 * model.history[-1]["seconds"] / updates,
        "peak_megabytes": peak_bytes / 1e6,
    }
