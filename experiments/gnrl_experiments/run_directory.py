"""A run directory: one process at a time, and no result is replaced without `--overwrite`."""

import glob
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from gnrl.agent_directories import DEFAULT_METHOD, PLAIN_METHOD, format_agent_directory
from gnrl.files import (
    MODEL_FILE,
    PARTIAL_SUFFIX,
    RUN_CONFIG_FILE,
    make_header,
    parse_header,
    wrap_read_errors,
    write_text,
)
from gnrl_experiments.cli.formatting import format_json, print_message
from gnrl_experiments.cli.options import RunDirectoryOptions
from gnrl_experiments.cli.registry import get_command_name
from gnrl_experiments.run_inputs import PATH_OPTIONS, list_differences

LOCK_FILE = ".lock"
"""The file that a command locks while it writes to the directory."""
CHECKPOINT_FILE = "checkpoint.safetensors"
"""The state of a model's training."""
BASELINES_DIRECTORY = "baselines"
"""The subdirectory with the baseline models of `run`."""
ROUNDS_DIRECTORY = "rounds"
"""The subdirectory with the checkpoints of `learn`."""
DATA_FILE = "data.npz"
"""The episodes that `run` or `learn` collected."""
SUMMARY_FILE = "summary.json"
"""The result of `run`, `learn` or `agent`."""
REPORT_FILE = "report.html"
"""The report of `run` or `learn`."""
EPISODE_FILE = "episode.gif"
"""The animation of the first evaluation episode of `run` or `learn`."""
RESULTS_FILE = "results.csv"
"""The metrics of `agent`, `reproduce` or `bench`."""
CURVES_FILE = "curves.png"
"""The learning curves of `agent`."""
TENSORBOARD_DIRECTORY = "tensorboard"
"""The subdirectory with the event files of `--tensorboard`."""
BACKUP_PREFIX = ".replaced-"
"""The name prefix of the subdirectory that holds the previous results during a run with `--overwrite`."""
RESULT_PATTERNS = (
    *(SUMMARY_FILE, MODEL_FILE, CHECKPOINT_FILE, BASELINES_DIRECTORY, ROUNDS_DIRECTORY, DATA_FILE),
    *(REPORT_FILE, EPISODE_FILE, RESULTS_FILE, CURVES_FILE, TENSORBOARD_DIRECTORY),
    *("policy.safetensors", "members", "curve.json"),
    *(format_agent_directory(method, "[0-9]*") for method in (DEFAULT_METHOD, PLAIN_METHOD)),
)
"""What the commands write into a run directory. `--overwrite` keeps every other file."""
VERSIONED_PACKAGES = ("gnrl", "torch", "numpy", "mujoco", "dm-control")
"""The configuration records the version of each of these that is installed."""


@dataclass(frozen=True)
class RunDirectory:
    """A locked run directory."""

    path: Path
    is_finished: bool
    """Whether it holds the complete results of the same `run`, `learn` or `train`."""

    def read_summary(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        with wrap_read_errors(self.path / SUMMARY_FILE, "summary", "Add --overwrite to repeat the run."):
            return dict(json.loads((self.path / SUMMARY_FILE).read_text(encoding="utf-8")))


@contextmanager
def lock_run_directory(
    default_path: Path,
    options: RunDirectoryOptions,
    resolved: Mapping[str, Any],
    *,
    resume: bool = True,
    input_record: Mapping[str, Any] | None = None,
) -> Iterator[RunDirectory]:
    """Lock the directory of a run, and save the configuration in it.

    Args:
        default_path: The directory to use without `options.out`. If it holds another run, it gets a suffix.
        options: The command's options.
        resolved: The settings that the options leave to defaults.
        resume: Whether an unfinished run may be continued.
        input_record: Further entries of `config.json`. Its `hashes` identify the content of the input files.

    Yields:
        The directory, which stays locked until the block ends.

    Raises:
        ValueError: If the directory is locked, holds files that are not from a run, or holds another run
            and `options.overwrite` is false.
    """
    config = make_config(options, resolved, input_record or {})
    source = options.rerun_source
    # Compared first, because `--overwrite` may move the source's files.
    source_differences = list_differences(source, read_config(source), config) if source else []
    path = options.out or choose_directory(default_path, config, options.overwrite)
    with lock_directory(path), ExitStack() as stack:
        is_finished = False
        if (path / RUN_CONFIG_FILE).exists() and options.overwrite:
            reject_inputs_inside(path, config)
            stack.enter_context(replace_results(path))
        # A command that failed before it wrote any result must not block the corrected command.
        elif has_content(path):
            saved_config = read_config(path)
            validate_same_run(path, saved_config, config)
            is_finished = has_final_results(path, config["command"])
            if not is_finished and not resume:
                raise ValueError(f"{path} holds this run, unfinished. Add --resume, or choose another --out.")
            config["hashes"] = saved_config.get("hashes", {}) | config["hashes"]
        if source_differences:
            print_message(f"This run differs from the original in {source}: {'; '.join(source_differences)}.")
        if is_finished:
            print_message(f"{path} holds this run's results. Add --overwrite to compute them again.")
            yield RunDirectory(path, is_finished=True)
            return
        # A killed process leaves its temporary files behind.
        for temporary_file in path.rglob(f".[0-9]*.{PARTIAL_SUFFIX}.*"):
            temporary_file.unlink()
        write_config(path, config)
        yield RunDirectory(path, is_finished=False)
        for backup in path.glob(f"{BACKUP_PREFIX}*"):
            shutil.rmtree(backup)


def make_config(
    options: RunDirectoryOptions, resolved: Mapping[str, Any], input_record: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the entries of `config.json` that identify a run, as JSON values."""
    config = {"command": get_command_name(options), "options": options, "resolved": resolved, "hashes": {}}
    json_config = to_jsonable_python({**config, **input_record})
    del json_config["options"]["rerun_source"]
    return json_config


def write_config(path: Path, config: Mapping[str, Any]) -> None:
    """Write `config.json` into the directory `path`, with a format header and the package versions."""
    versions = {name: package.version for name in VERSIONED_PACKAGES for package in distributions(name=name)}
    write_json(path / RUN_CONFIG_FILE, json.loads(make_header("config", {**config, "versions": versions})))


def validate_same_run(path: Path, saved_config: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    """Raise ValueError, naming the differences, unless `config` describes the run saved in `path`."""
    if differences := list_differences(path, saved_config, config):
        raise ValueError(
            f"{path} holds another run: {'; '.join(differences)}. "
            "Choose another directory with --out, or add --overwrite to replace its results."
        )


def choose_directory(default_path: Path, config: Mapping[str, Any], overwrite: bool) -> Path:
    """Return the one of NAME, NAME-2, NAME-3, ... that holds this run, or else the first that is unused."""
    prefix = f"{default_path.name}-"
    siblings = default_path.parent.glob(f"{glob.escape(prefix)}*")
    numbered = sorted(path for path in siblings if path.name.removeprefix(prefix).isdecimal())
    for path in (default_path, *numbered):
        if (path / RUN_CONFIG_FILE).exists() and not list_differences(path, read_config(path), config):
            return path
    if overwrite:
        return default_path
    path = default_path
    suffix = 1
    while path.is_file() or has_content(path):
        suffix += 1
        path = default_path.with_name(f"{prefix}{suffix}")
    if (default_path / RUN_CONFIG_FILE).exists() and path != default_path:
        differences = "; ".join(list_differences(default_path, read_config(default_path), config))
        print_message(f"{default_path} holds another run: {differences}. Writing to {path}.")
    return path


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Create `path` if necessary, and hold its lock. It must be empty or a run directory."""
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is a file. Choose a directory with --out.")
    if not (path / RUN_CONFIG_FILE).exists() and has_content(path):
        raise ValueError(f"{path} holds files that are not from a gnrl run. Choose another --out.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another run is writing to {path}. Wait for it, or choose another --out.") from None
    with lock:
        yield


@contextmanager
def replace_results(path: Path) -> Iterator[None]:
    """Move the results in `path` to a backup, and restore them if the block raises an error.

    After an interrupt the backup stays, beside the new run's checkpoint, until that run finishes.
    """
    # Another program's config.json does not make a run directory.
    read_config(path)
    backup = Path(mkdtemp(prefix=BACKUP_PREFIX, dir=path))
    shutil.copy2(path / RUN_CONFIG_FILE, backup)
    for result in list_results(path):
        result.rename(backup / result.name)
    try:
        yield
    except Exception:
        discarded = Path(mkdtemp(prefix=BACKUP_PREFIX, dir=path))
        for result in list_results(path):
            result.rename(discarded / result.name)
        for result in list(backup.iterdir()):
            result.replace(path / result.name)
        backup.rmdir()
        shutil.rmtree(discarded)
        raise


def remove_rounds(path: Path) -> None:
    """Delete the checkpoints of `learn` in the run directory `path`, which marks the run as finished."""
    # The rename is atomic, so a killed process cannot leave a partly deleted round to resume from.
    with TemporaryDirectory(dir=path, prefix=".") as discard_directory:
        (path / ROUNDS_DIRECTORY).rename(Path(discard_directory) / ROUNDS_DIRECTORY)


def list_results(path: Path) -> list[Path]:
    """Return the files and directories in `path` that a command wrote, except `config.json`."""
    return [result for pattern in RESULT_PATTERNS for result in path.glob(pattern)]


def reject_inputs_inside(path: Path, config: Mapping[str, Any]) -> None:
    """Raise ValueError if replacing the results in `path` would delete an input of the command."""
    replaced = [result.resolve() for result in list_results(path)]
    for name in sorted(PATH_OPTIONS - {"env", "reward"}):
        value = config["options"].get(name) or []
        for input_path in map(Path, [value] if isinstance(value, str) else value):
            if input_path == path.resolve() or any(map(input_path.is_relative_to, replaced)):
                raise ValueError(f"--overwrite would delete the input {input_path}. Choose another --out.")


def has_final_results(path: Path, command: str) -> bool:
    """Return whether the run in `path` is complete. Agents and studies can always gain seeds."""
    if command == "train":
        return (path / MODEL_FILE).exists()
    has_checkpoint = (path / CHECKPOINT_FILE).exists() or (path / ROUNDS_DIRECTORY).exists()
    return command in ("run", "learn") and (path / SUMMARY_FILE).exists() and not has_checkpoint


def validate_output_path(path: Path, overwrite: bool) -> None:
    """Raise ValueError if `path` exists and `overwrite` is false."""
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists. Name another file, or add --overwrite.")


def has_content(directory: Path) -> bool:
    """Return whether `directory` holds anything other than `config.json` and hidden files."""
    return any(path.name != RUN_CONFIG_FILE for path in directory.glob("[!.]*"))


def read_config(directory: Path) -> dict[str, Any]:
    """Return the content of a run directory's `config.json`.

    Raises:
        ValueError: If the file is missing or invalid.
    """
    path = directory / RUN_CONFIG_FILE
    with wrap_read_errors(path, "config", "Name a directory that a gnrl command wrote, or a new one."):
        config = parse_header(path.read_text(encoding="utf-8"), "config")
        options = dict(config["options"])
        if config["command"] == "learn":
            # Version 0.1.0 lacked this option, and always used the shaped reward.
            options.setdefault("shaped_reward", True)
        return config | {"command": str(config["command"]), "options": options}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` to `path` atomically, as strict JSON."""
    write_text(path, format_json(content) + "\n")
