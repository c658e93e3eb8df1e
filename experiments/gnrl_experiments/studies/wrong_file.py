"""Prediction and control of a robot whose file is wrong, against MuJoCo with that file and a fitted one."""

from collections.abc import Iterator
from functools import partial

import gnrl
import gnrl_envs
from gnrl.planning import MPPI
from gnrl_envs import Variation
from gnrl_experiments.baselines.fitted_mujoco import fit_simulator
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import (
    collect_episodes,
    collect_test_episodes,
    get_default_repeat,
    get_seeds,
    limit_if_quick,
    measure_mean_return,
    score_model,
    train_model,
)
from gnrl_experiments.results import Run

METRIC = "error_20"
"""The headline metric."""
CASES = {"reacher": ("reacher-hard", 6), "cheetah": ("cheetah-run", 2)}
"""The task and the number of evaluation episodes of each case."""
METHODS = ("gnrl", "mujoco-file", "mujoco-fitted", "mujoco-true")
"""The learned model, and MuJoCo with the file's, the fitted and the true parameters."""
TRAINING_STEPS = 5_000
"""The size of the training set, in control steps."""
PLANNER = MPPI(samples=32, rounds=2)
"""The planner of every method."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, case and method."""
    for seed in get_seeds(options):
        for case in limit_if_quick(CASES, options.quick):
            for method in METHODS:
                yield Run(case, method, seed, partial(measure_model, case, method, seed, options.quick))


def measure_model(case: str, method: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the rollout errors and the MPC return of `method`, on a robot that differs from its file."""
    task, episode_count = CASES[case]
    # The reacher has only two bodies, so its spring must join neighbours.
    variation = Variation(mass=2, gear=2, damping=2, springs=1, neighbours=case == "reacher", system=seed)
    repeat = get_default_repeat(task)
    train_data = collect_episodes(task, variation, 600 if quick else TRAINING_STEPS, seed, repeat)
    model: gnrl.Model
    if method == "gnrl":
        model = train_model(train_data, "gn", seed, quick)
    elif method == "mujoco-fitted":
        model = fit_simulator(task, train_data, 1 if quick else 25)
    elif method == "mujoco-true":
        model = gnrl_envs.Simulator(gnrl_envs.make(task, 0, repeat, variation=variation))
    else:
        model = gnrl_envs.Simulator(gnrl_envs.make(task, 0, repeat))
    returns = measure_mean_return(model, task, PLANNER, seed, quick, 2 if quick else episode_count, variation)
    return score_model(model, collect_test_episodes(task, variation, seed, quick, repeat)) | returns
