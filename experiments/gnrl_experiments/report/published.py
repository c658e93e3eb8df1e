"""Published returns of other agents on the dm_control suite. The file names the source of each."""

import csv
from importlib.resources import files

PUBLISHED_FILE = "published_returns.csv"
"""Mean returns over seeds, by task, agent and control steps."""


def read_published_curves(task: str, max_steps: float) -> dict[str, list[tuple[int, float]]]:
    """Return each agent's (control steps, mean return) points on `task`, up to `max_steps`."""
    curves: dict[str, list[tuple[int, float]]] = {}
    lines = files("gnrl_experiments.report").joinpath(PUBLISHED_FILE).read_text("utf-8").splitlines()
    for row in csv.DictReader(lines):
        if row["task"] == task and int(row["env_steps"]) <= max_steps:
            curves.setdefault(row["agent"], []).append((int(row["env_steps"]), float(row["return_mean"])))
    return curves
