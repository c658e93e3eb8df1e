from functools import partial

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecMonitor

import gnrl
from gnrl.models import ForceConfig
from gnrl_agents import MPC, play
from gnrl_envs import Simulator, make

pytestmark = pytest.mark.usefixtures("use_kernels")


@pytest.fixture(scope="module")
def model(trained):
    return trained("reacher-easy", steps=3000, repeat=2)


def make_agent(model, task="reacher-easy", **options):
    env = make(task)
    return MPC(model, env.robot, env.task, **options)


def run_steps(agent, env, steps):
    observation = env.reset()[0]
    rewards = []
    actions = []
    for _ in range(steps):
        actions.append(agent.predict(observation)[0])
        observation, reward, *_ = env.step(actions[-1])
        rewards.append(reward)
    return np.array(rewards), np.array(actions)


def test_mpc_reaches_targets_in_subprocess_envs(model):
    def make_short_env(seed):
        return TimeLimit(make("reacher-easy", seed=seed, repeat=2), 40)

    envs = VecMonitor(SubprocVecEnv([partial(make_short_env, seed) for seed in (1, 2)], "spawn"))
    try:
        returns, _ = evaluate_policy(make_agent(model, replan_every=2), envs, 4, return_episode_rewards=True)
    finally:
        envs.close()
    # Each environment runs two episodes, so the agent must also follow a changed target.
    assert min(returns) > 30


def test_default_planner_solves_cartpole_swingup(trained):
    model = trained("cartpole-swingup", updates=200, steps=5000, repeat=5)
    agent = make_agent(model, "cartpole-swingup")
    rewards, _ = run_steps(agent, make("cartpole-swingup", seed=7, repeat=5), 60)
    assert rewards[-10:].mean() / 5 > 0.9


def test_mppi_on_simulator_reaches_target_and_predicts_its_return():
    envs = [make("reacher-easy", seed=seed, repeat=4) for seed in (1, 2)]
    for env in envs:
        env.episode_steps = 200
    result = play(make_agent(Simulator(envs[0]), planner="mppi"), envs)
    assert result.states.qpos.shape == (2, 51, 2)
    assert result.rewards[:, 15:].min() == 4
    _, predicted, actual = result.get_predicted_and_actual_returns(0)
    assert np.abs(predicted - actual).mean() < 1


def test_same_seed_gives_same_actions(model):
    first, repeated, other = (
        run_steps(make_agent(model, seed=seed), make("reacher-easy", seed=3, repeat=2), 3)[1]
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


def test_action_is_held_when_env_steps_faster_than_model(model):
    _, fine_actions = run_steps(make_agent(model), make("reacher-easy", seed=3), 8)
    _, coarse_actions = run_steps(make_agent(model), make("reacher-easy", seed=3, repeat=2), 4)
    assert np.array_equal(fine_actions, coarse_actions.repeat(2, 0))


def test_history_covers_model_window_and_resets_with_episode(episodes):
    model = gnrl.train(episodes("reacher-easy", 3000, 2), ForceConfig(memory=2), updates=2)
    agent = make_agent(model)
    env = make("reacher-easy", seed=3, repeat=2)
    _, actions = run_steps(agent, env, 5)
    assert np.array_equal(agent.tracker.histories[0].trajectory.actions[0], actions[2:4])
    run_steps(agent, env, 1)
    assert agent.tracker.histories[0].trajectory.actions.shape[1] == 0


def test_invalid_arguments_and_observations_raise(model):
    observation, _ = make("reacher-easy").reset()
    with pytest.raises(ValueError, match="no gradients"):
        make_agent(Simulator(make("reacher-easy")))
    with pytest.raises(ValueError, match="another robot"):
        make_agent(model, "cartpole-swingup")
    with pytest.raises(ValueError, match="every 60 ms"):
        run_steps(make_agent(model), make("reacher-easy", repeat=3), 2)
    with pytest.raises(ValueError, match="no planner 'cem'"):
        make_agent(model, planner="cem")
    with pytest.raises(ValueError, match="dict with qpos, qvel, time, target"):
        make_agent(model).predict(observation["qpos"])
    with pytest.raises(ValueError, match="another env"):
        make_agent(model).predict(make("swimmer-swimmer3").reset()[0])
    with pytest.raises(ValueError, match="qvel is NaN"):
        make_agent(model).predict(observation | {"qvel": np.full(2, np.nan)})
    with pytest.raises(ValueError, match=r"every 80 ms.*repeat=2"):
        run_steps(make_agent(model), make("reacher-easy", repeat=4), 2)
