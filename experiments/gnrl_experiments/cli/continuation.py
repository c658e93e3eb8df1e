"""What `gnrl learn` takes from the run that it resumes or extends."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gnrl.files import CURVE_FILE, RUN_CONFIG_FILE
from gnrl_agents import Learned
from gnrl_agents.learning.checkpoint import find_latest_round, read_curve
from gnrl_experiments.cli.options import LearnOptions
from gnrl_experiments.run_directory import ROUNDS_DIRECTORY, read_config


def read_saved_run(options: LearnOptions) -> dict[str, Any]:
    """Return the configuration of the `learn` run in `options.out`, or {} if none is continued.

    Raises:
        ValueError: If `options.extend` is set, and there is no such run.
    """
    saved_config = {}
    if options.out is not None and not options.overwrite and (options.out / RUN_CONFIG_FILE).exists():
        saved_config = read_config(options.out)
    if saved_config.get("command") == "learn":
        return saved_config
    if options.extend:
        raise ValueError("--extend continues a run of gnrl learn. Name it with --out, without --overwrite.")
    return {}


def resolve_defaults(options: LearnOptions) -> LearnOptions:
    """Fill in the omitted options of a continued run with its saved ones, which may be older defaults."""
    saved_options = read_saved_run(options).get("options", {})
    if not (options.extend or (options.out is not None and (options.out / ROUNDS_DIRECTORY).exists())):
        saved_options = {}
    return replace(
        options,
        policy_updates=options.policy_updates or saved_options.get("policy_updates"),
        shaped_reward=options.shaped_reward or saved_options.get("shaped_reward", False),
    )


def validate_extension(directory: Path, steps: int) -> None:
    """Raise ValueError if the run in `directory` has completed more than `steps` steps."""
    source = find_latest_round(directory / ROUNDS_DIRECTORY) or directory
    if (source / CURVE_FILE).exists():
        row = read_curve(source)["rows"][-1]
        if (completed_steps := row.get("round_end", row["env_steps"])) > steps:
            raise ValueError(
                f"{directory} has {completed_steps} steps. --steps is the new total, so raise it."
            )


def load_finished_run(directory: Path, device: str) -> Learned | None:
    """Return the results that an extension starts from, or None without any or with a later checkpoint."""
    if find_latest_round(directory / ROUNDS_DIRECTORY) or not (directory / CURVE_FILE).exists():
        return None
    return Learned.load(directory, device)
