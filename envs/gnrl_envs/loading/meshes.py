"""Decodes mesh files with trimesh. MuJoCo's own decoders reject ASCII STL, DAE and most other formats."""

from pathlib import Path

import numpy as np


def load_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read all the triangles in a mesh file, with its node transforms and length unit applied.

    Returns:
        Vertices [vertex, 3], in meters if the file declares a unit, and vertex indices [face, 3].

    Raises:
        ValueError: If the file cannot be decoded or has no triangles.
    """
    # Imported here, since most robots do not need it and it is slow to import.
    import trimesh

    try:
        scene = trimesh.load_scene(path, skip_materials=True)
        mesh = scene.to_mesh()
        if scene.units:
            mesh.apply_scale(trimesh.units.unit_conversion(scene.units, "meters"))
    except Exception as error:
        # Each format's decoder raises its own exception types.
        raise ValueError(str(error)) from error
    if not len(mesh.faces):
        raise ValueError("it has no triangles")
    return mesh.vertices, mesh.faces
