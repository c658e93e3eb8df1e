"""Loading of MJCF and URDF files: includes, meshes, control ranges, encodings and size limits."""

import time

import mujoco
import numpy as np
import pytest
import torch

import gnrl_envs
from gnrl_envs import load_robot, make

LINK = '<body name="link"><joint name="hinge" range="-1 2"/><geom size="0.1" pos="0.2 0 0"/>{}</body>'
MOTOR = '<actuator><motor joint="hinge" ctrlrange="-1 1"/></actuator>'


def make_mesh_element(role, file):
    return f'<{role}><geometry><mesh filename="{file}"/></geometry></{role}>'


def test_includes_and_meshes_load_as_in_mujoco(write_file, write_mesh):
    write_mesh("assets/part.obj")
    write_file(
        "parts/arm.xml",
        f"""<mujoco><asset><mesh file="part.obj"/></asset>
        <worldbody>{LINK.format('<geom type="mesh" mesh="part"/>')}</worldbody></mujoco>""",
    )
    path = write_file(
        "scene.xml",
        f'<mujoco><!-- a -- b --><compiler meshdir="assets"/><include file="parts/arm.xml"/>{MOTOR}</mujoco>',
    )
    expected = mujoco.MjModel.from_xml_path(str(path))
    assert load_robot(path).mass.tolist() == pytest.approx([expected.body_mass[1]])
    assert make(path).model.nmesh == 1


@pytest.mark.parametrize(
    ("reference", "mesh_path"),
    [
        ("package://kit/meshes/part.obj", "kit/meshes/part.obj"),
        ("package://renamed/meshes/part.obj", "kit/meshes/part.obj"),
        ("package://sibling/part.obj", "sibling/part.obj"),
        ("package://listed/part.obj", "far/away/listed/part.obj"),
        ("..\\meshes\\part.obj", "kit/meshes/part.obj"),
        ("file://{}/elsewhere/part.obj", "elsewhere/part.obj"),
    ],
)
def test_a_urdf_finds_its_meshes(reference, mesh_path, write_urdf, write_mesh, tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path / "far/away"))
    write_mesh(mesh_path)
    path = write_urdf(
        "", shapes=make_mesh_element("collision", reference.format(tmp_path)), name="kit/urdf/robot.urdf"
    )
    assert load_robot(path).topology.geom_shape == ("mesh",)


def test_meshes_with_one_name_in_two_directories_are_distinct(write_urdf, write_mesh):
    write_mesh("visual/part.obj", 1.0)
    write_mesh("collision/part.obj", 0.1)
    env = make(
        write_urdf(
            "",
            shapes=make_mesh_element("visual", "visual/part.obj")
            + make_mesh_element("collision", "collision/part.obj"),
        )
    )
    visual, collision = env.model.geom_rbound[np.argsort(env.model.geom_contype)]
    assert visual == pytest.approx(10 * collision)
    assert env.robot.mass.tolist() == [1]


@pytest.mark.parametrize(
    ("file", "problem"), [("absent.stl", "no file at"), ("part.dae", "Export it"), ("junk.stl", "Export it")]
)
def test_unusable_mesh_raises_only_if_it_collides(file, problem, write_urdf, write_file):
    write_file("part.dae", "<COLLADA/>")
    write_file("junk.stl", "not a mesh")
    assert file in " ".join(make(write_urdf("", shapes=make_mesh_element("visual", file))).notes)
    with pytest.raises(ValueError, match=f"'link1' collides through a mesh.*{problem}"):
        make(write_urdf("", shapes=make_mesh_element("collision", file)))


def test_mjcf_without_its_visuals_loads_and_reports_lost_mass(write_mjcf):
    assets = """<asset><mesh file="skin.stl"/><texture name="paint" type="2d" file="paint.png"/>
        <material name="coat" texture="paint"/></asset>"""
    visual = '<geom type="mesh" mesh="skin" material="coat" contype="0" conaffinity="0" {}/>'
    for mass, is_lost in (('mass="0"', False), ("", True)):
        notes = " ".join(make(write_mjcf(LINK.format(visual.format(mass)), assets + MOTOR)).notes)
        assert "skin.stl, paint.png" in notes
        assert ("lacks the mass" in notes) == is_lost


@pytest.mark.parametrize(
    ("actuator", "expected"),
    [
        ('<position joint="hinge" kp="10" gear="2"/>', [-2, 4]),
        ('<general joint="hinge" gainprm="4" forcerange="-8 12"/>', [-2, 3]),
        ('<velocity joint="hinge" kv="3" gear="2"/>', [-16, 16]),
        ('<intvelocity joint="hinge" kp="3" actrange="-1 1"/>', [-8, 8]),
        ('<position joint="rail" kp="10"/>', [2, 4]),
        ('<position joint="ball" kp="10" gear="0 1 0"/>', [-np.pi, np.pi]),
        ('<position tendon="cable" kp="10"/>', pytest.approx([-2, 4], abs=0.3)),
        ('<general joint="hinge" gainprm="0"/>', None),
    ],
)
def test_missing_ctrlrange_is_derived_or_raises(actuator, expected, write_mjcf):
    bodies = """<body><joint name="rail" type="slide" ref="3"/><geom size="0.1"/></body>
        <body pos="0 1 0"><joint name="ball" type="ball"/><geom size="0.1"/></body>"""
    tendon = '<tendon><fixed name="cable"><joint joint="hinge" coef="2"/></fixed></tendon>'
    path = write_mjcf(LINK.format("") + bodies, f"{tendon}<actuator>{actuator}</actuator>")
    if expected is None:
        with pytest.raises(ValueError, match="has no ctrlrange"):
            make(path)
    else:
        assert (
            make(path).robot.control_range.tolist() == load_robot(path).control_range.tolist() == [expected]
        )


@pytest.mark.parametrize("transmission", ['joint="hinge" gear="-50"', 'site="tip" gear="0 0 1 0 0 0"'])
def test_estimated_ctrlrange_slightly_exceeds_the_gravity_load(transmission, write_mjcf):
    link = LINK.format('<site name="tip" pos="0.4 0 0"/>').replace("<joint", '<joint axis="0 1 0"')
    env = make(write_mjcf(link, f"<actuator><motor {transmission}/></actuator>"))
    data = mujoco.MjData(env.model)
    data.ctrl = env.model.actuator_ctrlrange[:, 1]
    mujoco.mj_forward(env.model, data)
    assert 1 < abs(data.qfrc_actuator[0] / data.qfrc_bias[0]) < 3


@pytest.mark.parametrize(
    ("file_name", "scene_name", "included_name", "expected"),
    [
        ("scene.xml", "heron scene", "part", "heron"),
        ("scene.xml", "heron_v2_scene", "part", "heron_v2"),
        ("other.xml", "Heron Mk 2", "part", "Heron Mk 2"),
        ("scene.xml", "scene", "egret", "egret"),
        ("other.xml", "", "", "other"),
        ("scene.xml", "", "", "stork"),
    ],
)
def test_robot_name_is_read_from_the_file(file_name, scene_name, included_name, expected, write_file):
    write_file(
        "stork/part.xml", f'<mujoco model="{included_name}"><worldbody>{LINK.format("")}</worldbody></mujoco>'
    )
    path = write_file(
        f"stork/{file_name}", f'<mujoco model="{scene_name}"><include file="part.xml"/></mujoco>'
    )
    assert load_robot(path).name == make(path).robot.name == expected


def test_load_robot_adds_no_motors(write_urdf):
    robot = load_robot(write_urdf('<limit effort="3" velocity="1"/><dynamics damping="0.01"/>'))
    assert (robot.name, robot.topology.nu, robot.damping.tolist()) == ("chain", 0, [0.01])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_load_in_common_encodings(encoding, write_urdf, write_mjcf):
    for path in (write_urdf(""), write_mjcf(LINK.format(""), MOTOR, name="ROBOT.MJCF")):
        expected = load_robot(path)
        text = f'\n<?xml version="1.0"?><!-- café, 90° -->\n{path.read_text()}'
        path.write_text(text, encoding=encoding, newline="\r\n")
        assert torch.equal(load_robot(path).inertia, expected.inertia)


def test_invalid_inertias_are_repaired_and_reported(write_urdf):
    path = write_urdf("<drake:note/>")
    text = path.read_text()
    path.write_text(text.replace('ixx="0.01"', 'ixx="0.5"'))
    assert "impossible moments" in " ".join(make(path).notes)
    path.write_text(text.replace('value="1"', 'value="0"').replace('"0.01"', '"0"'))
    assert "massless links" in " ".join(make(path).notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "as XML"),
        ("<sdf/>", "starts with <sdf>"),
        ("<mujoco><worldbody>\n<body></worldbody></mujoco>", "line 2"),
        ("<mujoco><worldbody><bodi/></worldbody></mujoco>", "bodi"),
        ('<mujoco><include file="absent.xml"/></mujoco>', "includes absent.xml"),
        ('<mujoco><asset><model file="bad.xml"/></asset></mujoco>', "includes itself"),
        ('<robot xmlns:xacro="x"><xacro:arm/></robot>', "Expand them"),
        ('<mujoco><worldbody><geom size="1"/></worldbody></mujoco>', "no hinge or slide"),
    ],
)
def test_invalid_file_raises_with_its_cause(text, message, write_file):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        make(write_file("bad.xml", text))


def test_oversized_files_raise_before_compilation(write_file, write_mjcf):
    write_file("many.xml", f"<mujoco>{'<body/>' * 600}</mujoco>")
    start = time.process_time()
    for world, message in (
        ("<body>" * 1001 + "</body>" * 1001, "1,001 bodies"),
        (
            '<replicate count="5000"><replicate count="5000"><body/></replicate></replicate>',
            "25,000,000 bodies",
        ),
        ('<replicate count="2"><include file="many.xml"/></replicate>', "1,200 bodies"),
        ("<geom/>" * 10_001, "10,001 geoms"),
        (" " * (17 << 20), "limit of 16 MiB"),
    ):
        with pytest.raises(ValueError, match=message):
            gnrl_envs.make(write_mjcf(world))
    assert time.process_time() - start < 2
