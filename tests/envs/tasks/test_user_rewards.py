"""User-defined rewards: parameters, replacement of a task's reward, and error messages."""

import runpy

import mujoco
import numpy as np
import pytest
import torch

from gnrl_envs import collect, make


def compute_circle_reward(frames, action, params, time):
    target = params["center"] + 0.1 * torch.stack([time.cos(), time.sin(), 0 * time], -1)
    return -(frames.position("site", "tip") - target).norm(dim=-1) - params["cost"] * action.square().sum(-1)


def test_reward_depends_on_parameters_and_time(arm_path):
    env = make(arm_path, seed=0, reward=compute_circle_reward, params={"center": (0.3, 0, 0.3), "cost": 0.1})
    env.reset()
    for center, cost in (((0.3, 0, 0.3), 0.1), ((0, 0.2, 0.1), 2)):
        observation = env.set_params(center=center, cost=cost)
        assert observation in env.observation_space
        assert observation["center"] == pytest.approx(center)
        _, reward, *_ = env.step([1, 0, 0])
        mujoco.mj_forward(env.model, env.data)
        target = center + 0.1 * np.array([np.cos(env.data.time), np.sin(env.data.time), 0])
        assert reward == pytest.approx(-np.linalg.norm(env.data.site("tip").xpos - target) - cost, abs=1e-5)
    assert env.reset()[0]["cost"] == [2]
    assert collect(env, 20).params["cost"].tolist() == [[2], [2]]
    for invalid_params, message in (
        ({"origin": 1}, "It has: center"),
        ({"cost": (1, 2)}, "shape"),
        ({"cost": np.nan}, "finite"),
    ):
        with pytest.raises(ValueError, match=message):
            env.set_params(**invalid_params)


def compute_height_reward(frames, action, params, time):
    return frames.position("body", "torso")[:, 2]


@pytest.mark.parametrize("name", ["cheetah-run", "Hopper-v5"])
def test_replacing_the_reward_keeps_dynamics_and_termination(name):
    env = make(name, seed=0, reward=compute_height_reward)
    original = make(name, seed=0)
    env.reset()
    original.reset()
    action = np.ones(env.action_space.shape)
    for _ in range(60):
        (observation, reward, terminated, *_) = env.step(action)
        expected = original.step(action)
        assert np.array_equal(observation["qpos"], expected[0]["qpos"])
        assert terminated == expected[2]
        if terminated:
            break
    mujoco.mj_forward(env.model, env.data)
    assert reward == pytest.approx(env.data.body("torso").xpos[2], abs=1e-5)
    assert env.task.planning_reward is env.task.reward


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('frames.position("site", "top")[:, 0]', "line 4 of reward.py: arm has no site 'top'. It has: tip"),
        ('params["goal"]', "no parameter 'goal', only: target"),
        ('frames.position("site", "tip").norm()', r"returned shape \(\)"),
        ('frames.position("site", "tip")', r"returned shape \(5, 3\)"),
        ("1.0", "returned float"),
        ("time / 0", "reward is NaN or infinite"),
        ("(action - action).sum(-1).sqrt()", "gradient is NaN"),
        ("np.zeros(3)", "NameError"),
        ("(", "Cannot load.*SyntaxError"),
    ],
)
def test_invalid_reward_raises_in_make(body, message, arm_path, write_file):
    text = (
        f'PARAMS = {{"target": (0, 0, 1)}}\n\ndef reward(frames, action, params, time):\n    return {body}\n'
    )
    with pytest.raises(ValueError, match=message):
        make(arm_path, reward=write_file("reward.py", text))


def test_invalid_reward_arguments_raise(arm_path, examples_directory, caplog):
    file = examples_directory / "control_arm.py"
    for name, options, message in (
        (arm_path, {"reward": lambda frames: 0}, "Write it as: def reward"),
        (arm_path, {"reward": f"{file}:bonus"}, "no function 'bonus'"),
        (arm_path, {"reward": file, "params": {"tagret": 1}}, "PARAMS are: target"),
        (arm_path, {"reward": file, "params": {"target": 1}}, "has 1 values"),
        (arm_path, {"params": {"target": 1}}, "need a reward"),
        ("reacher-easy", {"reward": file}, "sets 'target' itself"),
    ):
        with pytest.raises(ValueError, match=message):
            make(name, **options)
    make(arm_path, reward=lambda frames, action, params, time: frames.joint_position("pan") > 2)
    assert "zero gradient" in caplog.text


@pytest.mark.usefixtures("use_kernels")
def test_the_example_reaches_two_targets_with_one_model(examples_directory):
    distances = runpy.run_path(examples_directory / "control_arm.py")["main"](
        steps=2000, updates=30, decisions=20
    )
    assert max(distances) < 0.04
