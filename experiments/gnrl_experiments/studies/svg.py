"""On the swimmer, a policy learned through the model against its model-free ablation, at equal steps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

import gnrl
from gnrl.training.control import PolicyTraining
from gnrl_agents import LearnConfig, learn
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import QUICK_LEARN_SETTINGS, get_seeds, make_study_env
from gnrl_experiments.results import Run

METRIC = "return_mean"
"""The headline metric."""
TASK = "swimmer-swimmer6"
"""The only case."""
LEARN_CONFIG = LearnConfig(steps=15_000, planner=None, episodes=40, shaped_reward=True)
"""The return depends strongly on the target's position, so all methods share 40 evaluation episodes."""
METHODS = {
    "gnrl": PolicyTraining(),
    "svg-1": PolicyTraining(imagined=False, model_steps=1),
    "svg-0": PolicyTraining(imagined=False),
}
"""The policy training of each method. SVG(k) backpropagates through k model steps from real transitions."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed and method."""
    for seed in get_seeds(options):
        for method in METHODS:
            yield Run(TASK, method, seed, partial(measure_policy, method, seed, options.quick))


def measure_policy(method: str, seed: int, quick: bool) -> dict[str, float]:
    """Learn a policy, and return its return, its progress towards the target, and its cost."""
    config = replace(LEARN_CONFIG, policy=METHODS[method], seed=seed, **QUICK_LEARN_SETTINGS if quick else {})
    result = learn(make_study_env(TASK, quick), config)
    evaluation = result.evaluation
    assert evaluation is not None
    nose_positions = gnrl.Frames(result.data.robot, evaluation.states[:, [0, -1]]).position("geom", "nose")
    offsets = nose_positions - torch.tensor(evaluation.params["target"])[:, None]
    initial_distance, final_distance = offsets[..., :2].norm(dim=-1).mean(0)
    return {
        METRIC: result.curve[-1]["policy_return"],
        "metres_gained": float(initial_distance - final_distance),
        "env_steps": result.curve[-1]["env_steps"],
        "learning_seconds": result.curve[-1]["seconds"],
    }
