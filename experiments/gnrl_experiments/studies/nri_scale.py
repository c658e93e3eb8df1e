"""Springs in one sheet of 100 to 10,000 particles: the F1 of the inferred relations, time and memory."""

import time
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from gnrl.tracks import TrackConfig, fit_tracks
from gnrl.tracks.fitting import DEFAULT_FIT_CONFIGS
from gnrl_envs.particles import FRAME_SECONDS, spring_sheet
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.timing import get_peak_resident_megabytes
from gnrl_experiments.harness.trials import get_seeds
from gnrl_experiments.results import Run

METRIC = "f1"
"""The headline metric."""
PARTICLE_COUNTS = (100, 1000, 10_000)
"""The sizes of the sheets."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed and sheet size."""
    for seed in get_seeds(options):
        for particle_count in (20,) if options.quick else PARTICLE_COUNTS:
            measure = partial(measure_inference, particle_count, seed, options.quick)
            yield Run(f"springs-{particle_count}", "gnrl", seed, measure)


def select_pairs(senders: Tensor, mask: Tensor) -> set[frozenset[int]]:
    """Return the unordered pairs that `mask` selects from the [receiver, neighbour] table `senders`."""
    receivers = mask.nonzero()[:, 0]
    return set(map(frozenset, zip(receivers.tolist(), senders[mask].tolist(), strict=True)))


def measure_inference(particle_count: int, seed: int, quick: bool) -> dict[str, float]:
    """Fit a model to one simulated sheet, and score the springs that it infers."""
    states, springs = spring_sheet(particle_count, seed=seed)
    updates = 1 if quick else DEFAULT_FIT_CONFIGS["forces"].updates
    start_time = time.process_time()
    model = fit_tracks(states[None], TrackConfig(dt=FRAME_SECONDS), seed=seed, polish=0, updates=updates)
    inference_start_time = time.process_time()
    (senders,), (probabilities,) = model.infer(states[None])
    end_time = time.process_time()

    true_pairs = set(map(frozenset, springs.tolist()))
    inferred_pairs = select_pairs(senders, probabilities.argmax(-1) > 0)
    candidate_pairs = select_pairs(senders, senders >= 0)
    return {
        "f1": 2 * len(inferred_pairs & true_pairs) / (len(inferred_pairs) + len(true_pairs)),
        "candidate_recall": len(candidate_pairs & true_pairs) / len(true_pairs),
        "cpu_seconds": end_time - start_time,
        "inference_seconds": end_time - inference_start_time,
        "peak_megabytes": get_peak_resident_megabytes(),
    }
