import csv
import json
from pathlib import Path

import numpy as np
import pytest

from gnrl_agents import LearnConfig
from gnrl_experiments.harness.learning import COST_FILE, run_learning

STUDIES = (
    *("robots", "own-robots", "paper-rewards", "relations", "system-id", "memory", "transfer", "wrong-file"),
    *("control", "planners", "svg", "rfm", "rfm-agents", "robot-agents", "joint-policy", "offline"),
    *("nri", "nri-scale", "interaction-networks", "graph-demos", "visual-physics", "construction"),
    *("intervals", "control-hard"),
)
BENCHMARKS = (
    *("gn-block", "overhead", "planning", "rollout", "scaling", "time-to-accuracy"),
    *("start-up", "features", "functions", "commands", "training"),
)


@pytest.mark.parametrize("study", ["accuracy", "main-job"])
def test_resumed_study_keeps_its_results_and_adds_the_missing_runs(study, cli):
    assert study in [row["study"] for row in cli.get_result("reproduce")["studies"]]
    cli.get_result(f"reproduce {study} --quick --out {study} --methods gnrl")
    initial_lines = Path(study, "results.csv").read_text().splitlines()
    cli.get_result(f"reproduce {study} --quick --out {study}")
    lines = Path(study, "results.csv").read_text().splitlines()
    assert lines[0] == "case,method,metric,seed,value"
    assert set(initial_lines) < set(lines)
    assert all(np.isfinite(float(row["value"])) for row in csv.DictReader(lines))
    assert Path(study, f"{study}.png").exists()


@pytest.mark.parametrize(
    ("command", "name"),
    [*(("reproduce", name) for name in STUDIES), *(("bench", name) for name in BENCHMARKS)],
)
def test_quick_study_or_benchmark_gives_finite_means(command, name, cli):
    assert name in str(cli.get_result(command))
    means = [row["mean"] for row in cli.get_result(f"{command} {name} --quick --out {name}")["means"]]
    assert means
    assert np.isfinite(means).all()


def test_resumed_learning_run_includes_the_cost_of_its_earlier_rounds(tmp_path):
    arguments = ("gnrl-cartpole", LearnConfig(model="mlp"), True, tmp_path)
    first = run_learning(*arguments)[1]
    assert 0 < json.loads((tmp_path / COST_FILE).read_text())["cpu_seconds"] <= first["cpu_seconds"]
    (tmp_path / COST_FILE).write_text('{"cpu_seconds": 1000, "build_seconds": 0}')
    resumed = run_learning(*arguments)[1]
    assert resumed["return_25000"] == first["return_25000"]
    assert resumed["cpu_seconds"] > 1000
