"""Returns of `gnrl learn` after 50,000 steps on dm_control's humanoid and dog, with an animation of each."""

import shutil
from collections.abc import Iterator
from functools import partial

from gnrl import plot
from gnrl_agents import LearnConfig
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.learning import run_learning
from gnrl_experiments.harness.trials import get_seeds, limit_if_quick
from gnrl_experiments.results import Run

METRIC = "return_50000"
"""The headline metric."""
TASKS = ("humanoid-stand", "humanoid-walk", "humanoid-run", "dog-stand", "dog-walk", "dog-trot", "dog-run")
"""The hard tasks of the published benchmark."""
STEPS = 50_000
"""The control steps of a run."""
ANIMATION_SECONDS = 6.0
"""The animated part of an episode. A whole one would be played too fast to show a gait."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed and task."""
    for seed in get_seeds(options, 1):
        for task in limit_if_quick(TASKS, options.quick):
            yield Run(task, "gnrl", seed, partial(measure_learning, options, task, seed))


def measure_learning(options: ReproduceOptions, task: str, seed: int) -> dict[str, float]:
    """Return the metrics of `run_learning`, and animate the first evaluation episode into `options.out`."""
    assert options.out is not None
    checkpoint = options.out / f"{task}-seed{seed}-rounds"
    learned, metrics = run_learning(task, LearnConfig(steps=STEPS, seed=seed), options.quick, checkpoint)
    assert learned.evaluation is not None
    motions = {task: learned.evaluation.get_episode_states(0)[: round(ANIMATION_SECONDS / learned.data.dt)]}
    plot.animate(learned.data.robot, motions, learned.data.dt, path=options.out / f"{task}-seed{seed}.gif")
    shutil.rmtree(checkpoint)
    return metrics
