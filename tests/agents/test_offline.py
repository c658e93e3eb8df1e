"""Offline learning, in which no simulator step may occur."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl.training.control import PolicyTraining
from gnrl_agents import Learned, OfflineConfig, Reflex, learn_offline, play
from gnrl_experiments.cli.main import main

ROBOT_XML = """<mujoco><option gravity="0 0 0"/><worldbody><body>
<joint name="slider" type="slide" damping="5"/><geom size="0.05" mass="1"/>
</body></worldbody><actuator><motor joint="slider" gear="{gear}" ctrlrange="-1 1"/></actuator></mujoco>"""
REWARD_SOURCE = """def reward(frames, action, params, time):
    return -(frames.state.qpos[..., 0] - 0.3).abs()
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A directory with a robot file, a reward, and a model of that robot with its motor reversed."""
    directory = tmp_path_factory.mktemp("offline")
    (directory / "file.xml").write_text(ROBOT_XML.format(gear=10))
    (directory / "true.xml").write_text(ROBOT_XML.format(gear=-10))
    (directory / "reward.py").write_text(REWARD_SOURCE)
    data = gnrl_envs.collect(make_env(directory, "true.xml"), 3000)
    data = replace(data, robot=make_env(directory, "file.xml").robot)
    gnrl.train(data, "mlp", updates=60, batch_size=64, validations=1).save(directory / "model")
    return directory


def make_env(directory, name, seed=0):
    return gnrl_envs.make(directory / name, seed, 2, reward=directory / "reward.py", episode_seconds=0.8)


def test_policy_controls_the_robot_of_the_model_and_not_that_of_the_file(inputs, monkeypatch):
    env = make_env(inputs, "file.xml")
    # An episode lasts 0.8 s, so the default value horizon would need several times the updates.
    config = OfflineConfig(rounds=3, policy_updates=350, value_horizon=0.5)
    with monkeypatch.context() as patch:
        for name in ("mj_step", "mj_step1", "mj_step2", "rollout.Rollout"):
            patch.delattr(f"mujoco.{name}")
        learned = learn_offline(env, gnrl.load(inputs / "model"), config)
    agent = Reflex(learned.policy, env.task, transfer=True)
    true_result, file_result = (
        play(agent, [make_env(inputs, name, seed) for seed in range(4)]) for name in ("true.xml", "file.xml")
    )
    assert np.abs(true_result.rewards[:, -1]).max() < 2 * 0.05
    assert np.abs(file_result.rewards[:, -1]).min() > 2 * 0.3
    assert learned.curve[-1]["model_return"] == pytest.approx(true_result.returns.mean(), rel=0.3)


def test_model_without_gradients_gets_the_off_policy_method(inputs):
    env = make_env(inputs, "file.xml")
    simulator = gnrl_envs.Simulator(env)
    assert learn_offline(env, simulator, OfflineConfig(1, 1)).policy.config.has_action_critic
    with pytest.raises(ValueError, match="no gradients"):
        learn_offline(env, simulator, OfflineConfig(1, 1, PolicyTraining(model_steps=4)))


def test_resumed_run_equals_an_uninterrupted_run_and_rejects_another_model(inputs, tmp_path):
    def interrupt(curve):
        raise KeyboardInterrupt

    env = make_env(inputs, "file.xml")
    model = gnrl.load(inputs / "model")
    config = OfflineConfig(rounds=2, policy_updates=2)
    with pytest.raises(KeyboardInterrupt):
        learn_offline(env, model, config, checkpoint=tmp_path, on_round=interrupt)
    curves = []
    resumed = learn_offline(env, model, config, checkpoint=tmp_path, on_round=curves.append)
    assert [len(curve) for curve in curves] == [2]
    assert_close(
        resumed.policy.state_dict(), learn_offline(env, model, config).policy.state_dict(), atol=0, rtol=0
    )
    next(model.parameters()).data.add_(1)
    with pytest.raises(ValueError, match="the model's weights changed"):
        learn_offline(env, model, config, checkpoint=tmp_path)


def test_command_labels_its_returns_and_writes_a_run_that_plan_accepts(inputs, tmp_path, monkeypatch, capsys):
    def run_command(line, expected_status=0):
        status = main([*line.split(), "--json"])
        stdout, stderr = capsys.readouterr()
        assert status == expected_status, stderr
        return stderr if status else json.loads(stdout)

    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "inputs"))
    env_options = "file.xml --reward reward.py --episode-seconds 0.08 --episodes 2"
    line = f"learn {env_options} --policy-updates 1"
    for flags, message in [
        ("--offline", "needs a trained model"),
        ("--model model", "Add --offline"),
        ("--offline --model missing", "no model file"),
        ("--offline --model model --steps 99", "Leave out --steps"),
        ("--offline --model model --step-seconds 0.01", "--step-seconds 0.02"),
        ("--offline --model model --out model --overwrite", "would replace its input"),
    ]:
        assert message in run_command(f"{line} {flags}", 2)
    assert not Path("runs").exists()
    summary = run_command(f"{line} --offline --model model --out run")
    assert (summary["env_steps"], summary["evaluation_steps"]) == (0, 8)
    assert "return_mean" not in summary
    assert Learned.load("run").curve[-1]["model_return"] == summary["model_return_mean"]
    assert run_command(f"plan run {env_options} --planner policy")["returns"] == summary["simulator_returns"]
    assert run_command("rerun run")["learning_seconds"] == summary["learning_seconds"]
