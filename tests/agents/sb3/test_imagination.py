import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, RepeatAction, TransformReward
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from gnrl.data import Windows
from gnrl_agents.sb3 import ImaginedReplay, ModelFeatures, augment, imagine, train_on_robot, with_features
from gnrl_agents.sb3.augmentation import collect_random_episodes
from gnrl_agents.sb3.model_rollouts import ImaginedEnvs
from gnrl_agents.sb3.training import fill_replay_buffer, make_vec_env_copies, measure_policy_returns
from gnrl_envs import Simulator, make

SMALL_SETTINGS = {"buffer_size": 1000, "batch_size": 32, "seed": 0}


def make_reacher():
    env = make("reacher-easy", 0, 2)
    env.episode_steps = 60
    return env


def test_imagined_steps_on_the_simulator_match_the_env():
    env = augment(make("InvertedPendulum-v5", 0), steps=200, updates=1, compile=False)
    inner_env = env.unwrapped
    imagined_envs = ImaginedEnvs(env.features, env.features.data, 3, 13, np.random.default_rng(0))
    action = np.ones(1, np.float32)
    termination_count = 0
    for _ in range(12):
        env.reset()
        state = imagined_envs.sampler.task_state.state
        inner_env.data.qpos[:] = state.qpos[0]
        inner_env.data.qvel[:] = state.qvel[0]
        expected_observation, expected_reward, terminated, *_ = env.step(action)
        step = imagined_envs.step(Simulator(inner_env), np.tile(action, (3, 1)))
        assert (step.rewards[0], step.terminated[0], step.truncated[0]) == (
            expected_reward,
            terminated,
            False,
        )
        assert step.observations[0] == pytest.approx(expected_observation, abs=2e-3)
        next_observations = imagined_envs.initial_observations if terminated else step.observations
        assert (imagined_envs.observations[0] == next_observations[0]).all()
        termination_count += terminated
    assert termination_count


@pytest.mark.parametrize("is_vector", [False, True])
def test_augment_and_imagine_accept_gymnasium_envs(is_vector, tmp_path):
    name = "InvertedPendulum-v5"
    gymnasium_env = make_vec_env(name, 2, seed=3, monitor_dir=tmp_path) if is_vector else gymnasium.make(name)
    env = augment(gymnasium_env, steps=200, updates=1, compile=False)
    if is_vector:
        env.reset()
        assert env.envs[1].unwrapped.data.qpos == pytest.approx(gymnasium.make(name).reset(seed=4)[0][:2])
    agent = SAC("MlpPolicy", env, learning_starts=56, **SMALL_SETTINGS)
    buffer = imagine(agent)
    agent.learn(60)
    assert buffer.imagined.size() > 0
    if is_vector:
        assert len((tmp_path / "0.monitor.csv").read_text().splitlines()) > 2


@pytest.mark.parametrize("algorithm", [SAC, TD3])
def test_batches_mix_real_and_imagined_steps_and_only_real_ones_are_saved(algorithm, features, tmp_path):
    env = VecNormalize(with_features(DummyVecEnv([make_reacher] * 2), features))
    agent = algorithm("MlpPolicy", env, learning_starts=76, **SMALL_SETTINGS)
    buffer = imagine(agent, share=0.75)
    agent.learn(80)
    observations = buffer.sample(32).observations.numpy()
    real_observations = buffer.real.observations.reshape(-1, observations.shape[1])
    is_real = (observations[:, None] == real_observations).all(2).any(1)
    assert is_real.tolist() == [True] * 8 + [False] * 24
    recorded = buffer.recorder.get_episodes()
    assert recorded.lengths[len(features.data) :].tolist() == [30, 30], "one episode of each env has ended"
    steps = Windows(recorded, 1).get_at(np.full(30, len(recorded) - 1), np.arange(30))
    replayed = Simulator(make_reacher()).step(recorded.robot, steps.states[:, 0], steps.actions[:, 0])
    assert replayed.qvel.numpy() == pytest.approx(steps.states.qvel[:, 1].numpy(), abs=1e-2)
    agent.save(tmp_path / "agent")
    assert pickle.loads(pickle.dumps(buffer)).size() == 40


@pytest.mark.parametrize(("algorithm", "loads_buffer"), [(SAC, False), (SAC, True), (TD3, False)])
def test_loaded_agent_restores_its_imagined_replay(algorithm, loads_buffer, features, tmp_path):
    env = ModelFeatures(make_reacher(), features)
    agent = algorithm("MlpPolicy", env, learning_starts=1, policy_kwargs={"net_arch": [8]}, **SMALL_SETTINGS)
    expected = imagine(agent, share=0.5, length=7).config
    agent.learn(1)
    agent.save(tmp_path / "agent")
    agent.save_replay_buffer(tmp_path / "buffer")
    loaded = algorithm.load(tmp_path / "agent", env)
    if loads_buffer:
        loaded.load_replay_buffer(tmp_path / "buffer")
    buffer = loaded.learn(2).replay_buffer
    assert buffer.config == expected
    assert buffer.policy is loaded.policy
    assert buffer.imagined.size() > 0
    assert buffer.real.size() == 2 + loads_buffer
    disabled = algorithm.load(tmp_path / "agent", env, imagine_config=None)
    assert not isinstance(disabled.learn(1).replay_buffer, ImaginedReplay)


@pytest.mark.parametrize("make_env", [make_reacher, lambda: gymnasium.make("InvertedPendulum-v5")])
def test_augment_rejects_an_inner_vec_normalize(make_env):
    with pytest.raises(ValueError, match=r"VecNormalize\(augment\(env\)\)"):
        augment(VecNormalize(DummyVecEnv([make_env]), norm_obs=False))


@pytest.mark.usefixtures("use_kernels")
def test_sac_learns_mostly_from_imagined_steps_and_the_model_is_refitted(monkeypatch):
    env = make("cartpole-balance", 0, 5)
    env.episode_steps = 250
    features = augment(env, steps=500, updates=60, names=["motion"]).features
    buffers = []
    monkeypatch.setattr(
        "gnrl_agents.sb3.training.imagine", lambda agent, **options: buffers.append(imagine(agent, **options))
    )
    policy, _ = train_on_robot(env, features, 1500, refit_updates=5, gradient_steps=3, batch_size=96)
    returns, _ = measure_policy_returns(policy, make_vec_env_copies(env, features, 3), 3, 0)
    assert returns.mean() > 160, "random actions return about 110"
    assert buffers[0].model.trained_steps > features.model.trained_steps == 500


def test_fill_replay_buffer_matches_the_wrapper_observations(features):
    env = ModelFeatures(make_reacher(), features)
    data = collect_random_episodes(make_reacher(), 50, 0)
    buffer = SAC("MlpPolicy", env, **SMALL_SETTINGS).replay_buffer
    fill_replay_buffer(buffer, features, data)
    assert buffer.size() == 25
    assert buffer.rewards[:25, 0] == pytest.approx(data.rewards)
    assert (np.flatnonzero(buffer.timeouts) == data.lengths.cumsum() - 1).all()
    params = {name: values[1] for name, values in data.params.items()}
    first = {"qpos": data.qpos[7], "qvel": data.qvel[7], "time": [0]} | params
    assert buffer.observations[6, 0] == pytest.approx(env.tracker.start(first, np.arange(1))[0], abs=1e-3)
    second = first | {"qpos": data.qpos[8], "qvel": data.qvel[8]}
    assert buffer.next_observations[6, 0] == pytest.approx(
        env.tracker.advance(second, data.actions[6])[0], abs=1e-3
    )


def test_imagine_rejects_unsupported_agents_and_wrappers(features):
    for agent, message in [
        (PPO("MlpPolicy", ModelFeatures(make_reacher(), features)), "Use SAC or TD3"),
        (SAC("MultiInputPolicy", make_reacher(), **SMALL_SETTINGS), "augment"),
        (
            SAC("MlpPolicy", ModelFeatures(TransformReward(make_reacher(), abs), features), **SMALL_SETTINGS),
            "Remove it",
        ),
        (
            SAC("MlpPolicy", NormalizeReward(ModelFeatures(make_reacher(), features)), **SMALL_SETTINGS),
            "Remove it",
        ),
        (
            SAC("MlpPolicy", NormalizeObservation(ModelFeatures(make_reacher(), features)), **SMALL_SETTINGS),
            "Remove it",
        ),
        (
            SAC("MlpPolicy", RepeatAction(ModelFeatures(make_reacher(), features), 2), **SMALL_SETTINGS),
            "Remove it",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            imagine(agent)


@pytest.mark.parametrize("in_worker", [False, True])
def test_imagine_supports_subprocess_envs_with_an_unpicklable_reward(in_worker, features):
    def add_features(env):
        return augment(env, features.model, features.data, compile=False)

    env = make("reacher-easy", 0, 2, reward=lambda frames, action, params, time: action.sum(-1))
    workers = SubprocVecEnv([lambda: add_features(env) if in_worker else env], "fork")
    try:
        agent = SAC("MlpPolicy", workers if in_worker else add_features(workers), **SMALL_SETTINGS)
        buffer = imagine(agent)
        agent.learn(2)
    finally:
        workers.close()
    batch = buffer.sample(32)
    assert batch.rewards[:, 0].numpy() == pytest.approx(2 * batch.actions.sum(1).numpy(), abs=1e-5)
