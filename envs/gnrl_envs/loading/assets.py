"""Loading of meshes and textures. Visual assets may be missing, but collision meshes may not."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import mujoco

from gnrl_envs.loading.meshes import load_mesh

# MuJoCo decodes these itself, and caches them between compilations. It accepts only binary STL.
NATIVE_MESH_FORMATS = (".stl", ".obj", ".msh")
# The limit on the total size of a robot's mesh files.
MAX_MESH_BYTES = 1 << 30


def locate_meshes(spec: mujoco.MjSpec) -> dict[str, Path]:
    """Return the path of each mesh that comes from a file, by mesh name."""
    return {
        mesh.name: Path(
            spec.modelfiledir, mesh.compiler.meshdir, Path(mesh.file).name if spec.strippath else mesh.file
        )
        for mesh in spec.meshes
        if mesh.file
    }


def load_assets(spec: mujoco.MjSpec, mesh_paths: dict[str, Path], path: Path, notes: list[str]) -> None:
    """Decode the meshes that MuJoCo cannot, and remove visual assets that are missing or unreadable.

    Args:
        spec: The spec, which is modified in place.
        mesh_paths: The result of `locate_meshes`.
        path: The robot file, for messages.
        notes: Receives a sentence for each change.

    Raises:
        ValueError: If a collision mesh is unusable, or if the meshes exceed `MAX_MESH_BYTES`.
    """
    if sum(file.stat().st_size for file in mesh_paths.values() if file.is_file()) > MAX_MESH_BYTES:
        raise ValueError(
            f"The meshes of {path} are over the limit of {MAX_MESH_BYTES >> 30} GiB. Simplify them."
        )
    missing_names = []
    for name, file in mesh_paths.items():
        if not file.is_file():
            missing_names.append(file.name)
            problem = f"there is no file at {file}. Put it there, or correct the path"
            drop_mesh(spec, spec.mesh(name), path, problem, notes)
    decode_meshes(spec, mesh_paths, lambda suffix: suffix not in NATIVE_MESH_FORMATS, path, notes)
    for texture in [texture for texture in spec.textures if texture.file]:
        if not Path(spec.modelfiledir, texture.compiler.texturedir, texture.file).is_file():
            missing_names.append(Path(texture.file).name)
            name = texture.name or Path(texture.file).stem
            for material in spec.materials:
                material.textures = ["" if used == name else used for used in material.textures]
            spec.delete(texture)
    if missing_names:
        notes.append(
            f"Left out visuals that are missing or unreadable: {', '.join(dict.fromkeys(missing_names))}."
        )


def decode_meshes(
    spec: mujoco.MjSpec,
    mesh_paths: dict[str, Path],
    is_selected: Callable[[str], bool],
    path: Path,
    notes: list[str],
) -> None:
    """Replace mesh files by their vertices and faces, where `is_selected` accepts the lowercase suffix."""
    load_cached_mesh = cache(load_mesh)
    for mesh in [mesh for mesh in spec.meshes if mesh.file and not mesh.content_type]:
        file = mesh_paths[mesh.name]
        if not is_selected(file.suffix.lower()):
            continue
        try:
            vertices, faces = load_cached_mesh(file)
        except ValueError as error:
            drop_unreadable_mesh(spec, mesh, file, str(error), path, notes)
            continue
        mesh.file = ""
        mesh.uservert = vertices.ravel().tolist()
        mesh.userface = faces.ravel().tolist()


def drop_unreadable_mesh(
    spec: mujoco.MjSpec, mesh: mujoco.MjsMesh, file: Path, cause: str, path: Path, notes: list[str]
) -> None:
    """Call `drop_mesh` for a `file` that exists but cannot be decoded or compiled, because of `cause`."""
    notes.append(f"Left out the visual mesh {file.name}, which is unreadable.")
    drop_mesh(spec, mesh, path, f"{file} is not a usable mesh ({cause}). Export it again", notes)


def drop_mesh(spec: mujoco.MjSpec, mesh: mujoco.MjsMesh, path: Path, problem: str, notes: list[str]) -> None:
    """Remove a mesh that cannot be loaded, with its geoms.

    Raises:
        ValueError: If one of those geoms can collide. The message includes `problem`.
    """
    paired_geom_names = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    for geom in [geom for geom in spec.geoms if geom.meshname == mesh.name]:
        body = geom.parent
        if geom.contype or geom.conaffinity or geom.name in paired_geom_names:
            raise ValueError(
                f"{path}: the body {body.name!r} collides through a mesh, but {problem}, "
                "or remove that collision shape."
            )
        # A geom's mass is NaN unless the file gives it.
        has_mass = geom.mass > 0 or (geom.mass != 0 and geom.density > 0)
        if has_mass and not body.explicitinertial and body.name != "world":
            notes.append(f"The body {body.name!r} lacks the mass of its visual mesh {mesh.name!r}.")
        spec.delete(geom)
    spec.delete(mesh)
