"""MPC in a real-time control loop: deadlines, rate limits, the fallback action and the ensemble penalty."""

from itertools import count

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gnrl
from gnrl.planning import MPPI
from gnrl_agents import MPC, play
from gnrl_envs import Simulator, make

SMALL_PLANNER = MPPI(samples=8, rounds=2)


def make_reacher():
    env = make("reacher-easy", seed=1, repeat=2)
    env.episode_steps = 24
    return env


def make_agent(env, task=None, planner=SMALL_PLANNER, **options):
    return MPC(Simulator(env), env.robot, task or env.task, planner, **options)


def test_deadline_ends_searches_and_infeasible_deadline_raises():
    env = make_reacher()
    agent = make_agent(env, deadline=3.5)
    agent.deadline.clock = count().__next__
    # No deadline applies to the first plan.
    assert play(agent, [env]).statuses == {"complete": 1, "cut short": 11}
    with pytest.raises(ValueError, match="one pass through the model takes"):
        play(make_agent(env, deadline=1e-9), [env])


def test_max_rate_limits_executed_actions():
    def measure_max_change(max_rate):
        result = play(make_agent(make_reacher(), max_rate=max_rate), [make_reacher()])
        return np.abs(np.diff(result.actions[0], axis=0, prepend=0)).max()

    assert measure_max_change(None) > 0.3
    assert measure_max_change(2.0) == pytest.approx(2.0 * 0.04)


def test_max_rate_limits_planned_actions_and_repeated_decisions():
    env = make_reacher()
    task = gnrl.Task("push", lambda before, action, after, params, time: action[..., 0], lookahead=0.16)
    agent = make_agent(env, task, MPPI(), max_rate=2.0)
    observation = env.reset()[0]
    assert [agent.predict(observation)[0][0] for _ in range(2)] == pytest.approx([0.08, 0.08])
    assert agent.decisions[0].value == pytest.approx(2 * (0.08 + 0.16 + 0.24 + 0.32))


@pytest.mark.parametrize("step_count", [0, 2])
def test_repeated_decision_at_same_time_plans_from_new_state(step_count):
    env = make_reacher()
    agent = make_agent(env, gnrl.Task("turn", lambda before, action, after, params, time: after.qpos[..., 0]))
    observation = env.reset()[0]
    for _ in range(step_count):
        observation = env.step(agent.predict(observation)[0])[0]
    agent.predict(observation)
    first_value = agent.decisions[0].value
    agent.predict(observation | {"qpos": observation["qpos"] - np.array([20, 0])})
    assert agent.decisions[0].value < first_value - 100


@pytest.mark.parametrize(("fallback", "expected"), [(None, [0, 0]), ([0.5, -0.25], [0.5, -0.25])])
def test_fallback_action_applies_while_no_plan_is_valid(fallback, expected):
    def reward(before, action, after, params, time):
        return torch.where((time > 0.22) & (time < 0.26), torch.nan, action.sum(-1))

    env = make_reacher()
    agent = make_agent(env, gnrl.Task("gap", reward, lookahead=0.12), fallback=fallback)
    result = play(agent, [env])
    assert result.actions[0, 3:6].tolist() == [expected] * 3
    assert (result.actions[0, [2, 11]] > 0.5).all()
    assert result.statuses["invalid"] == 3
    assert result.rejected_count == 3 * 17


def test_ensemble_value_is_mean_minus_caution_times_std(trained):
    model = trained("reacher-easy", "mlp", updates=20, repeat=2)
    env = make_reacher()
    observation = env.reset()[0]

    def compute_plan_value(model, caution):
        agent = MPC(model, env.robot, env.task, MPPI(samples=1, rounds=1), caution=caution)
        agent.predict(observation)
        return torch.tensor(agent.decisions[0].value)

    member_values = torch.stack([compute_plan_value(member, 0) for member in model.split_ensemble()])
    assert member_values.std() > 0
    assert_close(compute_plan_value(model, 0), member_values.mean())
    assert_close(compute_plan_value(model, 2), member_values.mean() - 2 * member_values.std())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_rate": 0}, "max_rate must be above 0"),
        ({"deadline": -1}, "deadline must be above 0"),
        ({"fallback": [0, 0, 0]}, "1 or 2 numbers"),
        ({"fallback": np.nan}, "1 or 2 numbers"),
        ({"probe": 10}, "Set probe=0"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(ValueError, match=message):
        make_agent(make_reacher(), **options)
