"""Two-stage identification, on noisy MuJoCo logs with known constants."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gnrl
from gnrl.data import Windows
from gnrl.models import ForceConfig
from gnrl.training.dynamics import resolve_configs
from gnrl.training.two_stage import is_two_stage
from gnrl_experiments.cli.main import main
from gnrl_experiments.studies.intervals import simulate_log

SETTINGS = {"updates": 4, "validations": 2, "horizon": 3, "batch_size": 16, "compile": True}


@pytest.fixture(scope="module")
def log():
    return simulate_log("motors", np.random.default_rng(102), 8)


@pytest.fixture(scope="module")
def model(log):
    return gnrl.train(log[0], identification=gnrl.IdentificationConfig(freeze=("gain",)), **SETTINGS)


def predict(model, episodes):
    window = Windows(episodes, 14).spread(4)
    with model.tuned("none", compile=False):
        state, context = model.observe(episodes.robot, window.until(10))
        return model.rollout(episodes.robot, state, window.actions[:, 10:], context).qpos


def test_identification_recovers_known_constants(log, model):
    identification = model.identifications[0]
    assert log[1]["delay"].min() > 0.01, "this log resolves delays of about 3 ms"
    for kind, tolerance in (("damping", 0.15), ("friction", 0.3), ("delay", 0.2)):
        assert list(identification.get_values(kind).values()) == pytest.approx(log[1][kind], rel=tolerance)
    by_name = {parameter.name: parameter for parameter in identification.parameters}
    assert by_name["friction:elbow"].is_determined
    assert by_name["friction:elbow"].unit == "N m"
    assert not by_name["inertia:upper"].is_determined, "the shoulder's armature has the same effect"


def test_saved_and_fine_tuned_models_keep_the_parameters(log, model, tmp_path):
    model.save(tmp_path)
    loaded = gnrl.load(tmp_path)
    assert loaded.identifications == model.identifications
    assert torch.equal(predict(loaded, log[0]), predict(model, log[0]))
    tuned = gnrl.train(log[0], loaded, **SETTINGS | {"learning_rate": 1e-9})
    assert tuned.identifications == model.identifications
    assert_close(predict(tuned, log[0]), predict(model, log[0]))


def test_identified_model_refuses_a_robot_with_other_control_ranges(log, model):
    robot = log[0].robot
    model.validate_robot(robot)
    with pytest.raises(ValueError, match="control ranges"):
        model.validate_robot(robot.replace(control_range=2 * robot.control_range))


def test_kernels_match_eager_execution(log, model, forbid_fallback):
    window = Windows(log[0], 14).spread(4)
    with model.tuned("none", compile=True):
        state = model.warm_up_memory(log[0].robot, window.until(10))
        predicted = model.rollout(log[0].robot, state, window.actions[:, 10:]).qpos
    assert_close(predicted, predict(model, log[0]), rtol=0, atol=1e-4)


def test_network_is_discarded_if_it_raises_the_validation_loss(log):
    options = gnrl.IdentificationConfig(freeze=("[!fd]*",))
    diverged = gnrl.train(log[0], identification=options, **SETTINGS | {"learning_rate": 3})
    physical = gnrl.train(log[0], identification=replace(options, network=False), **SETTINGS)
    assert torch.equal(predict(diverged, log[0]), predict(physical, log[0]))
    tuned = gnrl.train(log[0], physical, **SETTINGS | {"updates": 20})
    assert tuned.history[-1]["validation_loss"] != pytest.approx(tuned.history[0]["validation_loss"])
    assert [row["update"] for row in tuned.history] == [0, 10, 20], "fine-tuning runs the second stage"


def test_interrupted_run_resumes_with_the_same_result(log, model, tmp_path):
    def interrupt(history):
        raise KeyboardInterrupt

    options = {
        "identification": gnrl.IdentificationConfig(freeze=("gain",)),
        "checkpoint": tmp_path / "state",
    }
    with pytest.raises(KeyboardInterrupt):
        gnrl.train(log[0], on_validation=interrupt, **options, **SETTINGS)
    assert torch.equal(predict(gnrl.train(log[0], **options, **SETTINGS), log[0]), predict(model, log[0]))


def test_cli_freezes_and_ties_parameters(log, tmp_path, capsys):
    gnrl.save_data(tmp_path / "log.npz", log[0])
    arguments = f"train {tmp_path}/log.npz --out {tmp_path}/run --no-network --compile on --json".split()
    assert main([*arguments, "--freeze", "fiction"]) == 2
    assert "No parameter matches 'fiction'" in capsys.readouterr().err
    assert main([*arguments, "--freeze", "mass=0"]) == 2
    # A damping that is frozen far above the true one would leave no friction to fit.
    assert main([*arguments, "--freeze", "mass", "damping:elbow=0.1", "--tie", "friction"]) == 0
    rows = {row["name"]: row for row in json.loads(capsys.readouterr().out)["parameters"]}
    assert rows["mass:upper"]["value"] == rows["mass:upper"]["nominal"]
    assert (rows["damping:elbow"]["value"], rows["damping:elbow"]["status"]) == (0.1, "frozen")
    assert rows["friction:elbow"]["value"] == rows["friction:shoulder"]["value"] > 0


def test_logs_with_contacts_train_in_one_stage_by_default(episodes):
    groups = [replace(episodes("hopper-hop", 300), logged=True)]
    assert not is_two_stage(groups, ForceConfig(), gnrl.IdentificationConfig())
    assert resolve_configs(groups, ForceConfig(), None)[1].horizon > 1
    assert is_two_stage(groups, ForceConfig(), gnrl.IdentificationConfig(network=False))


def test_identification_options_are_refused_for_simulator_data(log):
    with pytest.raises(ValueError, match="only to a new gn model of imported logs"):
        gnrl.train(replace(log[0], logged=False), identification=gnrl.IdentificationConfig(tie=("mass",)))
