"""The data file: an npz of plain arrays with a JSON header, holding episodes and their robots."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gnrl.data.episodes import Episodes
from gnrl.files import (
    add_prefix,
    extract_prefixed,
    is_npz,
    make_header,
    parse_header,
    replacing,
    wrap_read_errors,
)
from gnrl.robot.serialization import make_robot_header, restore_robot

MAX_FILE_BYTES = 32 << 30
"""The limit on a data file's uncompressed size."""
HEADER_FIELDS = ("task", "step_seconds", "repeat", "dropped", "dropped_steps", "logged")
"""The fields of `Episodes` that are stored in the header."""
ARRAY_FIELDS = ("qpos", "qvel", "act", "actions", "lengths", "terminated", "rewards")
"""The fields of `Episodes` that are stored as arrays."""


def to_episode_groups(data: Episodes | Sequence[Episodes]) -> list[Episodes]:
    """Return `data` as a list, or raise ValueError if it is empty or holds anything but `Episodes`."""
    groups = [data] if isinstance(data, Episodes) else list(data)
    if not groups or not all(isinstance(group, Episodes) for group in groups):
        raise ValueError("Expected Episodes or a list of them, from gnrl_envs.collect or gnrl.load_data.")
    return groups


def save_data(path: str | Path, data: Episodes | Sequence[Episodes]) -> None:
    """Write episodes and their robots to an npz file, atomically.

    Args:
        path: The file to create or replace.
        data: One group of episodes, or several.

    Raises:
        ValueError: If `data` is empty or `path` is a directory.
        OSError: If the file cannot be written.
    """
    headers = []
    arrays: dict[str, Any] = {}
    for index, group in enumerate(to_episode_groups(data)):
        headers.append(
            {name: getattr(group, name) for name in HEADER_FIELDS} | {"robot": make_robot_header(group.robot)}
        )
        robot = {name: tensor.detach().cpu().numpy() for name, tensor in group.robot.tensors().items()}
        group_arrays = {
            name: getattr(group, name) for name in ARRAY_FIELDS if getattr(group, name) is not None
        }
        group_arrays |= add_prefix("robot", robot)
        group_arrays |= add_prefix("params", group.params)
        group_arrays |= add_prefix("hidden", group.hidden)
        arrays |= add_prefix(str(index), group_arrays)
    with replacing(Path(path)) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, header=make_header("data", {"groups": headers}), **arrays)


def load_data(path: str | Path) -> list[Episodes]:
    """Read a file from `save_data`, and return its groups of episodes.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If it is damaged, too large or not a data file.
    """
    with wrap_read_errors(Path(path), "data", "Make one with: gnrl collect ENV --steps N --out FILE.npz"):
        if not is_npz(Path(path)):
            raise ValueError("it is cut short, or is not an npz archive")
        with np.load(path, allow_pickle=False) as file:
            if sum(member.file_size for member in file.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_FILE_BYTES >> 30} GiB")
            if "header" not in file:
                raise KeyError("header")
            groups = []
            for index, header in enumerate(parse_header(str(file["header"]), "data")["groups"]):
                group_arrays = extract_prefixed(str(index), file)
                groups.append(
                    Episodes(
                        robot=restore_robot(header["robot"], extract_prefixed("robot", group_arrays)),
                        params=extract_prefixed("params", group_arrays),
                        hidden=extract_prefixed("hidden", group_arrays),
                        **{name: header[name] for name in HEADER_FIELDS},
                        **{name: group_arrays[name] for name in ARRAY_FIELDS if name in group_arrays},
                    )
                )
        return to_episode_groups(groups)
