"""One model for five robots, and one model for swimmers of lengths that are not in its training set."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

import gnrl
import gnrl_envs
from gnrl.planning import MPPI
from gnrl_envs.collection.random_actions import sample_spline_actions
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import (
    TEST_SEED,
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
REPLAN_INTERVALS = {
    "pendulum-swingup": 4,
    "cartpole-swingup": 2,
    "acrobot-swingup": 2,
    "swimmer-swimmer6": 4,
    "cheetah-run": 3,
}
"""The tasks of the multi-robot model, each with the model steps between two planning calls."""
TRAINING_LINK_COUNTS = (3, 4, 5, 6, 8, 9)
"""The lengths of the swimmers in training."""
TEST_LINK_COUNTS = (7, 10, 11, 12, 13, 14)
"""The lengths of the test swimmers."""
TRAINING_STEPS = 20_000
"""The control steps of each robot for the multi-robot model. Each training swimmer has half as many."""
MULTI_ROBOT_SECONDS = 150
"""The CPU time budget of the multi-robot model."""
SWIMMER_SECONDS = 80
"""The CPU time budget of the swimmers' model."""
SWIMMER_PLANNER = MPPI(samples=24, rounds=1)
"""The planner for the test swimmers."""
SWIMMER_REPLAN_INTERVAL = 10
"""The model steps between two planning calls for the test swimmers."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, method, and robot or test swimmer."""
    quick = options.quick
    robot_methods = {"gnrl": measure_generalist, "specialist": measure_specialist, "random": measure_random}
    swimmer_methods = {"gnrl": measure_zero_shot, "mujoco": measure_simulator, "random": measure_random}
    for seed in get_seeds(options):
        for task in get_tasks(quick):
            for method, measure in robot_methods.items():
                yield Run(task, method, seed, partial(measure, task, seed, quick))
        for link_count in limit_if_quick(TEST_LINK_COUNTS, quick):
            task = f"swimmer-swimmer{link_count}"
            for method, measure in swimmer_methods.items():
                yield Run(f"unseen-{link_count:02}", method, seed, partial(measure, task, seed, quick))


def get_tasks(quick: bool) -> list[str]:
    """Return the tasks of the multi-robot model."""
    return limit_if_quick(REPLAN_INTERVALS, quick, 2)


def collect_datasets(task: str, seed: int, quick: bool) -> tuple[gnrl.Episodes, gnrl.Episodes]:
    """Return the training set and the test set of `task`, at its default action repeat."""
    repeat = get_default_repeat(task)
    train_data = collect_episodes(task, None, 300 * repeat if quick else TRAINING_STEPS, seed, repeat)
    return train_data, collect_test_episodes(task, None, seed, quick, repeat)


@lru_cache(1)
def get_multi_robot_model(seed: int, quick: bool) -> gnrl.Model:
    """Train and cache one model on all tasks."""
    datasets = [collect_datasets(task, seed, quick)[0] for task in get_tasks(quick)]
    return train_model(datasets, "gn", seed, quick, MULTI_ROBOT_SECONDS, batch_size=48 * len(datasets))


def measure_generalist(task: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the rollout errors and the MPC return of the multi-robot model on `task`."""
    model = get_multi_robot_model(seed, quick)
    returns = measure_mean_return(model, task, "gradient", seed, quick, replan_every=REPLAN_INTERVALS[task])
    _, test_data = collect_datasets(task, seed, quick)
    return score_model(model, test_data) | returns


def measure_specialist(task: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the rollout errors of a model trained on `task` alone."""
    train_data, test_data = collect_datasets(task, seed, quick)
    return score_model(train_model(train_data, "gn", seed, quick), test_data)


@lru_cache(1)
def get_swimmer_model(seed: int, quick: bool) -> gnrl.Model:
    """Train and cache one model on all training swimmers."""
    datasets = [
        collect_episodes(f"swimmer-swimmer{link_count}", None, 300 if quick else TRAINING_STEPS // 2, seed)
        for link_count in limit_if_quick(TRAINING_LINK_COUNTS, quick, 2)
    ]
    return train_model(datasets, "gn", seed, quick, SWIMMER_SECONDS, batch_size=32 * len(datasets))


def measure_swimmer_return(model: gnrl.Model, task: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the MPC return of `model` on a test swimmer."""
    return measure_mean_return(
        model, task, SWIMMER_PLANNER, seed, quick, replan_every=SWIMMER_REPLAN_INTERVAL
    )


def measure_zero_shot(task: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the rollout errors and the MPC return of the swimmers' model on a test swimmer."""
    model = get_swimmer_model(seed, quick)
    errors = score_model(model, collect_test_episodes(task, None, seed, quick), transfer=True)
    return errors | measure_swimmer_return(model, task, seed, quick)


def measure_simulator(task: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the MPC return on a test swimmer with MuJoCo as the model."""
    return measure_swimmer_return(gnrl_envs.Simulator(gnrl_envs.make(task)), task, seed, quick)


def measure_random(task: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the return of the test episode under the random control that collects the training data."""
    env = gnrl_envs.make(task, TEST_SEED + seed)
    env.reset()
    step_count = 2 if quick else env.episode_steps
    actions = sample_spline_actions(np.random.default_rng(seed), step_count, env.robot.topology.nu)
    return {"return_mean": sum(env.step(action)[1] for action in actions)}
