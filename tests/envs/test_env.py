"""`RobotEnv`: stepping, seeding, argument validation and use in subprocesses."""

import os
import pickle
import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env import SubprocVecEnv

from gnrl_envs import make
from gnrl_envs.backends.suite import suite


@pytest.mark.parametrize(
    "name", ["cartpole-swingup", "cheetah-run", "walker-walk", "swimmer-swimmer6", "finger-spin", "dog-walk"]
)
def test_step_matches_repeated_dm_control_steps(name):
    env = make(name, repeat=3)
    env.reset(seed=5)
    reference = suite.load(*name.split("-"), task_kwargs={"random": np.random.default_rng(5).integers(2**32)})
    reference.reset()
    for _ in range(10):
        action = env.action_space.sample()
        _, reward, *_ = env.step(action)
        assert reward == pytest.approx(sum(reference.step(action).reward for _ in range(3)), abs=1e-9)
    np.testing.assert_allclose(env.physics.data.qpos, reference.physics.data.qpos, atol=1e-9)


def test_episode_has_1000_control_steps_for_any_repeat():
    env = make("cartpole-balance", seed=0, repeat=300)
    env.reset()
    steps = [env.step([0.0]) for _ in range(4)]
    assert [step[2:4] for step in steps] == [(False, False)] * 3 + [(False, True)]
    assert [step[0]["time"][0] for step in steps] == pytest.approx([3, 6, 9, 10])
    assert env.physics.data.time == pytest.approx(10)
    assert steps[-1][0] in env.observation_space
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0.0])


def test_step_before_reset_raises():
    with pytest.raises(gymnasium.error.ResetNeeded):
        make("pendulum-swingup").step([0.0])


def test_seed_determines_the_episode_sequence():
    first = make("reacher-easy", seed=3)
    second = make("reacher-easy")
    first_observation = first.reset()[0]
    assert data_equivalence(first_observation, second.reset(seed=3)[0], exact=True)
    second_observation = first.reset()[0]
    assert data_equivalence(second_observation, second.reset()[0], exact=True)
    assert not np.array_equal(first_observation["target"], second_observation["target"])
    assert np.array_equal(first.action_space.sample(), make("reacher-easy", seed=3).action_space.sample())


def test_observations_include_task_parameters():
    env = make("reacher-hard", seed=0)
    observation, _ = env.reset()
    assert set(observation) == {"qpos", "qvel", "time", "target", "target_radius"}
    np.testing.assert_allclose(observation["target"], env.physics.named.data.geom_xpos["target"], rtol=1e-6)
    assert observation["target_radius"] == pytest.approx([0.015])
    for key, value in env.task.params.items():
        assert np.array_equal(value, observation[key])


def test_actions_are_clipped():
    env = make("cartpole-balance")
    outcomes = []
    for action in (1.0, 1e300):
        env.reset(seed=0)
        outcomes.append(env.step([action]))
    assert data_equivalence(*outcomes, exact=True)
    assert env.physics.data.ctrl == 1


@pytest.mark.parametrize(
    ("action", "message"), [(0.5, "shape"), ([[0, 0]], "shape"), ([0], r"needs \(2,\)"), ([0, np.nan], "NaN")]
)
def test_invalid_action_raises_without_ending_the_episode(action, message):
    env = make("reacher-easy")
    env.reset()
    with pytest.raises(ValueError, match=message):
        env.step(action)
    env.step([0, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "cheeta-run"}, "Did you mean cheetah-run"),
        ({"name": "walker"}, "walker-run or walker-stand or walker-walk"),
        ({"name": "xyz"}, "Choose from acrobot-swingup"),
        ({"name": "hopper-v5"}, "Did you mean Hopper-v5"),
        ({"name": "pendulum-swingup", "floor": True}, "Leave out floor"),
        ({"name": "swimmer-swimmer2"}, "from 3 to 200"),
        ({"name": "swimmer-swimmer201"}, "from 3 to 200"),
        ({"name": "pendulum-swingup", "repeat": 0}, "repeat is 0"),
        ({"name": "pendulum-swingup", "repeat": 1.5}, "whole number"),
        ({"name": "pendulum-swingup", "seed": -1}, "seed is -1"),
    ],
)
def test_invalid_make_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**arguments)


@pytest.mark.parametrize("link_count", [3, 200])
def test_swimmer_supports_minimum_and_maximum_link_counts(link_count):
    env = make(f"swimmer-swimmer{link_count}", seed=0)
    env.reset()
    assert env.robot.name == f"swimmer{link_count}"
    assert env.step(np.ones(link_count - 1))[0]["qpos"].shape == (link_count + 2,)


def test_unpickled_env_continues_the_episode():
    env = make("walker-walk", seed=0)
    env.reset()
    restored = pickle.loads(pickle.dumps(env))
    assert data_equivalence(env.step(np.ones(6)), restored.step(np.ones(6)), exact=True)


def test_env_runs_in_subprocess_vector_envs():
    make_env = partial(make, "reacher-easy")
    expected = make_env().reset(seed=1)[0]["target"]

    vector = gymnasium.vector.AsyncVectorEnv([make_env] * 2, context="fork")
    vector.reset(seed=0)
    assert np.array_equal(vector.step(np.zeros((2, 2)))[0]["target"][1], expected)
    assert vector.get_attr("task")[0].name == "reacher-easy"
    vector.close()

    vector = SubprocVecEnv([make_env] * 2, start_method="fork")
    vector.seed(0)
    vector.reset()
    assert np.array_equal(vector.step(np.zeros((2, 2)))[0]["target"][1], expected)
    assert vector.get_attr("robot")[0].name == "reacher"
    vector.close()


def test_headless_use_has_no_output_or_side_effects(tmp_path):
    script = (
        "import logging, os, gnrl_envs; gnrl_envs.collect(gnrl_envs.make('cheetah-run'), 10);"
        "assert 'MUJOCO_GL' not in os.environ and not logging.root.handlers"
    )
    environment = {
        k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")
    }
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, env=environment, cwd=tmp_path
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert not list(tmp_path.iterdir())
