"""Comparison of a command's options and inputs with those saved in a run directory's `config.json`."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

import gnrl
from gnrl.files import MODEL_FILE
from gnrl.hashing import REVISED_FIELDS, Hashes, describe_changes, hash_file, hash_robot
from gnrl_experiments.cli.registry import COMMANDS

RESUME_IGNORED_OPTIONS = {
    *("out", "json", "debug", "resume", "overwrite", "device", "threads", "compile", "video"),
    *("seeds", "cases", "methods", "compare", "tensorboard", "extend"),
}
"""Options that may differ when a run resumes: they affect only its location, hardware, output or extent."""
PATH_OPTIONS = {"env", "reward", "data", "fine_tune"}
"""Options that may be paths. Equal hashes make their values irrelevant."""
RECORDED_SOURCES = {
    "reward_source": "the reward's source",
    "reward_name": "the reward's function name",
    "params": "the reward's params",
    "game_source": "the game's source",
}
"""The keys of `config.json` that identify user code in a run directory that has no hashes."""
STUDY_FILE_PREFIX = "study.data file "
"""The prefix of the hash key of each file under a study's `--data`."""


def list_differences(directory: Path, saved: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    """Compare the configuration that is saved in a run directory with that of a command.

    Args:
        directory: The run directory.
        saved: The content of its `config.json`.
        config: The same for the command.

    Returns:
        A clause for each difference. It is empty if the command repeats the saved run.
    """
    if saved["command"] != config["command"]:
        return [f"its command is {saved['command']}, not {config['command']}"]
    if "hashes" in saved:
        saved_hashes = saved["hashes"]
        hashes = config["hashes"]
        # A study's data directory may gain and lose the files of other studies.
        unmatched_keys = [
            key for key in saved_hashes.keys() ^ hashes.keys() if key.startswith(STUDY_FILE_PREFIX)
        ]
        content_changes = describe_changes(saved_hashes, hashes, unmatched_keys)
        ignored = RESUME_IGNORED_OPTIONS if content_changes else RESUME_IGNORED_OPTIONS | PATH_OPTIONS
    else:
        content_changes = describe_source_changes(saved, config) + _describe_robot_changes(directory, config)
        ignored = RESUME_IGNORED_OPTIONS
    # An option that the saved run's version lacked had its default value.
    defaults = {field.name: field.default for field in fields(COMMANDS[config["command"]].options_class)}
    option_changes = []
    for name, value in sorted(config["options"].items()):
        saved_value = to_jsonable_python(saved["options"].get(name, defaults[name]))
        if name not in ignored and saved_value != value:
            option_changes.append(f"its {name} is {saved_value}, not {value}")
    # Another env differs in most of its hashes, so naming the option is sufficient.
    if option_changes and saved["options"].get("env") != config["options"].get("env"):
        return option_changes
    if option_changes or content_changes:
        return option_changes + content_changes
    return list(_list_default_changes(saved.get("resolved"), config["resolved"]))


def describe_source_changes(saved: Mapping[str, Any], record: Mapping[str, Any]) -> list[str]:
    """Return a clause for each of `RECORDED_SOURCES` that differs between `saved` and `record`."""
    return [
        f"{label} changed" for key, label in RECORDED_SOURCES.items() if saved.get(key) != record.get(key)
    ]


def hash_study_files(data_directory: Path | None, output_directory: Path) -> Hashes:
    """Hash each file under `data_directory`, except hidden files and those under `output_directory`."""
    if data_directory is None:
        return {}
    hashes = {}
    for parent, subdirectories, file_names in data_directory.resolve().walk(follow_symlinks=True):
        subdirectories[:] = [
            name for name in subdirectories if name[0] != "." and parent / name != output_directory.resolve()
        ]
        for path in (parent / name for name in file_names if name[0] != "."):
            if path.is_file():
                relative_path = path.relative_to(data_directory.resolve()).as_posix()
                hashes[STUDY_FILE_PREFIX + relative_path] = hash_file(path)
    return hashes


def _describe_robot_changes(directory: Path, config: Mapping[str, Any]) -> list[str]:
    """Without saved hashes, a robot file is compared with the description in one of the run's models."""
    if not any(key.startswith("simulator.") for key in config["hashes"]):
        return []
    model_path = min(directory.glob(f"[!.]*/**/{MODEL_FILE}"), default=directory / MODEL_FILE)
    if not model_path.exists():
        return []
    hashes = {key: value for key, value in config["hashes"].items() if key.startswith("robot.")}
    saved_hashes = hash_robot(gnrl.load(model_path).robots[0], REVISED_FIELDS)
    return describe_changes(saved_hashes, hashes, [f"robot.{name}" for name in REVISED_FIELDS])


def _list_default_changes(saved: Any, current: Any, name: str = "settings") -> Iterator[str]:
    """Yield a clause for each resolved setting that both versions of gnrl have, and that differs."""
    if isinstance(saved, dict) and isinstance(current, dict):
        for key in sorted(saved.keys() & current.keys()):
            yield from _list_default_changes(saved[key], current[key], key)
    # None leaves the choice to the model, and a checkpoint keeps the architecture that it was started with.
    elif current is not None and saved != current:
        yield f"it is from a gnrl with other defaults, whose {name} is {saved}, not {current}"
