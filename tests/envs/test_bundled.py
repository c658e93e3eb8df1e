"""The rewards and targets of the robots that ship with gnrl, against MuJoCo."""

import mujoco
import numpy as np
import pytest

from gnrl_envs import make


@pytest.mark.parametrize(("position", "angle", "expected"), [(0, 0, 1), (0, np.pi, 0), (1.5, 0, 0.5)])
def test_the_cartpole_reward_depends_on_height_and_centering(position, angle, expected):
    env = make("gnrl-cartpole", seed=0)
    env.reset()
    assert env.data.site("tip").xpos[2] == pytest.approx(0.1, abs=0.01), "the pole starts hanging"
    env.data.qpos = position, angle
    assert env.step(np.zeros(1))[1] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_jacobian_controller_holds_the_arm_on_its_target(seed):
    env = make("gnrl-arm", seed=seed)
    observation, _ = env.reset()
    model = env.model
    data = env.data
    jacobian = np.zeros((3, model.nv))
    rewards = []
    for _ in range(80):
        mujoco.mj_jacSite(model, data, jacobian, None, model.site("tip").id)
        torque = data.qfrc_bias + 80 * jacobian.T @ (observation["target"] - data.site("tip").xpos)
        rewards.append(env.step(torque / model.actuator_gear[:, 0])[1])
        mujoco.mj_forward(model, data)
        distance = np.linalg.norm(data.site("tip").xpos - data.site("target").xpos)
        assert rewards[-1] == (distance <= 0.03)
    assert (rewards[0], rewards[-1]) == (0, 1)
    assert (env.reset()[0]["target"] != observation["target"]).all()
