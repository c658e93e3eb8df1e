"""Each hardware law of the default model, against MuJoCo or a closed form."""

import mujoco
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gnrl import State, Trajectory
from gnrl.models import ForceConfig, ForceGN
from gnrl.models.base import StepTiming
from gnrl.models.force.parameters import Identification, Parameter
from gnrl.training.two_stage import disable_network
from gnrl_envs.description import robot_from_mujoco

STEP_SECONDS = 0.005
SLIDER = """
<mujoco>
  <worldbody><body><joint name="x" type="slide" axis="{axis}"/><geom size="0.1" mass="1"/></body></worldbody>
  <actuator>{actuator}</actuator>
</mujoco>
"""
MOTOR = '<motor joint="x" ctrlrange="-10 10" forcerange="-8 8"/>'
SERVO = '<position joint="x" kp="3600" kv="120" ctrlrange="-1 1"/>'
ARM = """
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.0002"/>
  <default>
    <geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.3" contype="0"/>
    <joint axis="0 1 0" solreffriction="0.001 1" solimpfriction="0.9999 0.9999 0.001" {}/>
  </default>
  <worldbody>
    <body><joint name="a"/><geom/><body pos="0 0 -0.3"><joint name="b"/><geom/></body></body>
  </worldbody>
  <actuator><motor joint="a" ctrlrange="-2 2"/><motor joint="b" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


def make_model(xml, **values):
    """Return a model without a network, in which each parameter of a kind has its entry of `values`."""
    robot = robot_from_mujoco(mujoco.MjModel.from_xml_string(xml), "robot")
    model = ForceGN(
        ForceConfig(memory=8, relations=0, identify=False), [robot], [StepTiming(STEP_SECONDS, 1)]
    )
    disable_network(model)
    parameters = [
        Parameter(kind, str(index), index, "", 0, value, value, value, True, True, value)
        for kind, value in values.items()
        for index in range(robot.topology.nv)
    ]
    model.set_identification(0, Identification(tuple(parameters), 0, 0))
    return model.requires_grad_(False).eval()


def roll_out_slider(actions, speed=0.0, axis="1 0 0", actuator=MOTOR, **values):
    model = make_model(SLIDER.format(axis=axis, actuator=actuator), **values)
    state = State(torch.zeros(1, 1), torch.tensor([[speed]]))
    states = model.rollout(model.robots[0], state, torch.tensor(actions)[None, :, None])
    return states.qpos.flatten(), states.qvel.flatten()


def test_friction_armature_and_encoder_offset_match_mujoco():
    simulator = mujoco.MjModel.from_xml_string(ARM.format('frictionloss="0.3" armature="0.02" ref="0.1"'))
    data = mujoco.MjData(simulator)
    data.qpos = [0.6, -0.3]
    actions = np.repeat([[-0.9, 0.0], [0.5, 0.9]], 40, 0)
    expected = []
    for action in actions:
        data.ctrl = action * [2, 1]
        mujoco.mj_step(simulator, data, 25)
        expected.append(data.qpos.copy())
    model = make_model(ARM.format(""), friction=0.3, armature=0.02, encoder_offset=0.1)
    state = State(torch.tensor([[0.6, -0.3]]), torch.zeros(1, 2))
    predicted = model.rollout(model.robots[0], state, torch.tensor(actions[None])).qpos[0]
    assert np.ptp(expected, 0).min() > 0.1
    assert np.abs(predicted.numpy() - expected).max() < 0.003


def test_friction_sticks_below_its_cap():
    assert roll_out_slider([0.19] * 20, friction=2)[1].abs().max() < 2e-4


@pytest.mark.parametrize(
    ("options", "acceleration"),
    [
        ({"friction": 2}, 5 - 2),
        ({"motor_friction": 0.3}, 5 - 0.3 * 5),
        ({"load_friction": 0.2, "axis": "0 0 -1"}, 5 + 0.8 * 9.81),
        ({"stribeck_friction": 3, "stribeck_velocity": 2}, 5 - 3 * np.exp(-0.5)),
        ({"speed_droop": 4}, 8 - 4),
        ({"force_limit": 2}, 2),
        ({"gain": 1.2, "force_bias": 1, "mass": 2}, 3.5),
    ],
)
def test_acceleration_matches_closed_form(options, acceleration):
    _, qvel = roll_out_slider([0.5], speed=1.0, **options)
    assert (qvel.item() - 1) / STEP_SECONDS == pytest.approx(acceleration, rel=1e-3)


def test_fractional_delay_shifts_the_force():
    _, qvel = roll_out_slider([0.0] + [0.5] * 6, delay=2.4 * STEP_SECONDS)
    assert_close(qvel, 5 * STEP_SECONDS * (torch.arange(7) - 2.4).clamp(min=0))


def test_time_constant_is_the_mean_lag():
    _, qvel = roll_out_slider([0.0] + [0.5] * 24, time_constant=0.01)
    assert qvel[-1].item() == pytest.approx(5 * (24 * STEP_SECONDS - 0.01), rel=1e-3)


def test_backlash_leaves_a_servo_short_of_its_target():
    qpos, _ = roll_out_slider([0.0] + [0.1] * 30 + [0.07] * 15, actuator=SERVO, backlash=0.02)
    assert qpos[[30, -1]].tolist() == pytest.approx([0.08, 0.08], abs=3e-4)


def test_observer_filters_noise_and_estimates_a_force():
    model = make_model(
        SLIDER.format(axis="1 0 0", actuator=MOTOR),
        observer_position=0.8,
        observer_velocity=0.3,
        observer_disturbance=0.3,
        observer_time=100,
    )
    times = STEP_SECONDS * torch.arange(9.0).expand(256, 9)[..., None]
    states = State(1.5 * times**2, 3 * times + 0.01 * torch.randn_like(times))
    state = model.warm_up_memory(model.robots[0], Trajectory(states, torch.zeros(256, 8, 1)))
    assert state.qvel.std() < 0.007
    assert 1.5 < state.memory[:, 0].mean() < 3.3, "the unmodeled force is 3 N"
