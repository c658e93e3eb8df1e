"""One run of `gnrl_agents.learn` as the metrics of a study."""

import json
import time
from dataclasses import replace
from pathlib import Path

from gnrl.compiler import KernelMonitor
from gnrl_agents import LearnConfig, Learned, learn
from gnrl_experiments.harness.timing import get_peak_resident_megabytes
from gnrl_experiments.harness.trials import QUICK_LEARN_SETTINGS, make_study_env
from gnrl_experiments.run_directory import write_json

COST_FILE = "cost.json"
"""The file in a checkpoint directory that holds the CPU time of the finished rounds."""


def run_learning(
    task: str, config: LearnConfig, quick: bool, checkpoint: Path | None = None
) -> tuple[Learned, dict[str, float]]:
    """Run `learn`, and return its result and its metrics.

    The metrics are `return_<steps>` with the planner, `policy_<steps>` without it, and the cost. A quick run
    is much shorter, but labels its final returns with `config.steps`. A run that resumes from `checkpoint`
    includes the cost of its earlier rounds.
    """
    earlier_cost = {}
    if checkpoint is not None and (checkpoint / COST_FILE).exists():
        earlier_cost = json.loads((checkpoint / COST_FILE).read_bytes())
    start_time = time.process_time()

    def get_cost() -> dict[str, float]:
        cost = {"cpu_seconds": monitor.get_seconds() - start_time, "build_seconds": monitor.build_seconds}
        return {name: seconds + earlier_cost.get(name, 0) for name, seconds in cost.items()}

    with KernelMonitor(time.process_time) as monitor:
        learned = learn(
            make_study_env(task, quick),
            replace(config, **QUICK_LEARN_SETTINGS if quick else {}),
            checkpoint=checkpoint,
            on_round=None if checkpoint is None else lambda _: write_json(checkpoint / COST_FILE, get_cost()),
        )
    rows = [row for row in learned.curve if "return" in row]
    metrics: dict[str, float] = {}
    for steps, row in zip([*config.evaluations[: len(rows) - 1], config.steps], rows, strict=True):
        metrics |= {f"return_{steps}": row["return"], f"policy_{steps}": row["policy_return"]}
    return learned, metrics | {
        "env_steps": learned.data.steps,
        "learning_seconds": learned.curve[-1]["seconds"],
        **get_cost(),
        "peak_megabytes": get_peak_resident_megabytes(),
    }
