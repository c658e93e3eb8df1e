"""Parsing and compilation of an MJCF or URDF file."""

import logging
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import mujoco

from gnrl_envs.loading import urdf, xml_parsing
from gnrl_envs.loading.assets import decode_meshes, drop_unreadable_mesh, load_assets, locate_meshes
from gnrl_envs.loading.urdf_inertia import fill_missing_inertial
from gnrl_envs.output_suppression import suppress_mujoco_warnings

# The suffixes by which `make` recognizes a robot file.
SUFFIXES = (".xml", ".mjcf", ".urdf", ".xacro")
# Matches MuJoCo's compiler errors about a mesh. Their element name alone may also be that of a body.
MESH_ERROR = "mesh|decoder|qhull|vertices|faces|STL|OBJ"


@dataclass
class RobotFile:
    """A parsed robot file, with the changes that were made to it."""

    path: Path
    robot_name: str
    spec: mujoco.MjSpec
    ratings: dict[str, urdf.JointRating] | None = None
    """The effort limits of a URDF's joints, by name. None for MJCF."""
    notes: list[str] = field(default_factory=list)
    """A sentence for each difference between `spec` and the file."""
    mesh_paths: dict[str, Path] = field(default_factory=dict)
    """The file of each mesh, by mesh name."""
    has_added_motors: bool = False
    """Whether the actuators in `spec` were generated, since the file has none."""

    def compile(self) -> mujoco.MjModel:
        """Compile `spec`, and repair unreadable meshes and massless links as they are reported.

        Raises:
            ValueError: If MuJoCo reports any other error.
        """
        while True:
            try:
                with suppress_mujoco_warnings():
                    return self.spec.compile()
            except ValueError as error:
                if not self._try_repair(str(error)):
                    raise make_read_error(self.path, error) from error

    def _try_repair(self, error: str) -> bool:
        """Fix the cause of the compiler message `error` in `spec`, and return whether that was possible."""
        element_name = match[1] if (match := re.search(r"Element name '(.*)', id", error)) else ""
        if element_name in self.mesh_paths and self.spec.mesh(element_name) and re.search(MESH_ERROR, error):
            mesh = self.spec.mesh(element_name)
            mesh_path = self.mesh_paths[element_name]
            if mesh.file and not mesh.content_type and mesh_path.suffix.lower() == ".stl":
                # An exporter writes all of a robot's files alike, so one pass saves a compilation for each.
                decode_meshes(
                    self.spec, self.mesh_paths, lambda suffix: suffix == ".stl", self.path, self.notes
                )
            else:
                drop_unreadable_mesh(self.spec, mesh, mesh_path, error.splitlines()[0], self.path, self.notes)
            return True
        is_massless_link = self.ratings is not None and "mass and inertia of moving bodies" in error
        if is_massless_link and (note := fill_missing_inertial(self.spec.body(element_name))):
            self.notes.append(note)
            return True
        return False


def is_robot_file(name: object) -> bool:
    """Return whether `name` is a `Path` or has the suffix of a robot file."""
    return isinstance(name, Path) or Path(str(name)).suffix.lower() in SUFFIXES


def read_robot_file(path: str | Path) -> RobotFile:
    """Parse an MJCF or URDF file and load its assets.

    Raises:
        FileNotFoundError: If the file or one that it includes is missing.
        ValueError: If it is invalid or exceeds a size limit.
    """
    path = Path(path)
    root = xml_parsing.parse_xml(path)
    if root.tag not in ("mujoco", "robot"):
        raise ValueError(
            f"{path} starts with <{root.tag}>. MJCF starts with <mujoco>, and URDF with <robot>."
        )
    xml_parsing.validate_model_size(root, path)
    robot_name = xml_parsing.read_robot_name(root, path)
    notes: list[str] = []
    try:
        with suppress_mujoco_warnings():
            if root.tag == "robot":
                spec = urdf.make_urdf_spec(root, path, notes)
                ratings = urdf.read_joint_ratings(root)
            else:
                # MuJoCo reads only UTF-8 named .xml, and looks for includes beside that name.
                name = f"{path.absolute()}.xml"
                spec = mujoco.MjSpec.from_file(name, include={name: xml_parsing.read_as_utf8(path)})
                ratings = None
    except ValueError as error:
        raise make_read_error(path, error) from error
    mesh_paths = locate_meshes(spec)
    load_assets(spec, mesh_paths, path, notes)
    return RobotFile(path, robot_name, spec, ratings, notes, mesh_paths)


@cache
def warn_once(path: Path, *notes: str) -> None:
    """Log `notes` about the file `path` as warnings, once per process."""
    for note in notes:
        logging.getLogger("gnrl_envs.loading").warning("%s: %s", path.name, note)


def make_read_error(path: Path, error: Exception) -> ValueError:
    """Return the exception that reports MuJoCo's `error` about the file `path`."""
    cause = " ".join(str(error).split()).rstrip(".")
    return ValueError(f"Cannot read {path} as MJCF or URDF: {cause}.")
