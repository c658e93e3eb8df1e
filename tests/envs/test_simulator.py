"""`Simulator` against `env.step`."""

import numpy as np
import pytest
import torch

from gnrl.models.base import Context
from gnrl.robot import State
from gnrl.robot.robot import extract_robot_overrides
from gnrl_envs import Simulator, collect, make


def sample_initial_states(env, count, dtype=torch.float64):
    rows = []
    for seed in range(count):
        env.reset(seed=seed)
        rows.append(env.physics.get_state())
    return State(*torch.tensor(np.array(rows), dtype=dtype).chunk(2, dim=-1))


@pytest.mark.parametrize("name", ["cartpole-swingup", "cheetah-run", "hopper-hop"])
def test_matches_the_env(name):
    env = make(name, repeat=2)
    simulator = Simulator(env)
    initial_state = sample_initial_states(env, 3)
    actions = torch.randn(3, 10, env.robot.topology.nu, generator=torch.Generator().manual_seed(0))
    predicted = simulator.rollout(env.robot, initial_state, actions)
    for seed in range(3):
        env.reset(seed=seed)
        for time, action in enumerate(actions[seed].numpy()):
            env.step(action)
            np.testing.assert_allclose(predicted.qpos[seed, time], env.physics.data.qpos, atol=1e-6)
            np.testing.assert_allclose(predicted.qvel[seed, time], env.physics.data.qvel, atol=1e-6)
    assert torch.equal(simulator.step(env.robot, initial_state, actions[:, 0]).qvel, predicted.qvel[:, 0])
    assert simulator.dt == 2 * env.step_seconds


def test_rollout_preserves_dtype_and_ignores_later_model_edits():
    env = make("pendulum-swingup")
    simulator = Simulator(env)
    initial_state = sample_initial_states(env, 2, torch.float32)
    actions = torch.ones(2, 5, 1, requires_grad=True)
    before = simulator.rollout(env.robot, initial_state, actions)
    env.physics.model.opt.gravity[:] = 0
    assert torch.equal(simulator.rollout(env.robot, initial_state, actions).qpos, before.qpos)
    assert before.qpos.dtype == before.qvel.dtype == torch.float32
    assert not simulator.differentiable


@pytest.mark.parametrize("length", [1, 4])
def test_only_diverged_rollouts_become_nan(length):
    env = make("pendulum-swingup")
    initial_state = sample_initial_states(env, 5)
    actions = torch.zeros(5, length, 1)
    initial_state.qvel[0] = 1e11
    initial_state.qpos[1] = torch.nan
    actions[2, 0] = torch.nan
    actions[3, -1] = torch.nan
    predicted = Simulator(env).rollout(env.robot, initial_state, actions)
    for values in (predicted.qpos, predicted.qvel):
        assert values[:4].isnan().all()
        assert values[4].isfinite().all()


@pytest.mark.parametrize("shape", [(2, 1), (3, 5, 1), (2, 5, 2), (2, 0, 1)])
def test_invalid_action_shape_raises(shape):
    env = make("pendulum-swingup")
    with pytest.raises(ValueError, match=r"\[batch, time, 1\]"):
        Simulator(env).rollout(env.robot, sample_initial_states(env, 2), torch.zeros(shape))


def test_mismatched_robot_raises():
    other = make("acrobot-swingup")
    with pytest.raises(ValueError, match="is of cartpole, but was asked to step acrobot"):
        Simulator(make("cartpole-swingup")).step(
            other.robot, sample_initial_states(other, 1), torch.zeros(1, 1)
        )


@pytest.mark.parametrize("name", ["point_mass-hard", "manipulator-insert_ball", "quadruped-escape"])
def test_rollout_applies_per_sample_robot_tensors(name):
    env = make(name, seed=0, repeat=2)
    data = collect(env, 2 * 12 * 20, episode_length=20)
    rows = data.state_starts.repeat(2)
    initial_state = State(
        *(None if part is None else torch.from_numpy(part[rows]) for part in (data.qpos, data.qvel, data.act))
    )
    actions = torch.from_numpy(data.actions).view(12, 20, -1).repeat_interleave(2, 0)
    episode_robot = env.robot.replace(
        **{key: torch.from_numpy(part) for key, part in extract_robot_overrides(data.params).items()}
    )
    simulator = Simulator(env)
    predicted = simulator.rollout(
        env.robot, initial_state, actions, Context(episode_robot).repeat_interleave(2)
    )
    np.testing.assert_allclose(predicted.qpos[:, -1], data.qpos[rows + 20], atol=1e-6)
    if data.act is not None:
        np.testing.assert_allclose(predicted.act[:, -1], data.act[rows + 20], atol=1e-9)
    nominal = simulator.rollout(env.robot, initial_state, actions)
    assert np.abs(nominal.qpos[:, -1].numpy() - data.qpos[rows + 20]).max() > 1e-2
