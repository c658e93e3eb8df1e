"""Kinematics, rigid-body compute_terms and contacts, against MuJoCo."""

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from gnrl.robot import Frames, RigidBodies, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.contacts import find_nearest_contacts
from gnrl.robot.coordinates import differentiate_positions, integrate_positions
from gnrl.robot.forces import AppliedForces
from gnrl_envs.description import robot_from_mujoco

BALL = '<geom size="1"/>'
EVERY_JOINT = """
<mujoco><option gravity="0.3 -0.2 -9"/><worldbody>
  <geom type="plane" size="5 5 .1" pos="0 0 -.2"/>
  <body name="base" pos=".1 .2 .5" euler="10 20 30"><freejoint/>
    <geom type="capsule" size=".05 .2" euler="0 40 10"/>
    <body name="welded" pos=".2 0 .1" euler="5 0 50"><geom size=".07" pos=".02 .03 0"/>
      <body name="arm" pos="0 .3 0" euler="30 0 0">
        <joint name="shoulder" type="ball" pos=".02 0 .05" damping=".2" stiffness="3" armature=".01"/>
        <geom type="capsule" size=".03 .1" pos="0 0 -.1"/>
        <body name="hand" pos="0 0 -.3">
          <joint name="reach" type="slide" axis="1 2 3" ref=".1" stiffness="5" springref=".3"/>
          <joint name="wrist" axis="0 1 1" pos=".03 .02 0" ref="20" armature=".02"/>
          <geom type="capsule" size=".02 .08" euler="70 0 0"/><site name="tip" pos=".1 0 0" euler="0 9 0"/>
  </body></body></body></body>
  <body name="post" pos=".4 0 0"><geom size=".2"/>
    <body name="flap" pos="0 0 .4"><joint type="ball"/><geom size=".1" pos=".1 0 0"/></body></body>
</worldbody><actuator>
  <motor joint="wrist" gear="3" ctrlrange="-1 2"/><motor joint="shoulder" gear="1 2 3" ctrlrange="-1 1"/>
</actuator></mujoco>
"""


@pytest.fixture(
    scope="module", params=["every-joint", "cartpole", "reacher", "cheetah", "walker", "hopper", "humanoid"]
)
def model(request):
    if request.param == "every-joint":
        return mujoco.MjModel.from_xml_string(EVERY_JOINT)
    from dm_control import suite

    return mujoco.MjModel.from_xml_string(*getattr(suite, request.param).get_model_and_assets())


def sample_states(model, count=4, std=1.0):
    rng = np.random.default_rng(0)
    for _ in range(count):
        data = mujoco.MjData(model)
        mujoco.mj_integratePos(model, data.qpos, std * rng.normal(size=model.nv), 1)
        data.qvel = 3 * rng.normal(size=model.nv)
        yield data


def to_batches(*arrays):
    return [torch.tensor(np.array(array))[None] for array in arrays]


def test_frames_match_mujoco(model):
    robot = robot_from_mujoco(model, "robot")
    for data in sample_states(model):
        mujoco.mj_forward(model, data)
        mujoco.mj_subtreeVel(model, data)
        frames = Frames(robot, State(*to_batches(data.qpos, data.qvel)))
        for kind, name in robot.topology.frames:
            if name.removeprefix(kind).isdigit():
                continue
            part = getattr(data, "body" if kind == "inertial" else kind)(name)
            position = part.xipos if kind == "inertial" else part.xpos
            rotation = part.ximat if kind == "inertial" else part.xmat
            assert_allclose(frames.position(kind, name)[0], position, atol=1e-12)
            assert_allclose(frames.rotation(kind, name).flatten(), rotation, atol=1e-12)
        momentum = data.subtree_linvel[0] * model.body_subtreemass[0]
        assert_allclose(frames.com_velocity()[0] * robot.mass.sum(), momentum, atol=1e-10)


def test_mass_matrix_and_forces_match_mujoco(model):
    robot = robot_from_mujoco(model, "robot")
    action = torch.linspace(-0.9, 0.7, model.nu, dtype=torch.float64)[None]
    for data in sample_states(model):
        data.ctrl = robot.controls(action)[0].numpy()
        mujoco.mj_forward(model, data)
        matrix = np.zeros((model.nv, model.nv))
        for column, unit in zip(matrix, np.eye(model.nv), strict=True):
            mujoco.mj_mulM(model, data, column, unit)
        qpos, qvel = to_batches(data.qpos, data.qvel)
        bodies = RigidBodies(robot, qpos)
        assert_allclose(bodies.compute_mass_matrix()[0], matrix, atol=1e-11)
        assert_allclose(bodies.compute_bias_force(qvel)[0], data.qfrc_bias, atol=1e-9)
        assert_allclose(
            AppliedForces(robot, bodies, action, None).compute_total(qvel)[0],
            data.qfrc_actuator + data.qfrc_spring,
            atol=1e-9,
        )


def test_position_integration_and_difference_match_mujoco(model):
    robot = robot_from_mujoco(model, "robot")
    for data in sample_states(model):
        start, change = to_batches(data.qpos, data.qvel / 10)
        tree = KinematicTree.get_or_build(robot, start)
        mujoco.mj_integratePos(model, data.qpos, data.qvel, 0.1)
        end = integrate_positions(tree, start, change)
        assert_allclose(end[0], data.qpos, atol=1e-12)
        assert_allclose(differentiate_positions(tree, start, end), change, atol=1e-12)


def test_contact_gaps_match_mujoco_and_jacobians_match_finite_differences(model):
    robot = robot_from_mujoco(model, "robot")
    if not robot.topology.floor_geoms:
        assert find_nearest_contacts(robot, RigidBodies(robot, to_batches(model.qpos0)[0]), 8) is None
        return
    penetration_count = 0
    for data in sample_states(model, 20):
        mujoco.mj_forward(model, data)
        qpos, qvel = to_batches(data.qpos, data.qvel)
        bodies = RigidBodies(robot, qpos)
        contacts = find_nearest_contacts(robot, bodies, 1000)
        overlaps = contacts.gap[contacts.gap < 0]
        assert_allclose(overlaps, np.sort(data.contact.dist[data.contact.dist < 0]), atol=1e-4)
        penetration_count += len(overlaps)
        # The finite difference is valid only where the nearest contact does not change.
        next_contacts = find_nearest_contacts(
            robot, RigidBodies(robot, integrate_positions(bodies.tree, qpos, 1e-8 * qvel)), 1
        )
        if contacts.gap[0, 1] - contacts.gap[0, 0] > 1e-4 and contacts.bodies[0, 0, 0] == len(robot.mass):
            speed = (next_contacts.gap[0, 0] - contacts.gap[0, 0]) / 1e-8
            assert_allclose(contacts.jacobian[0, 0, 0] @ qvel[0], speed, atol=1e-4)
    assert penetration_count > 5


def test_rigid_terms_pass_gradcheck_in_state_and_parameters():
    model = mujoco.MjModel.from_xml_string(EVERY_JOINT)
    robot = robot_from_mujoco(model, "robot")
    data = next(sample_states(model))

    def compute_terms(qpos, qvel, mass):
        bodies = RigidBodies(robot.replace(mass=mass), qpos)
        return bodies.compute_mass_matrix(), bodies.compute_bias_force(qvel)

    inputs = [tensor.requires_grad_() for tensor in to_batches(data.qpos, data.qvel, robot.mass.numpy())]
    assert torch.autograd.gradcheck(compute_terms, inputs, fast_mode=True)


def test_batched_parameters_match_individual_robots():
    model = mujoco.MjModel.from_xml_string(EVERY_JOINT)
    robot = robot_from_mujoco(model, "robot")
    other = robot.replace(mass=2 * robot.mass, anchor=robot.anchor + 0.1, gravity=-robot.gravity)
    batched_robot = robot.replace(
        **{name: torch.stack([robot.tensors()[name], value]) for name, value in other.tensors().items()}
    )
    qpos, qvel = to_batches(*(getattr(next(sample_states(model)), name) for name in ("qpos", "qvel")))
    batched_force = RigidBodies(batched_robot, qpos.expand(2, -1)).compute_bias_force(qvel.expand(2, -1))
    assert_allclose(
        batched_force,
        torch.cat([RigidBodies(single, qpos).compute_bias_force(qvel) for single in (robot, other)]),
    )


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('<actuator><motor name="open" joint="wrist"/></actuator>', "'open'.*ctrlrange"),
        (
            '<actuator><motor name="m" joint="wrist" ctrlrange="0 1" armature="1"/></actuator>',
            "'m'.*armature",
        ),
        ('<actuator><damper name="brake" joint="wrist" ctrlrange="0 1"/></actuator>', "'brake'.*gain"),
        ('<actuator><adhesion name="glue" body="hand" ctrlrange="0 1"/></actuator>', "actuator 'glue'"),
        (
            '<actuator><motor name="late" joint="wrist" ctrlrange="0 1" delay=".1" nsample="9"/></actuator>',
            "'late'",
        ),
        ('<equality><joint name="cam" joint1="wrist" joint2="reach" polycoef="0 1 2"/></equality>', "'cam'"),
        (f"<worldbody><body><joint name='j' stiffness='1 2 3'/>{BALL}</body></worldbody>", "linear springs"),
        (f"<worldbody><body><joint name='j' damping='1 2 3'/>{BALL}</body></worldbody>", "linear dampers"),
        (f"<worldbody><body><joint name='hip' type='ball' range='0 9'/>{BALL}</body></worldbody>", "'hip'"),
        (
            '<worldbody><site name="peg"/><geom name="drum" size=".1" pos="0 0 3"/></worldbody><tendon>'
            '<spatial name="rope" range="0 9">'
            '<site site="peg"/><geom geom="drum"/><site site="tip"/></spatial></tendon>',
            "tendon 'rope'",
        ),
    ],
)
def test_unsupported_element_raises_error_with_its_name(extra, message):
    model = mujoco.MjModel.from_xml_string(EVERY_JOINT.replace("</mujoco>", extra + "</mujoco>"))
    with pytest.raises(ValueError, match=message):
        robot_from_mujoco(model, "robot")
