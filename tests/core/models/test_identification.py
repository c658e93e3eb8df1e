import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from stable_baselines3 import SAC
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl import plot
from gnrl.data import Windows
from gnrl.models import ForceConfig
from gnrl.models.force.identification.prior import ContextEstimate, IdentificationMode
from gnrl.models.force.interactions import split_factors
from gnrl.training import trainer
from gnrl_agents import MPC
from gnrl_agents.sb3 import augment, imagine
from gnrl_envs import Variation
from gnrl_experiments.cli.main import main

SPRINGS = Variation(springs=2)
CONSTANTS = Variation(mass=2, gear=2)


@cache
def collect_varied(task, variation, steps=3000, seed=0):
    env = gnrl_envs.make(task, seed, variation=variation)
    return gnrl_envs.collect(env, steps, episode_length=75)


@pytest.fixture(scope="module")
def spring_model(default_execution):
    with default_execution():
        return gnrl.train(collect_varied("swimmer-swimmer4", SPRINGS), updates=400, validations=10)


@pytest.fixture(scope="module")
def parameter_model(default_execution):
    with default_execution():
        return gnrl.train(collect_varied("cartpole-swingup", CONSTANTS), updates=120, validations=10)


@pytest.mark.usefixtures("use_kernels")
def test_hidden_springs_are_inferred_with_their_stiffness(spring_model):
    test_data = collect_varied("swimmer-swimmer4", SPRINGS, 1500, seed=1)
    relations = gnrl.find_relations(spring_model, test_data)
    expected = test_data.hidden["springs"][:, *relations.pairs.T]
    true_positives = (relations.types == 1) & (expected > 0)
    f1_score = 2 * true_positives.sum() / ((relations.types > 0).sum() + (expected > 0).sum())
    # With eager training at width 32, seeds 0, 1 and 2 give 0.80, 0.86 and 0.94.
    assert f1_score > 0.75
    assert np.median(relations.coefficients[true_positives] / expected[true_positives]) == pytest.approx(
        1, abs=0.2
    )
    constants = split_factors(test_data.robot.topology, torch.tensor(relations.factors))
    assert (constants["gear"].median(0).values - 1).abs().max() < 0.1
    assert relations.proposed[true_positives].mean() > 0.3, (
        "the encoder should have learned to propose some of them"
    )


@pytest.mark.usefixtures("use_kernels")
def test_inferred_constants_match_the_true_values_and_improve_rollouts(parameter_model):
    test_data = collect_varied("cartpole-swingup", CONSTANTS, 1500, seed=1)
    factors = split_factors(
        test_data.robot.topology, torch.tensor(gnrl.find_relations(parameter_model, test_data).factors)
    )
    expected = test_data.hidden["gear"] / test_data.hidden["mass"][:, :1]
    assert_close(
        (factors["gear"] / factors["mass"][:, :1]).numpy(), expected, rtol=0.1, atol=0, check_dtype=False
    )
    windows = Windows(test_data, 60).spread(20)
    state, context = parameter_model.observe(test_data.robot, windows.until(40))
    context_errors, prior_errors = (
        (
            parameter_model.rollout(test_data.robot, state, windows.actions[:, 40:], rollout_context).qpos
            - windows.states.qpos[:, 41:]
        )
        for rollout_context in (context, None)
    )
    assert context_errors.abs().mean() < 0.2 * prior_errors.abs().mean()


@pytest.mark.usefixtures("use_kernels")
def test_training_corrects_only_an_inaccurate_description(episodes, tmp_path):
    mismatched_data = collect_varied("cartpole-swingup", replace(CONSTANTS, system=0))
    gnrl.train(mismatched_data, updates=60, validations=10).save(tmp_path)
    model = gnrl.load(tmp_path)
    baseline = gnrl.train(mismatched_data, ForceConfig(identify=False, relations=0), updates=60)
    assert baseline.identifier is None
    assert model.identifier.get_prior(mismatched_data.robot).mode == IdentificationMode.CORRECTED
    assert model.window == model.memory_steps
    error = gnrl.rollout_errors(model, mismatched_data, 10).relative[-1]
    assert error < 0.5 * gnrl.rollout_errors(baseline, mismatched_data, 10).relative[-1]
    matching_data = episodes("cartpole-swingup")
    assert (
        gnrl.train(matching_data, updates=200, validations=5).identifier.get_prior(matching_data.robot).mode
        == IdentificationMode.AS_DESCRIBED
    )


@pytest.mark.usefixtures("use_kernels")
def test_ground_truth_parameters_do_not_affect_training_or_inference(parameter_model):
    data = collect_varied("cartpole-swingup", CONSTANTS)
    masked_data = replace(
        data, hidden={name: np.full_like(values, np.nan) for name, values in data.hidden.items()}
    )
    first, second = (
        gnrl.train(dataset, parameter_model, updates=4, validations=1) for dataset in (data, masked_data)
    )
    assert first.identifier.get_prior(data.robot).mode == IdentificationMode.VARIES
    assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    np.testing.assert_equal(*(gnrl.find_relations(first, dataset).factors for dataset in (data, masked_data)))


@pytest.mark.usefixtures("use_kernels")
def test_training_with_contexts_resumes_to_the_same_weights(parameter_model, tmp_path, monkeypatch):
    data = collect_varied("cartpole-swingup", CONSTANTS)
    save = trainer.save_checkpoint
    uninterrupted = gnrl.train(data, parameter_model, updates=4, validations=2)

    def save_and_stop(*arguments):
        save(*arguments)
        if arguments[-1].update == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "save_checkpoint", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        gnrl.train(data, parameter_model, updates=4, validations=2, checkpoint=tmp_path / "state")
    resumed = gnrl.train(data, parameter_model, updates=4, validations=2, checkpoint=tmp_path / "state")
    assert_close(resumed.state_dict(), uninterrupted.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("task", ["acrobot-swingup", "swimmer-swimmer4", "hopper-hop", "jaco-reach_pose"])
def test_linearization_matches_finite_differences(task, episodes):
    data = episodes(task, 300)
    model = gnrl.train(data, ForceConfig(substeps=1), updates=1).double()
    window = Windows(data, 10).spread(4).map(torch.Tensor.double)
    nominal = model.identifier.get_prior(data.robot).get_nominal_estimate()
    factors = 1e-4 * torch.randn_like(nominal.factors)
    strengths = torch.zeros_like(nominal.strengths)
    strengths[0, -1] = 1e-4
    if task == "acrobot-swingup":
        model.get_calibration(data.robot).gains.data.fill_(-30)
    else:
        # The linearization omits the dependence of the learned laws on the effective mass.
        for name in ("mass", "inertia", "armature", "damping"):
            split_factors(data.robot.topology, factors)[name].zero_()
    with torch.no_grad():
        linearization, perturbed = (
            model.identifier.linearize(data.robot, window, estimate)
            for estimate in (nominal, ContextEstimate(factors, strengths))
        )
    finite_difference = linearization.residuals - perturbed.residuals
    error = (
        (linearization.predict_effect(factors, strengths) - finite_difference).norm(dim=2)
        / finite_difference.norm(dim=2)
    ).median()
    # Over seeds 0 to 3, the swimmer and the hopper give 0.013 to 0.018, and Jaco gives 0.09 to 0.49.
    assert error < (0.03 if task == "acrobot-swingup" else 0.15)


def test_factors_are_equivalent_to_scaling_the_description(episodes):
    data = episodes("acrobot-swingup", 300)
    model = gnrl.train(data, updates=1)
    window = Windows(data, 5).spread(4)
    robot = data.robot
    model.get_calibration(robot).gains.data.fill_(-30)
    factors = 0.5 * torch.randn_like(model.identifier.get_prior(robot).factors)
    factors_by_name = split_factors(robot.topology, factors.exp())
    changed = robot.replace(
        mass=robot.mass * factors_by_name["mass"],
        inertia=robot.inertia * (factors_by_name["mass"] * factors_by_name["inertia"])[:, None],
        gear=robot.gear * factors_by_name["gear"][:, None],
        damping=robot.damping * factors_by_name["damping"],
    )
    scaled = model.rollout(
        robot, window.states[:, 0], window.actions, gnrl.Context(None, factors.expand(4, -1))
    )
    assert_close(scaled.qvel, model.rollout(changed, window.states[:, 0], window.actions).qvel)


def test_inference_tracks_a_changing_graph_causally(spring_model):
    env = gnrl_envs.make("swimmer-swimmer4", variation=Variation(springs=1, system=2))
    observations = [env.reset(seed=0)[0]]
    actions = gnrl_envs.collect(env, 300, seed=0).actions[:120]
    for step, action in enumerate(actions):
        env.model.tendon_stiffness *= step != 60
        observations.append(env.step(action)[0])
    states = {
        name: np.stack([observation[name] for observation in observations]) for name in ("qpos", "qvel")
    }
    data = gnrl.Episodes(
        env.robot, "cut", env.step_seconds, 1, actions=actions, lengths=np.array([120]), **states
    )
    relations = gnrl.find_relations(spring_model, data, every=60)
    assert (
        np.array_equal(relations.types[0], env.hidden["springs"][*relations.pairs.T] > 0)
        and not relations.types[1].any()
    )
    corrupted = replace(data, qvel=np.where(np.arange(121)[:, None] > 60, 7.0, data.qvel))
    assert_close(
        gnrl.find_relations(spring_model, corrupted, every=60).probabilities[0], relations.probabilities[0]
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.usefixtures("use_kernels")
def test_mpc_identifies_each_episode_from_its_history(parameter_model, dynamic, monkeypatch):
    monkeypatch.setattr(parameter_model, "config", replace(parameter_model.config, dynamic=dynamic))
    env = gnrl_envs.make("cartpole-swingup", variation=CONSTANTS)
    agent = MPC(parameter_model, env.robot, env.task, "quick", lookahead=0.1, replan_every=10, probe=10)
    for seed, steps in ((1, 11), (2, 51)):
        observation, _ = env.reset(seed=seed)
        factors = []
        for _ in range(steps):
            observation = env.step(agent.predict(observation)[0])[0]
            factors.append(agent.tracker.get_context([0]).factors[0])
        assert_close(factors[0], parameter_model.identifier.get_prior(env.robot).factors)
        factors_by_name = split_factors(env.robot.topology, factors[10].exp())
        expected = env.hidden["gear"][0] / env.hidden["mass"][0]
        assert float(factors_by_name["gear"][0] / factors_by_name["mass"][0]) == pytest.approx(
            expected, rel=0.1
        )
    assert torch.equal(factors[50], factors[40]) != dynamic


def test_relations_command_lists_and_plots_the_relations(spring_model, tmp_path, capsys):
    data = collect_varied("swimmer-swimmer4", Variation(springs=1, system=2), 300)
    spring_model.save(tmp_path)
    gnrl.save_data(tmp_path / "data.npz", data)
    command = ["relations", str(tmp_path), str(tmp_path / "data.npz"), "--json"]
    assert main([*command, "--plot", str(tmp_path / "relations.svg")]) == 0
    result = json.loads(capsys.readouterr().out)
    bodies = data.robot.topology.bodies
    first, second = np.argwhere(data.hidden["springs"][0])[0]
    top = result["relations"][0]
    assert (top["first"], top["second"], top["type"], top["share"]) == (
        bodies[first],
        bodies[second],
        "spring",
        1,
    )
    assert result["matrix"][second][bodies[first]] > 0.9 and (tmp_path / "relations.svg").exists()
    labels = {
        text.get_text()
        for text in plot.relations(gnrl.find_relations(spring_model, data)).axes[0].get_yticklabels()
    }
    assert labels == set(bodies)
    assert main([*command, "--every", "25", "--episode", "1"]) == 0
    assert [row["step"] for row in json.loads(capsys.readouterr().out)["timeline"]] == [25, 50, 75]
    assert (
        main([*command, "--episode", "9"])
        == main([*command, "--every", "99"])
        == main([*command, "--robot", "x"])
        == 2
    )


@pytest.mark.usefixtures("use_kernels")
def test_saved_model_gives_mpc_and_sb3_the_same_context(spring_model, tmp_path):
    spring_model.save(tmp_path)
    model = gnrl.load(tmp_path)
    env = gnrl_envs.make("swimmer-swimmer4", variation=replace(SPRINGS, system=1))
    agent = MPC(model, env.robot, env.task, "quick", lookahead=0.15)
    observation, _ = env.reset(seed=0)
    actions = []
    for _ in range(model.window + 1):
        actions.append(agent.predict(observation)[0])
        observation = env.step(actions[-1])[0]
    decision = agent.decisions[0]
    assert (
        decision.status != "invalid"
        and model.warm_up_memory(env.robot, agent.tracker.histories[0].trajectory).memory.any()
    )

    wrapped = augment(env, model, collect_varied("swimmer-swimmer4", SPRINGS))
    wrapped.reset(seed=0)
    for action in actions[:-1]:
        wrapped.step(action)
    inferred = wrapped.features.encode_context(agent.tracker.get_context([0]))
    assert_close(wrapped.features.encode_context(wrapped.tracker.context), inferred, atol=1e-3, rtol=1e-3)
    # The planned actions barely excite the springs, so replay the random ones.
    wrapped.reset(seed=0)
    observations = [wrapped.step(action)[0] for action in wrapped.features.data.actions[: model.window]]
    pairs = model.identifier.get_prior(env.robot).pairs
    strengths = observations[-1][-2 * len(pairs) :].reshape(-1, 2).sum(1)
    assert env.hidden["springs"][*pairs[strengths.argmax()]] > 0, "the strongest relation is a true spring"

    learner = SAC("MlpPolicy", wrapped, buffer_size=100, learning_starts=2, batch_size=8, seed=0)
    buffer = imagine(learner)
    assert np.isfinite(learner.learn(4).predict(observations[-1])[0]).all() and buffer.imagined.size() > 0
