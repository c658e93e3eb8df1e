"""A policy learned offline from logs of an arm with hidden friction, delay and payload, against MuJoCo's."""

import copy
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import mujoco
import numpy as np
from torch import Tensor

import gnrl
import gnrl_envs
from gnrl.models import LearnedModel
from gnrl.task import Params
from gnrl.training.control import PolicyTraining
from gnrl_agents import OfflineConfig, Reflex, learn_offline, play
from gnrl_experiments.baselines.delayed_simulator import DelayedSimulator
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.results import Run

METRIC = "return_mean"
"""The headline metric."""
METHODS = ("gnrl", "mujoco-true", "mujoco-file")
"""The dynamics that the policy is trained on: a model of the logs, the true robot, and the nominal file."""
HIDDEN_EFFECTS = ("friction", "delay", "payload")
"""The ways in which the true robot differs from its file."""
JOINT_FRICTION = 0.4
"""The dry friction of each joint in N m. The motors' limits are 3 to 4 N m."""
PAYLOAD_MASS = 0.2
"""The mass at the tip in kg, which equals that of the forearm."""
STEP_SECONDS = 0.04
"""The control period, which is also the delay."""
EPISODE_SECONDS = 2
"""The duration of an episode, whose return is at most 50."""
SENSOR_NOISE: dict[str, Any] = {"position_noise": 0.001, "velocity_noise": 0.02}
"""The standard deviations of the measurements in rad and rad/s, in the logs and in the evaluation."""
TARGET = (0.4, 0, 0.7)
"""The position at which the tip is to be held, in meters. It starts about 0.35 m away."""
HOME_POSE = (0, 1.4)
"""The shoulder and elbow angles, in radians, around which episodes start."""
REWARD_DISTANCE = 0.15
"""The tip's distance from the target at which the reward is 1 / e, in meters."""
LOG_COUNT = 6
"""The number of log files."""
LOG_STEPS = 750
"""Control steps of smooth random torques in each log."""
LEARN_CONFIG = OfflineConfig(
    rounds=4, policy_updates=500, policy=PolicyTraining(model_steps=0, fresh_steps=48), value_horizon=0.45
)
"""The learner of every method, off-policy because MuJoCo has no gradients. Its horizon suits its budget."""
EPISODE_COUNT = 6
"""Evaluation episodes of each policy."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed and method."""
    for seed in get_seeds(options):
        for method in METHODS:
            yield Run("arm", method, seed, partial(measure_policy, method, seed, options.quick))


def compute_reward(frames: gnrl.Frames, action: Tensor, params: Params, time: Tensor) -> Tensor:
    """Return 1 with the tip on the target, and less with its distance from it."""
    offset = frames.position("site", "tip") - params["target"]
    return (-offset.norm(dim=-1) / REWARD_DISTANCE).exp()


def make_arm_env(
    directory: Path, effects: Collection[str], quick: bool, seed: int = 0, is_noisy: bool = False
) -> gnrl_envs.RobotEnv:
    """Write `gnrl-arm` without its yaw joint and with `effects` from `HIDDEN_EFFECTS`, and return its env."""
    spec = mujoco.MjSpec.from_string(files("gnrl_envs.bundled").joinpath("arm.xml").read_text("utf-8"))
    spec.delete(spec.actuator("yaw"))
    spec.delete(spec.joint("yaw"))
    spec.add_key(qpos=HOME_POSE)
    if "friction" in effects:
        for joint in spec.joints:
            joint.frictionloss = JOINT_FRICTION
    if "payload" in effects:
        spec.body("forearm").add_geom(
            type=mujoco.mjtGeom.mjGEOM_SPHERE, size=[0.03, 0, 0], pos=spec.site("tip").pos, mass=PAYLOAD_MASS
        )
    path = directory / "-".join(["file", *effects]) / "arm.xml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(spec.to_xml(), "utf-8")
    return gnrl_envs.make(
        str(path),
        seed,
        reward=compute_reward,
        params={"target": TARGET},
        variation=gnrl_envs.Variation(delay=int("delay" in effects), **SENSOR_NOISE if is_noisy else {}),
        step_seconds=STEP_SECONDS,
        episode_seconds=2 * STEP_SECONDS if quick else EPISODE_SECONDS,
    )


def train_on_logs(directory: Path, robot: gnrl.Robot, seed: int, quick: bool) -> LearnedModel:
    """Write CSV logs of the true robot, import them for the nominal `robot`, and train with the defaults."""
    step_count = 20 if quick else LOG_STEPS
    true_env = make_arm_env(directory, HIDDEN_EFFECTS, quick, seed, is_noisy=True)
    data = gnrl_envs.collect(true_env, LOG_COUNT * step_count, episode_length=step_count, threads=1)
    positions, velocities, controls = (
        [f"{joint}_{signal}" for joint in robot.topology.joints] for signal in ("q", "qd", "ctrl")
    )
    paths = [directory / f"log{index}.csv" for index in range(len(data))]
    for path, state_start, action_start in zip(paths, data.state_starts, data.action_starts, strict=True):
        states = [values[state_start:][:step_count] for values in (data.qpos, data.qvel)]
        commands = true_env.controls(data.actions[action_start:][:step_count])
        table = np.column_stack([STEP_SECONDS * np.arange(step_count), *states, commands])
        header = ",".join(["time", *positions, *velocities, *controls])
        np.savetxt(path, table, delimiter=",", header=header, comments="")
    imported = gnrl.import_logs(
        paths, time="time", positions=positions, velocities=velocities, controls=controls, robot=robot
    )
    if quick:
        return gnrl.train(imported.episodes, "mlp", updates=2, validations=1)
    return gnrl.train(imported.episodes, seed=seed)


def measure_policy(method: str, seed: int, quick: bool) -> dict[str, float]:
    """Learn a policy on the dynamics of `method`, and return its mean return on the true robot."""
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        env = make_arm_env(directory, (), quick)
        start_time = time.process_time()
        model: gnrl.Model
        if method == "gnrl":
            model = train_on_logs(directory, env.robot, seed, quick)
        elif method == "mujoco-true":
            model = DelayedSimulator(make_arm_env(directory, ("friction", "payload"), quick))
        else:
            model = gnrl_envs.Simulator(env)
        model_seconds = time.process_time() - start_time
        config = OfflineConfig(1, 1) if quick else replace(LEARN_CONFIG, seed=seed)
        # Without a checkpoint, the learner needs only the interface of `Model`.
        learned = learn_offline(env, cast(LearnedModel, model), config)
        policy_seconds = time.process_time() - start_time - model_seconds

        def measure_return(effects: Collection[str]) -> float:
            test_env = make_arm_env(directory, effects, quick, is_noisy=True)
            envs = [copy.deepcopy(test_env) for _ in range(1 if quick else EPISODE_COUNT)]
            for index, each in enumerate(envs):
                each.reset(seed=TEST_SEED + EPISODE_COUNT * seed + index)
            return float(play(Reflex(learned.policy, env.task, transfer=True), envs).returns.mean())

        metrics = {
            METRIC: measure_return(HIDDEN_EFFECTS),
            "model_return": learned.curve[-1]["model_return"],
            "model_cpu_seconds": model_seconds,
            "policy_cpu_seconds": policy_seconds,
        }
        if method == "mujoco-file":
            metrics |= {f"return_with_{effect}": measure_return([effect]) for effect in HIDDEN_EFFECTS}
        return metrics
