"""Fixtures that write robot files."""

from pathlib import Path

import pytest

# An OBJ file of a tetrahedron, with a placeholder for its size.
TETRAHEDRON = "v 0 0 0\nv {0} 0 0\nv 0 {0} 0\nv 0 0 {0}\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write_text


@pytest.fixture
def write_mesh(write_file):
    return lambda name, size=0.1: write_file(name, TETRAHEDRON.format(size))


@pytest.fixture
def write_mjcf(write_file):
    def write_model(world, extra_xml="", name="robot.xml"):
        return write_file(
            name, f'<mujoco><compiler angle="radian"/><worldbody>{world}</worldbody>{extra_xml}</mujoco>'
        )

    return write_model


@pytest.fixture
def write_urdf(write_file):
    """Return a function that writes a base and a chain of links, each of 1 kg at 0.1 m from its joint."""

    def write_chain(*joints, shapes="", base="", name="robot.urdf"):
        inertial = """<inertial><origin xyz="0.1 0 0"/><mass value="1"/>
            <inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>"""
        parts = [f'<link name="link0">{inertial}{base}</link>']
        for index, joint in enumerate(joints, 1):
            parts.append(
                f"""<link name="link{index}">{inertial}{shapes}</link>
                <joint name="joint{index}" type="{"revolute" if "lower" in joint else "continuous"}">
                <parent link="link{index - 1}"/><child link="link{index}"/>
                <origin xyz="0.2 0 0"/><axis xyz="0 1 0"/>{joint}</joint>"""
            )
        return write_file(name, f'<robot name="chain">{"".join(parts)}</robot>')

    return write_chain


@pytest.fixture(scope="session")
def examples_directory():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def arm_path(examples_directory):
    return examples_directory / "arm.xml"
