"""One model trained on several robots with different time steps."""

import pytest
import torch
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl.data import Windows
from gnrl_agents import MPC, play


@pytest.fixture(scope="module")
def datasets(episodes):
    return [
        episodes("pendulum-swingup", repeat=4),
        episodes("swimmer-swimmer3"),
        episodes("cartpole-swingup"),
    ]


@pytest.fixture(scope="module")
def model(datasets, tmp_path_factory, default_execution):
    directory = tmp_path_factory.mktemp("several")
    with default_execution():
        gnrl.train(datasets, updates=80, validations=2).save(directory)
    return gnrl.load(directory)


def test_each_robot_keeps_its_step_timing(model, datasets):
    assert [model.on(data.robot).dt for data in datasets] == pytest.approx([0.08, 0.03, 0.01])
    assert all(gnrl.rollout_errors(model, data, 5).relative[-1] < 0.2 for data in datasets)
    with pytest.raises(ValueError, match=r"model.on\(robot\)"):
        model.dt  # noqa: B018
    env = gnrl_envs.make("pendulum-swingup", 0, repeat=4)
    env.episode_steps = 8
    assert play(MPC(model, env.robot, env.task, lookahead=0.16), [env]).steps == 8


def test_unseen_robot_uses_nearest_robot_with_same_dt(model, episodes):
    longer = episodes("swimmer-swimmer4")
    assert gnrl.rollout_errors(model, longer, 5, transfer=True).relative[-1] < 0.4
    with pytest.raises(ValueError, match="another robot"):
        gnrl.rollout_errors(model, longer)
    with pytest.raises(ValueError, match="the data's are 60 ms"):
        gnrl.rollout_errors(model, episodes("swimmer-swimmer4", repeat=2), transfer=True)


def test_fine_tuning_on_one_robot_preserves_others(model, datasets, episodes):
    tuned = gnrl.train(episodes("swimmer-swimmer4"), model, updates=1, learning_rate=1e-9)
    assert len(tuned.robots) == len(tuned.extents) == 4
    for data in datasets:
        start = Windows(data, 3).spread(2)
        with torch.no_grad():
            before, after = (
                version.rollout(data.robot, start.states[:, 0], start.actions) for version in (model, tuned)
            )
        assert_close(after.qvel, before.qvel, atol=1e-4, rtol=0)


def test_one_robot_with_two_time_steps_raises_error(episodes):
    with pytest.raises(ValueError, match="at 20 ms and at 80 ms"):
        gnrl.train([episodes("pendulum-swingup"), episodes("pendulum-swingup", repeat=4)])
