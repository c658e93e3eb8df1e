"""Reader of named columns from the arrays of an npz file."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gnrl.data.logs.columns import (
    MAX_FILE_BYTES,
    Column,
    Run,
    Table,
    check_table,
    get_time_columns,
    split_array,
)
from gnrl.data.logs.recording import ColumnNames, get_first_selector
from gnrl.data.logs.selectors import find_column, find_wildcard_labels, parse_selector
from gnrl.files import is_npz

JOINT_NAMES_KEY = "joint_names"
"""The optional array that labels the columns of the joints' arrays."""
JOINT_ROLES = ("positions", "velocities", "controls")
"""The roles whose arrays `JOINT_NAMES_KEY` labels, if they have as many columns."""


def read_npz(path: Path, time_names: Sequence[str], selectors: ColumnNames) -> list[Run]:
    """Return each run in the file. A `*` in a name is a wildcard for the label of a run.

    Raises:
        ValueError: The file is corrupt or too large, or a selector does not match numeric columns.
    """
    if not is_npz(path):
        raise ValueError(f"{path} is truncated, or is not an npz archive.")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if sum(member.file_size for member in arrays.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(
                    f"{path} exceeds the limit of {MAX_FILE_BYTES >> 30} GiB when uncompressed. Split it."
                )
            pattern = parse_selector(get_first_selector(selectors)).key
            return [
                read_arrays(
                    str(path) if label == "*" else f"{path}, run {label}",
                    arrays,
                    time_names,
                    selectors,
                    label,
                )
                for label in find_wildcard_labels(pattern, list(arrays))
            ]
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is corrupt: {error}.") from error


def read_arrays(
    source: str,
    arrays: Mapping[str, np.ndarray],
    time_names: Sequence[str],
    selectors: ColumnNames,
    label: str = "*",
) -> Run:
    """Return the run in the `arrays` whose keys have `label` in place of the wildcard.

    Raises:
        ValueError: A selector does not match numeric columns, or the row counts differ.
    """
    joint_names = read_joint_names(arrays)
    time = get_time_columns(source, [select_columns(source, arrays, name, label, ()) for name in time_names])
    columns = {
        selector: select_columns(source, arrays, selector, label, joint_names if role in JOINT_ROLES else ())
        for role, group in selectors.items()
        for selector in group
    }
    first_column = columns[get_first_selector(selectors)][0]
    row_count = len(first_column.values)
    # Many loggers write no control for the final state.
    for selector in selectors["controls"]:
        for column in columns[selector]:
            if len(column.values) == row_count - 1:
                column.values = np.append(column.values, column.values[-1:])
    for column in (*time, *(column for group in columns.values() for column in group)):
        if len(column.values) != row_count:
            raise ValueError(
                f"{source}: {column.name!r} has {len(column.values)} rows, "
                f"but {first_column.name!r} has {row_count}."
            )
    table = Table(source, np.arange(row_count), time, columns)
    check_table(table)
    return Run(source, [table])


def read_joint_names(arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Return the entry `JOINT_NAMES_KEY` if it is an array of strings, and otherwise an empty list."""
    try:
        names = np.asarray(arrays.get(JOINT_NAMES_KEY, ()))
    except ValueError:  # An array of Python objects is a pickle, which is never loaded.
        return []
    return names.astype(str).tolist() if names.dtype.kind in "US" and names.ndim == 1 else []


def select_columns(
    source: str, arrays: Mapping[str, np.ndarray], text: str, label: str, element_labels: Sequence[str]
) -> list[Column]:
    """Return the columns that the selector `text` matches."""
    selector = parse_selector(text)
    keys = list(arrays)
    key = keys[find_column(selector.key.replace("*", label), keys, source)]
    try:
        array = np.asarray(arrays[key])
    except Exception as error:  # Corrupt data makes zipfile and NumPy raise many exception types.
        raise ValueError(f"{source}: {key!r} cannot be read as a numeric array: {error}.") from error
    return split_array(source, selector, array, element_labels)
