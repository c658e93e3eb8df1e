"""SAC for 30,000 steps: plain, with a model's features, and with its imagined transitions too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import gnrl_envs
from gnrl import Episodes, Model
from gnrl.data import Windows
from gnrl.models.base import StepTiming
from gnrl.models.registry import build_model
from gnrl_agents import LearnConfig
from gnrl_agents.sb3.pipeline import AgentResult, RobotPipeline
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import get_seeds
from gnrl_experiments.results import Results, Run, measure_agent, summarize_curves
from gnrl_experiments.run_directory import CURVES_FILE

METRIC = "step_ratio"
"""The headline metric."""
TASKS = ("cartpole-swingup", "walker-walk")
"""The cases."""
METHODS = ("gnrl", "plain", "features", "untrained")
"""Features and imagined steps; neither; features alone; and features from random weights alone."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, task and method."""
    for seed in get_seeds(options):
        for task in TASKS[:1] if options.quick else TASKS:
            for method in METHODS:
                run_pipeline = partial(run_method, task, method, seed, options.quick)
                yield Run(task, method, seed, partial(measure_agent, run_pipeline))


def run_method(task: str, method: str, seed: int, quick: bool) -> AgentResult:
    """Train and evaluate an agent with one of `METHODS`."""
    env = gnrl_envs.make(task, repeat=gnrl_envs.make(task).task.repeat)
    pipeline = RobotPipeline(env, feature_names=() if method == "plain" else None, imagined=method == "gnrl")
    if quick:
        env.episode_steps = 20
        pipeline = replace(pipeline, steps=100, model_updates=1, refit_updates=1, episode_count=1)
    data = pipeline.collect_data(seed)
    model = make_untrained_model(env, data, seed) if method == "untrained" else None
    return pipeline.train_and_evaluate(pipeline.make_features(data, seed, model), seed)


def make_untrained_model(env: gnrl_envs.RobotEnv, data: Episodes, seed: int) -> Model:
    """Return the default model of `env` with random weights from `seed`, calibrated on `data`."""
    torch.manual_seed(seed)
    model_config = LearnConfig().make_model_config(env.robot, data.dt)
    model = build_model(model_config, [env.robot], [StepTiming(env.step_seconds, env.repeat)])
    with torch.no_grad():
        model.calibrate([Windows(data, 1).spread(data.steps)])
    return model


def conclude(results: Results, output_directory: Path) -> None:
    """Record the step ratios, and plot the learning curves."""
    summarize_curves(results, output_directory / CURVES_FILE)
