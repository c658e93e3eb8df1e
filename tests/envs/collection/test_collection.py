"""`collect`: agreement with `env.step`, the step budget, divergence and termination."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import data_equivalence

from gnrl.robot.servos import SWEEP_SECONDS, compute_holding_action
from gnrl_envs import collect, make
from gnrl_envs.collection.random_actions import sample_spline_actions


@pytest.mark.parametrize(
    "name",
    [
        "cartpole-swingup",
        "cheetah-run",
        "walker-walk",
        "reacher-hard",
        "swimmer-swimmer4",
        "point_mass-hard",
        "manipulator-insert_ball",
        "quadruped-escape",
        "lqr-lqr_2_1",
    ],
)
def test_matches_stepping_bit_for_bit(name):
    env = make(name, repeat=2)
    data = collect(env, 200, seed=7, episode_length=40)
    states = []
    targets = []
    for index, actions in enumerate(np.split(data.actions, data.lengths.cumsum()[:-1])):
        env.reset(seed=None if index else 7)
        targets.append(env.get_task_params())
        states.append(env.physics.get_state())
        for action in actions:
            env.step(action)
            states.append(env.physics.get_state())
    assert np.array_equal(
        np.hstack([data.qpos, data.qvel, *([] if data.act is None else [data.act])]), states
    )
    assert data.params.keys() == env.task.params.keys()
    for key, values in data.params.items():
        assert np.array_equal(values, [target[key] for target in targets])


@pytest.mark.parametrize(
    ("steps", "repeat", "lengths"),
    [(400, 1, [150, 150, 100]), (1203, 4, [150, 150]), (21, 1, [11, 10]), (8, 4, [1, 1])],
)
def test_episode_lengths_sum_to_the_step_budget(steps, repeat, lengths):
    data = collect(make("pendulum-swingup", seed=0), steps, repeat=repeat)
    assert data.lengths.tolist() == lengths
    assert (data.repeat, data.step_seconds, data.dropped) == (repeat, 0.02, 0)


def test_env_seed_determines_successive_collections():
    env = make("pendulum-swingup", seed=0)
    first = collect(env, 50)
    second = collect(env, 50)
    assert np.array_equal(first.qpos, collect(make("pendulum-swingup", seed=0), 50).qpos)
    assert not np.array_equal(first.actions, second.actions)
    assert first.qpos[0] != second.qpos[0]


@pytest.mark.parametrize("name", ["walker-walk", "point_mass-hard"])
def test_data_is_independent_of_thread_count(name):
    serial, parallel = (
        collect(make(name), 600, seed=1, episode_length=40, threads=count) for count in (1, 4)
    )
    assert np.array_equal(serial.qvel, parallel.qvel)


def test_collect_does_not_affect_a_running_episode():
    outcomes = []
    for interrupt in (False, True):
        env = gymnasium.wrappers.RecordEpisodeStatistics(make("reacher-easy", seed=0))
        env.reset()
        env.step([1, 1])
        if interrupt:
            collect(env, 20)
        outcomes.append(env.step([1, 1]))
    assert data_equivalence(*outcomes, exact=True)


def test_diverged_episodes_are_dropped_and_counted(caplog):
    env = make("pendulum-swingup", seed=0, repeat=2)
    # A spring too stiff for the timestep: the motion grows each step, so only short episodes survive.
    env.physics.model.jnt_stiffness[:] = 1e4
    data = collect(env, 2 * 202, episode_length=100)
    assert data.lengths.tolist() == [2]
    assert (data.dropped, data.dropped_steps, len(data.qpos)) == (2, 400, 3)
    with pytest.raises(ValueError, match="All 2 episodes of pendulum-swingup diverged"):
        collect(env, 400)
    assert not caplog.records


def test_divergence_during_reset_drops_the_episode():
    env = make("cheetah-run", seed=0)
    env.physics.model.jnt_stiffness[3:] = 1e8
    with pytest.raises(ValueError, match="All 2 episodes"):
        collect(env, 10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": 0}, "steps is 0"),
        ({"steps": 50_000_001}, "50,000,000"),
        ({"steps": 7, "repeat": 4}, "at least 8"),
        ({"steps": 10, "repeat": 0}, "repeat is 0"),
        ({"steps": 10, "episode_length": 0}, "episode_length is 0"),
        ({"steps": 10, "seed": 0.5}, "seed is 0.5"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        collect(make("pendulum-swingup"), **arguments)


def test_collect_rejects_a_task_name():
    with pytest.raises(ValueError, match=r"gnrl_envs\.make"):
        collect("pendulum-swingup", 10)


def test_progress_goes_to_stderr(capsys):
    collect(make("pendulum-swingup"), 30, progress=True)
    output = capsys.readouterr()
    assert "30/30" in output.err
    assert not output.out


def test_spline_actions_cover_the_range_at_varied_frequencies():
    rng = np.random.default_rng(0)
    actions = np.stack([sample_spline_actions(rng, 150, 3) for _ in range(50)])
    assert (actions.dtype, actions.min(), actions.max()) == (np.float32, -1, 1)
    roughness = np.abs(np.diff(actions, axis=1)).mean(axis=(1, 2))
    assert roughness.min() < 0.05 < 0.2 < roughness.max() < 0.5


@pytest.mark.parametrize("repeat", [1, 4])
def test_episodes_end_on_termination_and_use_the_full_budget(repeat):
    env = make("Hopper-v5", repeat=repeat)
    data = collect(env, 400, seed=0)
    assert data.steps == data.lengths.sum() * repeat == 400
    assert len(data) > 4
    for index, actions in enumerate(np.split(data.actions, data.lengths.cumsum()[:-1])):
        env.reset(seed=None if index else 0)
        flags = [env.step(action)[2] for action in actions]
        assert flags == [False] * (len(actions) - 1) + [data.terminated[index]]
    assert data.terminated[:-1].all()
    # The action during which an episode terminates is still held for all of its control steps.
    unterminated = collect(env, 400, seed=0, past_termination=True)
    assert np.array_equal(data.qpos[: data.lengths[0] + 1], unterminated.qpos[: data.lengths[0] + 1])


def test_truncation_is_not_recorded_as_termination():
    env = make("Hopper-v5")
    assert collect(env, 20, seed=0, episode_length=2).terminated is None
    data = collect(env, 300, seed=0, past_termination=True)
    assert (data.lengths.tolist(), data.terminated) == ([150, 150], None)
    assert data.qpos[:, 1].min() < 0.5


def test_diverged_episode_uses_only_its_simulated_steps():
    env = make(
        "Hopper-v5",
        healthy_state_range=(-np.inf, np.inf),
        healthy_z_range=(-np.inf, np.inf),
        healthy_angle_range=(-np.inf, np.inf),
    )
    env.model.jnt_stiffness[3:] = 1e7
    with pytest.raises(ValueError, match=r"All \d\d episodes of Hopper-v5 diverged"):
        collect(env, 90, seed=0)


def test_servo_targets_are_rate_limited_from_the_initial_pose():
    env = make("fish-upright")
    env.task = replace(env.task, gradual=True)
    data = collect(env, 40, seed=0)
    start = compute_holding_action(env.robot, torch.from_numpy(data.qpos[:1]))
    action_changes = np.diff(data.actions[: data.lengths[0]], axis=0, prepend=start)
    assert 0 < np.abs(action_changes).max() <= 2 * data.dt / SWEEP_SECONDS + 1e-6
