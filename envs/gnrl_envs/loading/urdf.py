"""Preprocessing for MuJoCo's URDF parser: the world link, mesh paths and effort limits."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import mujoco
from lxml import etree

from gnrl_envs.loading.urdf_inertia import repair_inertias
from gnrl_envs.loading.urdf_joints import apply_limits, read_number, reparent_floating_joints


class JointRating(NamedTuple):
    """A joint's limit on force, in N m or N, where the file gives one."""

    effort: float | None = None


def make_urdf_spec(root: etree._Element, path: Path, notes: list[str]) -> mujoco.MjSpec:
    """Return the spec of the URDF document `root`, which was read from `path` and is modified in place.

    Raises:
        ValueError: If a joint, a mass or an inertia is invalid, or if MuJoCo rejects the document.
    """
    # Drake and Gazebo let a joint hang from a `world` link that is never declared. MuJoCo does not.
    parents = {parent.get("link") for parent in root.findall("joint/parent")}
    if "world" in parents - {link.get("name") for link in root.findall("link")}:
        root.insert(0, etree.Element("link", name="world"))
        notes.append("Added the link 'world', which the file uses but lacks.")
    apply_limits(root, notes)
    reparent_floating_joints(root)
    repair_inertias(root, notes)

    settings = root.find("mujoco/compiler")
    mesh_directory = "" if settings is None else settings.get("meshdir", "")
    # MuJoCo names a mesh by its file's stem, and would take visual/arm.stl for collision/arm.stl.
    aliases: dict[Path, str] = {}
    for mesh in root.findall("link/*/geometry/mesh[@filename]"):
        mesh_path = find_mesh(mesh.get("filename"), path.parent.absolute(), mesh_directory)
        mesh.set("filename", aliases.setdefault(mesh_path, f"{mesh_path.stem}_{len(aliases)}_.stl"))
    if settings is None:
        extension = root.find("mujoco")
        settings = etree.SubElement(
            etree.SubElement(root, "mujoco") if extension is None else extension, "compiler"
        )
    # Links on fixed joints keep their names, as frames, and visuals are kept for video.
    settings.attrib.update(
        {"fusestatic": "false", "discardvisual": "false", "strippath": "false", "meshdir": ""}
    )

    spec = mujoco.MjSpec.from_string(etree.tostring(root, encoding="unicode"))
    # In URDF a link without <inertial> has no mass. MuJoCo would compute one from its geoms.
    if "inertiafromgeom" not in settings.attrib:
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    files = {alias: str(mesh_path) for mesh_path, alias in aliases.items()}
    for mesh in spec.meshes:
        mesh.file = files.get(mesh.file, mesh.file)
    for joint in spec.joints:
        # The effort limit becomes the control range of the joint's motor instead.
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
    return spec


def find_mesh(name: str, urdf_directory: Path, mesh_directory: str) -> Path:
    """Resolve the mesh path or URI `name` to the first candidate that exists, or else the first one."""
    scheme, _, reference = name.replace("\\", "/").rpartition("://")
    if scheme in ("package", "model"):
        package, _, package_path = reference.partition("/")
        ros_directories = [
            Path(entry) for entry in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if entry
        ]
        ament_directories = [
            Path(entry, "share")
            for entry in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
            if entry
        ]
        ancestors = [urdf_directory, *urdf_directory.parents]
        candidates = [ancestor / package_path for ancestor in ancestors if ancestor.name == package]
        candidates += [
            ancestor / reference for ancestor in (*ancestors, *ros_directories, *ament_directories)
        ]
        # A package that was downloaded or copied often has another name.
        candidates += [ancestor / package_path for ancestor in ancestors[:3]]
    else:
        candidates = [urdf_directory / mesh_directory / reference, urdf_directory / reference]
    if mesh_directory:
        candidates.append(urdf_directory / mesh_directory / Path(reference).name)
    return next((candidate for candidate in candidates if os.path.isfile(candidate)), candidates[0])  # noqa: PTH113


def read_joint_ratings(root: etree._Element) -> dict[str, JointRating]:
    """Return the ratings of the joints that take a motor. An effort of 0 is passive, unless none has more."""
    ratings = {}
    zero_effort_names = set()
    for joint in root.findall("joint"):
        if joint.get("type") in ("revolute", "continuous", "prismatic") and joint.find("mimic") is None:
            effort = read_number(joint.find("limit"), "effort", "nan")
            if effort == 0:
                zero_effort_names.add(joint.get("name"))
            # Exporters write 0, -1 or inf for a limit that they do not know.
            ratings[joint.get("name")] = JointRating(effort if 0 < effort < math.inf else None)
    if any(rating.effort for rating in ratings.values()):
        return {name: rating for name, rating in ratings.items() if name not in zero_effort_names}
    return ratings
