"""Domain randomization: hidden parameters, delay, sensor noise and lengths."""

import copy
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch

import gnrl
import gnrl_envs
from gnrl.robot import RigidBodies
from gnrl.robot.pairs import compute_pair_distances, select_candidate_pairs
from gnrl.robot.robot import extract_robot_overrides
from gnrl_envs import Variation

ARM = Path(__file__).parents[2] / "examples" / "arm.xml"
HIDDEN_VARIATION = Variation(mass=2, gear=2, damping=2, friction=2, springs=1, neighbours=True, delay=2)


def record_positions(env, actions, seed=0):
    first, _ = env.reset(seed=seed)
    return np.stack([first["qpos"], *(env.step(action)[0]["qpos"] for action in actions)])


@pytest.mark.parametrize("name", ["swimmer-swimmer6", "finger-spin", "ball_in_cup-catch", "Hopper-v5", ARM])
def test_zero_stiffness_springs_do_not_change_the_trajectory(name):
    nominal = gnrl_envs.make(name)
    varied = gnrl_envs.make(name, variation=Variation(springs=1, neighbours=True, stiffness=0))
    actions = np.full((8, *nominal.action_space.shape), 0.1)
    np.testing.assert_allclose(
        record_positions(varied, actions), record_positions(nominal, actions), atol=1e-5
    )


@pytest.mark.parametrize("name", ["cheetah-run", "reacher-easy"])
def test_hidden_parameters_are_not_observable(name):
    nominal = gnrl_envs.make(name, 0)
    varied = gnrl_envs.make(name, 0, variation=replace(HIDDEN_VARIATION, system=1))
    assert varied.robot.equals(nominal.robot) and varied.observation_space == nominal.observation_space
    np.testing.assert_equal(varied.reset()[0], nominal.reset()[0])
    assert not np.allclose(varied.model.body_mass, nominal.model.body_mass)
    assert varied.step(varied.action_space.sample())[4] == {}
    data = gnrl_envs.collect(varied, 20)
    assert data.robot.equals(nominal.robot) and data.params.keys() == nominal.task.params.keys()


def test_hidden_values_match_simulated_forces():
    env = gnrl_envs.make(
        "swimmer-swimmer4", 0, variation=Variation(mass=2, springs=2, dampers=2, neighbours=True, system=3)
    )
    env.reset()
    env.model.opt.density = 0
    env.data.qvel[:] = np.linspace(-1, 1, env.model.nv)
    mujoco.mj_forward(env.model, env.data)
    state = env.state()[None]
    pairs = select_candidate_pairs(env.robot)
    distance, rows = (
        values[0].numpy()
        for values in compute_pair_distances(RigidBodies(env.robot, state.qpos), pairs[None])
    )
    stiffness, damping = (env.hidden[name][*pairs.T] for name in ("springs", "dampers"))
    assert np.count_nonzero(stiffness) == np.count_nonzero(damping) == 2 and not (stiffness * damping).any()
    tension = stiffness * distance + damping * (rows @ env.data.qvel)
    np.testing.assert_allclose(env.data.qfrc_passive, -tension @ rows, atol=1e-9)
    np.testing.assert_allclose(env.model.body_mass[1:], env.robot.mass.numpy() * env.hidden["mass"])


def test_parameters_are_resampled_unless_system_is_set():
    def collect_masses(variation, seed):
        return gnrl_envs.collect(gnrl_envs.make("reacher-easy", seed, variation=variation), 600).hidden[
            "mass"
        ]

    sampled = collect_masses(Variation(mass=2), 0)
    assert len(np.unique(sampled)) == sampled.size and sampled.min() >= 0.5 and sampled.max() <= 2
    fixed = np.concatenate([collect_masses(Variation(mass=2, system=5), seed) for seed in (0, 1)])
    assert len(np.unique(fixed, axis=0)) == 1


def test_a_delay_shifts_the_actions():
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 1))
    delayed = record_positions(gnrl_envs.make("cartpole-swingup", variation=Variation(delay=2)), actions)
    shifted = record_positions(gnrl_envs.make("cartpole-swingup"), actions[[0, 0, *range(8)]])
    np.testing.assert_allclose(delayed, shifted, atol=1e-6)


def test_collection_equals_stepping_for_any_number_of_threads():
    env = gnrl_envs.make("hopper-hop", repeat=3, variation=replace(HIDDEN_VARIATION, velocity_noise=0.1))
    data = gnrl_envs.collect(env, 180, seed=4, episode_length=20, threads=2)
    stepped = copy.deepcopy(env)
    stepped.supports_open_loop = False
    stepped_data = gnrl_envs.collect(stepped, 180, seed=4, episode_length=20, threads=1)
    np.testing.assert_allclose(data.qvel, stepped_data.qvel, atol=1e-6)
    np.testing.assert_equal(data.hidden, stepped_data.hidden)


def test_sensor_noise_does_not_affect_the_dynamics():
    noisy = gnrl_envs.make("fish-swim", variation=Variation(position_noise=0.01, velocity_noise=0.1))
    observation, _ = noisy.reset(seed=0)
    assert 0.03 < np.std(observation["qvel"] - noisy.data.qvel) < 0.3
    clean = gnrl_envs.make("fish-swim", variation=Variation(position_noise=1e-12))
    data, truth = (gnrl_envs.collect(env, 300, seed=1) for env in (noisy, clean))
    assert np.std(data.qvel - truth.qvel) == pytest.approx(0.1, rel=0.05)
    assert np.std((data.qpos - truth.qpos)[:, 7:]) == pytest.approx(0.01, rel=0.05)
    np.testing.assert_allclose(np.linalg.norm(data.qpos[:, 3:7], axis=1), 1)


def test_description_and_reward_use_the_sampled_lengths():
    env = gnrl_envs.make("reacher-easy", variation=Variation(length=1.5))
    observation, _ = env.reset(seed=2)
    params = {name: torch.tensor(observation[name]).double() for name in env.task.params}
    mujoco.mj_forward(env.model, env.data)
    finger = env.data.geom("finger").xpos
    state = env.state()
    actual = gnrl.Frames(env.robot.replace(**extract_robot_overrides(params)), state).position(
        "geom", "finger"
    )
    np.testing.assert_allclose(actual, finger, atol=1e-6)
    assert np.linalg.norm(gnrl.Frames(env.robot, state).position("geom", "finger").numpy() - finger) > 0.012
    params |= {"target": torch.tensor(finger), "target_radius": torch.tensor([1e-3])}
    assert env.task.reward(state, torch.zeros(2), state, params, torch.tensor(0.0)) == 1


def test_unsupported_variations_raise():
    with pytest.raises(ValueError, match=r"at most 0 springs.*allow `neighbours`"):
        gnrl_envs.make("reacher-easy", variation=Variation(springs=2))
    with pytest.raises(ValueError, match="greater than or equal to 1"):
        Variation(mass=0.5)
    with pytest.raises(ValueError, match="fix the draw"):
        gnrl_envs.Simulator(gnrl_envs.make("reacher-easy", variation=Variation(mass=2)))
