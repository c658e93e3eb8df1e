from functools import partial

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch.testing import assert_close

from gnrl_agents.sb3 import GraphExtractor, JointPolicy, VecGraphObservation, graph_kwargs, joint_kwargs
from gnrl_envs import FlatGraphObservation, Variation, make

OFF_POLICY_SETTINGS = {"learning_starts": 4, "batch_size": 4, "buffer_size": 20}
SETTINGS = {
    PPO: {"n_steps": 8, "batch_size": 8, "n_epochs": 1},
    SAC: OFF_POLICY_SETTINGS,
    TD3: OFF_POLICY_SETTINGS,
}


def make_swimmer(links, steps=1000, **options):
    env = make(f"swimmer-swimmer{links}", 0, **options)
    env.episode_steps = steps
    return env


def get_extractor(agent):
    return getattr(agent, "actor", agent.policy).features_extractor


@pytest.mark.parametrize("algorithm", [PPO, SAC, TD3])
def test_pretrained_extractor_survives_initialization_and_then_trains_and_loads(algorithm, tmp_path):
    small_env = FlatGraphObservation(make_swimmer(3))
    env = FlatGraphObservation(make_swimmer(5))
    pretrained = GraphExtractor(
        small_env.observation_space, **graph_kwargs(small_env, width=8)["features_extractor_kwargs"]
    )
    agent = algorithm(
        "MultiInputPolicy", env, policy_kwargs=graph_kwargs(env, pretrained), **SETTINGS[algorithm]
    )
    assert_close(get_extractor(agent).state_dict(), pretrained.state_dict(), atol=0, rtol=0)
    assert get_extractor(agent).links.T.tolist() == env.edge_links.tolist()
    agent.learn(8).save(tmp_path / "agent")
    assert not torch.equal(get_extractor(agent).read_nodes.weight, pretrained.read_nodes.weight)
    observation = env.reset()[0]
    expected = agent.predict(observation, deterministic=True)[0]
    assert (algorithm.load(tmp_path / "agent").predict(observation, deterministic=True)[0] == expected).all()


@pytest.mark.parametrize("variation", [None, Variation(length=1.5)])
def test_vectorized_graph_observations_match_single_envs(variation):
    factories = [partial(make_swimmer, 3, steps, variation=variation) for steps in (2, 3)]
    reference_env = DummyVecEnv(
        [lambda factory=factory: FlatGraphObservation(factory()) for factory in factories]
    )
    env = VecGraphObservation(DummyVecEnv(factories))
    assert_close(env.reset(), reference_env.reset())
    for _ in range(2):
        observations, _, _, infos = env.step(np.ones((2, 2)))
        expected_observations, _, _, expected_infos = reference_env.step(np.ones((2, 2)))
    assert_close(observations, expected_observations)
    assert_close(infos[0]["terminal_observation"], expected_infos[0]["terminal_observation"])


def test_joint_policy_learns_and_transfers_to_a_larger_robot(tmp_path):
    def reward_mean_action(frames, action, params, time):
        return action.mean(-1)

    def make_env(links):
        return VecGraphObservation(
            DummyVecEnv([partial(make_swimmer, links, 8, reward=reward_mean_action)] * 8)
        )

    def make_ppo(env):
        settings = {"learning_rate": 3e-3, "n_steps": 16, "batch_size": 64, "n_epochs": 3, "gamma": 0.0}
        return PPO(JointPolicy, env, policy_kwargs=joint_kwargs(env, width=8), seed=0, **settings)

    small_env = make_env(3)
    large_env = make_env(6)
    agent = make_ppo(small_env)
    large_agent = make_ppo(large_env)
    assert abs(evaluate_policy(large_agent, large_env, 8, warn=False)[0]) < 1
    large_agent.policy.load_state_dict(agent.learn(640).policy.state_dict())
    large_agent.save(tmp_path / "agent")
    assert evaluate_policy(PPO.load(tmp_path / "agent"), large_env, 8, warn=False)[0] > 6


def test_graph_policy_rejects_non_graph_and_normalized_observations():
    env = make_swimmer(3)
    with pytest.raises(ValueError, match="FlatGraphObservation"):
        PPO("MultiInputPolicy", env, policy_kwargs=graph_kwargs(env))
    with pytest.raises(ValueError, match="norm_obs=False"):
        graph_kwargs(VecNormalize(VecGraphObservation(DummyVecEnv([lambda: env]))))


def test_joint_policy_accepts_an_integer_log_std_init():
    env = FlatGraphObservation(make_swimmer(3))
    assert PPO(JointPolicy, env, policy_kwargs=joint_kwargs(env) | {"log_std_init": -2}).policy.log_std == -2
