"""From a robot file and a short reward to control: the UR5e, the X2 drone and JACO. Needs --data."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

import gnrl
import gnrl_envs
from gnrl import Frames
from gnrl.task import Params
from gnrl_agents import MPC
from gnrl_envs import RobotEnv
from gnrl_envs.backends.jaco import PALM_FRAME
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.external_data import find_external_file
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.results import Run

METRIC = "final_millimetres"
"""The headline metric."""
TRAINING_STEPS = 10_000
"""The size of the training set, in control steps."""
UPDATES = 500
"""The gradient steps of training."""
ARM_TARGETS = ((0.45, 0.5, 0.15), (0.45, -0.5, 0.15))
"""The UR5e's successive targets, in metres. The wall, a 20 cm cube, is directly between them."""
HOVER_TARGET = (0.5, -0.5, 1.0)
"""The drone's target, in metres."""

Controller = Callable[[int], Iterator[Frames]]
"""Runs MPC for a number of decisions, and yields the robot's frames after each."""


class Case(NamedTuple):
    """A robot and its test. The arms have no hard impacts, so they need few substeps and a short lookahead.

    Attributes:
        make_env: Takes the seed and the action repeat.
        score: Runs the test, and returns its metrics.
        substeps: The model's substeps, or None for the default.
        lookahead: The planning horizon in seconds, or None for the default.
    """

    make_env: Callable[..., RobotEnv]
    score: Callable[[RobotEnv, Controller], dict[str, float]]
    substeps: int | None = 2
    lookahead: float | None = 0.32


def compute_reach_reward(frames: Frames, action: Tensor, params: Params, time: Tensor) -> Tensor:
    """Penalize the hand's distance from the target, the wrist's proximity to the wall, and joint speed."""
    wall_position = frames.position("geom", "wall")
    hand_position = frames.position("site", "attachment_site")
    wrist_positions = [frames.position("body", f"wrist_{index}_link") for index in (1, 2, 3)]
    wall_distances = (torch.stack([hand_position, *wrist_positions]) - wall_position).norm(dim=-1)
    proximity_cost = (0.3 - wall_distances).relu().sum(0)
    speed_cost = frames.state.qvel.square().sum(-1)
    return -(hand_position - params["target"]).norm(dim=-1) - 2 * proximity_cost - 0.01 * speed_cost


def compute_hover_reward(frames: Frames, action: Tensor, params: Params, time: Tensor) -> Tensor:
    """Reward an upright drone that is at rest at the target."""
    distance = (frames.position("body", "x2") - params["target"]).norm(dim=-1)
    speed_cost = frames.velocity("body", "x2").square().sum(-1)
    spin_cost = frames.angular_velocity("body", "x2").square().sum(-1)
    uprightness = frames.rotation("body", "x2")[:, 2, 2]
    return uprightness - distance - 0.1 * speed_cost - 0.01 * spin_cost


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each robot and seed."""
    cases = {"jaco-palm": Case(partial(gnrl_envs.make, "jaco-reach_palm"), score_palm)}
    if not options.quick:
        arm_path = find_external_file(options, "robots/ur5e.xml")
        drone_path = find_external_file(options, "robots/skydio_x2.xml")
        cases["jaco-pose"] = Case(partial(gnrl_envs.make, "jaco-reach_pose"), score_pose)
        cases["ur5e"] = Case(make_env_factory(arm_path, compute_reach_reward, ARM_TARGETS[0]), score_arm)
        make_drone_env = make_env_factory(drone_path, compute_hover_reward, HOVER_TARGET)
        cases["x2"] = Case(make_drone_env, score_drone, substeps=None, lookahead=None)
    for name, case in cases.items():
        for seed in get_seeds(options, 5 if name == "ur5e" else 2):
            yield Run(name, "gnrl", seed, partial(measure_control, case, seed, options.quick))


def make_env_factory(
    path: Path, reward: Callable[..., Tensor], target: tuple[float, ...]
) -> Callable[..., RobotEnv]:
    """Return a `Case.make_env` for the robot file `path`, with `target` as the parameter of `reward`."""
    return partial(gnrl_envs.make, path, reward=reward, params={"target": target})


def measure_control(case: Case, seed: int, quick: bool) -> dict[str, float]:
    """Collect data, train a model, and run the test. `seconds` is the CPU time of all three."""
    start_time = time.process_time()
    env = case.make_env(seed, 1 if quick else case.make_env().task.repeat)
    data = gnrl_envs.collect(env, 100 if quick else TRAINING_STEPS)
    config = gnrl.models.ForceConfig(substeps=case.substeps)
    model = gnrl.train(data, config, updates=1 if quick else UPDATES, seed=seed)
    lookahead = model.dt if quick else case.lookahead
    agent = MPC(model, env.robot, env.task, "precise", lookahead=lookahead, seed=seed)
    env.reset(seed=TEST_SEED + seed)

    def run_controller(decision_count: int) -> Iterator[Frames]:
        observation = env.set_params()
        for _ in range(1 if quick else decision_count):
            observation, *_ = env.step(agent.predict(observation)[0])
            yield Frames(env.robot, env.state())

    metrics = case.score(env, run_controller)
    return metrics | {"env_steps": data.steps, "seconds": time.process_time() - start_time}


def compute_max_distance_mm(points: Tensor, target: ArrayLike) -> float:
    """Return the largest distance in millimetres between [..., 3] `points` and `target`, both in metres."""
    return 1000 * float(np.linalg.norm(points.numpy() - np.asarray(target), axis=-1).max())


def score_arm(env: RobotEnv, run_controller: Controller) -> dict[str, float]:
    """Return the UR5e's final distance from each target, and the steps with a wall contact."""
    wall_id = env.model.geom("wall").id
    contact_steps = 0
    final_distances = []
    for target in ARM_TARGETS:
        env.set_params(target=target)
        for frames in run_controller(60):
            contact_steps += bool((env.data.contact.geom == wall_id).any())
            distance = compute_max_distance_mm(frames.position("site", "attachment_site"), target)
        final_distances.append(distance)
    return {
        "first_millimetres": final_distances[0],
        METRIC: final_distances[1],
        "steps_touching_wall": contact_steps,
    }


def score_drone(env: RobotEnv, run_controller: Controller) -> dict[str, float]:
    """Return the drone's final distance from the target, and the largest in the last 2 s of a 5 s flight."""
    positions = torch.stack([frames.position("body", "x2") for frames in run_controller(125)])
    return {
        METRIC: compute_max_distance_mm(positions[-1], HOVER_TARGET),
        "worst_millimetres": compute_max_distance_mm(positions[-50:], HOVER_TARGET),
    }


def score_palm(env: RobotEnv, run_controller: Controller) -> dict[str, float]:
    """Return the final position and orientation errors of JACO's palm."""
    *_, frames = run_controller(50)
    cosine = ((frames.rotation(*PALM_FRAME).numpy() * env.settable_params["target_rotation"]).sum() - 1) / 2
    return {
        METRIC: compute_max_distance_mm(frames.position(*PALM_FRAME), env.settable_params["target"]),
        "final_degrees": np.degrees(np.arccos(cosine.clip(-1, 1))),
    }


def score_pose(env: RobotEnv, run_controller: Controller) -> dict[str, float]:
    """Return the largest final distance of any of JACO's bodies from its target position."""
    *_, frames = run_controller(50)
    return {METRIC: compute_max_distance_mm(frames.centres(), env.settable_params["target_centres"])}
