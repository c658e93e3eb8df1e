"""Returns of `gnrl learn` from the task's own reward, on 21 dm_control tasks and four from Gymnasium."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gnrl_agents import LearnConfig
from gnrl_agents.learning.config import choose_repeat
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.learning import run_learning
from gnrl_experiments.harness.timing import require_package
from gnrl_experiments.harness.trials import get_seeds, make_study_env
from gnrl_experiments.results import Run

METRIC = "return_25000"
"""The headline metric."""
SUITE_TASKS = (
    *("cartpole-balance", "cartpole-balance_sparse", "cartpole-swingup", "cartpole-swingup_sparse"),
    *("acrobot-swingup", "ball_in_cup-catch", "cheetah-run", "finger-spin", "finger-turn_easy"),
    *("finger-turn_hard", "fish-swim", "hopper-hop", "hopper-stand", "pendulum-swingup", "quadruped-run"),
    *("quadruped-walk", "reacher-easy", "reacher-hard", "walker-run", "walker-stand", "walker-walk"),
)
"""The easy and medium tasks of the published benchmark."""
GYMNASIUM_TASKS = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5")
"""The tasks on which SAC runs for four times as many steps."""
BASELINE_TASKS = ("cheetah-run", "walker-walk")
"""The tasks of the suite on which the MLP model and SAC run."""
METHODS = {
    "gnrl": LearnConfig(),
    "learned-reward": LearnConfig(learn_reward=True),
    "mlp": LearnConfig(model="mlp"),
}
"""The default configuration and its ablations."""
SAC_SCHEDULE = {10_000: 2, 25_000: 5, 100_000: 5}
"""The number of episodes in each evaluation of SAC, by control steps."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run of gnrl for each seed and task, and runs of the baselines on the first seed."""
    tasks_by_method = {
        "gnrl": SUITE_TASKS + GYMNASIUM_TASKS,
        "learned-reward": SUITE_TASKS,
        "mlp": BASELINE_TASKS,
        "sac": BASELINE_TASKS + GYMNASIUM_TASKS,
    }
    seeds = get_seeds(options)
    for method, tasks in tasks_by_method.items():
        measure = measure_sac if method == "sac" else partial(measure_learning, METHODS[method])
        for seed in seeds if method == "gnrl" else seeds[:1]:
            for task in SUITE_TASKS[:1] if options.quick else tasks:
                yield Run(task, method, seed, partial(measure, task, seed, options.quick))


def measure_learning(config: LearnConfig, task: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the metrics of `run_learning`."""
    return run_learning(task, replace(config, seed=seed), quick)[1]


def measure_sac(task: str, seed: int, quick: bool) -> dict[str, float]:
    """Train Stable-Baselines3's SAC, and return its returns and CPU time."""
    require_package("stable_baselines3")
    from gnrl_experiments.baselines.sac import measure_sac_returns

    repeat = choose_repeat(make_study_env(task, quick).step_seconds)
    start_time = time.process_time()
    schedule = {(index + 1) * repeat: 1 for index in range(len(SAC_SCHEDULE))} if quick else SAC_SCHEDULE
    returns = measure_sac_returns(partial(make_study_env, task, quick, repeat), schedule, seed)
    metrics = {f"return_{steps}": value for steps, value in zip(SAC_SCHEDULE, returns, strict=True)}
    return metrics | {"cpu_seconds": time.process_time() - start_time}
