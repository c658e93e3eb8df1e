"""Selection of the reader for a log, and the reader of a directory of tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gnrl.data.logs.columns import MAX_FILE_BYTES, Run, Table
from gnrl.data.logs.npz import read_npz
from gnrl.data.logs.recording import ColumnNames
from gnrl.data.logs.selectors import find_column, find_wildcard_labels, group_by_prefix
from gnrl.data.logs.table import read_table

BAG_SUFFIXES = (".bag", ".db3", ".mcap")
"""The extensions of ROS bags and of the storage files in a ROS 2 bag."""
PARQUET_SUFFIXES = (".parquet", ".pq")
"""The extensions of Parquet files."""


def read_log(path: Path, time_names: Sequence[str], selectors: ColumnNames) -> list[Run]:
    """Return the runs in the file or directory `path`.

    Args:
        path: Its extension or its contents determine the format.
        time_names: Empty, the timestamp column, or the columns of seconds and nanoseconds.
        selectors: The columns to read.

    Raises:
        ImportError: The extra that reads the format is not installed.
        ValueError: The log is invalid or too large, or it lacks a column.
    """
    texts = [selector for group in selectors.values() for selector in group]
    if is_bag(path):
        if time_names:
            raise ValueError(f"{path} is a ROS bag, whose messages have timestamps. Omit the time column.")
        with require_extra("ros", path):
            from gnrl.data.logs.bag import read_bag
        return [read_bag(path, texts)]
    if is_lerobot_dataset(path):
        with require_extra("parquet", path):
            from gnrl.data.logs.lerobot import read_lerobot
        return read_lerobot(path, time_names, texts)
    if (path / "data" / "metadata.json").is_file():
        with require_extra("minari", path):
            from gnrl.data.logs.minari_dataset import read_minari
        return read_minari(path / "data", time_names, selectors)
    if path.is_dir():
        return read_directory(path, time_names, texts)
    if path.suffix.lower() == ".npz":
        return read_npz(path, time_names, selectors)
    return [Run(str(path), [read_table_file(path, time_names, texts)])]


def read_table_file(path: Path, time_names: Sequence[str], selectors: Sequence[str]) -> Table:
    """Return the selected columns of a Parquet file or a text table."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        with require_extra("parquet", path):
            from gnrl.data.logs.parquet import read_parquet
        return read_parquet(path, time_names, selectors)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB for a log. Split it.")
    return read_table(path, time_names, selectors, allow_empty_cells=True)


def read_directory(path: Path, time_names: Sequence[str], selectors: Sequence[str]) -> list[Run]:
    """Return the runs of selectors `FILE:COLUMN`. A `*` in `FILE` is a wildcard for the label of a run."""
    file_names = sorted(entry.name for entry in path.iterdir() if entry.is_file())
    selectors_by_file = group_by_prefix(selectors, str(path), "file", file_names)
    runs = []
    for label in find_wildcard_labels(next(iter(selectors_by_file)), file_names):
        tables = []
        for pattern, names in selectors_by_file.items():
            file_name = file_names[find_column(pattern.replace("*", label), file_names, str(path), "file")]
            table = read_table_file(path / file_name, time_names, names)
            table.add_prefix(pattern)
            tables.append(table)
        runs.append(Run(str(path) if label == "*" else f"{path}, run {label}", tables))
    return runs


def has_own_timestamps(path: Path) -> bool:
    """Return whether the log `path` has timestamps without a named time column."""
    return is_bag(path) or is_lerobot_dataset(path)


def is_bag(path: Path) -> bool:
    """Return whether `path` is a bag file, or the directory of a ROS 2 bag."""
    if path.is_dir():
        # Compressed storage has a second extension.
        has_storage = any(suffix in BAG_SUFFIXES for entry in path.iterdir() for suffix in entry.suffixes)
        return has_storage and (path / "metadata.yaml").is_file()
    return path.suffix.lower() in BAG_SUFFIXES


def is_lerobot_dataset(path: Path) -> bool:
    """Return whether `path` is the root directory of a LeRobot dataset."""
    return (path / "meta" / "info.json").is_file()


@contextmanager
def require_extra(extra: str, path: Path) -> Iterator[None]:
    """Report a failed import as an ImportError with the command that installs `extra` to read `path`."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"Reading {path} needs the {extra} extra. Run: pip install 'gnrl[{extra}]'"
        ) from error
