import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

GAME_FILE = Path(__file__).parents[3] / "examples/spread.py"
GAME_OPTIONS = "--steps 512 --teams 2 --team-steps 100 --watch-steps 1 --model-updates 2 --episodes 2"
# Source code, so that this process and a subprocess run the same function.
RECORD_ACTIONS_SOURCE = """
def record_actions(policy, env):
    env.seed(1)
    observations = env.reset()
    actions = []
    for _ in range(12):
        actions.append(policy.predict(observations, deterministic=True)[0])
        observations = env.step(actions[-1])[0]
    return [action.tolist() for action in actions]
"""
LOAD_AGENTS_SOURCE = """
import gnrl_envs, json
from stable_baselines3.common.vec_env import DummyVecEnv
from gnrl_agents import games, sb3

robot = sb3.load_agent("robot", DummyVecEnv([lambda: gnrl_envs.make("pendulum-swingup", repeat=50)]))
game = games.load_player("game", gnrl_envs.games.make_game("coin-game", 16))
print(json.dumps([record_actions(*robot), record_actions(*game)]))
"""


@pytest.mark.usefixtures("use_kernels")
def test_loaded_agent_reproduces_its_actions_in_another_process(cli, monkeypatch):
    namespace = {}
    exec(RECORD_ACTIONS_SOURCE, namespace)
    expected_actions = []

    def record_trained_policy(policy, env, episode_count, seed):
        expected_actions.append(namespace["record_actions"](policy, env))
        return np.zeros(1), 0

    for package in ("sb3", "games"):
        monkeypatch.setattr(f"gnrl_agents.{package}.pipeline.measure_policy_returns", record_trained_policy)
    robot_options = "--repeat 50 --algo ppo --steps 1000 --model-updates 1 --episodes 1"
    cli.run(f"agent pendulum-swingup {robot_options} --out robot")
    cli.run(f"agent coin-game {GAME_OPTIONS} --out game")
    script = RECORD_ACTIONS_SOURCE + LOAD_AGENTS_SOURCE
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert json.loads(process.stdout) == expected_actions


def test_game_file_run_can_be_extended_with_seeds_and_a_comparison(cli):
    line = f"agent {GAME_FILE} {GAME_OPTIONS} --features moves --out spread"
    initial = cli.get_result(line)
    agent_file = Path("spread/gnrl-seed0/agent.safetensors")
    modification_time = agent_file.stat().st_mtime_ns
    extended = cli.get_result(f"{line} --seeds 0 1 --compare")
    assert extended["returns"][:1] == pytest.approx(initial["returns"], rel=1e-5)
    assert extended["seeds"] == [0, 1]
    assert extended["env_steps"] == 512
    assert extended["team_steps"] == 200
    assert extended["step_ratio_low"] <= extended["step_ratio"] <= extended["step_ratio_high"]
    assert agent_file.stat().st_mtime_ns == modification_time
    assert Path(extended["curves"]).exists()
    assert "step_ratio" in cli.run("rerun spread")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stag-hunt --algo sac", "Use --algo ppo"),
        ("stag-hunt --repeat 2", "Leave out --repeat"),
        ("stag-hunt --features motion", "Choose from: messages, moves"),
        ("stag-hnt", "Choose from: cooperative-navigation"),
        ("missing.py", "parallel_env() and entities(observations)"),
        ("cartpole-swingup --teams 2", "is not a game"),
        ("cartpole-swingup --features moves", "Choose from: messages, motion"),
        ("cartpole-swingup --algo ppo --imagine on", "sac or td3"),
    ],
)
def test_invalid_option_prints_one_message_and_writes_nothing(line, message, cli):
    stderr = cli.get_error(f"agent {line}")
    assert message in stderr
    assert stderr.count("\n") == 1
    assert not list(Path().iterdir())
