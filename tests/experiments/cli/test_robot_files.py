import csv
import json
import shutil
from pathlib import Path

import pytest

from gnrl_experiments.cli.env_factory import make_directory_name
from gnrl_experiments.cli.formatting import format_text
from gnrl_experiments.results import Results

EXAMPLES = Path(__file__).parents[3] / "examples"
QUICK_OPTIONS = "--steps 400 --updates 2 --episodes 1 --lookahead 0.1 --episode-seconds 0.2"


@pytest.fixture(autouse=True)
def example_files(tmp_path):
    """A reward file, and a copy of the example arm whose names are HTML and a spreadsheet formula."""
    (tmp_path / "robots").mkdir()
    xml = (EXAMPLES / "arm.xml").read_text().replace("turret", "&lt;script>").replace('"pan"', '"=1+1"')
    (tmp_path / "robots/arm.xml").write_text(xml)
    shutil.copy(EXAMPLES / "control_arm.py", tmp_path / "reach.py")


@pytest.mark.usefixtures("use_kernels")
def test_run_with_reward_file_tolerates_video_failure_and_reruns_from_another_directory(cli, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    options = "robots/arm.xml --reward reach.py --param target=0.1,0,0.5"
    result = cli.get_result(f"run {options} {QUICK_OPTIONS} --video arm.gif")
    assert (result["video"], result["evaluation_steps"]) == (None, 10)
    assert "cannot render" in cli.stderr
    assert "<script>" not in Path("runs/arm-seed0/report.html").read_text()
    config = json.loads(Path("runs/arm-seed0/config.json").read_text())
    assert config["params"] == {"target": [0.1, 0, 0.5]}
    assert "def reward" in config["reward_source"]

    plan = "plan runs/arm-seed0 --episodes 1 --lookahead 0.1 --episode-seconds 0.2"
    assert cli.get_result(f"{plan} {options}")["returns"] == result["returns"]
    assert cli.get_result(f"{plan} robots/arm.xml --reward reach.py:reward")["returns"] != result["returns"]
    monkeypatch.chdir("robots")
    assert cli.get_result("rerun ../runs/arm-seed0 --out copy")["returns"] == result["returns"]


def test_rerun_names_the_inputs_that_changed(cli):
    cli.run(f"run robots/arm.xml {QUICK_OPTIONS} --model mlp --out original")
    robot_file = Path("robots/arm.xml")
    robot_file.write_text(robot_file.read_text().replace("<worldbody>", '<option density="9"/><worldbody>'))
    assert "the simulator's density changed" in cli.get_error("rerun original")
    # The second call finds the finished copy, and the third replaces the original.
    for options in ("--out copy", "--out copy", "--overwrite"):
        cli.run(f"rerun original {options}")
        assert "differs from the original in original: the simulator's density changed." in cli.stderr
    assert "rerun_source" not in json.loads(Path("copy/config.json").read_text())["options"]


def test_run_without_reward_saves_a_model_and_plan_requires_one(cli):
    assert cli.get_result(f"run robots/arm.xml {QUICK_OPTIONS} --out bare")["return_mean"] is None
    assert "--reward FILE.py" in cli.stderr
    assert "--reward FILE.py" in cli.get_error("plan bare robots/arm.xml")


def test_inspect_reports_actuators_and_data_coverage(cli):
    result = cli.get_result("inspect robots/arm.xml --step-seconds 0.005")
    assert (result["step_ms"], result["sites"]) == (pytest.approx(5), ["tip"])
    assert result["actuators"][0]["drives"] == ["=1+1"]
    assert "Shortened the physics step" in format_text(result)
    assert "<script>" in format_text(result)
    assert cli.get_result("inspect ball_in_cup-catch")["couplings"][0]["kind"] == "tendon"

    # The 600 steps that calibrate the arm's action scale are counted too.
    assert (
        cli.get_result("collect robots/arm.xml Hopper-v5 --steps 800 --out both.npz")["env_steps"]
        == 800 + 600
    )
    result = cli.get_result("inspect both.npz")
    assert [group["terminated"] > 0 for group in result["data"]] == [False, True]
    assert [row["lowest"] < 0 < row["highest"] for row in result["action_coverage"]] == [True] * 6


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.urdf", "no robot file at absent.urdf"),
        ("run robots/arm.xml --reward absent.py", "no Python file"),
        ("run robots/arm.xml --reward reach.py --param target", "NAME=NUMBERS"),
        ("run robots/arm.xml --reward reach.py --param target=1,2,nan", "finite"),
        ("run robots/arm.xml --video arm.avi", ".mp4 or .gif"),
        ("run robots/arm.xml --step-seconds -1", "--step-seconds cannot be"),
        ("run cheetah-run --floor", "Leave out --floor"),
        ("inspect reach.py", "not a data file"),
    ],
)
def test_invalid_option_is_rejected_before_writing(line, message, cli):
    assert message in cli.get_error(line)
    assert not Path("runs").exists()


def test_default_directory_name_is_one_path_component():
    names = ["../robots/ur5e.xml", "menagerie/go1/scene.xml", "lab/Walker-v0", "cheetah-run"]
    assert list(map(make_directory_name, names)) == ["ur5e", "go1-scene", "lab_Walker-v0", "cheetah-run"]


def test_names_are_escaped_in_results_csv_and_terminal_output(tmp_path):
    names = ["=1+1", "+1", "-1", "@a", "\t=1", "\r=1", "'quoted", "<script>", 'a,"b"\n=c']
    results = Results(tmp_path / "results.csv")
    for name in names:
        results.measure(name, name, 0, lambda name=name: {name: -1.0})
    assert Results(results.path).runs == {(name, name, 0): {name: -1.0} for name in names}
    with results.path.open(newline="") as file:
        assert not any(cell.lstrip()[0] in "=+-@" for row in csv.reader(file) for cell in row[:3])
    assert "\x1b" not in format_text({"joints": [{"joint": "\x1b[2J"}], "sizes": {"\x1b[2J": 1}})
