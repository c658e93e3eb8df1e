"""Go1 and the UR5e at 50 Hz on the wall clock, against synchronous MPC. Needs --data and two idle cores."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

import gnrl
import gnrl_envs
from gnrl.models import ForceConfig, LearnedModel
from gnrl.robot.servos import compute_holding_action
from gnrl_agents import MPC, play, play_real_time
from gnrl_envs import RobotEnv
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.external_data import find_external_file
from gnrl_experiments.harness.reaching import TRACKING_PARAMS, compute_tracking_reward
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.harness.walking import WALKING_PARAMS, compute_walking_reward
from gnrl_experiments.results import Run

METRIC = "return_mean"
"""The headline metric."""
CASES: dict[str, tuple[Callable[..., Tensor], dict[str, Any], int]] = {
    "ur5e": (compute_tracking_reward, TRACKING_PARAMS, 1),
    "go1": (compute_walking_reward, WALKING_PARAMS, 2),
}
"""The reward, its parameters and the model's substeps, by the name of the robot file."""
METHODS = ("gnrl", "feedback", "synchronous", "hold")
"""Real time without and with feedback, MPC that the simulator waits for, and holding the initial pose."""
TRAINING_STEPS = 6000
"""The size of the training set, in control steps."""
UPDATES = 250
"""The gradient steps of training."""
EPISODE_COUNT = 5
"""The episodes of each run."""
EPISODE_SECONDS = 4.0
"""The duration of an episode."""

type EnvFactory = Callable[..., RobotEnv]


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each robot, seed and method. The methods share a model, which is saved."""
    assert options.out is not None
    for name, (reward, params, substeps) in CASES.items():
        path = find_external_file(options, f"robots/{name}.xml")
        make_env = partial(gnrl_envs.make, path, reward=reward, params=params)
        for seed in get_seeds(options):
            directory = options.out / "models" / f"{name}-seed{seed}"
            get_model = partial(load_or_train_model, directory, make_env, substeps, seed, options.quick)
            for method in METHODS:
                measure = partial(measure_method, method, get_model, make_env, seed, options.quick)
                yield Run(name, method, seed, measure)


def load_or_train_model(
    directory: Path, make_env: EnvFactory, substeps: int, seed: int, quick: bool
) -> LearnedModel:
    """Return the model in `directory`, after training one on random actions if there is none."""
    if not directory.exists():
        data = gnrl_envs.collect(make_env(seed), 300 if quick else TRAINING_STEPS, threads=1)
        model = gnrl.train(data, ForceConfig(substeps=substeps), updates=1 if quick else UPDATES, seed=seed)
        model.save(directory)
    return gnrl.load(directory)


def measure_method(
    method: str, get_model: Callable[[], LearnedModel], make_env: EnvFactory, seed: int, quick: bool
) -> dict[str, float]:
    """Run the episodes of `seed` with one of `METHODS`, and return their metrics."""
    envs = [
        make_env(TEST_SEED + EPISODE_COUNT * seed + index, episode_seconds=0.2 if quick else EPISODE_SECONDS)
        for index in range(1 if quick else EPISODE_COUNT)
    ]
    if method == "hold":
        return {METRIC: float(np.mean([measure_holding_return(env) for env in envs]))}
    agent = MPC(get_model(), envs[0].robot, envs[0].task, seed=seed, feedback=method == "feedback")
    if method == "synchronous":
        return {METRIC: float(play(agent, envs, steps=envs[0].episode_steps).returns.mean())}
    summary = play_real_time(agent, envs).summarize()
    return {name: value for name, value in summary.items() if isinstance(value, float)}


def measure_holding_return(env: RobotEnv) -> float:
    """Return the return of an episode in which the servos hold the initial pose."""
    env.reset()
    action = compute_holding_action(env.robot, env.state().qpos[None])[0].numpy()
    return sum(env.step(action)[1] for _ in range(env.episode_steps))
