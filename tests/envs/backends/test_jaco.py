"""The JACO tasks: reachable targets, checked against MuJoCo."""

import mujoco
import pytest
import torch

from gnrl_envs import make


@pytest.mark.parametrize("name", ["jaco-reach_palm", "jaco-reach_pose"])
def test_jaco_can_reach_its_targets_in_time(name):
    env = make(name, seed=0, repeat=5)
    targets = set()
    for _ in range(2):
        observation, _ = env.reset()
        targets.add(observation[next(iter(env.task.params))].tobytes())
        rewards = []
        smooth_rewards = []
        truncated = False
        params = {key: torch.tensor(observation[key]) for key in env.task.params}
        while not truncated:
            speeds = 4 * (env.target_qpos - observation["qpos"]) / env.robot.control_range[:, 1].numpy()
            observation, reward, _, truncated, _ = env.step(speeds)
            rewards.append(reward / env.repeat)
            smooth_rewards.append(
                env.task.smooth_reward(env.state(), torch.zeros(9), env.state(), params, None)
            )
        assert rewards[0] < 0.2
        assert min(rewards[-20:]) == 1
        assert smooth_rewards[0] < smooth_rewards[5] < smooth_rewards[-1]
    assert len(targets) == 2


def test_jaco_palm_target_matches_mujoco():
    env = make("jaco-reach_palm", seed=1)
    observation, _ = env.reset()
    env.data.qpos = env.target_qpos
    mujoco.mj_forward(env.model, env.data)
    palm = env.data.site("jaco_hand/gripsite")
    assert observation["target"] == pytest.approx(palm.xpos, abs=1e-6)
    assert observation["target_rotation"].ravel() == pytest.approx(palm.xmat, abs=1e-6)
