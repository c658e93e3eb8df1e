"""Force limits, margins and flags that change the dynamics, against MuJoCo."""

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from gnrl.models.force.stiffness import ServoImpulses, StiffnessCache, SubstepTiming
from gnrl.robot import RigidBodies
from gnrl.robot.contacts import capsules, find_nearest_contacts
from gnrl.robot.forces import AppliedForces, integrate_activations
from gnrl.robot.rigid import solve_mass_matrix
from gnrl_envs.description import robot_from_mujoco
from gnrl_envs.description.geoms import MAX_CONTACT_PAIRS

ARM = """
<mujoco><compiler angle="radian"/>
<option timestep=".01" integrator="{integrator}"><flag contact="disable" {flags}/></option>
<default><geom size=".05" pos=".1 0 .02"/><general ctrlrange="-4 4"/></default>
<worldbody><site name="hook" pos=".1 .3 1"/>
  <body pos="0 0 .5" euler=".1 .2 .3" gravcomp=".8">
    <joint name="shoulder" axis="0 1 0" actuatorfrcrange="-3 2" actuatorgravcomp="{gravcomp}"/><geom/>
    <body pos=".3 0 0" gravcomp="1"><joint name="elbow" axis="1 1 0" actuatorfrcrange="-1 1.5"/><geom/>
      <body pos="0 .2 0"><geom/><site name="tip" pos=".2 0 0" euler=".4 0 1"/></body>
      <body pos=".2 0 0"><joint name="wrist" type="ball"/><geom/></body></body></body>
</worldbody>
<tendon>
  <fixed name="sum" stiffness="{stiffness}">
    <joint joint="shoulder" coef=".5"/><joint joint="elbow" coef="-2"/></fixed>
  <spatial name="cord"><site site="hook"/><site site="tip"/></spatial>
</tendon>
<actuator>{actuators}</actuator></mujoco>
"""
ACTUATORS = {
    "site": '<motor site="tip" gear="3 0 9 0 .2 -.3"/><motor joint="elbow"/>',
    "spatial tendon": '<position tendon="cord" kp="9" kv="1"/>',
    "fixed tendon": '<motor tendon="sum"/>',
    "shared joint": '<motor joint="shoulder"/><position joint="shoulder" kv=".3" forcerange="-2 4"/>',
    "single actuator": '<motor joint="shoulder" gear="-2"/>',
    "ball servos": '<position joint="wrist" gear="0 1 1" kp="2"/><position joint="wrist" gear="1 0 0"/>'
    '<general joint="wrist" gear="0 0 1" gainprm="2" biastype="affine" biasprm="0 -1 0"/>',
    "stateful ball servos": '<intvelocity joint="wrist" gear="0 0 1" actrange="-9 9"/>'
    '<position joint="wrist" gear="1 0 0" timeconst=".1"/>',
    "actearly": '<general joint="wrist" dyntype="filter" dynprm=".03" actearly="true"/>'
    '<general joint="wrist" gear="0 1 0" dyntype="filterexact" dynprm=".02" actearly="true"/>'
    '<general joint="wrist" gear="0 0 1" dyntype="integrator" actearly="true" actrange="-1 1"/>'
    '<general joint="wrist" dyntype="integrator" actrange="-1 1" forcerange="1 2"/>',
}


def build_arm(actuators, flags="", gravcomp="false", integrator="Euler", stiffness=2):
    return mujoco.MjModel.from_xml_string(ARM.format(**locals()))


def sample_states(model):
    rng = np.random.default_rng(0)
    for _ in range(8):
        data = mujoco.MjData(model)
        mujoco.mj_integratePos(model, data.qpos, 1.5 * rng.normal(size=model.nv), 1)
        data.qvel = rng.normal(size=model.nv)
        data.act = rng.uniform(-4, 4, model.na)
        data.ctrl = rng.uniform(-4, 4, model.nu)
        mujoco.mj_forward(model, data)
        yield (
            data,
            *(torch.tensor(values)[None] for values in (data.qpos, data.qvel, data.act, data.ctrl / 4)),
        )


@pytest.mark.parametrize("actuators", ACTUATORS)
@pytest.mark.parametrize(
    "options",
    [
        {"stiffness": 0},
        {"gravcomp": "true"},
        {"gravcomp": "true", "flags": 'actuation="disable"'},
        {"gravcomp": "true", "flags": 'spring="disable" damper="disable"'},
        {"integrator": "RK4"},
    ],
    ids=str,
)
def test_forces_and_activations_match_mujoco(actuators, options):
    model = build_arm(ACTUATORS[actuators], **options)
    robot = robot_from_mujoco(model, "arm")
    for data, qpos, qvel, act, action in sample_states(model):
        bodies = RigidBodies(robot, qpos)
        force = AppliedForces(robot, bodies, action, act).compute_total(qvel) - bodies.compute_bias_force(
            qvel
        )
        assert_allclose(force[0], data.qfrc_smooth, atol=1e-7)
        if "integrator" not in options:
            mujoco.mj_step(model, data)
            assert_allclose(integrate_activations(robot, act, action, 0.01, qpos)[0], data.act, atol=1e-7)


def test_implicit_servo_impulses_converge_to_mujoco_clamped_force():
    model = build_arm(ACTUATORS["shared joint"] + ACTUATORS["spatial tendon"], gravcomp="true")
    robot = robot_from_mujoco(model, "arm")
    dt = 0.02
    for data, qpos, qvel, act, action in sample_states(model):
        bodies = RigidBodies(robot, qpos)
        servos = AppliedForces(robot, bodies, action, act).servos
        # With a lead of 0 and a lag of 1, the dampers act at the final velocity.
        lead, lag = torch.tensor([0.0, 1.0]).double()
        impulses = ServoImpulses.from_servos(
            servos, StiffnessCache.get_or_build(robot, qpos), qvel, SubstepTiming(dt, lead, lag)
        )
        change = torch.zeros_like(qvel)
        saturation = qvel.new_zeros(())
        for _ in range(20):
            tangent, saturation = impulses.linearize(change, saturation)
            change = solve_mass_matrix(
                bodies.compute_mass_matrix() + tangent.matrix, tangent.impulse[..., None]
            )[..., 0]
        data.qvel += change[0].numpy()
        mujoco.mj_forward(model, data)
        expected = data.qfrc_actuator + data.qfrc_spring - data.qfrc_gravcomp * [1, 0, 0, 0, 0]
        assert_allclose(bodies.compute_mass_matrix()[0] @ change[0] / dt, expected, atol=1e-6)


def test_joint_force_limit_of_single_actuator_becomes_force_range():
    robot = robot_from_mujoco(build_arm(ACTUATORS["single actuator"]), "arm")
    assert robot.joint_force_range.isinf().all()
    assert robot.force_range.tolist() == [[-1, 1.5]]


SLIDER = """
<mujoco><worldbody><body><joint name="lift" type="slide" {joint}/><geom size=".1"/></body></worldbody>
<tendon><fixed name="rope" {tendon}><joint joint="lift" coef="1"/></fixed></tendon></mujoco>
"""


@pytest.mark.parametrize(("element", "tensor"), [("joint", "limits"), ("tendon", "coupling_limits")])
@pytest.mark.parametrize("side", [0, 1])
def test_limits_match_mujoco_rest_position(element, tensor, side):
    attributes = {"joint": "", "tendon": "", element: 'range="-.5 .4" margin=".2"'}
    model = mujoco.MjModel.from_xml_string(SLIDER.format(**attributes))
    model.opt.gravity[2] = 2 * side - 1
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 1000)
    assert getattr(robot_from_mujoco(model, "slider"), tensor)[0, side] == pytest.approx(
        data.qpos[0], abs=1e-3
    )


@pytest.mark.parametrize(("element", "name"), [("joint", "lift"), ("tendon", "rope")])
def test_overlapping_margins_raise_error_with_element_name(element, name):
    attributes = {"joint": "", "tendon": "", element: 'range="-.1 .1" margin=".2"'}
    with pytest.raises(ValueError, match=f"'{name}'.*margin"):
        robot_from_mujoco(mujoco.MjModel.from_xml_string(SLIDER.format(**attributes)), "slider")


@pytest.mark.parametrize("shape", ["plane", "sphere", "box"])
def test_explicit_pair_margin_replaces_geom_margins(shape):
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco><default><geom margin=".01"/></default>
    <worldbody><geom name="base" type="{shape}" size=".1 .1 .1"/>
    <body pos="0 0 .3"><joint type="slide"/><geom name="ball" size=".1"/></body></worldbody>
    <contact><pair geom1="ball" geom2="base" margin=".07"/></contact></mujoco>""")
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 1000)
    robot = robot_from_mujoco(model, "ball")
    contacts = find_nearest_contacts(robot, RigidBodies(robot, torch.tensor(data.qpos)[None]), 1)
    assert contacts.gap.item() == pytest.approx(0, abs=1e-3)


def build_sphere_rows(count):
    """Two bodies with `count` spheres each. The last two spheres are 0.08 m apart, and all others further."""
    bodies = "".join(
        f'<body><joint type="slide"/><replicate count="{count}" offset=".1 {-side / 100} 0">'
        f'<geom size=".01" pos="0 {side * (count + 4) / 100} 0"/></replicate></body>'
        for side in (-1, 1)
    )
    return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")


def test_nearest_contact_is_found_across_pair_chunks():
    robot = robot_from_mujoco(build_sphere_rows(100), "rows")
    assert len(robot.topology.geom_pairs) == 100**2 > capsules.PAIR_CHUNK_SIZE
    contacts = find_nearest_contacts(robot, RigidBodies(robot, torch.zeros(1, 2)), 1)
    assert contacts.gap.item() == pytest.approx(0.08, abs=1e-5)


def test_too_many_contact_pairs_raise_error():
    with pytest.raises(ValueError, match=f"300 collision geoms.*{MAX_CONTACT_PAIRS:,} contact pairs"):
        robot_from_mujoco(build_sphere_rows(150), "rows")
