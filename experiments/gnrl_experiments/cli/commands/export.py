"""`gnrl export`: write a model or a policy in a format that runs without gnrl."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import gnrl
from gnrl.data.merging import merge_by_robot
from gnrl.exporting import export_onnx, export_policy_onnx
from gnrl.files import RUN_CONFIG_FILE
from gnrl.models import LearnedModel
from gnrl.training.joint_errors import compare_joint_errors
from gnrl_experiments.cli.formatting import format_flag
from gnrl_experiments.cli.options import ExportOptions
from gnrl_experiments.run_directory import read_config, validate_output_path


def main(options: ExportOptions) -> dict[str, Any]:
    """Write each file that `options` name, and return their paths and descriptions."""
    paths: dict[str, Path] = {name: path for name in EXPORTERS if (path := getattr(options, name))}
    if not paths:
        raise ValueError(f"Name a file to write, with one of: {', '.join(map(format_flag, EXPORTERS))}.")
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise ValueError(f"{' and '.join(map(format_flag, paths))} need different file names.")
    for path in paths.values():
        validate_output_path(path, options.overwrite)
    result: dict[str, Any] = {}
    for name, path in paths.items():
        result |= {name: path, **EXPORTERS[name](options, path)}
    return result


def export_model_step(options: ExportOptions, path: Path) -> dict[str, Any]:
    """Write one model step to `path`, and return its duration in seconds and the shapes of the inputs."""
    model = gnrl.load(options.model)
    input_shapes = export_onnx(model, path, select_robot(model, options.robot), options.batch)
    return {"step_seconds": model.dt, "inputs": input_shapes}


def export_policy(options: ExportOptions, path: Path) -> dict[str, Any]:
    """Write the policy to `path`, and return the seconds between actions, the inputs and the actuators."""
    policy = gnrl.load_policy(options.model)
    return {
        "step_seconds": policy.step_timing.dt,
        "policy_inputs": export_policy_onnx(policy, path, options.batch),
        "actuators": list(policy.robot.topology.actuators),
    }


def export_robot_file(options: ExportOptions, path: Path) -> dict[str, Any]:
    """Write the robot's file with the identified parameters to `path`, and return its held-out errors."""
    # Only a robot's file needs the simulator, which is slow to import.
    from gnrl_envs import export_mjcf
    from gnrl_envs.mjcf_export.scoring import load_exported_model, load_source_model

    model = gnrl.load(options.model)
    robot = select_robot(model, options.robot)
    held_out_data = load_held_out_data(options, model, robot)
    export = export_mjcf(model, path, robot=robot, source=options.source)
    result = {"not_in_mjcf": list(export.omitted_kinds), "notes": list(export.notes)}
    if held_out_data is None:
        result["notes"].append(
            "The training data was not found. Add --data FILE to measure the file's error."
        )
        return result
    models = {
        "source file": load_source_model(held_out_data, options.source),
        "exported file": load_exported_model(held_out_data, path),
        "gnrl": model.on(robot),
    }
    rows = compare_joint_errors(models, held_out_data)
    errors = [float(row.get("degrees") or row.get("millimetres", 0)) for row in rows]
    error_removed = 1 - errors[1] / errors[0] if errors[0] else 0.0
    result["notes"].append(
        f"In plain MuJoCo, the file removes {error_removed:.0%} of the source file's error."
    )
    return {"error_removed": error_removed, "errors": rows, **result}


def load_held_out_data(
    options: ExportOptions, model: LearnedModel, robot: gnrl.Robot
) -> gnrl.Episodes | None:
    """Return the episodes of `robot` that `model` was not trained on, or None if there is no data file.

    They come from `options.data`, or else from the files that `gnrl train` recorded in the directory.

    Raises:
        ValueError: If `options.data` has another robot or step, or only training episodes.
    """
    paths = [options.data] if options.data else []
    if not paths and (options.model / RUN_CONFIG_FILE).is_file():
        config = read_config(options.model)
        if config["command"] == "train":
            paths = [path for path in map(Path, config["options"]["data"]) if path.is_file()]
    groups = [
        group for path in paths for group in gnrl.load_data(path) if group.robot.topology == robot.topology
    ]
    if not groups and options.data:
        raise ValueError(
            f"{options.data} has no episodes of {robot.name}. Import it with --robot TRAINING_DATA."
        )
    if not groups:
        return None
    held_out_data = model.unseen(merge_by_robot(groups)[0])
    model.on(robot).validate_dt(held_out_data.dt)
    return replace(held_out_data, robot=held_out_data.robot.replace(source=robot.source))


def select_robot(model: LearnedModel, name: str | None) -> gnrl.Robot:
    """Return the model's robot called `name`, or its only one. Raise ValueError if there is no such robot."""
    robots = {robot.name: robot for robot in model.robots}
    if name not in (None, *robots) or (name is None and len(model.robots) > 1):
        raise ValueError(f"The model knows {', '.join(robots)}. Name one with --robot.")
    return model.robots[0] if name is None else robots[name]


EXPORTERS: dict[str, Callable[[ExportOptions, Path], dict[str, Any]]] = {
    "policy_onnx": export_policy,
    "onnx": export_model_step,
    "mjcf": export_robot_file,
}
"""The function that writes each output file, by the name of its option."""
