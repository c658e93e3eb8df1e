from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl.objectives.rollout import RolloutObjective
from gnrl.training.control import train_policy
from gnrl_agents import MPC, LearnConfig, Learned, Reflex, learn, play
from gnrl_agents.learning import policy_fitting
from gnrl_agents.observations import read_task_state
from gnrl_envs import make

TINY_CONFIG = LearnConfig(
    steps=120, round_steps=40, model_updates=1, policy_updates=3, episodes=1, lookahead=0.05
)


def make_short_env(name, steps=10, **options):
    env = make(name, **options)
    env.episode_steps = steps
    return env


@pytest.fixture(scope="module")
def learned(default_execution):
    config = LearnConfig(steps=2000, episode_length=10, model_updates=15, policy_updates=250, episodes=4)
    with default_execution():
        return learn(make_short_env("reacher-easy", 60), config)


def test_learn_reaches_unseen_targets_within_its_step_budget(learned):
    assert [row["env_steps"] for row in learned.curve] == [1000, 2000]
    assert learned.models[0].trained_steps == learned.data.steps == 2000
    reached_count = (learned.evaluation.rewards[:, -1] == 2).sum()
    assert reached_count >= 3, "a distant target needs more steps than these episodes have"
    assert learned.curve[-1]["policy_return"] > 20
    assert not np.isin(learned.evaluation.params["target"][:, 0], learned.data.params["target"][:, 0]).any()


def test_saved_policy_gives_the_same_actions_and_rejects_another_task(learned, tmp_path):
    def collect_actions(policy):
        env = make_short_env("reacher-easy", seed=5, repeat=2)
        return play(Reflex(policy, make("reacher-easy").task), [env]).actions

    learned.save(tmp_path)
    assert np.array_equal(collect_actions(gnrl.load_policy(tmp_path)), collect_actions(learned.policy))
    assert Learned.load(tmp_path).curve == learned.curve
    with pytest.raises(ValueError, match="learned for reacher-easy"):
        Reflex(learned.policy, make("reacher-hard").task)
    with pytest.raises(ValueError, match="holds a gnrl model"):
        gnrl.load_policy(tmp_path / "model.safetensors")


def test_objective_with_a_policy_is_the_discounted_rewards_plus_the_terminal_value(learned):
    env = make("reacher-easy", seed=3, repeat=2)
    policy = learned.policy
    agent = Reflex(policy, env.task)
    read_state = partial(read_task_state, env.robot, env.task, device="cpu")
    observation = env.reset()[0]
    objective = RolloutObjective(
        gnrl_envs.Simulator(env),
        env.robot,
        policy.make_planning_task(env.task),
        read_state(observation),
        None,
        policy,
    )
    expected = 0
    for step in range(3):
        observation = env.step(agent.predict(observation)[0])[0]
        current = read_state(observation)
        reward = env.task.reward(
            current.state, current.previous_action, current.state, current.params, current.time
        )
        expected += policy.config.discount**step * env.repeat * reward
    expected += policy.config.discount**3 * policy.value(current)
    assert_close(objective(torch.zeros(1, 1, 3, 2))[0], expected, atol=1e-3, rtol=1e-4)
    # A ninth of the 2.5 s value horizon, rounded up to steps of 40 ms.
    assert MPC(learned.models, env.robot, env.task, policy=policy).horizon == 7


@pytest.mark.usefixtures("use_kernels")
def test_resumed_run_equals_an_uninterrupted_run(tmp_path, monkeypatch):
    config = replace(TINY_CONFIG, members=2, learn_reward=True)
    expected = learn(make_short_env("pendulum-swingup"), config)
    call_indices = iter(range(9))

    def interrupt_third_call(*arguments, **options):
        if next(call_indices) == 2:
            raise KeyboardInterrupt
        train_policy(*arguments, **options)

    monkeypatch.setattr(policy_fitting, "train_policy", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        learn(make_short_env("pendulum-swingup"), config, checkpoint=tmp_path)
    resumed = learn(make_short_env("pendulum-swingup"), config, checkpoint=tmp_path)
    assert next(call_indices) == 4
    assert_close(resumed.policy.state_dict(), expected.policy.state_dict(), atol=0, rtol=0)
    assert np.array_equal(resumed.evaluation.actions, expected.evaluation.actions)
    assert not torch.equal(*(next(model.network.parameters()) for model in resumed.models))
    with pytest.raises(ValueError, match="other settings"):
        learn(make_short_env("pendulum-swingup"), TINY_CONFIG, checkpoint=tmp_path)


def test_extension_adds_rounds_and_leaves_the_finished_run_unchanged(tmp_path):
    env = make_short_env("pendulum-swingup")
    config = replace(TINY_CONFIG, steps=80, planner=None)
    finished = learn(env, config, checkpoint=tmp_path)
    saved = Learned.load(next(tmp_path.iterdir()))
    extended = learn(env, replace(config, steps=120), previous=finished)
    assert finished.equals(saved)
    assert extended.curve[:2] == finished.curve
    assert [row["env_steps"] for row in extended.curve] == [40, 80, 120]
    assert extended.equals(learn(env, replace(config, steps=120), checkpoint=tmp_path))
    with pytest.raises(ValueError, match="already has 120 steps"):
        learn(env, config, previous=extended)


def test_schedule_ignores_the_trial_steps_of_a_robot_file(monkeypatch, tmp_path):
    progress_ranges = []
    monkeypatch.setattr(
        policy_fitting,
        "train_policy",
        lambda *_, progress_range, **__: progress_ranges.append(progress_range),
    )
    path = Path(__file__).parents[2] / "examples/arm.xml"
    env = make(path, reward=lambda frames, action, params, time: action[..., 0], episode_seconds=0.1)
    config = replace(TINY_CONFIG, steps=80, model="mlp", planner=None)
    learned = learn(env, config, checkpoint=tmp_path)
    assert learned.data.steps > config.steps
    assert progress_ranges == [(0, 0.5), (0.5, 1)]
    assert learn(env, config, checkpoint=tmp_path).equals(learned)


@pytest.mark.parametrize("shaped_reward", [False, True])
def test_planner_maximizes_the_reward_that_the_critic_learned(shaped_reward, tmp_path):
    env = make_short_env("pendulum-swingup")
    learn(env, replace(TINY_CONFIG, steps=40, planner=None, shaped_reward=shaped_reward)).save(tmp_path)
    expected = env.task.smooth_reward if shaped_reward else env.task.reward
    assert Learned.load(tmp_path).agent(env.task).task.planning_reward is expected


@pytest.mark.parametrize("name", ["point_mass-hard", "quadruped-walk", "InvertedPendulum-v5"])
def test_learn_supports_randomized_robots_actuator_state_and_termination(name):
    learned = learn(make_short_env(name, 6), replace(TINY_CONFIG, steps=48, policy_updates=1, planner=None))
    assert learned.data.steps == 48
    assert np.isfinite(learned.curve[-1]["policy_return"])


def test_diverged_episode_is_counted_and_excluded_from_the_data(learned):
    envs = [make_short_env("reacher-easy", seed=seed, repeat=2) for seed in (0, 1)]
    envs[0].model.actuator_gear[:] *= 1e15
    result = play(Reflex(learned.policy, envs[0].task, noise=1, transfer=True), envs)
    data = result.to_episodes(envs[1])
    assert result.diverged.tolist() == [True, False]
    assert (data.lengths.tolist(), data.dropped, data.steps) == ([5], 1, result.steps)
    assert np.array_equal(data.rewards, result.rewards[1])


class UnknownEnv(InvertedPendulumEnv):
    """gnrl has no reward function for a subclass that overrides `step`."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward - action[0] ** 2, terminated, truncated, info


def test_learn_fits_a_reward_model_if_the_task_has_no_reward_function():
    env = gnrl_envs.wrap(gymnasium.wrappers.TimeLimit(UnknownEnv(), 20), seed=0)
    assert learn(env, replace(TINY_CONFIG, steps=40)).policy.reward is not None
