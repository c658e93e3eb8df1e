"""The time that a model's features add to one step and update of Stable-Baselines3's SAC."""

from collections.abc import Iterator
from functools import partial

from stable_baselines3 import SAC

import gnrl_envs
from gnrl_agents.sb3 import augment, imagine
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.timing import time_interleaved
from gnrl_experiments.harness.trials import get_default_repeat, get_seeds, limit_if_quick
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "median_ms"
"""The headline metric."""
TASKS = ("cartpole-swingup", "walker-walk")
"""The cases."""
METHODS = ("plain", "gnrl", "eager", "imagined")
"""No features, compiled features, eager features, and compiled features with model rollouts."""
STEPS_PER_CALL = 8
"""The SAC steps in one timed call."""
ROUND_COUNT = 12
"""The timed calls of each method."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, task and method."""
    for seed in get_seeds(options):
        for task in limit_if_quick(TASKS, options.quick):
            yield from make_shared_runs(task, METHODS, seed, partial(time_steps, task, seed, options.quick))


def make_agent(task: str, method: str, seed: int, quick: bool) -> SAC:
    """Return SAC for `method`. The time does not depend on the weights, so the model gets one update."""
    env = augment(
        gnrl_envs.make(task, seed, get_default_repeat(task)),
        steps=400,
        updates=1,
        names=() if method == "plain" else None,
        compile=method != "eager" and not quick,
    )
    agent = SAC("MlpPolicy", env, buffer_size=1000, learning_starts=0, seed=seed, device="cpu")
    if method == "imagined":
        imagine(agent, refit_updates=0)
    return agent


def time_steps(task: str, seed: int, quick: bool) -> Scores:
    """Return each method's time per step, and its overhead as a fraction of the time of `plain`."""
    steps = 1 if quick else STEPS_PER_CALL
    functions = {
        method: partial(make_agent(task, method, seed, quick).learn, steps, reset_num_timesteps=False)
        for method in METHODS
    }
    scores = time_interleaved(functions, 1 if quick else ROUND_COUNT)
    return {
        method: {
            METRIC: metrics[METRIC] / steps,
            "share_added": metrics[METRIC] / scores["plain"][METRIC] - 1,
        }
        for method, metrics in scores.items()
    }
