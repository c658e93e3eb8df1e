"""Every file in version-1 was written by gnrl 0.1.0, as were the expected outputs. Never regenerate them."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import gnrl
import gnrl_envs
from gnrl.data import Windows
from gnrl.data.tracks import read_tracks
from gnrl.files import read_tensors
from gnrl.task_state import TaskState
from gnrl_agents.games import RFM, Teammates, load_player
from gnrl_agents.learning import Learned
from gnrl_agents.sb3 import load_agent
from gnrl_envs.games import make_game
from gnrl_experiments.cli.main import main

FIXTURES = Path(__file__).parent / "version-1"
FIRST_ROUND = FIXTURES / "interrupted-learn/rounds/round-00000001"
# The options that the three pendulum directories were written with.
PENDULUM_OPTIONS = "pendulum-swingup --steps 2000 --repeat 50 --episodes 1 --compile off"


def make_inputs(*shape):
    """Values in [-1, 1] that depend on no random number generator."""
    return torch.arange(float(np.prod(shape))).sin().reshape(shape)


def compute_model_outputs(name):
    """Identify a robot with contacts, a ball joint, a tendon and actuator state, then predict two steps."""
    model = gnrl.load(FIXTURES / "models" / name)
    (data,) = gnrl.load_data(FIXTURES / "models/data.npz")
    window = Windows(data, 14).get_at(np.arange(2), np.zeros(2, int))
    state, context = model.observe(data.robot, window.until(12))
    future = model.rollout(data.robot, state, window.actions[:, 12:], context)[:, -1]
    outputs = {"qpos": future.qpos, "qvel": future.qvel, "act": future.act, "true_mass": data.hidden["mass"]}
    if context.factors is not None:
        outputs |= {"factors": context.factors, "memory": future.memory}
    return outputs


def compute_policy_outputs():
    learned = Learned.load(FIRST_ROUND)
    path = TaskState.from_episodes(learned.data, np.zeros(3, int), np.arange(3), 1)
    before = path[:, 0]
    after = path[:, 1]
    reward = learned.policy.make_planning_task(gnrl_envs.make("pendulum-swingup").task).reward
    members = [
        model.step(learned.data.robot, before.state, after.previous_action).qvel for model in learned.models
    ]
    return {
        "action": learned.policy(before),
        "value": learned.policy.value(before),
        "reward": reward(before.state, after.previous_action, after.state, after.params, after.time),
        "member_qvel": torch.stack(members),
        "env_steps": [row["env_steps"] for row in learned.curve],
    }


def compute_robot_agent_outputs():
    policy, env = load_agent(FIXTURES / "robot-agent", gnrl_envs.make("pendulum-swingup", repeat=50))
    observation, _ = env.reset(seed=0)
    return {"features": observation, "action": policy.predict(observation, deterministic=True)[0]}


def compute_game_agent_outputs():
    arena = make_game("cooperative-navigation", 2)
    directory = FIXTURES / "game-agent/gnrl-seed0"
    player, seats = load_player(directory.parent, arena)
    model = RFM.load(directory)
    entities = make_inputs(1, 3, model.shape.entities, model.shape.features)
    forecast = model(entities, torch.zeros(1, 3, model.shape.players, dtype=torch.long))
    observations = make_inputs(*arena.get_observations().shape)
    teammates = Teammates.load(directory, arena)
    return {
        "player_value": player.predict_values(make_inputs(2, *seats.observation_space.shape)),
        "teammate_moves": teammates(observations.numpy()),
        "teammate_values": torch.stack(
            [policy.predict_values(observations[0]) for policy in teammates.policies]
        ),
        "logits": forecast.logits,
        "returns": forecast.returns,
    }


def compute_track_outputs():
    tracks = read_tracks(FIXTURES / "tracks.csv")
    assert tracks.names == ("-left", "right")
    return {"positions": tracks.positions, "dt": tracks.dt}


CASES = {
    **{name: partial(compute_model_outputs, name) for name in ("gn", "paper", "mlp", "mlp-rigid")},
    "policy": compute_policy_outputs,
    "robot-agent": compute_robot_agent_outputs,
    "game-agent": compute_game_agent_outputs,
    "tracks": compute_track_outputs,
}


@pytest.mark.parametrize("case", CASES)
def test_saved_files_give_the_outputs_of_the_release(case):
    expected = json.loads((FIXTURES / "expected-outputs.json").read_text())[case]
    with torch.no_grad():
        outputs = CASES[case]()
    assert outputs.keys() == expected.keys()
    for name, values in outputs.items():
        np.testing.assert_allclose(np.asarray(values), expected[name], atol=1e-3, rtol=1e-3, err_msg=name)


def resume_command(command, name, tmp_path):
    output_directory = shutil.copytree(FIXTURES / name, tmp_path / name)
    assert main([*command.split(), "--out", str(output_directory)]) == 0
    return output_directory


def test_an_interrupted_run_resumes_from_its_checkpoint(tmp_path):
    command = f"run {PENDULUM_OPTIONS} --substeps 1 --updates 2 --planner quick"
    history = gnrl.load(resume_command(command, "interrupted-run", tmp_path)).history
    header, _ = read_tensors(FIXTURES / "interrupted-run/checkpoint.safetensors", "checkpoint")
    # A row holds the elapsed seconds, which a restart from update 0 would not reproduce.
    assert history[:1] == header["progress"]["history"]
    assert [row["update"] for row in history] == [1, 2]


def test_an_interrupted_learn_resumes_from_its_last_round(tmp_path):
    command = f"learn {PENDULUM_OPTIONS} --model-updates 1 --members 2"
    command += " --learn-reward --planner policy"
    directory = resume_command(command, "interrupted-learn", tmp_path)
    options = json.loads((directory / "config.json").read_text())["options"]
    assert (options["policy_updates"], options["shaped_reward"]) == (2, True)
    curve = Learned.load(directory).curve
    assert curve[:1] == json.loads((FIRST_ROUND / "curve.json").read_text())["rows"]
    assert [row["env_steps"] for row in curve] == [1000, 2000]


def test_a_finished_agent_run_keeps_its_results(tmp_path):
    command = f"agent {PENDULUM_OPTIONS} --model-updates 2 --imagine off"
    output_directory = resume_command(command, "robot-agent", tmp_path)
    expected = (FIXTURES / "robot-agent/results.csv").read_text()
    assert (output_directory / "results.csv").read_text() == expected
