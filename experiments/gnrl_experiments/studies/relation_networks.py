"""The Relation Network on Sort-of-CLEVR, bAbI, linked dots and classes of scenes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch

from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.datasets.babi import BABI_SOURCE
from gnrl_experiments.harness.external_data import find_external_file
from gnrl_experiments.harness.reasoning import babi, linked_dots, scene_classes, sort_of_clevr
from gnrl_experiments.harness.reasoning.budget import TrainingBudget
from gnrl_experiments.harness.trials import get_seeds
from gnrl_experiments.results import Run


class Case(NamedTuple):
    """A problem's entry point, the CPU time budget of each method in seconds, and the methods."""

    train_and_evaluate: Callable[[str, TrainingBudget], dict[str, float]]
    seconds: float
    methods: tuple[str, ...]


METRIC = "accuracy"
"""The headline metric."""
CASES = {
    "babi": Case(babi.train_and_evaluate, 480, ("gnrl", "one-round")),
    "sort-of-clevr": Case(sort_of_clevr.train_and_evaluate, 120, ("gnrl", "one-round", "cells", "mlp")),
    "dots": Case(linked_dots.train_and_evaluate, 60, ("gnrl", "one-round", "mlp")),
    "scenes": Case(scene_classes.train_and_evaluate, 40, ("gnrl", "mlp")),
    "scenes-entangled": Case(partial(scene_classes.train_and_evaluate, entangled=True), 60, ("gnrl", "mlp")),
    "scenes-one-shot": Case(scene_classes.train_and_evaluate_one_shot, 40, ("gnrl", "mlp")),
}
"""The cases, by name."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, case and method."""
    for seed in get_seeds(options, 1):
        for name, case in CASES.items():
            for method in case.methods:
                yield Run(name, method, seed, partial(measure_accuracy, name, method, seed, options))


def measure_accuracy(case_name: str, method: str, seed: int, options: ReproduceOptions) -> dict[str, float]:
    """Train and evaluate `method` on one case. Only `babi` needs `options.data`."""
    torch.manual_seed(seed)
    case = CASES[case_name]
    data_path = find_external_file(options, "babi/*.tar.gz", BABI_SOURCE) if case_name == "babi" else None
    return case.train_and_evaluate(method, TrainingBudget(case.seconds, seed, options.quick, data_path))
