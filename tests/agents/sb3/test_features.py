import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FlattenObservation, RescaleAction
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import gnrl
from gnrl_agents.sb3 import ModelFeatures, RobotFeatures, VecModelFeatures, augment
from gnrl_envs import Simulator, make

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (12, 2, 2)).astype(np.float32)


def make_reacher(seed=0, steps=1000):
    env = make("reacher-easy", seed, 2)
    env.episode_steps = steps
    return env


def test_vectorized_wrapper_matches_single_wrappers_across_resets(features):
    factories = [partial(make_reacher, 1, 10), partial(make_reacher, 2, 16)]
    # Here each env's features are computed before the vectorized env resets it.
    reference_env = DummyVecEnv(
        [lambda factory=factory: ModelFeatures(factory(), features) for factory in factories]
    )
    env = VecModelFeatures(DummyVecEnv(factories), features)
    episode_count = 0
    assert env.reset() == pytest.approx(reference_env.reset(), abs=1e-3)
    for actions in ACTIONS:
        observations, _, dones, infos = env.step(actions)
        expected_observations, _, _, expected_infos = reference_env.step(actions)
        assert observations == pytest.approx(expected_observations, abs=1e-3)
        for env_index in np.flatnonzero(dones):
            terminal = infos[env_index]["terminal_observation"]
            assert terminal == pytest.approx(expected_infos[env_index]["terminal_observation"], abs=1e-3)
            assert terminal != pytest.approx(observations[env_index], abs=0.1)
            episode_count += 1
    assert episode_count == 3


class ReplayObservations(gymnasium.Wrapper):
    """Returns recorded observations while the wrapped simulator follows another trajectory."""

    def __init__(self, env, observations):
        super().__init__(env)
        self.observations = iter(observations)

    def reset(self, **options):
        self.env.reset(seed=99)
        return next(self.observations), {}

    def step(self, action):
        self.env.step(-action)
        return next(self.observations), 0.0, False, False, {}


def collect_observations(env, actions):
    return [env.reset()[0], *(env.step(action)[0] for action in actions)]


def test_features_depend_only_on_past_observations_and_actions(features):
    def collect_features(env, actions):
        return np.array(collect_observations(ModelFeatures(env, features), actions))

    actions = ACTIONS[:, 0]
    recorded = collect_observations(make_reacher(), actions)
    expected = collect_features(make_reacher(), actions)
    assert (
        collect_features(ReplayObservations(make_reacher(), recorded[:7]), actions[:6]) == expected[:7]
    ).all()
    other_future = collect_features(make_reacher(), np.concatenate([actions[:6], -actions[6:]]))
    assert (other_future[:7] == expected[:7]).all()
    assert (other_future[7] != expected[7]).any()
    other_past = collect_features(
        ReplayObservations(make_reacher(), [recorded[9], *recorded[1:3]]), actions[:2]
    )
    assert (other_past[2] != expected[2]).any(), "the features must depend on the model's memory"


def test_predicted_motion_and_reward_gradients_correlate_with_the_simulator(features):
    env = ModelFeatures(make_reacher(), features)
    simulator = Simulator(env.unwrapped)
    task = env.unwrapped.task
    actions = torch.cat([torch.zeros(1, 2), 0.5 * torch.eye(2)])
    actual = []
    expected = []
    for seed in range(12):
        env.reset(seed=seed)
        env.step(ACTIONS[seed, 0])
        task_state = env.tracker.task_state
        with torch.no_grad():
            predicted = features.predict_features(task_state, gnrl.Context())
        start = task_state[[0, 0, 0]]
        end = simulator.step(features.robot, start.state, actions)
        rewards = task.planning_reward(start.state, actions, end, start.params, start.time)
        actual.append(torch.cat([predicted["motion"][0], predicted["reward"][0, 1:]]))
        expected.append(torch.cat([end.qvel[0] - start.state.qvel[0], (rewards[1:] - rewards[0]) / 0.5]))
    for actual_column, expected_column in zip(torch.stack(actual).T, torch.stack(expected).T, strict=True):
        assert np.corrcoef(actual_column, expected_column)[0, 1] > 0.9


def test_wrapper_passes_the_env_checker_and_features_survive_save_and_load(features, tmp_path):
    check_env(ModelFeatures(make_reacher(), features))
    features.save(tmp_path)
    loaded = RobotFeatures.load(tmp_path, make_reacher())
    expected = collect_observations(ModelFeatures(make_reacher(), features), ACTIONS[:1, 0])
    assert np.array_equal(
        collect_observations(ModelFeatures(make_reacher(), loaded), ACTIONS[:1, 0]), expected
    )
    with pytest.raises(ValueError, match="Use a repeat of 2"):
        RobotFeatures.load(tmp_path, make("reacher-easy"))


@pytest.mark.parametrize(
    ("make_env", "options", "message"),
    [
        (lambda: make("pendulum-swingup"), {}, "train a model on data from pendulum"),
        (lambda: make("reacher-easy"), {}, "Use a repeat of 2"),
        (lambda: FlattenObservation(make_reacher()), {}, "Put that one outside"),
        (lambda: RescaleAction(make_reacher(), np.float32(0), np.float32(9)), {}, "own actions"),
        (lambda: VecNormalize(DummyVecEnv([make_reacher])), {}, "Put that one outside"),
        (lambda: gymnasium.make("CartPole-v1"), {}, "gnrl_envs.wrap"),
        (make_reacher, {"names": ["relations"]}, "varies between episodes"),
        (make_reacher, {"names": ["moves"]}, "Choose from: messages"),
    ],
)
def test_augment_rejects_a_mismatch_and_names_the_remedy(features, make_env, options, message):
    with pytest.raises(ValueError, match=message):
        augment(make_env(), copy.copy(features.model), features.data, **options)


def test_wrapper_rejects_an_env_with_another_reward():
    def make_pendulum(sign):
        return make("pendulum-swingup", reward=lambda frames, action, *_: sign * action[:, 0])

    features = augment(make_pendulum(1), steps=300, updates=1, compile=False).features
    ModelFeatures(make_pendulum(1), features)
    with pytest.raises(ValueError, match="another reward"):
        ModelFeatures(make_pendulum(-1), features)
