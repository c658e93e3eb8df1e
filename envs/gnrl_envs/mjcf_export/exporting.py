"""`export_mjcf`: write a model's identified parameters into the robot's own file."""

from dataclasses import dataclass
from pathlib import Path

import mujoco
from lxml import etree

from gnrl.files import replacing
from gnrl.models import LearnedModel
from gnrl.robot import Robot
from gnrl_envs.loading.loader import RobotFile, read_robot_file
from gnrl_envs.loading.logged_file import read_logged_file
from gnrl_envs.mjcf_export import document
from gnrl_envs.mjcf_export.parameters import MJCF_KINDS, ParameterValues, apply_parameter_values
from gnrl_envs.mjcf_export.patching import is_equivalent, patch_document
from gnrl_envs.output_suppression import suppress_mujoco_warnings


@dataclass(frozen=True)
class MjcfExport:
    """What `export_mjcf` wrote."""

    omitted_kinds: tuple[str, ...]
    """The kinds of identified parameter that MJCF cannot hold. It never holds the network."""
    notes: tuple[str, ...]
    """A sentence for each difference from the source file, other than a parameter's value."""


def export_mjcf(
    model: LearnedModel, path: str | Path, *, robot: Robot | None = None, source: str | Path | None = None
) -> MjcfExport:
    """Write the robot's MJCF or URDF file, with the parameters that `model` identified, as MJCF.

    An MJCF file keeps its elements and comments, with its includes inlined. Assets are not copied: their
    paths are made relative to `path`.

    Args:
        model: A model that was trained on imported logs.
        path: The output file, which is replaced if it exists.
        robot: One of `model.robots`. By default the first.
        source: The robot's file, if it has moved since the import.

    Raises:
        FileNotFoundError: If the robot's file is missing.
        ValueError: If `model` has no identified parameters, the robot has no file, `source` describes
            another robot, or `path` is the robot's file or one that it includes.
    """
    robot = robot or model.robots[0]
    identification = model.identifications[model.get_robot_index(robot)]
    if identification is None:
        raise ValueError(
            f"The model has no identified parameters for {robot.name}. Train the default model on data from "
            "gnrl import."
        )
    # A description has no dry friction, so a parameter that was left at its nominal value keeps the file's.
    parameters = [
        item for item in identification.parameters if not item.is_frozen or item.value != item.nominal
    ]
    values = {(item.kind, item.target): item.mjcf_value for item in parameters if item.kind in MJCF_KINDS}
    notes = write_mjcf(robot, values, Path(path), None if source is None else Path(source))
    omitted_kinds = (item.kind for item in parameters if item.kind not in MJCF_KINDS)
    return MjcfExport(tuple(dict.fromkeys(omitted_kinds)), tuple(notes))


def write_mjcf(robot: Robot, values: ParameterValues, path: Path, source: Path | None = None) -> list[str]:
    """Write the file of `robot` with `values` to `path`, and return notes on its other changes.

    The other arguments and the errors are those of `export_mjcf`.
    """
    file = read_logged_file(robot, source, keeps_free_joint=True)
    if path.suffix != ".xml":
        raise ValueError(f"MuJoCo reads MJCF only from a file whose name ends in .xml. Rename {path}.")
    if path.exists() and any(map(path.samefile, document.list_source_paths(file))):
        raise ValueError(
            f"{path} is a source file of {robot.name}, which is never replaced. Name another file."
        )
    apply_parameter_values(file, robot, values)
    target = file.compile()
    notes = list(file.notes)
    if robot.source is not None and robot.source.fixed_base:
        notes.append("The logs had a fixed base, but the file keeps its own base joint.")
    if robot.source is not None and robot.source.kp:
        notes.append("The actuators are the PD servos of the logs, so their controls are position targets.")
    with replacing(path) as temporary_path:
        if file.ratings is not None:
            write_document(document.generate_document(file, path.parent), temporary_path)
        elif not try_editing_source(file, target, temporary_path):
            write_document(document.generate_document(file, path.parent), temporary_path)
            notes.append("The file could not be edited in place, so MuJoCo rewrote it, without its comments.")
    return notes


def try_editing_source(file: RobotFile, target: mujoco.MjModel, path: Path) -> bool:
    """Write the MJCF document of `file` with edited attributes, and return whether it compiles to `target`.

    It does not if it generates its bodies, as <attach> and <replicate> do, or lacks one of its assets.
    """
    try:
        root = document.read_source_document(file, path.parent)
        patch_document(root, read_robot_file(file.path).compile(), target, file.spec.compiler.degree)
        return is_equivalent(write_document(root, path), target)
    except ValueError:
        return False


def write_document(root: etree._Element, path: Path) -> mujoco.MjModel:
    """Write the document of `root` to `path`, and return the model that plain MuJoCo loads from it.

    Raises:
        ValueError: If MuJoCo cannot load it.
    """
    path.write_text(document.serialize_document(root), encoding="utf-8")
    with suppress_mujoco_warnings():
        return mujoco.MjModel.from_xml_path(str(path))
