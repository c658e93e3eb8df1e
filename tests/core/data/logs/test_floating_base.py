"""Logs of a floating base in each convention, against MuJoCo's state."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gnrl
import gnrl_envs


@pytest.fixture
def import_flight(tmp_path, flight):
    """A function that writes `flight` in `order` and `frame`, and imports it."""

    def write_and_import(order, frame, **overrides):
        quaternions = flight.qpos[:, 3:7] * np.where(np.arange(81) % 3, -1, 1)[:, None]
        orientations = Rotation.from_quat(quaternions, scalar_first=True)
        linear = flight.qvel[:, :3]
        angular = flight.qvel[:, 3:6]
        arrays = {
            "time": flight.time,
            "positions": flight.qpos[:, :6:-1],
            "velocities": flight.qvel[:, :5:-1],
            "controls": flight.controls[:, ::-1],
            "base_position": flight.qpos[:, :3],
            "base_quaternion": np.roll(quaternions, -1 if order == "xyzw" else 0, 1),
            "base_linear_velocity": orientations.inv().apply(linear) if frame == "body" else linear,
            "base_angular_velocity": orientations.apply(angular) if frame == "world" else angular,
        }
        np.savez(tmp_path / "log.npz", joint_names=["knee", "hip"], **arrays)
        options = {name: name for name in arrays} | {"robot": flight.robot}
        return gnrl.import_logs(tmp_path / "log.npz", **options | overrides).episodes

    return write_and_import


@pytest.mark.parametrize("order", ["xyzw", "wxyz"])
@pytest.mark.parametrize("frame", ["world", "body", "mixed"])
def test_convention_is_found_and_a_wrong_one_is_rejected(order, frame, import_flight, assert_matches_flight):
    assert_matches_flight(import_flight(order, frame))
    assert_matches_flight(import_flight(order, frame, quaternion_order=order, base_velocity_frame=frame))
    with pytest.raises(ValueError, match=f"With {order} and {frame} they differ"):
        import_flight(order, frame, quaternion_order="wxyz" if order == "xyzw" else "xyzw")
    with pytest.raises(ValueError, match=f"With {order} and {frame} they differ"):
        import_flight(order, frame, base_velocity_frame="body" if frame == "world" else "world")


def test_missing_velocities_are_estimated_if_the_order_is_given(import_flight, assert_matches_flight):
    omitted = {"base_linear_velocity": (), "base_angular_velocity": ()}
    episodes = import_flight("xyzw", "world", quaternion_order="xyzw", **omitted)
    # One-sided differences at the ends are off by half a step of acceleration.
    assert_matches_flight(episodes, velocity_atol=0.1)
    with pytest.raises(ValueError, match="determine the quaternion order"):
        import_flight("xyzw", "world", **omitted)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"scale": {"base_angular_velocity": 57.3}}, "with any quaternion order and frame"),
        ({"scale": {"base_quaternion": 2}}, "has the norm 2"),
        ({"base_position": "base_position[:2]"}, "base_position needs 3 columns"),
        ({"base_quaternion": ()}, "has a free joint"),
        ({"robot": None}, "has no free joint"),
    ],
)
def test_invalid_base_columns_are_rejected(overrides, message, import_flight):
    with pytest.raises(ValueError, match=message):
        import_flight("wxyz", "mixed", **overrides)


def test_robot_without_joints_needs_only_its_base(tmp_path, import_flight, flight):
    (tmp_path / "ball.xml").write_text(
        '<mujoco><worldbody><body><freejoint/><geom size="0.1"/></body></worldbody></mujoco>'
    )
    robot = gnrl_envs.load_robot(tmp_path / "ball.xml")
    episodes = import_flight("xyzw", "body", robot=robot, positions=(), velocities=(), controls=())
    np.testing.assert_allclose(episodes.qpos[:41], flight.qpos[:41, :7], atol=1e-8)
    np.testing.assert_allclose(episodes.qvel[:41], flight.qvel[:41, :6], atol=1e-8)
