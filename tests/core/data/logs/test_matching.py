import numpy as np
import pytest
from numpy.testing import assert_allclose

import gnrl_envs

ARM = """<mujoco>
  <default><geom size="0.05" pos="0.1 0 0" contype="0"/></default>
  <worldbody><body><joint name="{0}"/><geom/>
    <body pos="0.2 0 0"><joint name="{1}"/><geom/>
      <body pos="0.2 0 0"><joint name="{2}" type="{last_type}"/><geom/></body>
    </body>
  </body></worldbody>
  {elements}
</mujoco>"""
JOINTS = ("wrist_joint", "wrist_roll_joint", "elbow_joint")
MOTORS = "<actuator>{}</actuator>".format(
    "".join(f'<motor name="m{i}" joint="{name}" ctrlrange="-1 1"/>' for i, name in enumerate(JOINTS))
)
TIME = 0.01 * np.arange(30)[:, None]
VELOCITIES = np.tile([0.5, -1.0, 2.0], (30, 1))
POSITIONS = np.array([0.1, 0.2, 0.3]) + VELOCITIES * TIME
CONTROLS = np.tile([0.2, -0.4, 0.6], (30, 1))


@pytest.fixture
def load_arm(tmp_path):
    def load_robot(elements="", joints=JOINTS, last_type="hinge"):
        (tmp_path / "arm.xml").write_text(ARM.format(*joints, elements=elements, last_type=last_type))
        return gnrl_envs.load_robot(tmp_path / "arm.xml")

    return load_robot


@pytest.fixture
def import_columns(import_log, format_csv):
    """A function that imports dictionaries of column name to values, and returns the episodes."""

    def import_episodes(robot, positions, velocities=None, controls=None, unit_row="", **options):
        groups = {"positions": positions, "velocities": velocities or {}, "controls": controls or {}}
        columns = {"time": TIME} | positions | groups["velocities"] | groups["controls"]
        text = format_csv(np.column_stack(list(columns.values())), f"{','.join(columns)}\n{unit_row}")
        names = {role: list(group) for role, group in groups.items()}
        return import_log(text, robot=robot, **names, **options).episodes

    return import_episodes


def name_columns(names, values, order=(0, 1, 2)):
    return {name: values[:, index] for name, index in zip(names.split(), order, strict=True)}


def assert_first_step(episodes, qpos=POSITIONS[0], qvel=VELOCITIES[0], controls=CONTROLS[0]):
    assert_allclose(episodes.qpos[0], qpos)
    assert_allclose(episodes.qvel[0], qvel)
    assert_allclose(episodes.actions[0] * episodes.robot.control_range[:, 1].numpy(), controls)


@pytest.mark.parametrize(
    ("velocities", "controls"),
    [
        (
            name_columns("WristRollVel ElbowVel WristVel", VELOCITIES, (1, 2, 0)),
            name_columns("wrist_tau elbow_tau wrist_roll_tau", CONTROLS, (0, 2, 1)),
        ),
        (name_columns("v1 v2 v3", VELOCITIES, (2, 0, 1)), name_columns("m2 m1 m0", CONTROLS, (2, 1, 0))),
        (None, name_columns("u1 u2 u3", CONTROLS)),
    ],
)
def test_columns_are_matched_by_name(load_arm, import_columns, velocities, controls):
    positions = name_columns("/js/elbow_joint/pos /js/wrist_joint/pos wrist_roll.pos", POSITIONS, (2, 0, 1))
    assert_first_step(import_columns(load_arm(MOTORS), positions, velocities, controls))


def test_added_motors_are_matched_by_name_in_later_logs(load_arm, import_columns):
    positions = name_columns("q1 q2 q3", POSITIONS)
    controls = name_columns("elbow_tau wrist_tau wrist_roll_tau", CONTROLS, (2, 0, 1))
    robot = import_columns(load_arm(), positions, controls=controls).robot
    assert robot.gear.argmax(1).tolist() == [2, 0, 1]
    episodes = import_columns(robot, positions, controls=dict(reversed(controls.items())))
    assert_first_step(episodes, controls=CONTROLS[0, [2, 0, 1]])


@pytest.mark.parametrize(
    ("names", "order"), [("joint0 joint1 joint2", (0, 1, 2)), ("joint_3 joint_1 joint_2", (2, 0, 1))]
)
def test_numbered_joints_match_by_name_only_if_all_numbers_agree(load_arm, import_columns, names, order):
    robot = load_arm(joints=("joint1", "joint2", "joint3"))
    assert_first_step(import_columns(robot, name_columns(names, POSITIONS, order)), controls=[])


def test_partial_names_that_contradict_order_raise(load_arm, import_columns):
    with pytest.raises(ValueError, match=r"'elbow' is named after 'elbow_joint'.*in this order"):
        import_columns(load_arm(), name_columns("elbow a b", POSITIONS))


@pytest.mark.parametrize(
    ("multiplier", "names", "driven"),
    [(2, "a b", ()), (-1, "wrist_roll elbow", ()), (-1, "a b", JOINTS[1:])],
)
def test_mimic_joint_is_computed_from_its_leader(load_arm, import_columns, multiplier, names, driven):
    constraint = f'<joint joint1="{JOINTS[0]}" joint2="{JOINTS[2]}" polycoef="0.05 {multiplier}"/>'
    robot = load_arm(f"<equality>{constraint}</equality>")
    positions = name_columns(names, POSITIONS, (1, 2))
    controls = name_columns("u1 u2", CONTROLS, (1, 2))
    episodes = import_columns(robot, positions, controls=controls, driven=driven)
    assert_first_step(episodes, [0.05 + multiplier * 0.3, 0.2, 0.3], [multiplier * 2, -1, 2], CONTROLS[0, 1:])
    assert episodes.robot.gear.argmax(1).tolist() == [1, 2]
    if driven:
        with pytest.raises(ValueError, match="To omit mimic joints"):
            import_columns(robot, positions)


def test_degrees_converts_only_servo_targets_of_hinges(load_arm, import_columns):
    robot = load_arm(
        f"""<actuator><position joint="{JOINTS[0]}" kp="7" kv="1" ctrlrange="-2 2"/>
        <motor joint="{JOINTS[1]}" ctrlrange="-2 2"/>
        <position joint="{JOINTS[2]}" kp="7" ctrlrange="-2 2"/></actuator>""",
        last_type="slide",
    )
    positions = name_columns("q1 q2 q3", POSITIONS * [180 / np.pi, 180 / np.pi, 1])
    controls = name_columns("u1 u2 u3", CONTROLS * [180 / np.pi, 1, 1])
    assert_first_step(import_columns(robot, positions, controls=controls, degrees=True))


@pytest.mark.parametrize("degrees", [False, True])
@pytest.mark.parametrize(
    ("position_names", "velocity_names", "unit_row"),
    [
        ("q1 q2 q3", "v1 v2 v3", "s,°,(rad),mm,RPM,deg/s,[m/s]"),
        ("q1_deg q2[rad] q3(mm)", "v1_rpm v2_deg_s v3", ""),
    ],
)
def test_declared_units_are_converted(
    load_arm, import_columns, position_names, velocity_names, unit_row, degrees
):
    positions = name_columns(position_names, POSITIONS * [180 / np.pi, 1, 1000])
    velocities = name_columns(velocity_names, VELOCITIES * [30 / np.pi, 180 / np.pi, 1])
    robot = load_arm(last_type="slide")
    episodes = import_columns(robot, positions, velocities, unit_row=unit_row, degrees=degrees)
    assert_first_step(episodes, controls=[])
