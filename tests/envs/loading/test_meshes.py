"""Every mesh format gives the same collision geometry."""

import mujoco
import numpy as np
import pytest
import trimesh

from gnrl_envs import make

EXTENTS = np.array([0.1, 0.2, 0.4])
OFFSET = np.array([0.3, 0.0, 0.1])


def make_box():
    return trimesh.creation.box(EXTENTS).apply_translation(OFFSET)


def compute_bounds(model):
    """[2, 3]: the corners of the first geom's bounding box, in its body's frame."""
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, model.geom_quat[0])
    vertices = model.mesh_vert @ rotation.reshape(3, 3).T + model.geom_pos[0]
    return np.array([vertices.min(0), vertices.max(0)])


@pytest.fixture
def load_bounds(write_urdf):
    def load_collision_bounds(file_name, scale="1 1 1"):
        shapes = f'<collision><geometry><mesh filename="{file_name}" scale="{scale}"/></geometry></collision>'
        return compute_bounds(make(write_urdf("", shapes=shapes)).model)

    return load_collision_bounds


@pytest.mark.parametrize(
    ("file_name", "file_type"),
    [
        ("box.stl", "stl"),
        ("box.STL", "stl_ascii"),
        ("box.dae", "dae"),
        ("box.ply", "ply"),
        ("box.glb", "glb"),
    ],
)
def test_a_collision_mesh_has_its_shape_in_every_format(file_name, file_type, load_bounds, tmp_path):
    make_box().export(tmp_path / file_name, file_type)
    expected = np.sort(make_box().bounds * [-2, 1, 0.5], axis=0)
    assert load_bounds(file_name, "-2 1 0.5") == pytest.approx(expected, abs=1e-6)


def test_a_dae_file_has_its_unit_and_node_transforms_applied(load_bounds, write_file):
    path = write_file(
        "wedge.dae",
        """<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
        <asset><unit name="millimeter" meter="0.001"/><up_axis>Z_UP</up_axis></asset>
        <library_geometries><geometry id="wedge"><mesh>
        <source id="points"><float_array id="values" count="12">0 0 0 10 0 0 0 20 0 0 0 30</float_array>
        <technique_common><accessor source="#values" count="4" stride="3"><param name="X" type="float"/>
        <param name="Y" type="float"/><param name="Z" type="float"/></accessor></technique_common></source>
        <vertices id="corners"><input semantic="POSITION" source="#points"/></vertices>
        <triangles count="4"><input semantic="VERTEX" source="#corners" offset="0"/>
        <p>0 2 1 0 1 3 0 3 2 1 2 3</p></triangles></mesh></geometry></library_geometries>
        <library_visual_scenes><visual_scene id="scene">
        <node id="near"><instance_geometry url="#wedge"/></node>
        <node id="far"><translate>100 0 0</translate><instance_geometry url="#wedge"/></node>
        </visual_scene></library_visual_scenes>
        <scene><instance_visual_scene url="#scene"/></scene></COLLADA>""",
    )
    assert load_bounds(path.name) == pytest.approx(np.array([[0, 0, 0], [0.11, 0.02, 0.03]]), abs=1e-6)


@pytest.mark.parametrize("file_type", ["obj", "stl_ascii"])
def test_all_objects_in_a_file_collide(file_type, load_bounds, write_file):
    boxes = [make_box(), make_box().apply_translation([0, 1, 0])]
    if file_type == "obj":
        text = trimesh.Scene(boxes).export(file_type="obj")
    else:
        text = "".join(box.export(file_type=file_type) for box in boxes)
    path = write_file(f"boxes.{file_type[:3]}", text)
    assert load_bounds(path.name) == pytest.approx(trimesh.Scene(boxes).bounds, abs=1e-6)


def test_an_ascii_stl_in_mjcf_gives_the_mass_of_its_volume(write_mjcf, tmp_path):
    make_box().export(tmp_path / "box.stl", "stl_ascii")
    body = '<body><joint/><geom type="mesh" mesh="box" density="500"/></body>'
    env = make(write_mjcf(body, '<asset><mesh file="box.stl" scale="1 -1 1" inertia="exact"/></asset>'))
    assert env.robot.mass.tolist() == pytest.approx([500 * EXTENTS.prod()])


def test_a_degenerate_visual_mesh_is_left_out(write_urdf, tmp_path):
    trimesh.Trimesh(np.eye(3), [[0, 1, 2]]).export(tmp_path / "decal.ply")
    env = make(write_urdf("", shapes='<visual><geometry><mesh filename="decal.ply"/></geometry></visual>'))
    assert env.model.nmesh == 0
    assert "Left out the visual mesh decal.ply" in " ".join(env.notes)
