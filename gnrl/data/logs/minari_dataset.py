"""Reader of Minari datasets. It requires the `minari` extra."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from minari.dataset.minari_storage import MinariStorage

from gnrl.data.logs.columns import Run, check_size
from gnrl.data.logs.npz import read_arrays
from gnrl.data.logs.recording import ColumnNames

EPISODE_KEYS = ("observations", "actions", "infos")
"""The entries of an episode that can be selected."""
SPACE_KEYS = ("observation_space", "action_space")
"""Without these entries in the metadata, Minari would import and run the environment that it names."""


def read_minari(data_directory: Path, time_names: Sequence[str], selectors: ColumnNames) -> list[Run]:
    """Return a run for each episode. An entry of a dictionary or tuple is selected as `NAME.KEY`.

    Raises:
        ValueError: The dataset is corrupt, too large or does not declare its spaces, or a column is invalid.
    """
    runs = []
    value_count = 0
    for index, episode in enumerate(iterate_episodes(data_directory)):
        source = f"{data_directory.parent}, episode {index}"
        arrays = {
            name: array for key in EPISODE_KEYS for name, array in flatten_arrays(key, episode.get(key))
        }
        runs.append(read_arrays(source, arrays, time_names, selectors))
        (table,) = runs[-1].tables
        value_count += len(table.row_numbers) * sum(map(len, table.columns.values()))
        check_size(str(data_directory.parent), value_count)
    if not runs:
        raise ValueError(f"{data_directory.parent} has no episodes. Name another dataset.")
    return runs


def iterate_episodes(data_directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the episodes in `data_directory`, or raise ValueError if they cannot be read."""
    try:
        metadata = MinariStorage.read_raw_metadata(data_directory)
        if missing_keys := [key for key in SPACE_KEYS if key not in metadata]:
            raise ValueError(f"metadata.json lacks {' and '.join(missing_keys)}")
        # pyarrow would resolve a relative path with a colon as a URI.
        storage = MinariStorage.read(data_directory.absolute())
        yield from storage.get_episodes(range(storage.total_episodes))
    except Exception as error:  # Minari, h5py and pyarrow raise many exception types for corrupt data.
        raise ValueError(
            f"{data_directory} cannot be read as a Minari dataset: {str(error).rstrip('.')}. "
            "Download it again, or save it with a current version of Minari."
        ) from error


def flatten_arrays(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays within the nested dictionaries and tuples of `value`, with dotted names."""
    if isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, dict | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten_arrays(f"{name}.{key}", item)
