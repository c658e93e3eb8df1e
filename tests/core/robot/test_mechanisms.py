"""Tendons, equalities and every kind of actuator, against MuJoCo."""

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from gnrl.robot import RigidBodies
from gnrl.robot.couplings import compute_couplings
from gnrl.robot.forces import AppliedForces, integrate_activations
from gnrl.robot.servos import compute_holding_action, convert_moves_to_actions
from gnrl.robot.symmetry import PositionKinds
from gnrl_envs.description import robot_from_mujoco

MECHANISM = """
<mujoco><compiler angle="radian"/><option timestep=".002"><flag contact="disable"/></option>
<default><geom size=".05" pos=".1 0 .02"/><general ctrlrange="-1 2"/></default>
<worldbody><site name="hook" pos=".1 0 1"/>
  <body name="marker" mocap="true" pos="1 0 0"><geom mass="50"/></body>
  <body name="upper" pos="0 0 .5" euler=".1 .2 .3" gravcomp=".7"><joint name="a" ref=".2"/><geom/>
    <site name="eye" pos="0 .1 0"/>
    <body name="lower" pos=".3 0 0"><joint name="b" axis="0 1 0" actuatorfrcrange="-2 3"/><geom/>
      <joint name="c" type="slide" ref=".1"/><site name="tip" pos=".2 0 0" euler=".4 0 1"/></body></body>
  <body name="drone" pos=".5 .3 .6" euler=".3 0 .5"><freejoint/><geom/>
    <body pos="0 .1 0" euler="0 .3 0"><geom/><site name="rotor" pos=".1 .1 0" euler=".2 .1 0"/></body></body>
  <body name="load" pos=".5 -.3 .6" euler="0 .7 .5"><freejoint/><geom/></body>
</worldbody>
<tendon>
  <fixed name="sum" stiffness="2" damping=".3">
    <joint joint="a" coef=".5"/><joint joint="c" coef="-2"/></fixed>
  <spatial name="cord" stiffness="9" damping=".1" springlength=".9 1.2" range="0 1.5">
    <site site="hook"/><site site="eye"/><site site="rotor"/></spatial>
  <spatial name="decoration"><site site="hook"/><site site="tip"/></spatial>
</tendon>
<equality>
  <joint name="mimic" joint1="a" joint2="c" polycoef="0 2"/><tendon name="held" tendon1="sum"/>
  <connect name="pin" body1="lower" body2="drone" anchor=".1 .2 0"/>
  <weld name="glue" body1="lower" body2="load" anchor=".1 0 .05"/>
  <connect name="off" body1="load" anchor="0 0 0" active="false"/>
</equality>
<actuator>
  <position name="servo" joint="a" kp="20" kv="2" gear="1.5" forcerange="-9 7"/>
  <velocity joint="b" kv="3" gear="-2"/>
  <position tendon="sum" kp="4" timeconst=".05"/>
  <position name="winch" tendon="cord" kp="5" kv=".5" gear=".8"/>
  <motor site="rotor" gear=".1 0 1 0 .2 -.3"/>
  <intvelocity joint="c" kp="6" actrange="-.2 .2"/>
  <general joint="c" dyntype="filter" dynprm=".03" gainprm="3"/>
</actuator></mujoco>
"""


@pytest.fixture(scope="module")
def model():
    return mujoco.MjModel.from_xml_string(MECHANISM)


@pytest.fixture(scope="module")
def robot(model):
    return robot_from_mujoco(model, "mechanism")


def sample_states(model, std=0.5):
    rng = np.random.default_rng(0)
    for _ in range(8):
        data = mujoco.MjData(model)
        mujoco.mj_integratePos(model, data.qpos, std * rng.normal(size=model.nv), 1)
        data.qvel = rng.normal(size=model.nv)
        data.act = rng.uniform(-0.2, 0.2, model.na)
        action = rng.uniform(-1, 1, model.nu)
        data.ctrl = 0.5 + 1.5 * action
        mujoco.mj_forward(model, data)
        yield data, *(torch.tensor(values)[None] for values in (data.qpos, data.qvel, data.act, action))


def test_topology_omits_inactive_bodies_and_couplings(robot):
    topology = robot.topology
    assert topology.bodies == ("upper", "lower", "drone", "load")
    assert {name.split("_")[0] for name in topology.couplings} == {
        "sum",
        "cord",
        "mimic",
        "held",
        "pin",
        "glue",
    }
    assert topology.coupling_bodies[topology.couplings.index("cord")] == (-1, 2)


def test_known_forces_match_mujoco(model, robot):
    for data, qpos, qvel, act, action in sample_states(model):
        bodies = RigidBodies(robot, qpos)
        actual = AppliedForces(robot, bodies, action, act).compute_total(qvel) - bodies.compute_bias_force(
            qvel
        )
        assert_allclose(actual[0], data.qfrc_smooth, atol=1e-9)


def test_activations_match_mujoco(model, robot):
    for data, _, _, act, action in sample_states(model, 0):
        mujoco.mj_step(model, data, 20)
        assert_allclose(integrate_activations(robot, act, action, 0.04)[0], data.act, atol=1e-7)


def test_coupling_lengths_match_mujoco_and_jacobians_match_finite_differences(model, robot):
    for data, qpos, qvel, _, _ in sample_states(model):
        lengths, jacobian = compute_couplings(robot, RigidBodies(robot, qpos))
        errors = (lengths[0] - robot.coupling_limits[:, 0])[2:]
        assert_allclose(lengths[0, :2], data.ten_length[:2], atol=1e-9)
        assert_allclose(errors[:2], data.efc_pos[:2], atol=1e-9)
        for actual, expected in ((errors[2:5], data.efc_pos[2:5]), (errors[5:8], data.efc_pos[5:8])):
            assert_allclose(actual.norm(), np.linalg.norm(expected), atol=1e-9)
        mujoco.mj_integratePos(model, data.qpos, data.qvel, 1e-7)
        next_lengths, _ = compute_couplings(robot, RigidBodies(robot, torch.tensor(data.qpos)[None]))
        assert_allclose(jacobian[0] @ qvel[0], (next_lengths - lengths)[0] / 1e-7, atol=1e-4)


def test_equalities_hold_at_qpos0_and_weld_has_rank_six(model, robot):
    lengths, jacobian = compute_couplings(robot, RigidBodies(robot, torch.tensor(model.qpos0)[None]))
    assert_allclose(lengths[0, 2:], robot.coupling_limits[2:, 0], atol=1e-9)
    assert torch.linalg.matrix_rank(jacobian[0, -6:]) == 6


def test_holding_action_gives_zero_servo_force(model, robot):
    data, qpos, *_ = next(sample_states(model, 0.05))
    action = compute_holding_action(robot, qpos)
    data.ctrl = robot.controls(action)[0].numpy()
    data.qvel = 0
    mujoco.mj_forward(model, data)
    assert_allclose(data.actuator_force[[0, 3]], 0, atol=1e-8)
    assert action[0].nonzero().flatten().tolist() == [0, 3]


def test_moves_are_rate_limited_only_for_position_servos(robot):
    actions = convert_moves_to_actions(robot, 0.02, torch.zeros(1, 7), torch.ones(1, 100, 7))[0]
    assert actions[:2, 0].tolist() == pytest.approx([0.08, 0.16])
    assert (actions[0, [1, 2, 4, 5, 6]] == 1).all() and (actions[-1] == 1).all()
    # For any dt, one move stays within the force limit: 9 N m / (kp of 20 * half range of 1.5) = 0.3.
    long_step_actions = convert_moves_to_actions(robot, 9, torch.zeros(1, 7), torch.ones(1, 1, 7))
    assert long_step_actions[0, 0, 0] == pytest.approx(0.3)


def test_constrained_hinge_is_not_circular(robot):
    kinds = PositionKinds.get_or_build(robot, robot.mass)
    assert 0 in kinds.raw and kinds.circular.tolist() == [1]
