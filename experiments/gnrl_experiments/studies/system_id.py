"""Rollout error when masses, gears and damping are randomized in each episode and not observed."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import gnrl
import gnrl_envs
from gnrl.models import Model
from gnrl.models.force.interactions import split_factors
from gnrl.robot.robot import ROBOT_PARAM_PREFIX
from gnrl_agents import MPC
from gnrl_envs import Variation
from gnrl_envs.collection.random_actions import sample_spline_actions
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import (
    NO_INFERENCE,
    TEST_SEED,
    TRAINING_SECONDS,
    collect_episodes,
    collect_test_episodes,
    get_seeds,
    limit_if_quick,
    score_model,
    train_model,
)
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "error_20"
"""The headline metric."""
TASKS = {"cartpole": "cartpole-swingup", "cheetah": "cheetah-run"}
"""The task of each case."""
VARIATION = Variation(mass=2, gear=2, damping=2)
"""The domain randomization."""
TRAINING_STEPS = 20_000
"""The size of the training set, in control steps."""
PROBE_STEPS = 10
"""The steps from which the probing test identifies the robot."""
PROBE_EPISODE_COUNT = 12
"""The episodes of the probing test."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, case and method."""
    for seed in get_seeds(options):
        for case in limit_if_quick(TASKS, options.quick):
            measure = partial(measure_with_identification, TASKS[case], seed, options.quick)
            yield from make_shared_runs(case, ("gnrl", "wrong-window"), seed, measure)
            measure_baseline = partial(measure_without_identification, TASKS[case], seed, options.quick)
            yield Run(case, "no-parameters", seed, partial(measure_baseline, is_oracle=False))
            yield Run(case, "true-parameters", seed, partial(measure_baseline, is_oracle=True))


def collect_datasets(task: str, seed: int, quick: bool) -> tuple[gnrl.Episodes, gnrl.Episodes]:
    """Return the training set and the test set."""
    train_data = collect_episodes(task, VARIATION, 600 if quick else TRAINING_STEPS, seed)
    return train_data, collect_test_episodes(task, VARIATION, seed, quick)


def add_true_parameters(data: gnrl.Episodes) -> gnrl.Episodes:
    """Return `data` with each episode's true masses, inertias, gears and damping as observed parameters."""
    robot = data.robot
    true_parameters = {
        "mass": robot.mass.numpy() * data.hidden["mass"],
        "inertia": robot.inertia.numpy() * data.hidden["mass"][..., None],
        "gear": robot.gear.numpy() * data.hidden["gear"][..., None],
        "damping": robot.damping.numpy() * data.hidden["damping"],
    }
    params = {ROBOT_PARAM_PREFIX + name: values for name, values in true_parameters.items()}
    return replace(data, params=params)


def measure_without_identification(task: str, seed: int, quick: bool, is_oracle: bool) -> dict[str, float]:
    """Return the rollout errors of a model with the nominal parameters, or the true ones if `is_oracle`."""
    train_data, test_data = collect_datasets(task, seed, quick)
    seconds: float = TRAINING_SECONDS
    if is_oracle:
        train_data = add_true_parameters(train_data)
        test_data = add_true_parameters(test_data)
        # Per-sample parameters make an update slower, which must not handicap the oracle.
        seconds *= 1.5
    return score_model(train_model(train_data, NO_INFERENCE, seed, quick, seconds), test_data)


def measure_with_identification(task: str, seed: int, quick: bool) -> Scores:
    """Score the default model with each rollout's own context (`gnrl`) and with another episode's."""
    train_data, test_data = collect_datasets(task, seed, quick)
    model = train_model(train_data, "gn", seed, quick)
    mismatched_model = copy.copy(model)
    vars(mismatched_model)["identify"] = lambda *args: model.identify(*args).map(
        lambda values: values.roll(1, 0)
    )
    probing_errors = {}
    if not quick:
        probing_errors = {
            "factor_error_random": measure_factor_error(model, task, seed, use_probing=False),
            "factor_error_chosen": measure_factor_error(model, task, seed, use_probing=True),
        }
    return {
        "gnrl": score_model(model, test_data) | probing_errors,
        "wrong-window": score_model(mismatched_model, test_data),
    }


def measure_factor_error(model: Model, task: str, seed: int, use_probing: bool) -> float:
    """Return the RMS error of the log mass and gear factors identified from `PROBE_STEPS` steps.

    Each episode's mean error is removed, because a factor common to all masses and gears is barely
    observable. The actions come from MPC's probing if `use_probing`, and are random otherwise.
    """
    assert model.identifier is not None
    episode_errors = []
    for index in range(PROBE_EPISODE_COUNT):
        env = gnrl_envs.make(task, TEST_SEED + PROBE_EPISODE_COUNT * seed + index, variation=VARIATION)
        observations = [env.reset()[0]]
        agent = MPC(model, env.robot, env.task, probe=PROBE_STEPS, seed=index)
        actions = sample_spline_actions(env.np_random, PROBE_STEPS, env.robot.topology.nu)
        for step in range(PROBE_STEPS):
            if use_probing:
                actions[step] = agent.predict(observations[-1])[0]
            observations.append(env.step(actions[step])[0])
        qpos = torch.tensor(np.stack([observation["qpos"] for observation in observations]))
        qvel = torch.tensor(np.stack([observation["qvel"] for observation in observations]))
        trajectory = gnrl.Trajectory(gnrl.State(qpos[None], qvel[None]), torch.tensor(actions)[None])
        estimate = model.identifier.infer(env.robot, trajectory).estimate
        log_factors = split_factors(env.robot.topology, estimate.factors[0])
        errors = [log_factors[name].numpy() - np.log(env.hidden[name]) for name in ("mass", "gear")]
        episode_errors.append(np.concatenate(errors))
    return float(np.sqrt(np.var(episode_errors, axis=1).mean()))
