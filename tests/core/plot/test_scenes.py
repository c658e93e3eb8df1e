import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gnrl_envs
from gnrl import State, plot
from gnrl.data.logs.default_robot import build_hinge_chain
from gnrl.plot.animation.camera import HEIGHT, WIDTH
from gnrl.plot.animation.geometry import RobotGeometry
from gnrl.plot.animation.renderer import Renderer
from gnrl.plot.animation.static_geometry import Terrain, get_markers
from gnrl_envs.description import robot_from_mujoco

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

GEOMLESS_ARM_XML = """
<mujoco><worldbody><body pos="0 0 1">
  <joint axis="0 1 0"/><inertial pos=".2 0 0" mass="1" diaginertia="1 1 1"/>
  <body pos=".4 .1 0"><joint/><inertial pos="0 .1 .1" mass="1" diaginertia="1 1 1"/>
    <site pos="0 .2 .2"/>
  </body>
</body></worldbody></mujoco>
"""
TERRAIN_XML = """
<mujoco><asset>
  <mesh name="wedge" vertex="0 0 0  .2 0 0  0 .2 0  0 0 .2"/>
  <hfield name="hill" nrow="2" ncol="3" size="2 1 .5 .1" elevation="0 1 0  0 .2 .4"/>
</asset><worldbody>
  <geom type="hfield" hfield="hill"/>
  <geom type="plane" size="0 0 1" pos="1 0 0" zaxis="-1 0 0"/>
  <geom type="box" size="300 300 1" pos="0 0 -2"/>
  <geom type="cylinder" size=".1 .3" pos="-.5 0 .3"/>
  <body name="drone" pos="0 0 1"><freejoint/><geom type="mesh" mesh="wedge"/><site name="rotor"/></body>
</worldbody><actuator><motor site="rotor" gear="0 0 1 0 0 0" ctrlrange="0 1"/></actuator></mujoco>
"""


def load_xml(xml):
    model = mujoco.MjModel.from_xml_string(xml)
    return model, robot_from_mujoco(model, "robot")


def make_motion(robot, qpos):
    qpos = torch.tensor(np.atleast_2d(qpos))
    return State(qpos, torch.zeros(len(qpos), robot.topology.nv))


def is_in_view(renderer, points):
    pixels = renderer.camera.to_pixels(points, 0)
    return ((pixels > 0) & (pixels < [WIDTH, HEIGHT])).all()


def test_bones_connect_joints_of_robot_without_geoms():
    model, robot = load_xml(GEOMLESS_ARM_XML)
    data = mujoco.MjData(model)
    data.qpos = 0.7, -1.1
    mujoco.mj_forward(model, data)
    bones = RobotGeometry.from_motion(robot, make_motion(robot, data.qpos)).solids
    centers = bones.poses[0, ..., 3]
    half_axes = bones.poses[0, ..., 2] * bones.sizes[:, 1:2]
    assert_allclose(centers - half_axes, data.xanchor, atol=1e-12)
    assert_allclose(centers + half_axes, [data.xanchor[1], data.site_xpos[0]], atol=1e-12)


def test_default_log_robot_fills_image():
    robot = build_hinge_chain("log", ["a", "b"])
    renderer = Renderer(robot, {"true": make_motion(robot, [[0.0, 0.0], [0.5, 0.5]])}, {})
    assert np.ptp(renderer.outlines["true"][0, ..., 1]) * renderer.camera.scale > 100
    renderer.render_frame(1, "")


@pytest.mark.parametrize(
    ("direction", "view"), [([1, 0, 0], "side"), ([1, 1, 0], "top"), ([1, 1, 1], "oblique")]
)
def test_meshes_terrain_and_infinite_planes_render_in_every_view(direction, view, tmp_path):
    model, robot = load_xml(TERRAIN_XML)
    qpos = model.qpos0 + np.outer([0, 0.1, 50], [*direction, 0, 0, 0, 0])
    motion = make_motion(robot, qpos)
    assert Renderer(robot, {"true": motion}, {}).camera.view == view
    motions = {"true": motion, "predicted": motion.map(lambda values: values * torch.nan)}
    plot.animate(robot, motions, 0.1, {"$x^$": [0, 0, 1e7]}, path=tmp_path / "yard.gif")
    assert "thrusters" in [text.get_text() for text in plot.robot_graph(robot).legends[0].texts]


def test_terrain_height_matches_mujoco():
    model, robot = load_xml(TERRAIN_XML)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    for x, y in [(-1.0, 0.999), (0.0, 0.5), (1.5, -0.999)]:
        ray_length = mujoco.mj_rayHfield(model, data, 0, np.array([x, y, 5.0]), np.array([0, 0, -1.0]))
        assert Terrain.from_robot(robot).get_height(np.array([[x, y]])) == pytest.approx(
            5 - ray_length, abs=1e-3
        )


def test_task_params_move_obstacles():
    env = gnrl_envs.make("manipulator-insert_peg", seed=0)
    for seed in (1, 2):
        env.reset(seed=seed)
        renderer = Renderer(env.robot, {"true": make_motion(env.robot, env.data.qpos)}, env.get_task_params())
        centers = (renderer.obstacle_outlines.min(1) + renderer.obstacle_outlines.max(1)) / 2
        slot = env.data.geom("slot_0").xpos[::2]
        assert np.linalg.norm(centers - slot, axis=1).min() < 1e-6
        assert is_in_view(renderer, slot)


def test_only_point_params_become_markers():
    params = {
        "target": [1, 2, 3],
        "target_radius": [0.5],
        "target_rotation": np.eye(3),
        "waypoints": np.ones((2, 3)),
        "speed": 2.0,
        "robot_gravity": [0, 0, -9.81],
        "robot_axis": np.ones((4, 3)),
    }
    actual = [(marker.name, marker.radius) for marker in get_markers(params)]
    assert actual == [("target", 0.5), ("waypoints", 0), ("waypoints", 0)]


def test_tendon_connects_ball_and_cup():
    env = gnrl_envs.make("ball_in_cup-catch", seed=0)
    env.reset()
    motion = make_motion(env.robot, env.data.qpos)
    ends = np.array([env.data.site(name).xpos for name in ("ball", "cup")])
    assert_allclose(RobotGeometry.from_motion(env.robot, motion).segments[0, 0], ends, atol=1e-12)
    renderer = Renderer(env.robot, {"true": motion}, {})
    assert is_in_view(renderer, renderer.outlines["true"][0])


def test_camera_ignores_distant_object_and_skips_visual_meshes(get_initial_state):
    robot, motion, params = get_initial_state("dog-fetch")
    renderer = Renderer(robot, {"true": motion}, params)
    assert renderer.camera.scale > 150
    assert list(renderer.object_positions) == ["ball"]
    assert renderer.outlines["true"].shape[1] < len(robot.topology.geom_body) / 2
    renderer.render_frame(0, "")
