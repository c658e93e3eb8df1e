"""Rollout error of gnrl and the MLP on every suite domain, Gymnasium env and robot file. Needs --data."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import gnrl
import gnrl_envs
from gnrl_envs.tasks import TASK_SPECS
from gnrl_envs.tasks.gymnasium_rewards import GYMNASIUM_TASK_SPECS
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.external_data import find_external_file
from gnrl_experiments.harness.trials import EPISODE_LENGTH, TEST_EPISODE_COUNT, TEST_SEED, get_seeds
from gnrl_experiments.results import Run

METRIC = "error_20"
"""The headline metric."""
MODEL_KINDS = {"gnrl": "gn", "mlp": "mlp"}
"""The kind of model that each method uses."""
TRAINING_STEPS = 20_000
"""The size of the training set, in control steps."""
TEST_STEPS = TEST_EPISODE_COUNT * EPISODE_LENGTH
"""The size of the test set, in control steps."""
TRAINING_SECONDS = 60
"""The CPU time budget of each model."""
DOMAIN_TASKS = dict(sorted({name.partition("-")[0]: name for name in reversed(TASK_SPECS)}.items()))
"""The first registered task of each domain."""
ROBOT_FILES = (
    "robots/cassie.xml",
    "robots/go1.xml",
    "robots/h1.xml",
    "robots/jaco.xml",
    "robots/shadow_hand.xml",
    "robots/skydio_x2.xml",
    "robots/ur5e.xml",
    "robots/xarm_gripper.xml",
    "robots/panda.urdf",
    "robots/solo12.urdf",
    "dfki_double_pendulum/acrobot.urdf",
)
"""The robot files, relative to `--data`."""
FLOATING_BASE_URDFS = ("solo12.urdf",)
"""The files that need a floating base and a floor."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, robot and method."""
    cases: dict[str, str | Path] = {"pendulum": DOMAIN_TASKS["pendulum"]}
    if not options.quick:
        cases = {**DOMAIN_TASKS, **{name: name for name in GYMNASIUM_TASK_SPECS}}
        cases |= {Path(name).name: find_external_file(options, name) for name in ROBOT_FILES}
    for seed in get_seeds(options, 1):
        for case, env_name in cases.items():
            for method in MODEL_KINDS:
                yield Run(case, method, seed, partial(measure_errors, env_name, method, seed, options.quick))


@lru_cache(2)
def collect_robot_episodes(env_name: str | Path, steps: int, seed: int) -> gnrl.Episodes:
    """Collect and cache `steps` control steps of random control, for a task name or a robot file."""
    if Path(env_name).name in FLOATING_BASE_URDFS:
        env = gnrl_envs.make(env_name, seed, floating_base=True, floor=True)
    else:
        env = gnrl_envs.make(env_name, seed)
    # Some envs terminate within a few random steps, which would leave no 20-step window to score.
    return gnrl_envs.collect(env, steps, past_termination=True)


def measure_errors(env_name: str | Path, method: str, seed: int, quick: bool) -> dict[str, float]:
    """Train the model of `method`, and return its rollout errors."""
    train_data = collect_robot_episodes(env_name, 600 if quick else TRAINING_STEPS, seed)
    seconds = 0.5 if quick else TRAINING_SECONDS
    model = gnrl.train(train_data, MODEL_KINDS[method], max_seconds=seconds, clock="cpu", seed=seed)
    test_data = collect_robot_episodes(env_name, 600 if quick else TEST_STEPS, TEST_SEED + seed)
    errors = gnrl.rollout_errors(model, test_data, 20)
    return {
        **{f"error_{horizon}": error for horizon, error in errors.at_horizons().items()},
        "millimetres_20": errors.millimetres[19],
        "updates": model.history[-1]["update"],
        "dropped_steps": train_data.dropped_steps,
    }
