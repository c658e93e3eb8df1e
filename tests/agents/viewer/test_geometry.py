import mujoco
import numpy as np
import pytest

from gnrl_agents.viewer.geometry import DescribedGeometry, MujocoGeometry
from gnrl_envs import make

MESH_ROBOT = """
<mujoco>
  <asset><mesh name="wedge" vertex="0 0 0  .4 0 0  0 .1 0  0 0 .2"/></asset>
  <worldbody><body pos="1 0 0"><joint name="yaw" axis="0 0 1"/>{}</body></worldbody>
  <actuator><motor joint="yaw" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


def compute_world_bounds(geometry, qpos):
    poses = geometry.compute_poses(np.array([qpos], float))[0]
    vertices = np.concatenate(
        [
            mesh.vertices @ poses[part, :, :3].T + poses[part, :, 3]
            for part in geometry.moving_parts
            for mesh in geometry.build_meshes(part)
        ]
    )
    return np.stack([vertices.min(0), vertices.max(0)])


@pytest.mark.parametrize(
    ("content", "expected_bounds", "tolerance"),
    [
        ('<geom type="mesh" mesh="wedge" group="3"/>', [[0.9, 0, 0], [1, 0.4, 0.2]], 1e-6),
        ('<inertial pos=".5 0 0" mass="1" diaginertia="1 1 1"/>', [[1, 0, 0], [1, 1, 0]], 0.1),
    ],
    ids=["collision mesh", "no geom"],
)
def test_user_robot_is_drawn_at_its_pose(tmp_path, content, expected_bounds, tolerance):
    path = tmp_path / "robot.xml"
    path.write_text(MESH_ROBOT.format(content))
    bounds = compute_world_bounds(MujocoGeometry(make(path)), [np.pi / 2])
    np.testing.assert_allclose(bounds, expected_bounds, atol=tolerance)


@pytest.mark.parametrize(
    ("task", "is_mobile"), [("gnrl-cartpole", False), ("cheetah-run", True), ("Ant-v5", True)]
)
def test_description_is_drawn_like_the_mujoco_model(task, is_mobile):
    env = make(task, seed=0)
    geometries = MujocoGeometry(env), DescribedGeometry(env.robot)
    mujoco_bounds, described_bounds = (compute_world_bounds(each, env.data.qpos) for each in geometries)
    np.testing.assert_allclose(described_bounds, mujoco_bounds, atol=0.01)
    assert [geometry.is_mobile for geometry in geometries] == [is_mobile, is_mobile]


def test_tendon_segments_have_the_tendon_length():
    env = make("ball_in_cup-catch", seed=0)
    segments = MujocoGeometry(env).compute_tendon_segments(env.data.qpos)
    mujoco.mj_forward(env.model, env.data)
    assert np.linalg.norm(np.diff(segments, axis=1)) == pytest.approx(env.data.ten_length[0])
