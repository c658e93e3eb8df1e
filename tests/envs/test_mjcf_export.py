import mujoco
import numpy as np
import pytest
import torch
import trimesh

import gnrl_envs
from gnrl import Episodes, State
from gnrl.data import Trajectory
from gnrl_envs.mjcf_export.exporting import write_mjcf
from gnrl_envs.mjcf_export.scoring import load_exported_model
from gnrl_envs.mujoco_model import MujocoModel

ARM = """<mujoco>
  <compiler meshdir="meshes"/>
  <asset><mesh name="cover" file="cover.stl"/></asset>
  <default><joint axis="0 1 0" frictionloss="0.3"/></default>
  <worldbody>
    <!-- Measured on the bench. -->
    <body name="upper" pos="0 0 1" euler="0 0 30">
      <joint name="shoulder" range="-90 90"/>
      <geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0"/>
      <body name="tool" pos="0.3 0.05 0"><geom type="mesh" mesh="cover"/></body>
      <body name="lower" pos="0.3 0 0"><joint name="elbow"/><geom size="0.03" pos="0.2 0 0"/></body>
    </body>
  </worldbody>
  <actuator>
    <position name="servo" joint="shoulder" kp="20" dampratio="1" inheritrange="1" forcerange="-4 4"/>
    <motor name="motor" joint="elbow" gear="2" ctrlrange="-1 1"/>
  </actuator>
</mujoco>"""
URDF = """<robot name="lever"><link name="base"/>
  <link name="rod">
    <inertial><mass value="1"/><inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><geometry><mesh filename="meshes/cover.stl"/></geometry></visual>
  </link>
  <joint name="pivot" type="continuous"><parent link="base"/><child link="rod"/></joint>
</robot>"""


@pytest.fixture
def source_directory(tmp_path):
    directory = tmp_path / "robot"
    (directory / "meshes").mkdir(parents=True)
    trimesh.creation.box([0.04, 0.06, 0.1]).export(directory / "meshes/cover.stl")
    (directory / "arm.xml").write_text(ARM)
    (directory / "scene.xml").write_text('<mujoco model="bench"><include file="arm.xml"/></mujoco>')
    (directory / "lever.urdf").write_text(URDF)
    return directory


def test_export_has_the_values_and_keeps_the_comments(source_directory, tmp_path):
    robot = gnrl_envs.load_robot(source_directory / "scene.xml")
    values = {
        ("mass", "upper"): 1.5 * robot.mass[0].item(),
        ("inertia", "upper"): 0.8 * robot.inertia[0].mean().item(),
        ("com_y", "upper"): 0.01,
        ("armature", "elbow"): 0.02,
        ("friction", "elbow"): 0.1,
        ("encoder_offset", "shoulder"): 0.05,
        ("gain", "servo"): 30.0,
        ("force_limit", "servo"): 3.0,
        ("gain", "motor"): 0.9,
        ("force_bias", "motor"): 0.1,
    }
    path = tmp_path / "elsewhere/nested/identified.xml"
    assert write_mjcf(robot, values, path) == []
    assert "<!-- Measured on the bench. -->" in path.read_text()
    assert mujoco.MjModel.from_xml_path(str(path)).dof_frictionloss.tolist() == [0.3, 0.1]
    exported = gnrl_envs.load_robot(path)
    assert exported.topology == robot.topology
    servo_damping = robot.force_law[0, 3].item()
    expected = {
        "mass": robot.mass * torch.tensor([1.5, 1]),
        "inertia": robot.inertia * torch.tensor([[0.8], [1]]),
        "armature": [0, 0.02],
        "reference": [0.05, 0],
        "limits": robot.limits,
        "control_range": robot.control_range,
        "force_law": [[30, 0, -30, servo_damping], [0.9, 0.1, 0, 0]],
        "force_range": [[-3, 3], [-np.inf, np.inf]],
    }
    for name, tensor in expected.items():
        np.testing.assert_allclose(getattr(exported, name), tensor, rtol=1e-5, err_msg=name)
    shift = exported.body_pose[0, :, 3] - robot.body_pose[0, :, 3]
    np.testing.assert_allclose(shift, 0.01 * robot.body_pose[0, :, 1], atol=1e-6)


def test_exported_friction_holds_a_smaller_torque_with_little_creep(source_directory, tmp_path):
    robot = gnrl_envs.load_robot(source_directory / "arm.xml")
    write_mjcf(robot, {("friction", "shoulder"): 10.0, ("friction", "elbow"): 10.0}, tmp_path / "stuck.xml")
    speeds = []
    for is_default in (False, True):
        model = mujoco.MjModel.from_xml_path(str(tmp_path / "stuck.xml"))
        if is_default:
            model.dof_solimp[:, 0] = 0.9
        data = mujoco.MjData(model)
        data.ctrl = 0.5
        mujoco.mj_step(model, data, 50)
        speeds.append(np.abs(data.qvel).max())
    assert speeds[0] < speeds[1] / 5


def test_exported_delay_shifts_the_controls(source_directory, tmp_path):
    robot = gnrl_envs.load_robot(source_directory / "arm.xml")
    write_mjcf(robot, {("delay", "servo"): 0.02, ("delay", "motor"): 0.02}, tmp_path / "delayed.xml")
    delayed, prompt = (
        MujocoModel(mujoco.MjModel.from_xml_path(str(path)), 0.01)
        for path in (tmp_path / "delayed.xml", source_directory / "arm.xml")
    )
    actions = 2 * torch.rand(3, 15, 2, generator=torch.Generator().manual_seed(0)) - 1
    history = Trajectory(State(torch.zeros(3, 6, 2), torch.zeros(3, 6, 2)), actions[:, :5])
    actual = delayed.rollout(robot, delayed.warm_up_memory(robot, history), actions[:, 5:])
    expected = prompt.rollout(robot, history.states[:, -1], actions[:, 3:-2])
    torch.testing.assert_close(actual.qpos, expected.qpos, atol=1e-5, rtol=0)


def test_urdf_becomes_mjcf_with_its_mesh_and_servos(source_directory, tmp_path):
    robot = gnrl_envs.load_robot(source_directory / "lever.urdf", kp=5, kd=0.5)
    path = tmp_path / "elsewhere/lever.xml"
    write_mjcf(robot, {("damping", "pivot"): 0.25}, path)
    assert 'file="meshes/cover.stl"' in path.read_text()
    model = mujoco.MjModel.from_xml_path(str(path))
    assert (model.nmesh, model.joint("pivot").damping[0]) == (1, 0.25)
    assert model.actuator_biasprm[0, :3].tolist() == [0, -5, -0.5]


def test_pd_servos_on_a_stand_are_scored_with_their_identified_gains(source_directory, tmp_path):
    source = source_directory / "floating.xml"
    source.write_text(ARM.replace('<joint name="shoulder" range="-90 90"/>', "<freejoint/>"))
    source.write_text("\n".join(line for line in source.read_text().splitlines() if "<position" not in line))
    robot = gnrl_envs.load_robot(source, fixed_base=True, kp=5, kd=0.5)
    path = tmp_path / "identified.xml"
    write_mjcf(robot, {("gain", "motor"): 7.0, ("servo_damping", "motor"): 0.5}, path)
    assert mujoco.MjModel.from_xml_path(str(path)).nv == 7
    assert "<!-- Measured on the bench. -->" in path.read_text()
    episodes = Episodes(robot, "stand", 0.01, 1, *np.zeros((2, 2, 1)), np.zeros((1, 1)), np.array([1]))
    model = load_exported_model(episodes, path).model
    assert (model.nv, model.actuator_gear[0, 0]) == (1, 1)
    assert model.actuator_biasprm[0, :3].tolist() == [0, -7, -0.5]
    assert model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST


def test_replicated_bodies_are_rewritten_by_mujoco(tmp_path):
    (tmp_path / "row.xml").write_text(
        '<mujoco><worldbody><replicate count="2" offset="1 0 0"><body name="rod"><joint name="pivot"/>'
        '<geom size="0.1"/></body></replicate></worldbody></mujoco>'
    )
    robot = gnrl_envs.load_robot(tmp_path / "row.xml")
    (note,) = write_mjcf(robot, {("armature", "pivot1"): 0.5}, tmp_path / "out.xml")
    assert "without its comments" in note
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "out.xml")).dof_armature.tolist() == [0, 0.5]


@pytest.mark.parametrize("name", ["scene.xml", "arm.xml"])
def test_source_files_are_never_replaced(source_directory, name):
    robot = gnrl_envs.load_robot(source_directory / "scene.xml")
    content = (source_directory / name).read_text()
    with pytest.raises(ValueError, match="never replaced"):
        write_mjcf(robot, {}, source_directory / "meshes/.." / name)
    assert (source_directory / name).read_text() == content


def test_file_of_another_robot_is_refused(source_directory, tmp_path):
    robot = gnrl_envs.load_robot(source_directory / "arm.xml")
    with pytest.raises(ValueError, match="differ in the joint 'elbow'"):
        write_mjcf(robot, {}, tmp_path / "out.xml", source_directory / "lever.urdf")
    assert not (tmp_path / "out.xml").exists()
