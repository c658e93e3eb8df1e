"""ROS bags that rosbags writes, against MuJoCo's state."""

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

import gnrl
from gnrl.data.logs import topics
from gnrl.data.logs.message_layout import MessageLayout, decode_numbers

OPTIONS = {
    "positions": "/joint_states:position",
    "velocities": "/joint_states:velocity",
    "controls": "/commands:data",
    "base_position": "/odom:pose.pose.position",
    "base_quaternion": "/imu:orientation",
    "base_linear_velocity": "/odom:twist.twist.linear",
    "base_angular_velocity": "/imu:angular_velocity",
}
RECORDER_START = 1_700_000_000 * 10**9
ROBOT_START = 12 * 10**9


def generate_messages(store, flight, is_ros1):
    """Yield the topic, receive time and message of each sample. Stamps are on the robot's own clock."""

    def make(name, *fields):
        return store.types[name.replace("/", "/msg/")](*fields)

    linear = Rotation.from_quat(flight.qpos[:, 3:7], scalar_first=True).inv().apply(flight.qvel[:, :3])
    for row, (qpos, qvel) in enumerate(zip(flight.qpos, flight.qvel, strict=True)):
        elapsed = round(1e9 * flight.time[row])
        stamp = make("builtin_interfaces/Time", *divmod(ROBOT_START + elapsed, 10**9))
        header = make("std_msgs/Header", *[row][:is_ros1], stamp, "base" * (row % 2))
        order = np.roll(np.arange(3), row)
        names = np.array(["hip", "knee", "caster"])[order].tolist()
        joints = (np.append(qpos[7:], 9)[order], np.append(qvel[6:], 0)[order], np.empty(0))
        orientation = make("geometry_msgs/Quaternion", *np.roll(qpos[3:7], -1))
        angular = make("geometry_msgs/Vector3", *qvel[3:6])
        pose = make("geometry_msgs/Pose", make("geometry_msgs/Point", *qpos[:3]), orientation)
        twist = make("geometry_msgs/Twist", make("geometry_msgs/Vector3", *linear[row]), angular)
        odometry = (
            make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
            make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        )
        imu = (orientation, np.zeros(9), angular, np.zeros(9), angular, np.zeros(9))
        command = (make("std_msgs/MultiArrayLayout", [], 0), flight.controls[row])
        receive_time = RECORDER_START + elapsed
        yield "/joint_states", receive_time, make("sensor_msgs/JointState", header, names, *joints)
        yield "/commands", receive_time, make("std_msgs/Float64MultiArray", *command)
        yield "/odom", receive_time + 1000, make("nav_msgs/Odometry", header, "base", *odometry)
        yield "/imu", receive_time + 2000, make("sensor_msgs/Imu", header, *imu)


@pytest.fixture(scope="module", params=["bag", "db3", "mcap"])
def bag_paths(request, tmp_path_factory, flight):
    """The bag and its storage file."""
    is_ros1 = request.param == "bag"
    path = tmp_path_factory.mktemp("bags") / ("log.bag" if is_ros1 else "log")
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    plugin = rosbag2.StoragePlugin.MCAP if request.param == "mcap" else rosbag2.StoragePlugin.SQLITE3
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    connections = {}
    with (
        rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer
    ):
        for topic, receive_time, message in generate_messages(store, flight, is_ros1):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connections[topic], receive_time, serialize(message, message.__msgtype__))
    return path, path if is_ros1 else next(path.glob(f"*.{request.param}"))


def test_bag_matches_the_simulation(monkeypatch, bag_paths, flight, assert_matches_flight):
    monkeypatch.setattr(topics, "CHUNK_BYTES", 4000)
    for path in set(bag_paths):
        result = gnrl.import_logs(path, robot=flight.robot, **OPTIONS)
        assert_matches_flight(result.episodes)
        assert "Ignored /joint_states:position[caster]" in result.notes[0]


def test_missing_topic_and_field_list_the_available_ones(bag_paths):
    with pytest.raises(ValueError, match=r"no topic '/joints'.*'/joint_states'"):
        gnrl.import_logs(bag_paths[0], positions="/joints:position")
    with pytest.raises(ValueError, match=r"numbers in the field 'effort'.*'position', 'velocity'\."):
        gnrl.import_logs(bag_paths[0], positions="/joint_states:effort")


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.9])
def test_truncated_bag_is_rejected(kept_fraction, bag_paths, tmp_path, flight):
    data = bag_paths[1].read_bytes()
    path = tmp_path / bag_paths[1].name
    path.write_bytes(data[: int(kept_fraction * len(data))])
    with pytest.raises(ValueError, match="is truncated, corrupt or not a ROS bag"):
        gnrl.import_logs(path, robot=flight.robot, **OPTIONS)


@pytest.mark.parametrize("little_endian", [True, False])
def test_layout_of_a_custom_type_matches_rosbags(little_endian):
    store = get_typestore(Stores.EMPTY)
    store.register(
        get_types_from_msg("uint8 mode\nfloat64[] unused\nfloat32 q\nint64 ticks", "lab/msg/Motor")
    )
    store.register(get_types_from_msg("string label\nlab/Motor[3] motors", "lab/msg/State"))
    motors = [store.types["lab/msg/Motor"](1, np.zeros(index), index / 4, -index) for index in range(3)]
    message = store.types["lab/msg/State"]("ab", motors)
    data = bytes(store.serialize_cdr(message, "lab/msg/State", little_endian=little_endian))
    layout = MessageLayout(data, "lab/msg/State", store.fielddefs, is_cdr=True)
    for field in ("q", "ticks"):
        values = decode_numbers(np.frombuffer(data, np.uint8)[None], layout.find_field(f"motors.{field}")[0])
        assert values[0].tolist() == [getattr(motor, field) for motor in motors]
    with pytest.raises(ValueError, match="shorter than its definition"):
        MessageLayout(data[:-4], "lab/msg/State", store.fielddefs, is_cdr=True)
