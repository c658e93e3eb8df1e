"""The report of a model that was trained on logs: its physical parameters and its predictions."""

from itertools import groupby
from pathlib import Path
from typing import Any

import gnrl
from gnrl import plot
from gnrl.files import write_text
from gnrl.models import LearnedModel
from gnrl.training.joint_errors import compare_joint_errors
from gnrl_experiments.report.page import encode_figures, render_template


def write_identification_report(path: Path, model: LearnedModel, groups: list[gnrl.Episodes]) -> None:
    """Write one HTML file, with a part for each robot whose parameters `model` identified.

    Args:
        path: The HTML file.
        model: The trained model.
        groups: Its training data, with one group for each robot. Only the held-out episodes are scored.
    """
    parts = [
        describe_robot(model, model.unseen(group))
        for group in groups
        if model.identifications[model.get_robot_index(group.robot)] is not None
    ]
    write_text(path, render_template("identification.html.jinja", parts=parts))


def describe_robot(model: LearnedModel, held_out_data: gnrl.Episodes) -> dict[str, Any]:
    """Return the template's content for the robot of `held_out_data`."""
    robot = held_out_data.robot
    identification = model.identifications[model.get_robot_index(robot)]
    assert identification is not None
    models: dict[str, gnrl.Model] = {"gnrl": model.on(robot), **load_file_baseline(held_out_data)}
    figures = {"losses": plot.loss_curves({"gnrl": model.history})} if model.history else {}
    if set(robot.topology.joint_kind) != {"ball"}:
        figures["predictions"] = plot.joint_predictions(models, held_out_data)
    parameters = [parameter for parameter in identification.parameters if not parameter.is_frozen]
    kinds = list(dict.fromkeys(parameter.kind for parameter in parameters))
    parameters.sort(key=lambda parameter: kinds.index(parameter.kind))
    return {
        "name": robot.name,
        "has_file": robot.source is not None,
        "held_out_seconds": held_out_data.lengths.sum() * held_out_data.dt,
        "errors": compare_joint_errors(models, held_out_data),
        "parameters": parameters,
        "parameters_by_kind": {
            kind: list(items) for kind, items in groupby(parameters, lambda item: item.kind)
        },
        "images": encode_figures(figures),
    }


def load_file_baseline(episodes: gnrl.Episodes) -> dict[str, gnrl.Model]:
    """Return the robot's file in plain MuJoCo as `file`, or nothing if it is gone or has changed robots."""
    # Only a robot's file needs the simulator, which is slow to import.
    from gnrl_envs.mjcf_export.scoring import load_source_model

    try:
        return {"file": load_source_model(episodes)}
    except FileNotFoundError, ValueError:
        return {}
