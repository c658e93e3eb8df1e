"""`RobotFileEnv`: timing, added motors, scene completion and initial states."""

import mujoco
import numpy as np
import pytest
from dm_control.rl.control import PhysicsError
from gymnasium.utils.env_checker import check_env

import gnrl
from gnrl_agents import MPC
from gnrl_envs import collect, load_robot, make

ROD = '<geom type="capsule" size="0.02" fromto="0 0 0 {}"/>'
PENDULUM = f'<body><joint name="hinge" axis="0 1 0" {{}}/>{ROD.format("0.3 0 0")}</body>'
MOTOR = '<actuator><motor joint="hinge" ctrlrange="-1 1"/></actuator>'


def make_limit(effort, velocity=1000):
    return f'<limit lower="-10" upper="10" effort="{effort}" velocity="{velocity}"/>'


def iterate_initial_states(env, count=20):
    for _ in range(count):
        env.reset()
        mujoco.mj_forward(env.model, env.data)
        yield env.data


def measure_max_speed(env, steps=600):
    data = collect(env, steps, repeat=2, seed=0)
    assert not data.dropped
    return np.abs(data.qvel).max()


def test_step_matches_mujoco_and_env_passes_the_checker(arm_path):
    env = make(arm_path, seed=0, episode_seconds=0.1)
    env.reset()
    model = mujoco.MjModel.from_xml_path(str(arm_path))
    data = mujoco.MjData(model)
    data.qpos = env.data.qpos
    data.ctrl = 0.5
    mujoco.mj_step(model, data, 50)
    assert [env.step([0.5] * 3)[3] for _ in range(5)] == [False] * 4 + [True]
    assert np.array_equal(env.data.qpos, data.qpos)
    with pytest.warns(UserWarning, match="infinity"):
        check_env(env, skip_render_check=True)


@pytest.mark.parametrize(
    ("timestep", "step_seconds", "expected"), [(0.003, None, 0.021), (0.05, None, 0.05), (0.003, 0.01, 0.01)]
)
def test_control_step_is_a_logged_multiple_of_the_timestep(
    timestep, step_seconds, expected, write_mjcf, caplog
):
    env = make(
        write_mjcf(PENDULUM.format(""), f'<option timestep="{timestep}"/>{MOTOR}'), step_seconds=step_seconds
    )
    env.reset()
    env.step([0])
    assert env.data.time == pytest.approx(expected) == env.step_seconds
    assert f"A control step is {1000 * expected:g} ms" in caplog.text


@pytest.mark.parametrize("options", [{"step_seconds": 0}, {"step_seconds": 1e3}, {"episode_seconds": np.nan}])
def test_invalid_durations_raise(options, arm_path):
    with pytest.raises(ValueError, match=r"seconds|physics steps"):
        make(arm_path, **options)


def test_urdf_motors_have_the_declared_effort(write_urdf):
    mimic = f'{make_limit(5)}<mimic joint="joint3"/>'
    env = make(write_urdf(make_limit(0), make_limit(2), make_limit(1000), mimic, make_limit(0.001)))
    assert env.robot.topology.actuators == ("joint2", "joint3", "joint5")
    assert env.robot.control_range.tolist() == [[-2, 2], [-1000, 1000], [-0.001, 0.001]]


@pytest.mark.parametrize("joint", ["", make_limit(0), make_limit(-1)])
def test_a_missing_or_placeholder_effort_is_sized_to_hold_gravity(joint, write_urdf):
    shoulder_effort, elbow_effort = make(write_urdf(joint, joint)).robot.control_range[:, 1].tolist()
    # The lower bounds are the gravity torques of the links that each joint carries: two, and one.
    assert 9.81 * (0.1 + 0.3) < shoulder_effort < 20
    assert 9.81 * 0.1 < elbow_effort < 5


def test_declared_damping_is_kept_and_collect_limits_speed(write_urdf):
    dynamics = ['<dynamics damping="0.02"/>', '<dynamics damping="0"/>', ""]
    env = make(write_urdf(*(make_limit(5000) + element for element in dynamics)), seed=0)
    assert env.robot.damping.tolist() == [0.02, 0, 0]
    assert "If it is a placeholder" in " ".join(env.notes)
    # No damping is added, so only the scale of the actions limits this chain. It reaches 49 rad/s.
    assert measure_max_speed(env) < 60


def test_an_added_mjcf_motor_has_the_joints_force_range(write_mjcf):
    env = make(write_mjcf(PENDULUM.format('actuatorfrcrange="-7 9"')))
    assert env.robot.control_range.tolist() == [[-7, 9]]


def test_declared_armature_is_kept(write_mjcf):
    wrist = '<body><joint name="hinge" range="-6 6" armature="1e-5"/><geom size="0.03"/></body>'
    servo = '<actuator><position joint="hinge" kp="500" kv="25" forcerange="-28 28"/></actuator>'
    assert make(write_mjcf(wrist, servo)).model.dof_armature.tolist() == [1e-5]


def test_a_floating_urdf_keeps_its_base_and_lands_on_the_floor(write_urdf):
    path = write_urdf(make_limit(1000), make_limit(1000))
    assert make(path).robot.mass.sum() == 2
    env = make(path, floating_base=True, floor=True)
    assert env.robot.mass.sum() == 3
    assert all(data.contact.dist.min(initial=0) > -1e-3 for data in iterate_initial_states(env))
    assert collect(env, 300).qpos[:, 2].min() > -0.05


def test_a_floating_base_keeps_the_keyframe(write_mjcf):
    world = f'<body name="base" pos="0 0 1"><geom size="0.1"/>{PENDULUM.format("")}</body>'
    env = make(write_mjcf(world, f'{MOTOR}<keyframe><key qpos="2"/></keyframe>'), floating_base=True)
    assert env.reset()[0]["qpos"] == pytest.approx([0, 0, 1, 1, 0, 0, 0, 2], abs=0.31)
    with pytest.raises(ValueError, match="needs one base"):
        make(write_mjcf(PENDULUM.format(""), MOTOR), floating_base=True)


def test_urdf_base_does_not_collide_with_its_first_link(write_urdf):
    box = '<collision><geometry><box size="0.3 0.3 0.3"/></geometry></collision>'
    assert all(data.ncon == 0 for data in iterate_initial_states(make(write_urdf("", shapes=box, base=box))))


def test_floor_with_disabled_contact_is_made_collidable(write_mjcf):
    world = f"""<geom type="plane" size="1 1 1" contype="0" conaffinity="0"/>
        <body pos="0 0 0.5"><freejoint/><geom size="0.1"/>{PENDULUM.format("")}</body>"""
    assert collect(make(write_mjcf(world, MOTOR)), 200).qpos[:, 2].min() > 0


def test_initial_states_are_within_limits_when_qpos0_is_not(write_mjcf):
    angles = [
        data.qpos[0]
        for data in iterate_initial_states(make(write_mjcf(PENDULUM.format('range="1 3"'), MOTOR), seed=0))
    ]
    assert 1 <= min(angles) < max(angles) < 1.5


def test_initial_states_vary_and_satisfy_constraints(write_mjcf):
    world = f"""<geom type="box" size="0.05 0.1 0.05" pos="-0.085 0 0.25"/>
        <body><joint name="hinge" axis="0 1 0"/>{ROD.format("0 0 0.3")}
        <body pos="0 0 0.3"><joint axis="0 1 0"/>{ROD.format("0.2 0 0")}
        <body name="last" pos="0.2 0 0"><joint axis="0 1 0"/>{ROD.format("0 0 -0.3")}</body></body></body>"""
    env = make(
        write_mjcf(world, f'<equality><connect body1="last" anchor="0 0 -0.3"/></equality>{MOTOR}'), seed=0
    )
    angles = []
    for data in iterate_initial_states(env, 40):
        assert np.abs(data.efc_pos).max() < 1e-3
        angles.append(data.qpos[0])
    assert min(angles) > -0.06
    assert max(angles) > 0.1


def test_a_servo_with_state_starts_at_rest(write_mjcf):
    servo = '<option gravity="0 0 0"/><actuator><position joint="hinge" kp="50" timeconst="0.1"/></actuator>'
    env = make(write_mjcf(PENDULUM.format('range="1 3"'), servo))
    assert all(abs(data.qacc[0]) < 1e-6 for data in iterate_initial_states(env, 3))


def test_collect_limits_speed_for_strong_motors_and_stiff_servos(write_mjcf):
    strong = make(write_mjcf(PENDULUM.format('damping="0.2"'), MOTOR.replace("-1 1", "-40 40")), seed=0)
    assert 5 < measure_max_speed(strong) < 30
    assert strong.robot.control_range.tolist() == [[-40, 40]]
    wrist = '<body><joint name="hinge" range="-6 6"/><geom size="0.03"/></body>'
    servo = """<option integrator="implicitfast"/>
        <actuator><position joint="hinge" kp="500" kv="25" forcerange="-28 28"/></actuator>"""
    env = make(write_mjcf(wrist, servo), seed=0)
    assert measure_max_speed(env) < 10
    env.reset()
    assert max(abs(env.step([1])[0]["qvel"][0]) for _ in range(5)) < 100, "even at its force limit"


def test_divergence_raises(write_mjcf):
    env = make(write_mjcf(PENDULUM.format('stiffness="1e8" springref="1"'), MOTOR))
    env.reset()
    with pytest.raises(PhysicsError, match="diverged"):
        env.step([0])
    with pytest.raises(ValueError, match="diverged"):
        collect(env, 100)


def test_missing_reward_allows_training_but_not_planning(arm_path):
    env = make(arm_path, seed=0)
    model = gnrl.train(collect(env, 200), updates=2, validations=1)
    with pytest.raises(ValueError, match="--reward FILE"):
        MPC(model, env.robot, env.task).predict(env.reset()[0])


def test_sensor_history_does_not_affect_collection(write_mjcf):
    sensor = '<sensor><jointpos joint="hinge" delay="0.01" nsample="6"/></sensor>'
    plain, sensed = (
        collect(make(write_mjcf(PENDULUM.format(""), MOTOR + extra_xml)), 20, seed=0)
        for extra_xml in ("", sensor)
    )
    assert np.array_equal(plain.qpos, sensed.qpos)


def test_description_reflects_margin_override_and_disabled_passive_forces(write_mjcf):
    ball = '<body pos="0 0 0.2" gravcomp="1"><joint type="slide"/><geom size="0.1" margin="0.01"/></body>'
    options = '<option o_margin="0.05"><flag override="enable" spring="disable" damper="disable"/></option>'
    path = write_mjcf(f'<geom type="plane" size="1 1 1"/>{ball}', options)
    robot = load_robot(path)
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 500)
    assert robot.lift == 0 and robot.geom_margin.sum() == pytest.approx(data.qpos[0] + 0.1, abs=1e-3)


@pytest.mark.parametrize(
    ("world", "extra_xml", "message"),
    [
        ('<geom name="belt" size="1" surfacevel="1 0 0 0 0 0"/>', "", "'belt'.*moving surfaces"),
        ('<geom name="tape" size="1" adhesion="5"/>', "", "'tape'.*adhesion"),
        ("", '<contact><pair geom1="a" geom2="b" adhesion="5"/></contact>', "adhesion"),
        ("", '<option wind="1 0 0" density="1"/>', "wind"),
        (
            '<body name="idle" pos="0 0 5" sleep="init"><freejoint/><geom size="0.1"/></body>',
            '<option><flag sleep="enable"/></option>',
            "'idle'.*awake",
        ),
        (
            '<site name="peg" pos="1 0 1"/><site name="bend" pos="1 0 2"/>',
            '<tendon><spatial name="rope" stiffness="1"><site site="peg"/><site site="bend" capstan="0.5"/>'
            '<site site="tip"/></spatial></tendon>',
            "'rope'.*capstan",
        ),
    ],
)
def test_unsupported_forces_raise(world, extra_xml, message, write_mjcf):
    ball = '<body pos="0 0 2"><joint type="slide"/><geom name="a" size="0.1"/><site name="tip"/></body>'
    with pytest.raises(ValueError, match=message):
        load_robot(write_mjcf(f'<geom name="b" size="0.1"/>{ball}{world}', extra_xml))
