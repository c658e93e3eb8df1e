"""`gnrl inspect`: describe a task's robot, a data file or a model."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

import gnrl
from gnrl import Episodes, Robot, plot
from gnrl.models import ForceGN, LearnedModel
from gnrl.models.force.identification.prior import IdentificationMode
from gnrl.robot import WORLD
from gnrl_experiments.cli.options import InspectOptions
from gnrl_experiments.cli.parameter_table import describe_parameters

Description = tuple[dict[str, Any], Callable[[], Figure]]
"""The result to print, and a function that draws the figure for `--plot`."""
TableRows = list[dict[str, Any]]


def main(options: InspectOptions) -> dict[str, Any]:
    """Return the description of `options.target`, and write its figure if `options.plot` is set."""
    path = Path(options.target)
    if path.is_dir() or path.suffix == ".safetensors":
        result, draw_figure = describe_model(path)
    elif path.suffix.lower() == ".npz" or is_zipfile(path):
        result, draw_figure = describe_data(path)
    else:
        result, draw_figure = describe_env(options)
    if options.plot is not None:
        plot.save(draw_figure(), options.plot)
    return result


def describe_env(options: InspectOptions) -> Description:
    """Describe the robot and the timing of a task, a Gymnasium env or a robot file."""
    # Only an env needs the simulator, which is slow to import.
    from gnrl_envs.backends.robot_file import RobotFileEnv
    from gnrl_envs.loading.loader import is_robot_file
    from gnrl_experiments.cli.env_factory import make_env

    name = options.target
    if not is_robot_file(name) and (Path(name).suffix or Path(name).exists()):
        raise ValueError(
            f"{name} is not a data file (.npz), a robot file (.xml, .mjcf, .urdf) or a model's directory. "
            "If it is a log, run gnrl import on it first."
        )
    # The loader's notes are part of the result, so logging them would print them twice.
    logger = logging.getLogger("gnrl_envs.loading")
    logger.disabled = True
    try:
        env = make_env(name, options)
    finally:
        logger.disabled = False
    robot = env.robot
    topology = robot.topology
    sizes = {"qpos": topology.nq, "qvel": topology.nv, "action": topology.nu}
    if topology.na:
        sizes["act"] = topology.na
    result = {
        "task": env.task.name,
        "bodies": len(topology.bodies),
        "sizes": sizes,
        "can_touch": {"floor": len(topology.floor_geoms), "pairs": len(topology.geom_pairs)},
        "step_ms": 1000 * env.step_seconds,
        "physics_steps": env.substeps,
        "episode_steps": env.episode_steps,
        "repeat": env.task.repeat,
        "lookahead": env.task.lookahead,
        "params": list(env.task.params),
        "sites": [site for kind, site in topology.frames if kind == "site"],
        "joints": make_joint_rows(robot),
        "actuators": make_actuator_rows(robot),
        "couplings": make_coupling_rows(robot),
        "notes": env.notes if isinstance(env, RobotFileEnv) else [],
    }
    return result, lambda: plot.robot_graph(robot)


def describe_data(path: Path) -> Description:
    """Describe the episodes in a data file, and the ranges of their states and actions."""
    groups = gnrl.load_data(path)
    result = {
        "data": [group.summarize() | summarize_episode_ends(group) for group in groups],
        "coverage": [row for group in groups for row in make_joint_coverage_rows(group)],
        "action_coverage": [row for group in groups for row in make_action_coverage_rows(group)],
    }
    return result, lambda: plot.coverage(groups[0])


def describe_model(path: Path) -> Description:
    """Describe a saved model's architecture, robots and training."""
    model = gnrl.load(path)
    result = {
        "config": asdict(model.config),
        "weights": sum(weight.numel() for weight in model.parameters()),
        "robots": [describe_trained_robot(model, robot) for robot in model.robots],
        **model.summarize_training(),
        **describe_parameters(model),
    }
    return result, lambda: plot.loss_curves({model.config.kind: model.history})


def describe_trained_robot(model: LearnedModel, robot: Robot) -> dict[str, Any]:
    """Return the model's step for `robot` and, for a `ForceGN`, its identification mode and action delay."""
    robot_model = model.on(robot)
    row = {"robot": robot.name, "repeat": robot_model.repeat, "model_step_ms": 1000 * robot_model.dt}
    if not isinstance(robot_model, ForceGN):
        return row
    identification = model.identifications[model.get_robot_index(robot)]
    if identification is not None:
        delay = max(identification.get_values("delay").values(), default=0)
        return row | {"finding": "identified", "delay_ms": round(1000 * delay, 1)}
    delay_steps = min(robot_model.get_calibration(robot).delay.item(), robot_model.memory_steps)
    identifier = robot_model.identifier
    mode = IdentificationMode.AS_DESCRIBED if identifier is None else identifier.get_prior(robot).mode
    mode_name = mode.name.lower().replace("_", " ")
    return row | {"finding": mode_name, "delay_ms": round(1000 * robot_model.dt * delay_steps, 1)}


def make_joint_rows(robot: Robot) -> TableRows:
    """Return a row per joint, with its bodies and its limits in radians or metres."""
    topology = robot.topology
    return [
        {
            "joint": topology.joints[joint],
            "kind": topology.joint_kind[joint],
            "parent": _get_body_name(robot, topology.body_parent[body]),
            "body": topology.bodies[body],
            "body_kg": robot.mass[body].item(),
            "limits": _get_finite_range(robot.limits[topology.dof_joint.index(joint)]),
        }
        for joint, body in enumerate(topology.joint_body)
    ]


def make_actuator_rows(robot: Robot) -> TableRows:
    """Return a row per actuator, with its kind, its ranges and the names of what it drives."""
    topology = robot.topology
    rows = []
    for index, name in enumerate(topology.actuators):
        _, _, length_gain, velocity_gain = robot.force_law[index].tolist()
        kind = "motor"
        if length_gain:
            kind = "position servo"
        elif velocity_gain:
            kind = "velocity servo"
        if index in topology.stateful:
            kind += " with state"
        targets = [topology.joints[topology.dof_joint[dof]] for dof in _find_nonzero(robot.gear[index])]
        targets += [topology.couplings[coupling] for coupling in _find_nonzero(robot.coupling_gear[index])]
        targets += [topology.bodies[row // 6] for row in _find_nonzero(robot.body_gear[index])]
        rows.append(
            {
                "actuator": name,
                "kind": kind,
                "drives": list(dict.fromkeys(targets)),
                "gear": robot.gear[index].abs().max().item() or None,
                "controls": robot.control_range[index].tolist(),
                "force_limits": _get_finite_range(robot.force_range[index]),
            }
        )
    return rows


def make_coupling_rows(robot: Robot) -> TableRows:
    """Return a row per tendon or equality constraint."""
    topology = robot.topology
    return [
        {"coupling": name, "kind": kind, "between": [_get_body_name(robot, body) for body in bodies]}
        for name, kind, bodies in zip(
            topology.couplings, topology.coupling_kind, topology.coupling_bodies, strict=True
        )
    ]


def summarize_episode_ends(episodes: Episodes) -> dict[str, int]:
    """Return the number of terminated episodes, and the minimum and maximum length in control steps."""
    return {
        "terminated": 0 if episodes.terminated is None else int(episodes.terminated.sum()),
        "shortest": int(episodes.lengths.min()) * episodes.repeat,
        "longest": int(episodes.lengths.max()) * episodes.repeat,
    }


def make_joint_coverage_rows(episodes: Episodes) -> TableRows:
    """Return a row per degree of freedom, with its range of positions and its maximum speed."""
    topology = episodes.robot.topology
    rows = []
    for dof, (joint, column) in enumerate(zip(topology.dof_joint, topology.dof_qpos, strict=True)):
        minimum = float(episodes.qpos[:, column].min())
        maximum = float(episodes.qpos[:, column].max())
        limits = _get_finite_range(episodes.robot.limits[dof])
        rows.append(
            {
                "robot": episodes.robot.name,
                "joint": topology.joints[joint],
                "lowest": minimum,
                "highest": maximum,
                "share_of_range": (maximum - minimum) / (limits[1] - limits[0]) if limits else None,
                "top_speed": float(np.abs(episodes.qvel[:, dof]).max()),
            }
        )
    return rows


def make_action_coverage_rows(episodes: Episodes) -> TableRows:
    """Return a row per actuator, with the range, standard deviation and saturated fraction of its actions."""
    return [
        {
            "robot": episodes.robot.name,
            "actuator": name,
            "lowest": float(actions.min()),
            "highest": float(actions.max()),
            "deviation": float(actions.std()),
            "share_saturated": float((np.abs(actions) >= 1).mean()),
        }
        for name, actions in zip(episodes.robot.topology.actuators, episodes.actions.T, strict=True)
    ]


def _get_body_name(robot: Robot, body: int) -> str:
    return "world" if body == WORLD else robot.topology.bodies[body]


def _get_finite_range(limits: Tensor) -> list[float] | None:
    return limits.tolist() if limits.isfinite().all() else None


def _find_nonzero(values: Tensor) -> list[int]:
    return (values.abs() > 1e-12).nonzero()[:, 0].tolist()
