"""`--tensorboard`, checked by reading the event files back."""

import json
import sys
from itertools import count
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gnrl
from gnrl_agents.sb3 import pipeline
from gnrl_experiments.cli.tensorboard_log import TensorBoardLog


def read_scalars(directory):
    """Return each tag's (step, value) pairs, including any duplicates."""
    events = EventAccumulator(str(directory), purge_orphaned_data=False).Reload()
    return {
        tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def assert_events_equal_rows(directory, rows, step_key):
    expected = {
        tag: [(row[step_key], pytest.approx(row[tag], rel=1e-6)) for row in rows if tag in row]
        for tag in rows[-1].keys() - {step_key}
    }
    assert read_scalars(directory) == expected


def interrupt_before_write(monkeypatch, write_index):
    """Interrupt a run once, between saving a checkpoint and writing its row."""
    write_scalars = TensorBoardLog.write_scalars
    indices = count()

    def write_or_interrupt(*arguments):
        if next(indices) == write_index:
            raise KeyboardInterrupt
        write_scalars(*arguments)

    monkeypatch.setattr(TensorBoardLog, "write_scalars", write_or_interrupt)


def test_train_events_equal_the_history_after_a_resume_and_an_overwrite(cli, episodes, monkeypatch):
    gnrl.save_data("data.npz", episodes("pendulum-swingup", 600))
    line = "train data.npz --model mlp --batch-size 4 --out run"
    interrupt_before_write(monkeypatch, 2)
    cli.run(f"{line} --updates 5 --tensorboard", expected_status=130)
    assert [step for step, _ in read_scalars("run/tensorboard")["train_loss"]] == [1, 2]
    cli.run(f"{line} --updates 5 --tensorboard --resume")
    assert_events_equal_rows("run/tensorboard", gnrl.load("run").history, "update")
    cli.run(f"{line} --updates 2 --overwrite")
    assert not Path("run/tensorboard").exists()
    cli.run(f"{line} --updates 2 --tensorboard")
    assert "holds this run's results" in cli.stderr
    assert_events_equal_rows("run/tensorboard", gnrl.load("run").history, "update")


def test_learn_events_equal_the_curve_after_a_resume(cli, monkeypatch):
    line = (
        "learn pendulum-swingup --repeat 100 --steps 1600 --model mlp --model-updates 1 --policy-updates 1 "
        "--planner policy --episodes 1 --out run --tensorboard"
    )
    interrupt_before_write(monkeypatch, 0)
    cli.run(line, expected_status=130)
    cli.run(line)
    rows = json.loads(Path("run/curve.json").read_text())["rows"]
    assert len(rows) == 2
    assert_events_equal_rows("run/tensorboard", rows, "env_steps")


def test_agent_events_equal_the_episodes_after_a_restarted_seed(cli, monkeypatch):
    train_on_robot = pipeline.train_on_robot
    episodes = []

    def record_episodes(*arguments, **options):
        policy, training_episodes = train_on_robot(*arguments, **options)
        episodes.extend(training_episodes.tolist())
        return policy, training_episodes

    monkeypatch.setattr(pipeline, "train_on_robot", record_episodes)
    line = (
        "agent Reacher-v5 --repeat 10 --steps 200 --random-steps 50 "
        "--features none --imagine off --episodes 1 --out run --tensorboard"
    )
    interrupt_before_write(monkeypatch, 1)
    cli.run(line, expected_status=130)
    summary = cli.get_result(line)
    assert len(episodes) > 1
    assert read_scalars("run/tensorboard/gnrl-seed0") == {
        "episode_return": [(step, pytest.approx(value, rel=1e-6)) for step, value in episodes],
        "return_mean": [(200, pytest.approx(summary["return_mean"], rel=1e-6))],
    }


def test_row_that_is_inserted_before_written_rows_keeps_the_steps_in_order(tmp_path):
    rows = [{"update": update, "loss": 1 / (1 + update)} for update in range(3)]
    with TensorBoardLog(tmp_path, is_enabled=True) as log:
        log.write_curve("update", rows[1:])
        log.write_curve("update", rows)
    assert_events_equal_rows(tmp_path, rows, "update")


def test_missing_extra_is_reported_before_anything_is_written(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "pip install '.[tensorboard]'" in cli.get_error("learn gnrl-cartpole --tensorboard")
    assert not list(Path().iterdir())
