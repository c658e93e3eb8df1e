import json
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

import gnrl
from gnrl_experiments.cli.main import main

QUICK_RUN = "run reacher-easy --steps 2000 --repeat 20 --updates 10 --episodes 1 --substeps 2 --baselines mlp"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, default_execution):
    """A directory with data files, a model, a finished run and three invalid data files."""
    directory = tmp_path_factory.mktemp("workspace")
    for line in (
        "collect reacher-easy --steps 2000 --repeat 20 --out {0}/reacher.npz",
        "collect reacher-easy pendulum-swingup --steps 800 --repeat 1 --out {0}/two.npz",
        "train {0}/reacher.npz --updates 10 --out {0}/model",
        QUICK_RUN + " --out {0}/run",
    ):
        with default_execution():
            assert main(line.format(directory).split()) == 0
    (directory / "truncated.npz").write_bytes((directory / "reacher.npz").read_bytes()[:3000])
    np.savez(directory / "foreign.npz", values=np.ones(3))
    with np.load(directory / "reacher.npz") as file:
        np.savez(directory / "nan.npz", **(dict(file) | {"0/qvel": file["0/qvel"] * np.nan}))
    return directory


@pytest.fixture
def cli(cli, workspace, monkeypatch, use_kernels):
    """The runner, in the shared workspace."""
    monkeypatch.chdir(workspace)
    return cli


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def test_run_writes_its_results_and_rerun_reproduces_them(workspace, cli):
    summary = json.loads((workspace / "run/summary.json").read_text())
    assert summary["env_steps"] == 2000
    assert summary["seconds"] > 0
    # The embedded config names the baseline too, so look for its row in the error table.
    assert '<td class="name">mlp</td>' in (workspace / "run/report.html").read_text()
    assert cli.get_result("rerun run --out copy")["returns"] == summary["returns"]
    assert "differs from the original" not in cli.stderr
    assert cli.get_result(QUICK_RUN + " --out copy --debug")["returns"] == summary["returns"]
    assert "holds this run's results" in cli.stderr
    assert cli.get_result("plan run reacher-easy --episodes 1")["return_mean"] == summary["return_mean"]


def test_eval_scores_the_model_and_its_baselines(workspace, cli):
    result = cli.get_result("eval run reacher.npz --baselines model")
    expected = gnrl.rollout_errors(gnrl.load("run"), gnrl.load("run").unseen(*gnrl.load_data("reacher.npz")))
    assert (result["episodes_scored"], result["episodes_skipped_as_trained_on"]) == (1, 1)
    assert result["rollout_error"] == pytest.approx(expected.at_horizons())
    assert {row["model"] for row in result["errors"]} == {
        "run",
        "run/baselines/mlp",
        "model",
        "rigid-body terms",
    }


def test_train_fine_tunes_a_saved_model(cli):
    cli.get_result("collect reacher-easy --steps 1000 --repeat 20 --seed 1 --out more.npz")
    assert 0 < cli.get_result("eval model more.npz")["share_outside_training"]["reacher-easy"] < 1
    assert (
        cli.get_result("train more.npz --fine-tune run/baselines/mlp --updates 2 --out tuned")["env_steps"]
        == 3000
    )
    assert cli.get_result("inspect tuned")["config"]["kind"] == "mlp"


def test_model_save_rejects_a_run_directory(workspace):
    with pytest.raises(ValueError, match="holds a run"):
        gnrl.load(workspace / "model").save(workspace / "run")


def test_plan_uses_the_simulator_and_writes_a_gif(workspace, cli):
    result = cli.get_result(
        "plan model reacher-easy --simulator --planner mppi --episodes 2 --gif episode.gif"
    )
    assert len(result["returns"]) == 2
    assert result["decision_ms"] > 0
    assert (workspace / "episode.gif").read_bytes().startswith(b"GIF")


def test_learn_saves_a_policy_that_plan_uses_only_for_the_same_reward(workspace, cli, monkeypatch):
    # With the mlp model, building kernels takes longer than it saves.
    monkeypatch.setenv("GNRL_COMPILE", "off")
    sizes = "--steps 2000 --repeat 50 --model mlp --model-updates 1 --policy-updates 2 --episodes 1"
    summary = cli.get_result(f"learn pendulum-swingup {sizes} --out learned")
    assert (summary["env_steps"], summary["evaluation_steps"]) == (2000, 4000)
    assert "Return against environment steps" in (workspace / "learned/report.html").read_text()
    assert not (workspace / "learned/rounds").exists()
    line = "plan learned pendulum-swingup --episodes 1"
    rate_limited = cli.get_result(f"{line} --max-rate 1 --deadline-ms 1e6")
    assert (rate_limited["planner"], rate_limited["with_policy"], rate_limited["missed_deadlines"]) == (
        "guided",
        True,
        0,
    )
    assert cli.get_result(f"{line} --planner policy")["planner"] == "policy"
    (workspace / "other.py").write_text("def reward(frames, action, params, time):\n    return action[:, 0]")
    assert not cli.get_result(f"{line} --reward other.py")["with_policy"]


def test_learn_extends_a_finished_run_only_on_request(cli, monkeypatch):
    monkeypatch.setenv("GNRL_COMPILE", "off")
    line = "learn pendulum-swingup --repeat 20 --model mlp --model-updates 1 --policy-updates 1 --episodes 1"
    line += " --planner policy --out extended --steps"
    assert "Name it with --out" in cli.get_error(f"{line} 400 --extend")
    assert set(cli.get_result(f"{line} 400")["reference_returns"]) == {"no action", "random actions"}
    assert "published means" in Path("extended/report.html").read_text()
    first_rows = json.loads(Path("extended/curve.json").read_text())["rows"]
    assert "its steps is 400" in cli.get_error(f"{line} 600")
    assert "new total" in cli.get_error(f"{line} 200 --extend")
    assert "its seed is 0" in cli.get_error(f"{line} 600 --extend --seed 1")
    summary = cli.get_result(f"{line} 600 --extend")
    assert summary["env_steps"] == 600
    assert json.loads(Path("extended/curve.json").read_text())["rows"][:2] == first_rows
    assert cli.get_result("rerun extended") == summary


def test_inspect_describes_tasks_data_and_models(workspace, cli):
    assert cli.get_result("inspect hopper-hop --plot task.png")["sizes"] == {
        "qpos": 7,
        "qvel": 7,
        "action": 4,
    }
    assert [group["steps"] for group in cli.get_result("inspect two.npz --plot data.png")["data"]] == [
        400,
        400,
    ]
    assert cli.get_result("inspect model --plot model.png")["updates"] == 10
    assert all((workspace / f"{name}.png").stat().st_size > 1000 for name in ("task", "data", "model"))
    assert "knee" in cli.run("inspect hopper-hop")


def test_interrupted_training_resumes_to_the_same_weights(workspace, cli, monkeypatch):
    original_step = torch.optim.AdamW.step
    call_indices = iter(range(100))

    def step_or_interrupt(optimizer):
        if next(call_indices) == 6:
            raise KeyboardInterrupt
        original_step(optimizer)

    line = "train reacher.npz --updates 10 --out resumed"
    monkeypatch.setattr(torch.optim.AdamW, "step", step_or_interrupt)
    cli.run(line, expected_status=130)
    temporary_file = workspace / "resumed/.7.partial.checkpoint.safetensors"
    temporary_file.write_text("truncated")
    assert "Add --resume" in cli.get_error(line)
    cli.get_result(line + " --resume")
    assert not temporary_file.exists()
    assert next(call_indices) == 11
    for name, values in gnrl.load("model").state_dict().items():
        assert torch.equal(values, gnrl.load("resumed").state_dict()[name])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run cartpole-swingp", "Did you mean cartpole-swingup"),
        ("run cartpole-swingup --steps -5", "--steps cannot be -5"),
        ("run cartpole-swingup --lookahead 1e4", "--lookahead cannot be"),
        ("collect reacher-easy --vary weight=2 --out new.npz", "Write NAME=VALUE"),
        ("collect reacher-easy --vary mass=0.5 --out new.npz", "--vary mass cannot be 0.5"),
        ("plan model reacher-easy --probe 10", "varies between episodes"),
        ("plan model reacher-easy --planner policy", "gnrl learn"),
        ("plan model reacher-easy --real-time --replan-every 2", "Leave out --replan-every"),
        ("plan model reacher-easy --fallback 0 0 0", "1 or 2 numbers"),
        ("plan model reacher-easy --diagnose --simulator", "Leave out --simulator"),
        ("learn reacher-easy --out run", "its command is run"),
        ("relations run/baselines/mlp reacher.npz", "infers no relations"),
        ("reproduce robots", "Pass --data DIRECTORY"),
        ("bench speed", "Choose from: commands"),
        ("train reacher.npz --model mlp --substeps 2 --out new", "mlp model has no substeps"),
        ("train reacher.npz --fine-tune model --memory 2 --dynamic --out new", "out --memory, --dynamic"),
        ("run cartpole-swingup --device tpu", "--device cpu"),
        ("run cartpole-swingup --out run", "its env is reacher-easy, not cartpole-swingup"),
        ("run cartpole-swingup --out model", "holds another run: its command is train"),
        ("run cartpole-swingup --out .", "not from a gnrl run"),
        ("run cartpole-swingup --out reacher.npz", "is a file"),
        ("collect reacher-easy --out reacher.npz", "--overwrite"),
        ("train truncated.npz --out new", "cut short"),
        ("train foreign.npz --out new", "not a gnrl data file"),
        ("train nan.npz --out new", "NaN or infinite in episode 0"),
        ("train missing.npz --out new", "no data file at missing.npz"),
        ("train reacher.npz --updates 11 --out model --resume", "its updates is 10, not 11"),
        ("eval model two.npz", "steps of 400 ms, but the data's are 20 ms"),
        ("eval reacher.npz model", "as a gnrl model file"),
        ("plan model pendulum-swingup", "trained on reacher, and pendulum is another robot"),
        ("plan model reacher-easy --simulator", "mppi"),
        ("reproduce acuracy", "Choose from: accuracy"),
        ("reproduce accuracy --methods sac", "no method 'sac'"),
        ("rerun nowhere", "no config file"),
    ],
)
def test_invalid_input_prints_one_message_and_changes_no_file(line, message, workspace, cli):
    files = read_files(workspace)
    stderr = cli.get_error(line)
    assert message in stderr
    assert stderr.count("\n") == 1
    assert read_files(workspace) == files


def test_failed_start_does_not_block_the_corrected_command(cli):
    cli.get_error("train reacher.npz --updates 2 --horizon 999 --out second-try")
    assert cli.get_result("train reacher.npz --updates 2 --out second-try")["updates"] == 2


def test_locked_run_directory_is_rejected(workspace, cli):
    with FileLock(workspace / "model/.lock"):
        assert "Another run is writing" in cli.get_error(
            "train reacher.npz --updates 10 --out model --resume"
        )
