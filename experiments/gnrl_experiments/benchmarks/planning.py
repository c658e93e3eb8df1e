"""The default planner's time per decision, against the control period, and its return over whole episodes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gnrl_agents import MPC
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.planning_cases import PlanningCase, load_or_train_model
from gnrl_experiments.harness.timing import run_timed_episode, summarize_decisions
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds, limit_if_quick
from gnrl_experiments.results import Run

METRIC = "percentile_99_ms"
"""The headline metric."""
EPISODE_COUNTS = {"reacher-easy": 1, "cartpole-swingup": 5, "cheetah-run": 5, "walker-run": 1}
"""The episodes of each seed, by task."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed and task."""
    for seed in get_seeds(options):
        for task in limit_if_quick(EPISODE_COUNTS, options.quick):
            yield Run(task, "gnrl", seed, partial(measure_decisions, PlanningCase(task), seed, options))


def measure_decisions(case: PlanningCase, seed: int, options: ReproduceOptions) -> dict[str, float]:
    """Return the quantiles of the decision time over all episodes, the control period and the mean return."""
    model = load_or_train_model(case, seed, options)
    durations = []
    returns = []
    for episode in range(EPISODE_COUNTS[case.name]):
        env_seed = TEST_SEED + max(EPISODE_COUNTS.values()) * seed + episode
        env = case.make_env(options, env_seed)
        episode_return, seconds = run_timed_episode(
            MPC(model, env.robot, env.task, seed=env_seed), env, env_seed
        )
        returns.append(episode_return)
        durations += seconds
    return summarize_decisions(durations, model.dt) | {"return_mean": float(np.mean(returns))}
