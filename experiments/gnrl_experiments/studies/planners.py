"""Return against time per decision, for planners on the same learned models and on MuJoCo. Needs --data."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import gnrl
import gnrl_envs
from gnrl import plot
from gnrl.planning import ICEM, MPPI, AdamPlanner, HybridPlanner, Planner
from gnrl.plot.budgets import BudgetPoint, plot_budget_curves
from gnrl_agents import MPC
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.planning_cases import (
    LARGE_CASES,
    SMALL_CASES,
    PlanningCase,
    RivalSettings,
    load_or_train_model,
)
from gnrl_experiments.harness.timing import require_package, run_timed_episode
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.results import Results, Run

METRIC = "return_mean"
"""The headline metric."""
EPISODE_COUNT = 5
"""The episodes of each run."""
SAMPLES = 112
"""The rollouts per decision that take about as long as the default planner."""
SEED_COUNTS = {"gnrl@1": 1, "gnrl@4": 1, "mppi@2": 1, "icem@2": 1, "pytorch-mppi@4": 2, "hybrid": 2}
"""The methods outside the comparison at equal time run on only this many seeds."""
QUICK_METHODS = ("gnrl", "pytorch-mppi", "mujoco-mppi")
"""The methods of `--quick`."""

type PlannerFactory = Callable[[], Planner]


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, case and method. A method's name may end in `@` and its budget."""
    require_package("pytorch_mppi")
    cases = LARGE_CASES[:1] if options.quick else (*LARGE_CASES, *SMALL_CASES)
    for index, seed in enumerate(get_seeds(options)):
        for case in cases:
            case.validate_data(options)
            for method, make_planner in list_planners(case.rivals).items():
                if method in QUICK_METHODS if options.quick else index < SEED_COUNTS.get(method, index + 1):
                    measure = partial(measure_planner, case, method, make_planner, seed, options)
                    yield Run(case.name, method, seed, measure)


def list_planners(rivals: RivalSettings | None) -> dict[str, PlannerFactory]:
    """Return the planner of each method. Without `rivals`, the default is compared with `hybrid` only."""
    from gnrl_experiments.baselines.mppi import PytorchMPPI

    if rivals is None:
        return {"gnrl": AdamPlanner, "hybrid": HybridPlanner}
    return {
        "gnrl": AdamPlanner,
        "gnrl@1": partial(AdamPlanner, iterations=1),
        "gnrl@4": partial(AdamPlanner, iterations=4),
        "mppi": partial(MPPI, samples=32, noise=rivals.mppi_noise),
        "mppi@2": partial(MPPI, samples=64, noise=rivals.mppi_noise),
        "icem": partial(ICEM, samples=32, rounds=3, elites=4, noise=rivals.icem_noise),
        "icem@2": partial(ICEM, samples=64, rounds=3, noise=rivals.icem_noise),
        "pytorch-mppi": partial(PytorchMPPI, SAMPLES, *rivals.pytorch_mppi),
        "pytorch-mppi@4": partial(PytorchMPPI, 4 * SAMPLES, *rivals.pytorch_mppi),
        "mujoco-mppi": lambda: rivals.mujoco_mppi,
    }


def measure_planner(
    case: PlanningCase, method: str, make_planner: PlannerFactory, seed: int, options: ReproduceOptions
) -> dict[str, float]:
    """Return the mean return per 1,000 control steps, its standard deviation, and the time per decision."""
    model: gnrl.Model = load_or_train_model(case, seed, options)
    durations = []
    returns = []
    for episode in range(1 if options.quick else EPISODE_COUNT):
        env_seed = TEST_SEED + EPISODE_COUNT * seed + episode
        env = case.make_env(options, env_seed)
        if method == "mujoco-mppi":
            model = gnrl_envs.Simulator(env)
        lookahead = 2 * model.dt if options.quick else None
        torch.manual_seed(env_seed)
        agent = MPC(model, env.robot, env.task, make_planner(), lookahead=lookahead, seed=env_seed)
        episode_return, seconds = run_timed_episode(agent, env, env_seed)
        returns.append(1000 * episode_return / env.episode_steps)
        durations += seconds
    return {
        METRIC: float(np.mean(returns)),
        "return_deviation": float(np.std(returns)),
        "median_ms": 1000 * float(np.median(durations)),
    }


def conclude(results: Results, output_directory: Path) -> None:
    """Plot each planner's return against its time per decision, in the cases that have rivals."""
    curves: dict[str, dict[str, list[BudgetPoint]]] = defaultdict(lambda: defaultdict(list))
    durations = results.get_metric_values("median_ms")
    for case, methods in results.get_metric_values(METRIC).items():
        if case not in {large.name for large in LARGE_CASES}:
            continue
        for method, returns in methods.items():
            point = BudgetPoint(float(np.mean(durations[case][method])), returns)
            curves[case][method.partition("@")[0]].append(point)
    if curves:
        figure = plot_budget_curves(curves, "CPU time per decision, ms", "return")
        plot.save(figure, output_directory / "curves.png")
