"""Hashes of text, files and arrays, and the comparison of two sets of hashes."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

Hashes = dict[str, str]
"""Hexadecimal digests by `input.part`."""
DIGEST_LENGTH = 16
"""Hexadecimal digits that are kept of a SHA-256 digest."""
RELATIVE_RESOLUTION = 1e-6
"""The relative width of a quantization bin."""
BIN_OFFSET = 0.381966011250105
"""An irrational fraction of a bin, which keeps zero and round numbers away from the bin edges."""


def hash_text(text: str) -> str:
    """Return the digest of `text`."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:DIGEST_LENGTH]


def hash_file(path: Path) -> str:
    """Return the digest of the bytes in the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def hash_numbers(values: ArrayLike, absolute_resolution: float = 1e-9) -> str:
    """Hash an array after quantization, so that round-off differences between hosts give the same digest.

    Args:
        values: Numbers of any shape. They may be infinite.
        absolute_resolution: The width of the bins near zero, in the unit of `values`.

    Returns:
        The digest of the shape and the quantized values.
    """
    array = np.asarray(values, dtype=np.float64)
    scaled = np.arcsinh(array * (RELATIVE_RESOLUTION / absolute_resolution)) / RELATIVE_RESOLUTION
    bins = np.floor(scaled + BIN_OFFSET).astype("<f8")
    return hashlib.sha256(str(array.shape).encode() + bins.tobytes()).hexdigest()[:DIGEST_LENGTH]


def describe_changes(
    saved: Mapping[str, str], current: Mapping[str, str], ignored: Iterable[str] = ()
) -> list[str]:
    """Name the parts whose hashes differ.

    Args:
        saved: The recorded hashes.
        current: The hashes of the present inputs. A key that only one side has is a difference.
        ignored: Keys that are not compared.

    Returns:
        One clause for each changed input, such as "the robot's gear, mass changed".
    """
    parts_by_input: dict[str, list[str]] = {}
    for key in sorted((saved.keys() | current.keys()) - set(ignored)):
        if saved.get(key) != current.get(key):
            input_name, _, part = key.partition(".")
            parts_by_input.setdefault(input_name, []).append(part)
    return [f"the {name}'s {', '.join(parts)} changed" for name, parts in parts_by_input.items()]
