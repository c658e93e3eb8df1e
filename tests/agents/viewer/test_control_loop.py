import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit

from gnrl import Policy
from gnrl.models import RigidModel
from gnrl.policy.policy import PolicyConfig
from gnrl_agents import Reflex
from gnrl_agents.viewer.control_loop import ControlLoop
from gnrl_envs import make

FREE_BODY = """
<mujoco><option gravity="0 0 0"/><worldbody>
  <body name="box"><freejoint/><geom type="box" size=".1 .1 .1" mass="3"/><site name="thruster"/></body>
</worldbody><actuator><motor site="thruster" gear="0 0 1 0 0 0" ctrlrange="-1 1"/></actuator></mujoco>
"""


def compute_cart_reward(frames, action, params, time):
    return -(frames.joint_position("slider") - params["goal"]).abs()


@pytest.mark.parametrize("goal", [-1.0, 1.0])
def test_parameter_reaches_planner_and_reward(make_controlled_env, goal):
    agent, env = make_controlled_env("gnrl-cartpole", reward=compute_cart_reward, params={"goal": 0.0})
    loop = ControlLoop(agent, env)
    loop.decide_action()
    loop.set_param("goal", (0,), goal)
    assert loop.predict_qpos()[-1, 0] * goal > 0.15
    for _ in range(6):
        loop.step()
    assert env.data.qpos[0] * goal > 0.15
    assert loop.reward == pytest.approx(-abs(env.data.qpos[0] - goal), abs=0.05)
    loop.close()
    assert env.reset()[0]["goal"] == 0


def test_override_replaces_suite_reward_until_restored(make_controlled_env):
    loop = ControlLoop(*make_controlled_env("reacher-hard"))
    loop.set_param("target_radius", (0,), 10.0)
    loop.reset()
    loop.step()
    assert loop.reward == 1
    loop.restore_params()
    loop.step()
    assert loop.reward == 0


def test_predicted_path_starts_with_the_next_step(make_controlled_env):
    loop = ControlLoop(*make_controlled_env("gnrl-arm"))
    start_qpos = loop.env.data.qpos.copy()
    predicted_qpos = loop.predict_qpos()
    loop.step()
    np.testing.assert_allclose(predicted_qpos[:2], [start_qpos, loop.env.data.qpos], atol=1e-5)


def test_policy_path_matches_the_closed_loop():
    env = make("gnrl-cartpole", seed=0, repeat=2)
    policy = Policy(env.robot, PolicyConfig(env.task.name, {}, False, env.step_seconds, 2, 0.9, 16, False))
    with torch.no_grad():
        policy.actor[-1].bias.fill_(0.5)
    agent = Reflex(policy, env.task)
    assert ControlLoop(agent, env).predict_qpos() is None
    loop = ControlLoop(agent, env, RigidModel(env.step_seconds, 2))
    predicted_qpos = loop.predict_qpos()
    for _ in range(5):
        loop.step()
    assert env.data.qpos[0] > 0.1
    np.testing.assert_allclose(predicted_qpos[5], env.data.qpos, atol=0.05)


def test_push_gives_a_free_body_the_requested_velocity(make_controlled_env, tmp_path):
    path = tmp_path / "box.xml"
    path.write_text(FREE_BODY)
    agent, env = make_controlled_env(path, reward=lambda frames, action, params, time: -action[:, 0].square())
    loop = ControlLoop(agent, env)
    start_velocity = env.data.qvel[0]
    loop.push_body(1, np.array([2.0, 0, 0]))
    for _ in range(5):
        loop.step()
    assert env.data.qvel[0] - start_velocity == pytest.approx(2, abs=0.01)
    assert not env.data.xfrc_applied.any()


@pytest.mark.parametrize("task", ["cartpole-balance", "InvertedPendulum-v5"])
def test_push_reaches_other_backends(make_controlled_env, task):
    velocities = []
    for speed in (0.0, 1.0):
        loop = ControlLoop(*make_controlled_env(task))
        loop.push_body(1, np.array([speed, 0, 0]))
        loop.step()
        velocities.append(loop.env.data.qvel[0])
    assert velocities[1] > velocities[0] + 0.1


def test_mismatched_env_is_refused(make_controlled_env):
    agent, env = make_controlled_env("gnrl-cartpole")
    with pytest.raises(ValueError, match="repeat=2"):
        ControlLoop(agent, make("gnrl-cartpole"))
    with pytest.raises(ValueError, match="wrappers"):
        ControlLoop(agent, TimeLimit(env, 5))
