"""A policy and a reward as stages of a scan, so that they run in the same native call as the model."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from gnrl.compiler import Stage, Values, get_weights
from gnrl.models.execution import STATE_NAMES, KernelCache, flatten_state, unflatten_state
from gnrl.objectives.action_transform import ActionTransform
from gnrl.policy import Policy
from gnrl.task import Task
from gnrl.task_state import TaskState, compute_alive_mask, compute_path_rewards

PARAM_PREFIX = "param."
"""Marks the constants of a scan that are parameters of the task."""
BEFORE_PREFIX = "before."
"""Marks the reward stage's copy of the values at the start of the step."""
BEFORE_NAMES = [BEFORE_PREFIX + name for name in (*STATE_NAMES, "time")]


def flatten_params(task_state: TaskState) -> dict[str, Tensor]:
    """Return the task's parameters as constants of a scan."""
    return {PARAM_PREFIX + name: values for name, values in task_state.params.items()}


def unflatten_params(values: Values) -> dict[str, Tensor]:
    """Invert `flatten_params`. Other entries of `values` are ignored."""
    return {name.removeprefix(PARAM_PREFIX): values[name] for name in values if name.startswith(PARAM_PREFIX)}


def apply_policy(policy: Policy, transform: ActionTransform, current: TaskState, offset: Tensor) -> Values:
    """Return the "move" and the "action" of `policy` plus `offset`, and the "time" after the step."""
    move = (policy(current) + offset).clamp(-1, 1)
    action = transform(current.previous_action, move[:, None])[:, 0]
    return {"move": move, "action": action, "time": current.time + transform.dt}


def make_policy_stage(policy: Policy, transform: ActionTransform, start: TaskState) -> Stage:
    """Return the stage that precedes a model step. It reads "offset", and carries "action" and "time"."""

    def choose_action(values: Values) -> Values:
        current = TaskState(
            unflatten_state(values), unflatten_params(values), values["time"], values["action"]
        )
        return apply_policy(policy, transform, current, values["offset"])

    key = ("policy", transform.dt, transform.gradual, transform.max_rate)
    kernels = KernelCache.get_or_build(transform.robot, start.time).get_kernels(key, policy)
    inputs = ["qpos", "qvel", "act", "time", "action", "offset", *flatten_params(start)]
    return Stage(choose_action, inputs, get_weights(policy.inputs, policy.actor), kernels)


def make_reward_stage(
    task: Task, transform: ActionTransform, repeat: int, start: TaskState, policy: Policy | None
) -> tuple[Stage, dict[str, Tensor]]:
    """Return the stage that follows a model step, and the first values of those that it carries.

    It writes "reward", the planning reward of the step, and "alive", whether the episode continues after it.
    With a `policy`, it also writes "features", the policy's inputs after the step.
    """
    reward = task.planning_reward

    def evaluate_step(values: Values) -> Values:
        action = values["action"]
        before = unflatten_state(values, BEFORE_PREFIX)
        path = TaskState(
            before, unflatten_params(values), values[BEFORE_PREFIX + "time"], action
        ).extend_path(unflatten_state(values)[:, None], action[:, None], transform.dt)
        alive = compute_alive_mask(task, path) & values["alive"][:, None]
        rewards = compute_path_rewards(reward, path, alive, repeat)
        features = {} if policy is None else {"features": policy.inputs(path[:, 1])}
        return {"reward": rewards[:, 0], "alive": alive[:, 1], **features, **flatten_before(path[:, 1])}

    cache = KernelCache.get_or_build(transform.robot, start.time)
    kernels = cache.get_kernels(("reward", transform.dt, repeat), reward, task.terminated, policy)
    inputs = ["qpos", "qvel", "act", "action", "alive", *BEFORE_NAMES, *flatten_params(start)]
    weights = get_weights(reward if isinstance(reward, nn.Module) else None, policy and policy.inputs)
    initial = {"alive": torch.ones_like(start.time, dtype=torch.bool), **flatten_before(start)}
    return Stage(evaluate_step, inputs, weights, kernels), initial


def flatten_before(task_state: TaskState) -> dict[str, Tensor]:
    state = replace(task_state.state, memory=None)
    return {**flatten_state(state, BEFORE_PREFIX), BEFORE_PREFIX + "time": task_state.time}
