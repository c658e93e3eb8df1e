"""Reader of LeRobot datasets of versions 2 and 3. It requires the `parquet` extra."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from gnrl.data.logs.columns import Column, Run, Table
from gnrl.data.logs.parquet import read_parquet

SUPPORTED_VERSIONS = ("v2.", "v3.")
"""Prefixes of `codebase_version`. Version 2 has a file for each episode, and version 3 has several in one."""
EPISODE_COLUMN = "episode_index"
"""The column that numbers the episodes."""
FRAME_COLUMN = "frame_index"
"""The column that numbers the frames of an episode."""


class Feature(BaseModel):
    """An entry of `features` in `meta/info.json`."""

    names: Any = None
    """The names of the elements: a list, or one list within a list or a dictionary."""

    def get_labels(self) -> list[str]:
        """Return the names of the elements, or none if they have another form."""
        names = list(self.names.values()) if isinstance(self.names, dict) else self.names
        if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
            names = names[0]
        return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else []


class DatasetInfo(BaseModel):
    """The entries of `meta/info.json` that the import uses."""

    codebase_version: str
    fps: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    features: dict[str, Feature]


def read_lerobot(path: Path, time_names: Sequence[str], selectors: Sequence[str]) -> list[Run]:
    """Return a run for each episode of at least two frames in the dataset at `path`.

    Without `time_names`, time is the frame index over `fps`, of which `timestamp` is a rounded copy.

    Raises:
        ValueError: The dataset has another version or no data, or a file or a column is invalid.
    """
    info = read_info(path / "meta" / "info.json")
    labels = {name: feature.get_labels() for name, feature in info.features.items()}
    runs = []
    for file_path in sorted((path / "data").rglob("[!.]*.parquet")):
        table = read_parquet(file_path, time_names or [FRAME_COLUMN], [*selectors, EPISODE_COLUMN], labels)
        if not time_names:
            table.time = [Column("timestamp", table.time[0].values / info.fps, annotations=("s",))]
        episodes = table.columns.pop(EPISODE_COLUMN)[0].values
        bounds = [0, *np.flatnonzero(np.diff(episodes)) + 1, len(episodes)]
        runs += [
            Run(f"{path}, episode {episodes[start]:.0f}", [slice_table(table, slice(start, stop))])
            for start, stop in pairwise(bounds)
            if stop - start > 1
        ]
    if not runs:
        raise ValueError(f"{path} has no episodes in data/. Download the dataset's Parquet files.")
    return runs


def read_info(path: Path) -> DatasetInfo:
    """Return the contents of `meta/info.json`, or raise ValueError if it is invalid or unsupported."""
    try:
        info = DatasetInfo.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as error:
        details = error.errors()[0]
        cause = " ".join([*map(str, details["loc"]), details["msg"].lower()])
        raise ValueError(f"{path} does not describe a LeRobot dataset: {cause}. Download it again.") from None
    if not info.codebase_version.startswith(SUPPORTED_VERSIONS):
        raise ValueError(
            f"{path} has the version {info.codebase_version}, but only v2 and v3 can be read. "
            "Convert the dataset with LeRobot."
        )
    return info


def slice_table(table: Table, rows: slice) -> Table:
    """Return the `rows` of `table`, as views."""

    def slice_columns(columns: list[Column]) -> list[Column]:
        return [replace(column, values=column.values[rows]) for column in columns]

    columns = {selector: slice_columns(group) for selector, group in table.columns.items()}
    return Table(table.source, table.row_numbers[rows], slice_columns(table.time), columns)
