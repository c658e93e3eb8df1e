"""A model as a vector env. With MuJoCo as the model, it must equal a vector of the real envs."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import gnrl
from gnrl_agents import ModelVectorEnv
from gnrl_agents.sb3 import ModelVecEnv
from gnrl_envs import Simulator, make

ENV_COUNT = 3


def make_short_env(name, steps=6, **options):
    env = make(name, **options)
    env.episode_steps = steps
    return env


def assert_observations_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, err_msg=name)


def sample_actions(envs, step_count):
    envs.action_space.seed(0)
    return [envs.action_space.sample() for _ in range(step_count)]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ["InvertedPendulum-v5", "point_mass-hard"])
def test_steps_and_resets_equal_those_of_sync_vector_env(name, mode):
    env = make_short_env(name)
    envs = ModelVectorEnv(Simulator(env), env, ENV_COUNT, autoreset_mode=mode)
    reference = SyncVectorEnv([partial(make_short_env, name)] * ENV_COUNT, autoreset_mode=mode)
    assert envs.observation_space == reference.observation_space
    assert envs.action_space == reference.action_space
    assert_observations_close(envs.reset(seed=7)[0], reference.reset(seed=7)[0])
    end_counts = np.zeros(2, int)
    for actions in sample_actions(envs, 25):
        observations, rewards, terminated, truncated, info = envs.step(actions)
        expected, expected_rewards, *expected_ends, expected_info = reference.step(actions)
        assert_observations_close(observations, expected)
        np.testing.assert_allclose(rewards, expected_rewards, atol=1e-4)
        np.testing.assert_array_equal([terminated, truncated], expected_ends)
        end_counts += [terminated.sum(), truncated.sum()]
        has_ended = terminated | truncated
        if mode is AutoresetMode.SAME_STEP and has_ended.any():
            np.testing.assert_array_equal(info["_final_obs"], has_ended)
            for index in np.flatnonzero(has_ended):
                assert_observations_close(info["final_obs"][index], expected_info["final_obs"][index])
        if mode is AutoresetMode.DISABLED and has_ended.any():
            with pytest.raises(gymnasium.error.ResetNeeded):
                envs.step(actions)
            assert_observations_close(
                *(each.reset(options={"reset_mask": has_ended})[0] for each in (envs, reference))
            )
    assert (end_counts > 0).tolist() == [env.task.terminated is not None, True]


def test_sb3_interface_equals_dummy_vec_env_and_trains_ppo():
    make_env = partial(make_short_env, "InvertedPendulum-v5")
    envs = ModelVecEnv(Simulator(make_env()), make_env(), ENV_COUNT)
    reference = DummyVecEnv([make_env] * ENV_COUNT)
    envs.seed(7)
    reference.seed(7)
    assert_observations_close(envs.reset(), reference.reset())
    truncation_flags = set()
    for actions in sample_actions(envs.vector_env, 25):
        observations, rewards, dones, infos = envs.step(actions)
        expected, expected_rewards, expected_dones, expected_infos = reference.step(actions)
        assert_observations_close(observations, expected)
        np.testing.assert_array_equal([rewards, dones], [expected_rewards, expected_dones])
        for index in np.flatnonzero(dones):
            info = infos[index]
            assert_observations_close(
                info["terminal_observation"], expected_infos[index]["terminal_observation"]
            )
            assert info["TimeLimit.truncated"] == expected_infos[index]["TimeLimit.truncated"]
            truncation_flags.add(info["TimeLimit.truncated"])
    assert truncation_flags == {False, True}
    assert PPO("MultiInputPolicy", envs, n_steps=8, batch_size=24, n_epochs=1).learn(24).num_timesteps == 24


@pytest.mark.parametrize("kind", ["gn", "paper"])
def test_each_episode_equals_a_rollout_with_its_own_memory(kind, episodes):
    model = gnrl.train(episodes("pendulum-swingup", 600, 2), kind, updates=2, validations=1)
    env = make_short_env("pendulum-swingup", 9)
    envs = ModelVectorEnv(model, env, 2)
    actions = np.stack(sample_actions(envs, 5), 1)
    rows = [envs.reset(seed=0)[0], envs.step(actions[:, 0])[0]]
    rows.append(envs.reset(options={"reset_mask": [False, True]})[0])
    for step in range(1, 5):
        observations, _, _, truncated, _ = envs.step(actions[:, step])
    assert truncated.tolist() == [True, False]
    np.testing.assert_allclose(observations["time"][:, 0], np.array([9, 8]) * env.step_seconds)
    for index, (start, first_step) in enumerate([(rows[0], 0), (rows[2], 1)]):
        state = gnrl.State(*(torch.from_numpy(start[name][index, None]) for name in ("qpos", "qvel")))
        expected = model.rollout(env.robot, state, actions[index, None, first_step:])[0, -1]
        np.testing.assert_allclose(observations["qvel"][index], expected.qvel.detach(), atol=1e-5)


def test_divergence_truncates_only_its_episode():
    env = make("gnrl-cartpole")
    unstable_env = make("gnrl-cartpole")
    unstable_env.model.actuator_gear[:] *= 1e15
    envs = ModelVectorEnv(Simulator(unstable_env), env, 2)
    initial, _ = envs.reset(seed=0)
    observations, rewards, terminated, truncated, info = envs.step([[1], [0]])
    assert truncated.tolist() == info["diverged"].tolist() == [True, False]
    assert not terminated.any()
    assert rewards[0] == 0
    np.testing.assert_array_equal(observations["qpos"][0], initial["qpos"][0])
    assert envs.step([[1], [0]])[0]["time"][0] == 0


def test_invalid_use_raises_an_error_that_names_the_cause():
    env = make("gnrl-cartpole")
    envs = ModelVectorEnv(Simulator(env), env, 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros((2, 1)))
    with pytest.raises(ValueError, match="one entry for each of 2"):
        envs.reset(seed=[0])
    envs.reset()
    for actions in (np.zeros(2), [[0], [np.nan]]):
        with pytest.raises(ValueError, match="must have shape"):
            envs.step(actions)
    with pytest.raises(ValueError, match="This simulator is of"):
        ModelVectorEnv(Simulator(env), make("gnrl-arm"), 2)
