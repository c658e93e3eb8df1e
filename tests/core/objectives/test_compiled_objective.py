"""Rewards, terminations and policies inside the kernel, against eager execution."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl.compiler import KernelMonitor
from gnrl.compiler.progress import warn_once
from gnrl.objectives.rollout import RolloutObjective
from gnrl.task_state import TaskState
from gnrl_agents import MPC


@pytest.fixture(scope="module")
def objective(episodes):
    data = episodes("reacher-easy", 300, repeat=2)
    model = gnrl.train(data, gnrl.models.ForceConfig(width=4), updates=2, validations=1, compile=False)
    start = TaskState.from_episodes(data, np.arange(2), np.zeros(2, int), 1)[:, 0]
    return RolloutObjective(model, data.robot, gnrl_envs.make("reacher-easy").task, start)


def evaluate(objective, *, compile):
    candidates = (
        torch.rand(2, 5, 6, 2, generator=torch.Generator().manual_seed(0)).mul(2).sub(1).requires_grad_()
    )
    with objective.model.tuned(compile=compile):
        values = replace(objective)(candidates)
    return values, torch.autograd.grad(values.sum(), candidates)[0]


def set_reward(objective, reward, **changes):
    return replace(objective, task=replace(objective.task, reward=reward, smooth_reward=None, **changes))


@pytest.mark.parametrize("has_policy", [False, True])
def test_whole_pass_is_one_native_call_and_matches_eager(objective, has_policy, forbid_fallback):
    def compute_reward(before, action, after, params, time):
        progress = (after.qpos - before.qpos).sum(-1)
        return objective.task.planning_reward(before, action, after, params, time) + progress * time

    changed = set_reward(objective, compute_reward, terminated=lambda state, params: state.qvel[..., 0] > 1)
    if has_policy:
        policy = gnrl.Policy.from_task(objective.robot, objective.task, objective.model.step_timing, 16)
        changed = replace(changed, policy=policy.requires_grad_(False), max_rate=10)
    with KernelMonitor() as monitor:
        actual = evaluate(changed, compile=True)
    assert monitor.call_count == 1
    assert_close(actual, evaluate(changed, compile=False), rtol=1e-3, atol=1e-4)
    assert not torch.allclose(
        actual[0], evaluate(set_reward(changed, compute_reward, terminated=None), compile=False)[0]
    )


def test_reward_whose_closure_changes_is_not_served_stale(objective, caplog):
    warn_once.cache_clear()
    goal = [0.0]
    changed = set_reward(
        objective, lambda before, action, after, params, time: -((after.qpos[..., 0] - goal[0]) ** 2)
    )
    evaluate(changed, compile=True)
    goal[0] = 1.0
    assert_close(evaluate(changed, compile=True), evaluate(changed, compile=False), rtol=1e-3, atol=1e-4)
    assert "change between calls" in caplog.text


def test_unsupported_reward_runs_eagerly_on_the_kernels_states(objective, caplog):
    warn_once.cache_clear()
    changed = set_reward(
        objective, lambda before, action, after, params, time: (9 + after.qpos[..., 0]).lgamma()
    )
    with KernelMonitor() as monitor:
        actual = evaluate(changed, compile=True)
    assert monitor.call_count == 1
    assert "aten.lgamma" in caplog.text
    assert_close(actual, evaluate(changed, compile=False), rtol=1e-3, atol=1e-4)


def test_only_the_first_decision_builds_kernels(objective, forbid_fallback):
    env = gnrl_envs.make("reacher-easy", repeat=2)
    agent = MPC(objective.model, env.robot, env.task, "quick", compile=True, deadline=10)
    agent.predict(env.reset(seed=0)[0])
    with KernelMonitor() as monitor:
        for seed in (1, 2):
            observation, _ = env.reset(seed=seed)
            for _ in range(3):
                observation, *_ = env.step(agent.predict(observation)[0])
    assert monitor.call_count > 0
    assert monitor.build_seconds == 0


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (lambda frames, action, params, time: action.median(-1).values, "aten.median"),
        (lambda frames, action, params, time: action[..., :1].squeeze(), "on one sample"),
    ],
)
def test_custom_reward_that_cannot_be_traced_runs_eagerly(objective, reward, cause, caplog):
    warn_once.cache_clear()
    changed = replace(objective, task=gnrl_envs.make("reacher-easy", reward=reward).task)
    start = changed.task_state
    params = {name: values.expand(2, *values.shape).float() for name, values in changed.task.params.items()}
    changed = replace(changed, task_state=replace(start, params=params))
    assert_close(evaluate(changed, compile=True), evaluate(changed, compile=False), rtol=1e-3, atol=1e-4)
    assert cause in caplog.text


def test_path_under_a_policy_keeps_the_models_memory(objective):
    policy = gnrl.Policy.from_task(objective.robot, objective.task, objective.model.step_timing, 16)
    start = objective.task_state
    start = replace(start, state=objective.model.initialize_memory(start.state, start.previous_action))
    offsets = torch.rand(2, 1, 4, 2, generator=torch.Generator().manual_seed(0))
    whole, _ = replace(objective, task_state=start, policy=policy).unroll(offsets)
    rest, _ = replace(objective, task_state=whole[:, 2], policy=policy).unroll(offsets[:, :, 2:])
    assert_close(rest.state.memory, whole.state.memory[:, 2:])
    assert whole.state.memory is not None
