import torch
from torch.testing import assert_close

import gnrl
from gnrl.objectives.rollout import RolloutObjective, make_ensemble_objective
from gnrl.task_state import TaskState
from gnrl_envs import Simulator, make


def test_rollout_rewards_on_simulator_match_env_rewards():
    envs = [make("swimmer-swimmer3", seed=seed) for seed in (0, 1)]
    observations = [env.reset()[0] for env in envs]
    batch = {
        name: torch.stack([torch.from_numpy(observation[name]) for observation in observations])
        for name in observations[0]
    }
    task = envs[0].task
    actions = 2 * torch.rand(2, 3, 5, 2) - 1
    params = {name: batch[name] for name in task.params}
    state = gnrl.State(batch["qpos"], batch["qvel"])
    start = TaskState(state, params, batch["time"][:, 0], torch.zeros(2, 2))
    objective = RolloutObjective(Simulator(envs[0]), envs[0].robot, task, start)
    expected = [
        [env.step(action.numpy())[1] for action in plan]
        for env, plan in zip(envs, actions[:, 1], strict=True)
    ]
    rewards = objective.compute_rewards(task.reward, actions)[:, 1]
    assert_close(rewards, torch.tensor(expected), atol=1e-5, rtol=1e-4)


def test_rewards_receive_time_and_are_zero_after_termination():
    env = make("cartpole-balance", repeat=2)
    task = gnrl.Task(
        "clock",
        reward=lambda before, action, after, params, time: time,
        terminated=lambda state, params: (state.qvel[..., 0] > 0.3) & (state.qvel[..., 0] < 0.5),
    )
    state = gnrl.State(torch.zeros(1, 2), torch.zeros(1, 2))
    start = TaskState(state, {}, torch.tensor([1.0]), torch.zeros(1, 1))
    objective = RolloutObjective(Simulator(env), env.robot, task, start)
    rewards = objective.compute_rewards(task.reward, torch.ones(1, 1, 4, 1))[0, 0]
    assert_close(rewards, 2 * torch.tensor([1.02, 1.04, 0, 0]))


def test_caution_prefers_plan_with_low_ensemble_disagreement():
    members = [lambda _, values=values: torch.tensor([values]) for values in ([1.0, 4.0], [1.0, -1.0])]
    assert make_ensemble_objective(members, caution=0)(None).argmax() == 1
    assert make_ensemble_objective(members, caution=0.5)(None).argmax() == 0
