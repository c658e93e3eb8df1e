"""The tasks, the models and the tuned rivals on which planners are compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gnrl
import gnrl_envs
from gnrl.files import MODEL_FILE
from gnrl.models import ForceConfig, LearnedModel
from gnrl.planning import MPPI
from gnrl_envs import RobotEnv
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness import reaching
from gnrl_experiments.harness.external_data import find_external_file

TRAINING_STEPS = 20_000
"""The size of the training set, in control steps."""
QUICK_DECISION_COUNT = 3
"""The length of an episode with `--quick`."""


class RivalSettings(NamedTuple):
    """The best options of each sampling planner for one case, out of those tried on a tuning seed."""

    mppi_noise: float
    icem_noise: float
    pytorch_mppi: tuple[float, float, int | None]
    """The noise, the temperature and the knots."""
    mujoco_mppi: MPPI
    """Its samples take about as long on MuJoCo as the default planner does on the model."""


@dataclass(frozen=True)
class PlanningCase:
    """A task for planners.

    Attributes:
        name: The name of the case, and of the suite's task if there is no `robot_file`.
        decision_count: The length of an episode, or None for the task's.
        rivals: None if the case only compares the default planner with `hybrid`.
        substeps: The model's substeps, or None for the default.
        robot_file: The path of the robot under `--data`.
        task_options: The reward and its parameters for `robot_file`.
        sample_task: Draws an episode's parameters.
    """

    name: str
    decision_count: int | None = None
    rivals: RivalSettings | None = None
    substeps: int | None = None
    robot_file: str | None = None
    task_options: Mapping[str, Any] = field(default_factory=dict)
    sample_task: Callable[[RobotEnv], None] | None = None

    def validate_data(self, options: ReproduceOptions) -> None:
        """Raise ValueError if the robot file is not under `options.data`, unless `--cases` omits the case."""
        if self.robot_file is not None and (not options.cases or self.name in options.cases):
            find_external_file(options, self.robot_file)

    def make_env(self, options: ReproduceOptions, seed: int, is_whole: bool = False) -> RobotEnv:
        """Return the env at the task's action repeat. `is_whole` keeps the task's own episode length."""
        source = self.name if self.robot_file is None else find_external_file(options, self.robot_file)
        repeat = gnrl_envs.make(source).task.repeat
        env = gnrl_envs.make(source, seed, repeat, **self.task_options)
        if self.sample_task is not None:
            self.sample_task(env)
        decision_count = QUICK_DECISION_COUNT if options.quick else self.decision_count
        if decision_count is not None and not is_whole:
            env.episode_steps = decision_count * repeat
        return env


LARGE_CASES = (
    PlanningCase(
        "cheetah-run", 125, RivalSettings(0.8, 0.4, (0.8, 0.01, 6), MPPI(samples=20, rounds=2, noise=0.8))
    ),
    PlanningCase(
        "walker-run", 60, RivalSettings(0.4, 0.8, (0.8, 0.01, 6), MPPI(samples=7, rounds=2, noise=0.8))
    ),
    PlanningCase(
        "quadruped-run",
        40,
        RivalSettings(0.8, 0.8, (0.8, 0.005, 6), MPPI(samples=24, rounds=1, noise=0.8)),
        substeps=2,
    ),
    PlanningCase(
        "ur5e-track",
        50,
        RivalSettings(0.15, 0.15, (0.15, 0.03, 6), MPPI(samples=5, rounds=2, noise=0.35)),
        substeps=2,
        robot_file="robots/ur5e.xml",
        task_options={"reward": reaching.compute_tracking_reward, "params": reaching.TRACKING_PARAMS},
    ),
    PlanningCase(
        "shadow-reach",
        20,
        RivalSettings(0.35, 0.35, (0.35, 0.003, None), MPPI(samples=4, rounds=2, noise=0.35)),
        substeps=2,
        robot_file="robots/shadow_hand.xml",
        task_options={"reward": reaching.compute_fingertip_reward, "params": reaching.FINGERTIP_PARAMS},
        sample_task=reaching.sample_fingertip_targets,
    ),
)
"""Robots with six actuators or more, on which every rival runs."""
SMALL_CASES = tuple(map(PlanningCase, ("cartpole-swingup", "acrobot-swingup", "swimmer-swimmer6")))
"""Robots on which sampling does well, with whole episodes."""


def load_or_train_model(case: PlanningCase, seed: int, options: ReproduceOptions) -> LearnedModel:
    """Return the model that the run directory holds for `case` and `seed`, after training it if necessary."""
    assert options.out is not None
    directory = options.out / "models" / f"{case.name}-seed{seed}"
    if not (directory / MODEL_FILE).exists():
        env = case.make_env(options, seed, is_whole=True)
        data = gnrl_envs.collect(env, 200 if options.quick else TRAINING_STEPS, threads=1)
        settings: dict[str, Any] = {"updates": 2, "validations": 1} if options.quick else {}
        config = ForceConfig(substeps=1 if options.quick else case.substeps)
        gnrl.train(data, config, seed=seed, **settings).save(directory)
    return gnrl.load(directory)
