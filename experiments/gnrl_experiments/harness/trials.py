"""Data collection, training under a CPU time budget, and evaluation, shared by the studies."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from torch import nn

import gnrl
import gnrl_envs
from gnrl.models import ForceConfig, LearnedModel, ModelConfig
from gnrl.planning import Planner
from gnrl_agents import MPC, play
from gnrl_envs import Variation
from gnrl_experiments.cli.options import ReproduceOptions

TRAINING_SECONDS = 30
"""The default CPU time budget for training one model."""
TEST_SEED = 1000
"""The offset from a run's seed to the seed of its test data."""
TEST_EPISODE_COUNT = 64
"""The number of episodes from `collect_test_episodes`."""
EPISODE_LENGTH = 150
"""The number of actions in an episode from `gnrl_envs.collect`."""
ACCURACY_TEST_STEPS = 128 * EPISODE_LENGTH
"""The size of the test set in the study `accuracy` and the benchmark `time-to-accuracy`."""
ROBOT_TASKS = {
    "cheetah": "cheetah-run",
    "walker": "walker-walk",
    "hopper": "hopper-hop",
    "swimmer6": "swimmer-swimmer6",
}
"""The task of each robot whose name is a case in `results.csv`."""
NO_INFERENCE = ForceConfig(relations=0, identify=False)
"""The default model without relation inference and system identification."""
QUICK_LEARN_SETTINGS: dict[str, Any] = {
    "steps": 64,
    "model_updates": 1,
    "policy_updates": 2,
    "lookahead": 0.05,
    "episodes": 1,
}
"""The fields of `LearnConfig` that `--quick` overrides."""


def get_seeds(options: ReproduceOptions, default_count: int = 3) -> tuple[int, ...]:
    """Return `options.seeds` if given, else one seed for `--quick` and `default_count` seeds otherwise."""
    return options.seeds or tuple(range(1 if options.quick else default_count))


def limit_if_quick[Item](items: Iterable[Item], quick: bool, count: int = 1) -> list[Item]:
    """Return the first `count` of `items` if `quick`, and all of them otherwise."""
    return list(items)[:count] if quick else list(items)


def get_default_repeat(task: str) -> int:
    """Return the default action repeat of the task named `task`."""
    return gnrl_envs.make(task).task.repeat


def make_study_env(task: str, quick: bool, repeat: int = 1, seed: int | None = None) -> gnrl_envs.RobotEnv:
    """Return the env of `task` with action repeat `repeat`. If `quick`, its episodes last 20 steps."""
    env = gnrl_envs.make(task, seed, repeat)
    if quick:
        env.episode_steps = 20
    return env


@lru_cache(16)
def collect_episodes(
    task: str, variation: Variation | None, steps: int, seed: int, repeat: int = 1
) -> gnrl.Episodes:
    """Collect episodes under random control. The result is cached, so callers must not modify it.

    Args:
        task: The name of the task.
        variation: The domain randomization, or None for the nominal robot.
        steps: The number of control steps, before action repeat.
        seed: The seed of the env.
        repeat: The action repeat.
    """
    return gnrl_envs.collect(gnrl_envs.make(task, seed, repeat, variation=variation), steps, threads=1)


def collect_test_episodes(
    task: str, variation: Variation | None, seed: int, quick: bool, repeat: int = 1
) -> gnrl.Episodes:
    """Collect the test set of the run with `seed`: `TEST_EPISODE_COUNT` episodes, or 2 if `quick`.

    The other arguments are those of `collect_episodes`.
    """
    steps = (2 if quick else TEST_EPISODE_COUNT) * EPISODE_LENGTH * repeat
    return collect_episodes(task, variation, steps, TEST_SEED + seed, repeat)


def train_model(
    data: gnrl.Episodes | list[gnrl.Episodes],
    model: str | ModelConfig,
    seed: int,
    quick: bool,
    seconds: float = TRAINING_SECONDS,
    **settings: Any,
) -> LearnedModel:
    """Train a model for a fixed CPU time, so that other load on the machine does not change its budget.

    Args:
        data: The training episodes, of one robot or of several.
        model: The kind of model, or its config.
        seed: The training seed.
        quick: Whether to stop after 2 eager updates.
        seconds: The CPU time budget.
        **settings: Further options of `gnrl.train`.
    """
    budget: dict[str, Any] = (
        {"updates": 2, "validations": 1} if quick else {"max_seconds": seconds, "clock": "cpu"}
    )
    return gnrl.train(data, model, seed=seed, **settings | budget)


def score_model(model: gnrl.Model, test_data: gnrl.Episodes, transfer: bool = False) -> dict[str, float]:
    """Measure the relative rollout error at horizons of up to 20 steps.

    Args:
        model: The model to evaluate.
        test_data: The held-out episodes.
        transfer: Whether to allow a robot that the model was not trained on.

    Returns:
        `error_<horizon>` for each horizon, and for a learned model the number of training `updates`.
    """
    errors = gnrl.rollout_errors(model, test_data, 20, transfer=transfer).at_horizons()
    metrics = {f"error_{horizon}": error for horizon, error in errors.items()}
    if isinstance(model, LearnedModel):
        metrics["updates"] = model.history[-1]["update"]
    return metrics


def measure_mean_return(
    model: gnrl.Model,
    task: str,
    planner: str | Planner,
    seed: int,
    quick: bool,
    episode_count: int = 1,
    variation: Variation | None = None,
    **mpc_options: Any,
) -> dict[str, float]:
    """Measure the return of MPC with `model`, which may have been trained on another robot.

    Args:
        model: The model to plan through.
        task: The name of the task.
        planner: The planner, or its name.
        seed: Determines the initial states and targets, which are the same for every model.
        quick: Whether to end each episode after 2 decisions, with a horizon of `replan_every` or 2 steps.
        episode_count: The number of episodes.
        variation: The domain randomization of the controlled robot.
        **mpc_options: Further options of `MPC`.

    Returns:
        `return_mean` over the episodes.
    """
    repeat = model.on(gnrl_envs.make(task).robot).repeat
    envs = [
        gnrl_envs.make(task, TEST_SEED + episode_count * seed + index, repeat, variation=variation)
        for index in range(episode_count)
    ]
    if quick:
        for env in envs:
            env.episode_steps = 2 * repeat
        horizon = mpc_options.get("replan_every", 2)
        mpc_options["lookahead"] = horizon * repeat * envs[0].step_seconds
    agent = MPC(model, envs[0].robot, envs[0].task, planner, seed=seed, transfer=True, **mpc_options)
    return {"return_mean": float(play(agent, envs).returns.mean())}


def count_parameters(model: nn.Module) -> int:
    """Return the number of scalar parameters in `model`."""
    return sum(parameter.numel() for parameter in model.parameters())
