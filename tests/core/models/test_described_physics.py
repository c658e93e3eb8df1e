"""With its learned forces turned off, the default model follows MuJoCo at any valid speed and force limit."""

import mujoco
import pytest
import torch

from gnrl import State
from gnrl.models.base import Context, StepTiming
from gnrl.models.force import ForceConfig, ForceGN
from gnrl.models.rigid import RigidModel
from gnrl_envs.description import robot_from_mujoco

WHEEL = """
<mujoco><worldbody><body>
<joint name="axle" {joint}/><geom size=".1" mass="2" pos="{offset} 0 0"/><site name="rim"/></body></worldbody>
<actuator>{actuator}</actuator></mujoco>
"""
MOTOR = '<motor joint="axle" ctrlrange="-.5 .5"/>'
THRUSTER = '<velocity site="rim" gear="0 0 0 0 0 1" kv=".1" ctrlrange="-200 200"/>'
STEP_SECONDS = 0.01


def build_rigid_force_model(robot):
    """An untrained model, whose `top_speed` is 1 rad/s and 1 m/s."""
    torch.manual_seed(0)
    model = ForceGN(ForceConfig(), [robot], [StepTiming(STEP_SECONDS, 1)])
    model.get_calibration(robot).gains.data.fill_(-30)
    return model


@pytest.mark.parametrize(
    ("joint", "offset", "actuator", "speed"),
    [
        ("", 0, MOTOR, 20),
        ("", 0, MOTOR, 500),
        ('axis="0 1 0"', 0.1, MOTOR, 250),
        ('type="slide"', 0, MOTOR, -300),
        ('actuatorfrcrange="-.4 .4"', 0, THRUSTER, 0),
    ],
)
def test_velocity_change_matches_mujoco(joint, offset, actuator, speed):
    simulation = mujoco.MjModel.from_xml_string(WHEEL.format(joint=joint, offset=offset, actuator=actuator))
    data = mujoco.MjData(simulation)
    data.qpos = -0.35 * STEP_SECONDS * speed
    data.qvel = speed
    data.ctrl = simulation.actuator_ctrlrange[0, 1]
    state = State(torch.tensor(data.qpos)[None], torch.tensor(data.qvel)[None])
    # The model evaluates gravity at one angle, which is 0 here.
    data.qpos = 0
    mujoco.mj_forward(simulation, data)
    robot = robot_from_mujoco(simulation, "wheel")
    actions = torch.ones(1, 1, 1, requires_grad=True)
    predicted = build_rigid_force_model(robot).rollout(robot, state, actions).qvel
    assert predicted.item() - speed == pytest.approx(STEP_SECONDS * data.qacc[0], rel=1e-2)
    assert torch.autograd.grad(predicted.sum(), actions)[0].isfinite().all()


def test_rigid_model_preserves_high_wheel_speed():
    simulation = mujoco.MjModel.from_xml_string(WHEEL.format(joint="", offset=0, actuator=MOTOR))
    state = State(torch.zeros(1, 1), torch.full((1, 1), 500.0))
    after = RigidModel(STEP_SECONDS, 1).step(robot_from_mujoco(simulation, "wheel"), state, torch.zeros(1, 1))
    assert after.qvel.item() == pytest.approx(500)


def test_unresolved_chain_motion_is_bounded_by_speed_cap():
    link = '<body pos=".2 0 0"><joint/><geom size=".02" pos=".2 0 0" contype="0"/>'
    simulation = mujoco.MjModel.from_xml_string(
        f"<mujoco><worldbody>{link * 3}{'</body>' * 3}</worldbody></mujoco>"
    )
    robot = robot_from_mujoco(simulation, "chain")
    state = State(torch.ones(1, 3), torch.tensor([[150.0, -190.0, 170.0]]))
    with torch.no_grad():
        speeds = build_rigid_force_model(robot).rollout(robot, state, torch.zeros(1, 30, 0)).qvel.abs()
    assert speeds.max().item() == pytest.approx(2 / STEP_SECONDS)


def test_prediction_depends_on_gear_but_not_on_frame_pose():
    simulation = mujoco.MjModel.from_xml_string(WHEEL.format(joint="", offset=0, actuator=MOTOR))
    robot = robot_from_mujoco(simulation, "wheel")
    model = build_rigid_force_model(robot)
    state = State(torch.zeros(1, 1), torch.zeros(1, 1))

    def predict_speed(**changes):
        return model.step(robot, state, torch.ones(1, 1), Context(robot.replace(**changes))).qvel.item()

    expected = model.step(robot, state, torch.ones(1, 1)).qvel.item()
    assert predict_speed(frame_pose=robot.frame_pose + 1) == expected
    assert predict_speed(gear=2 * robot.gear) == pytest.approx(2 * expected)
