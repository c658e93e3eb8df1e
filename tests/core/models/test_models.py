"""The properties that every trainable model must have."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gnrl
from gnrl.data import Windows
from gnrl.models import RigidModel

KINDS = ["gn", "paper", "mlp", "mlp-rigid"]


def sample_inputs(data, steps, count=3):
    window = Windows(data, steps).sample(count, np.random.default_rng(0))
    return window.states[:, 0], window.actions


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("use_kernels")
def test_trained_model_has_lower_error_than_rigid_model(kind, trained, episodes):
    test_data = episodes("hopper-hop", seed=1)
    rigid = gnrl.rollout_errors(RigidModel(test_data.step_seconds, 1), test_data, 20).relative[-1]
    # With this budget, seeds 0 and 1 give the MLPs errors of 0.58 to 0.67.
    budget = {"updates": 250, "steps": 12_000} if kind.startswith("mlp") else {}
    error = gnrl.rollout_errors(trained("hopper-hop", kind, **budget), test_data, 20).relative[-1]
    assert error < (0.12 if kind == "gn" else 0.9) < 1 < rigid


@pytest.mark.parametrize("task", ["hopper-hop", "swimmer-swimmer4"])
@pytest.mark.usefixtures("use_kernels")
def test_training_reduces_rollout_error(task, trained, episodes):
    test_data = episodes(task, seed=1)
    before, after = (gnrl.rollout_errors(trained(task, updates=count), test_data, 20) for count in (1, 100))
    assert after.relative[-1] < 0.5 * before.relative[-1]


@pytest.mark.parametrize("kind", KINDS)
def test_loaded_model_matches_saved_model(kind, trained, episodes, tmp_path):
    model = trained("hopper-hop", kind)
    data = episodes("hopper-hop")
    model.save(tmp_path / "model")
    loaded = gnrl.load(tmp_path / "model")
    futures = [version.rollout(data.robot, *sample_inputs(data, 4)) for version in (model, loaded)]
    assert torch.equal(futures[0].qpos, futures[1].qpos)
    assert futures[0].qpos.shape == futures[0].qvel.shape == (3, 4, 7)
    assert (loaded.config, loaded.history, loaded.trained_steps) == (model.config, model.history, 1500)


@pytest.mark.parametrize("kind", KINDS)
def test_rollouts_pass_gradcheck(kind, trained, episodes):
    model = copy.deepcopy(trained("hopper-hop", kind)).double()
    data = episodes("hopper-hop")
    state, actions = sample_inputs(data, 2)

    def predict(qpos, qvel, actions):
        states = model.rollout(data.robot, gnrl.State(qpos, qvel), actions)
        return states.qpos, states.qvel

    inputs = [values.double().requires_grad_() for values in (state.qpos, state.qvel, actions)]
    assert torch.autograd.gradcheck(predict, inputs, eps=1e-8, atol=1e-4, fast_mode=True)


@pytest.mark.parametrize("kind", KINDS)
def test_nan_sample_does_not_affect_rest_of_batch(kind, trained, episodes):
    model = trained("hopper-hop", kind)
    data = episodes("hopper-hop")
    state, actions = sample_inputs(data, 2)
    state.qpos[2] = torch.nan
    batched = model.rollout(data.robot, state, actions)
    assert_close(batched.qpos[:1], model.rollout(data.robot, state[:1], actions[:1]).qpos, atol=1e-4, rtol=0)
    assert batched.qpos[2].isnan().all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("use_kernels")
def test_thousand_step_rollout_is_finite_and_bounded(kind, trained, episodes):
    model = trained("hopper-hop", kind)
    data = episodes("hopper-hop")
    state, _ = sample_inputs(data, 1, 4)
    actions = (2 * torch.rand(4, 100, 4) - 1).repeat_interleave(10, 1)
    with torch.inference_mode():
        future = model.rollout(data.robot, state, actions)
    assert future.qpos.isfinite().all()
    assert future.qvel.isfinite().all()
    if kind == "gn":
        heights = gnrl.Frames(data.robot, future).centres()[..., 2]
        assert -0.05 < heights.min() < heights.max() < 2
        assert future.qvel.abs().max() < 2 * np.abs(data.qvel).max()


def test_invalid_inputs_raise_descriptive_errors(trained, episodes, tmp_path):
    model = trained("hopper-hop")
    data = episodes("hopper-hop")
    state, actions = sample_inputs(data, 2)
    with pytest.raises(ValueError, match=r"actions \[batch, time, 4\]"):
        model.rollout(data.robot, state, actions[:, 0])
    with pytest.raises(ValueError, match="trained on hopper, and swimmer4 is another robot"):
        trained("hopper-hop", "mlp").rollout(episodes("swimmer-swimmer4").robot, state, actions)
    with pytest.raises(ValueError, match="steps of 20 ms, but the data's are 40 ms"):
        gnrl.rollout_errors(model, episodes("hopper-hop", repeat=2))
    with pytest.raises(FileNotFoundError, match="no model file"):
        gnrl.load(tmp_path)
    model.save(tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"Cannot read .* as a gnrl model"):
        gnrl.load(tmp_path)


def test_mlp_evaluates_robot_without_training_joint_limits(trained, episodes):
    model = trained("hopper-hop", "mlp", updates=2)
    data = episodes("hopper-hop")
    unlimited_data = replace(
        data, robot=data.robot.replace(limits=torch.tensor([-torch.inf, torch.inf]).expand(7, 2))
    )
    assert (
        gnrl.rollout_errors(model, unlimited_data, 1, transfer=True).relative
        == gnrl.rollout_errors(model, data, 1).relative
    )
