"""A URDF means what its specification says: masses, inertias, position limits and floating joints."""

import mujoco
import numpy as np
import pytest

from gnrl_envs import load_robot, make

SPHERE = '<collision><geometry><sphere radius="0.2"/></geometry></collision>'
ORIGIN = '<origin xyz="0.1 0.2 0.3" rpy="0.3 -0.7 1.1"/>'


def make_inertial(mass=1.0, diagonal=(0.01, 0.01, 0.01), product=0.0):
    ixx, iyy, izz = diagonal
    return f"""<inertial><mass value="{mass}"/><inertia ixx="{ixx}" iyy="{iyy}" izz="{izz}"
        ixy="{product}" ixz="{product}" iyz="{product}"/></inertial>"""


def make_link(name, parent, joint_type="continuous", joint_xml="", link_xml=None):
    return f"""<link name="{name}">{make_inertial() if link_xml is None else link_xml}</link>
        <joint name="{name}_joint" type="{joint_type}"><parent link="{parent}"/><child link="{name}"/>
        {ORIGIN}<axis xyz="0 3 4"/>{joint_xml}</joint>"""


def compute_body_pose(model, name, qpos):
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    return np.concatenate([data.body(name).xpos, data.body(name).xmat])


@pytest.fixture
def write_links(write_file):
    def write_robot(*links, root="base"):
        return write_file("robot.urdf", f'<robot name="robot"><link name="{root}"/>{"".join(links)}</robot>')

    return write_robot


def test_only_declared_masses_count_and_only_moving_links_are_filled_in(write_links):
    path = write_links(
        make_link("shell", "base", link_xml=SPHERE),
        make_link("core", "shell", "fixed", link_xml=make_inertial(2.0)),
        make_link("screw", "core", link_xml=make_inertial(1e-5, (1e-9, 1e-9, 1e-9))),
        make_link("bob", "core", link_xml=make_inertial(0.5, (0, 0, 0))),
        make_link("flag", "core", link_xml=SPHERE),
    )
    model = make(path).model
    masses = {
        name: model.body(name).mass.item() for name in ("base", "shell", "core", "screw", "bob", "flag")
    }
    assert masses == {"base": 0, "shell": 0, "core": 2, "screw": 1e-5, "bob": 0.5, "flag": 1e-3}
    assert model.body("screw").inertia == pytest.approx([1e-9] * 3)


@pytest.mark.parametrize(
    ("diagonal", "product", "expected"),
    [
        ((0.02, 0.03, 0.04), 0, [0.02, 0.03, 0.04]),
        ((0, 0.02, 0.02), 0, [0, 0.02, 0.02]),
        ((0.0083, 0.0083, 0.0167), 0, [0.0083, 0.0083, 0.0167]),
        ((0.02, 0.02, 0.02), 0.02, [0.02, 0.02, 0.02]),
        ((0.01, -0.02, 0.03), 0, [0.02, 0.02, 0.02]),
    ],
    ids=["valid", "thin rod", "rounded plate", "singular", "indefinite"],
)
def test_only_impossible_inertias_are_averaged(diagonal, product, expected, write_links):
    model = make(write_links(make_link("arm", "base", link_xml=make_inertial(3, diagonal, product)))).model
    assert np.sort(model.body("arm").inertia) == pytest.approx(expected, abs=1e-4)
    assert model.body("arm").mass == 3


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('upper="1.5"', [0, 1.5]),
        ('lower="-0.5" effort="2"', [-0.5, 0]),
        ('lower="-inf" upper="inf"', [-np.inf, np.inf]),
    ],
)
@pytest.mark.parametrize("joint_type", ["revolute", "prismatic"])
def test_an_omitted_limit_is_zero(joint_type, attributes, expected, write_links):
    robot = load_robot(write_links(make_link("arm", "base", joint_type, f"<limit {attributes}/>")))
    assert robot.limits.tolist() == [expected]


@pytest.mark.parametrize(("attributes", "position"), [('lower="0.7" upper="0.7"', 0.7), ('effort="5"', 0)])
@pytest.mark.parametrize("joint_type", ["revolute", "prismatic"])
def test_equal_limits_lock_a_joint_and_its_mimics(joint_type, attributes, position, write_links):
    def load_model(limit_attributes):
        mimic = '<mimic joint="wrist_joint" multiplier="-2" offset="0.1"/>'
        path = write_links(
            make_link("arm", "base"),
            make_link("wrist", "arm", joint_type, f"<limit {limit_attributes}/>"),
            make_link("finger", "wrist", joint_xml=mimic),
        )
        return make(path).model

    locked_model = load_model(attributes)
    expected = compute_body_pose(
        load_model('lower="-1" upper="1"'), "finger", [0.3, position, 0.1 - 2 * position]
    )
    assert (locked_model.nv, locked_model.nu) == (1, 1)
    assert compute_body_pose(locked_model, "finger", [0.3]) == pytest.approx(expected, abs=1e-9)


def test_all_zero_limits_are_reported_as_placeholders(write_links):
    limit = '<limit lower="0" upper="0" effort="0" velocity="0"/>'
    env = make(write_links(make_link("arm", "base", "revolute", limit)))
    assert env.robot.limits.tolist() == [[-np.inf, np.inf]]
    assert "placeholder: arm_joint. Fill in each <limit>" in " ".join(env.notes)


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ([make_link("a", "base", "revolute", '<limit lower="1"/>')], "'a_joint' has lower=1 and upper=0"),
        ([make_link("a", "base", "revolute", '<limit upper="1,5"/>')], 'upper="1,5"'),
        ([make_link("a", "base", "revolute", '<limit effort="1"/>')], "locks a_joint at 0.*continuous"),
        (
            [
                make_link("a", "base"),
                make_link("b", "a", "revolute", '<limit effort="1"/><mimic joint="a_joint"/>'),
            ],
            "'b_joint' is locked.*mimics 'a_joint'",
        ),
        ([make_link("a", "base"), make_link("b", "a", "floating")], "below the moving joint 'a_joint'"),
        ([make_link("a", "base", link_xml=make_inertial(product="nan"))], "'a' is not finite"),
        ([make_link("a", "base", link_xml=make_inertial(mass=-2))], "'a' has a mass of -2"),
    ],
)
def test_contradictory_values_raise(links, message, write_links):
    with pytest.raises(ValueError, match=message):
        load_robot(write_links(*links))


@pytest.mark.parametrize("root", ["map", "world"])
def test_floating_joints_below_fixed_links_keep_their_pose(root, write_links):
    def load_model(joint_type):
        path = write_links(
            make_link("odom", root, "fixed", link_xml=""),
            make_link("torso", "odom", joint_type),
            make_link("leg", "torso"),
            make_link("crate", root, joint_type),
            root=root,
        )
        return make(path).model

    model = load_model("floating")
    welded_model = load_model("fixed")
    assert model.nv == 13
    for name in ("leg", "crate"):
        expected = compute_body_pose(welded_model, name, welded_model.qpos0)
        assert compute_body_pose(model, name, model.qpos0) == pytest.approx(expected, abs=1e-9)
