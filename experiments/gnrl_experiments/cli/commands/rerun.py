"""`gnrl rerun`: repeat the command that a run directory's `config.json` records."""

from typing import Any

from pydantic import TypeAdapter

from gnrl.files import RUN_CONFIG_FILE, wrap_read_errors
from gnrl_experiments.cli.options import RerunOptions
from gnrl_experiments.cli.registry import COMMANDS, run_command
from gnrl_experiments.run_directory import read_config

REPEATABLE_COMMANDS = ("run", "learn", "agent", "train", "reproduce", "bench")
"""The commands that write a run directory."""


def main(options: RerunOptions) -> dict[str, Any] | None:
    """Run the recorded command and return its result. Inputs that have changed are named on stderr.

    Raises:
        ValueError: If `config.json` is missing or invalid, or the recorded command raises it.
    """
    directory = options.folder
    config = read_config(directory)
    command = config["command"]
    overrides: dict[str, Any] = {"out": options.out or directory, "overwrite": options.overwrite}
    overrides["rerun_source"] = directory
    if command == "train":
        overrides["resume"] = True
    if command == "run" and options.out:
        # A copy of a run must not overwrite the original's video.
        overrides["video"] = None
    with wrap_read_errors(directory / RUN_CONFIG_FILE, "config", "Run the original command instead."):
        if command not in REPEATABLE_COMMANDS:
            raise ValueError(f"{command!r} is not a command that writes a run directory")
        options_adapter = TypeAdapter(COMMANDS[command].options_class)
        saved_options = options_adapter.validate_python(config["options"] | overrides)
    return run_command(saved_options)
