"""Learning and control of robots with servos, equalities, activations and per-episode parameters."""

from dataclasses import replace

import numpy as np
import pytest

import gnrl
from gnrl_agents import MPC
from gnrl_envs import collect, make

pytestmark = pytest.mark.usefixtures("use_kernels")

GRIPPER = """
<mujoco><compiler angle="radian"/><option integrator="implicitfast"/>
<default><joint axis="0 1 0" damping=".05" armature=".01" frictionloss=".3"/>
  <geom type="capsule" fromto="0 0 0 .2 0 0" size=".02" contype="0"/></default>
<worldbody><body pos="0 0 1"><joint name="shoulder" range="-1 1"/><geom/>
  <body pos=".2 0 0"><joint name="elbow"/><geom/>
    <body pos=".2 0 0"><joint name="wrist"/><geom/><site name="tip" pos=".2 0 0"/></body></body></body>
</worldbody>
<equality><joint joint1="wrist" joint2="elbow" polycoef="0 -.5"/></equality>
<actuator><position joint="shoulder" kp="200" kv="10" ctrlrange="-1 1" forcerange="-8 8"/>
  <position joint="elbow" kp="10" kv=".5" ctrlrange="-1 1" timeconst=".05"/></actuator></mujoco>
"""
POSE = (0.5, -0.4)


def compute_pose_reward(frames, action, params, time):
    return -(frames.state.qpos[:, :2] - params["pose"]).square().sum(-1)


@pytest.fixture(scope="module")
def gripper(tmp_path_factory, default_execution):
    path = tmp_path_factory.mktemp("robot") / "gripper.xml"
    path.write_text(GRIPPER)
    env = make(path, seed=0, reward=compute_pose_reward, params={"pose": POSE})
    data = collect(env, 3000)
    with default_execution():
        return env, data, gnrl.train(data, updates=120, validations=2)


def compute_rollout_error(model, data):
    return gnrl.rollout_errors(model, data, 20).relative[-1]


def test_model_learns_undescribed_joint_friction(gripper):
    _, data, model = gripper
    untrained = gnrl.train(data, updates=1, learning_rate=1e-12)
    assert compute_rollout_error(model, model.unseen(data)) < 0.6 * compute_rollout_error(
        untrained, model.unseen(data)
    )


def test_mpc_reaches_pose_with_rate_limited_servos(gripper):
    env, _, model = gripper
    agent = MPC(model, env.robot, env.task, lookahead=0.12)
    actions = []
    observation, _ = env.reset()
    for _ in range(25):
        actions.append(agent.predict(observation)[0])
        observation, *_ = env.step(actions[-1])
    assert observation["act"].shape == (1,)
    np.testing.assert_allclose(observation["qpos"][:2], POSE, atol=0.08)
    assert np.abs(np.diff(actions, axis=0))[:, 0].max() < 0.0801


def test_per_episode_gears_reach_model_and_planner(episodes, trained):
    model = trained("point_mass-hard", updates=30)
    data = episodes("point_mass-hard", seed=1)
    assert compute_rollout_error(model, data) < 0.2 * compute_rollout_error(model, replace(data, params={}))

    env = make("point_mass-hard")
    agent = MPC(model, env.robot, env.task, lookahead=0.1)
    for seed in (1, 2):
        observation, _ = env.reset(seed=seed)
        initial_distance = np.linalg.norm(observation["qpos"])
        for _ in range(12):
            observation, *_ = env.step(agent.predict(observation)[0])
        assert np.linalg.norm(observation["qpos"]) < initial_distance - 0.005
