import json
import shutil
from pathlib import Path

import pytest

from gnrl_experiments.cli.main import main
from gnrl_experiments.run_inputs import hash_study_files

ENV = "link.xml --reward reward.py --episode-seconds 0.2 --episodes 1"
COMMANDS = {
    "run": f"run {ENV} --steps 100 --model mlp --updates 1 --lookahead 0.04",
    "learn": f"learn {ENV} --steps 40 --model mlp --model-updates 1 --policy-updates 1 --planner policy",
    "agent": f"agent {ENV} --steps 2000 --random-steps 20 --repeat 10 --algo ppo --features none",
}


@pytest.fixture
def run_command(edit_input, capsys, monkeypatch):
    """Return a command's result, or its message if it exits with status 2."""
    # Rendering the report takes longer than these commands, and other tests cover it.
    for job in ("run", "learn"):
        monkeypatch.setattr(f"gnrl_experiments.cli.commands.{job}.build_report", lambda *_, **__: None)

    def run(line):
        status = main([*line.split(), "--json"])
        output, message = capsys.readouterr()
        assert status in (0, 2)
        return message if status else json.loads(output)

    return run


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_repeated_command_keeps_its_results_and_names_an_edit(command, run_command, edit_input):
    line = f"{COMMANDS[command]} --out results"
    first = run_command(line)
    assert "return_mean" in first
    shutil.copy("reward.py", "copy.py")
    repeated = run_command(line.replace("reward.py", "copy.py"))
    assert repeated["return_mean"] == pytest.approx(first["return_mean"], rel=1e-5)
    assert command == "agent" or repeated == first
    Path("results/notes.txt").write_text("mine")
    files = read_files("results")
    edit_input("reward.py", "0.5", "5.0")
    edit_input("link.xml", 'gear="2"', 'gear="3"')
    assert "the reward's source changed; the robot's gear changed" in run_command(line)
    assert read_files("results") == files
    replaced = run_command(f"{line} --overwrite")
    assert replaced["return_mean"] != pytest.approx(first["return_mean"])
    assert Path("results/notes.txt").read_text() == "mine"
    assert not list(Path("results").glob(".replaced-*"))


def test_changed_inputs_get_a_new_default_directory(run_command, edit_input):
    first = run_command(COMMANDS["run"])
    edit_input("reward.py", "0.5", "5.0")
    second = run_command(COMMANDS["run"])
    assert Path(second["report"]).parent.name == f"{Path(first['report']).parent.name}-2"
    assert run_command(COMMANDS["run"]) == second
    edit_input("reward.py", "5.0", "0.5")
    assert run_command(COMMANDS["run"]) == first


def test_a_run_without_hashes_is_compared_by_its_recorded_source_and_robot(run_command, edit_input):
    line = f"{COMMANDS['run']} --out results"
    first = run_command(line)
    config = json.loads(Path("results/config.json").read_text())
    del config["hashes"], config["options"]["overwrite"]
    Path("results/config.json").write_text(json.dumps(config))
    assert run_command(line) == first
    edit_input("reward.py", "0.5", "5.0")
    edit_input("link.xml", 'gear="2"', 'gear="3"')
    assert "the reward's source changed; the robot's gear changed" in run_command(line)


def test_training_identifies_data_by_content_and_a_failed_overwrite_loses_nothing(run_command):
    collect = "collect link.xml --steps 200 --episode-length 20 --overwrite --out data.npz"
    train = "train data.npz --model mlp --updates 1 --out model"
    run_command(collect)
    first = run_command(train)
    files = read_files("model")
    shutil.copy("data.npz", "copy.npz")
    assert run_command(train.replace("data", "copy")) == first
    run_command(f"{collect} --seed 1")
    assert "the data's file 1 changed" in run_command(f"{train} --resume")
    assert "999" in run_command(f"{train} --overwrite --horizon 999")
    assert "would delete the input" in run_command(f"{train} --overwrite --fine-tune model")
    assert read_files("model") == files
    assert run_command(f"{train} --overwrite")["validation_loss"] != first["validation_loss"]


def test_plan_names_the_edit_and_reports_that_no_kernel_ran(run_command, edit_input):
    run_command(f"{COMMANDS['learn']} --out results")
    plan = f"plan results {ENV} --lookahead 0.04"
    # An MLP has no kernel.
    assert run_command(f"{plan} --compile on")["compiled"] is False
    edit_input("link.xml", 'gear="2"', 'gear="3"')
    assert "the robot's gear changed" in run_command(plan)
    assert run_command(f"{plan} --transfer")["with_policy"]
    edit_input("reward.py", "0.5", "5.0")
    assert not run_command(f"{plan} --transfer")["with_policy"]
    assert "the reward's source changed" in run_command(f"{plan} --transfer --planner policy")


def test_the_files_of_a_study_are_hashed_without_its_output(edit_input):
    before = hash_study_files(Path(), Path("results"))
    Path("results").mkdir()
    Path("results/results.csv").write_text("case")
    edit_input("link.xml", 'gear="2"', 'gear="3"')
    after = hash_study_files(Path(), Path("results"))
    assert [key for key in after if after[key] != before[key]] == ["study.data file link.xml"]
