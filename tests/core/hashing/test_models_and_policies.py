from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gnrl
from gnrl.models.force.identification.prior import IdentificationMode
from gnrl.models.force.interactions import split_factors
from gnrl_agents import MPC, LearnConfig, Learned, Reflex, learn, play
from gnrl_agents.sb3 import RobotFeatures
from gnrl_envs import collect, make

CONFIG = LearnConfig(steps=40, model="mlp", model_updates=1, policy_updates=1, planner=None, episodes=1)


def make_link():
    return make("link.xml", seed=0, repeat=2, reward="reward.py", episode_seconds=0.4)


def test_a_correction_is_not_applied_twice_after_the_file_is_fixed(edit_input):
    data = collect(make_link(), 200)
    model = gnrl.train(data, updates=1, validations=1)
    prior = model.identifier.get_prior(data.robot)
    estimate = prior.get_nominal_estimate()
    factors = split_factors(data.robot.topology, estimate.factors)
    factors["gear"] += np.log(1.5)
    factors["mass"] += np.log(2)
    prior.set_mode(IdentificationMode.CORRECTED, estimate)
    edit_input("link.xml", 'gear="2"', 'gear="3"')
    edit_input("link.xml", 'mass="1"', 'mass="2"')
    fixed_data = replace(data, robot=make_link().robot)

    def predict(model, robot):
        state = gnrl.State(torch.zeros(1, 1), torch.zeros(1, 1))
        return model.rollout(robot, state, torch.ones(1, 3, 1)).qvel

    assert_close(predict(model, fixed_data.robot), predict(model, data.robot))
    # The reported factors refer to the description in the data.
    before, after = (gnrl.find_relations(model, group).factors for group in (data, fixed_data))
    mass_index = 0
    gear_index = 2
    gear_per_mass = [rows[:, gear_index] / rows[:, mass_index] for rows in (before, after)]
    assert gear_per_mass[1] == pytest.approx(gear_per_mass[0] * 2 / 1.5, rel=1e-3)
    tuned = gnrl.train(fixed_data, model, updates=1, validations=1, learning_rate=1e-9)
    assert tuned.identifier.get_prior(fixed_data.robot).get_mean_estimate().factors.abs().max() < 1e-4
    # A model without corrections follows the description.
    prior.set_mode(IdentificationMode.AS_DESCRIBED, prior.get_nominal_estimate())
    assert predict(model, fixed_data.robot)[0, 0] < 0.9 * predict(model, data.robot)[0, 0]


def test_saved_policies_and_mlps_refuse_edited_inputs(edit_input):
    learned = learn(make_link(), CONFIG, checkpoint="rounds")
    learned.save("saved")
    RobotFeatures(make_link(), None).save("features")
    policy = gnrl.load_policy("saved")
    model = gnrl.load("saved")

    edit_input("reward.py", "0.5", "0.6")
    env = make_link()
    for action in (
        lambda: Reflex(policy, env.task),
        lambda: MPC(model, env.robot, env.task, policy=policy),
        lambda: learn(env, CONFIG, checkpoint="rounds"),
        lambda: RobotFeatures.load("features", env),
    ):
        with pytest.raises(ValueError, match="the reward's source changed"):
            action()

    edit_input("reward.py", "0.6", "0.5")
    edit_input("link.xml", 'gear="2"', 'gear="3"')
    env = make_link()
    data = replace(learned.data, robot=env.robot)
    for action in (
        lambda: play(Reflex(policy, env.task), [env]),
        lambda: MPC(model, env.robot, env.task),
        lambda: gnrl.rollout_errors(model, data),
        lambda: learn(env, CONFIG, checkpoint="rounds"),
        lambda: RobotFeatures.load("features", env),
    ):
        with pytest.raises(ValueError, match="the robot's gear changed"):
            action()
    assert play(Reflex(policy, env.task, transfer=True), [env]).steps == 20
    assert np.isfinite(gnrl.rollout_errors(model, data, transfer=True).relative).all()


def test_an_mlp_accepts_another_seed_of_a_randomized_robot(episodes, tmp_path):
    gnrl.train(episodes("point_mass-hard", 300), "mlp", updates=1).save(tmp_path)
    errors = gnrl.rollout_errors(gnrl.load(tmp_path), episodes("point_mass-hard", 300, seed=1), 2)
    assert np.isfinite(errors.relative).all()


def test_saving_a_learner_needs_overwrite_and_leaves_no_stale_member(edit_input):
    ensemble = learn(make_link(), replace(CONFIG, members=2))
    ensemble.save("saved")
    modified = Path("saved/model.safetensors").stat().st_mtime_ns
    ensemble.save("saved")
    single = replace(ensemble, models=ensemble.models[:1])
    with pytest.raises(ValueError, match="overwrite=True"):
        single.save("saved")
    with pytest.raises(ValueError, match="holds a learner"):
        single.models[0].save("saved")
    assert Path("saved/model.safetensors").stat().st_mtime_ns == modified
    single.save("saved", overwrite=True)
    assert len(Learned.load("saved").models) == 1
