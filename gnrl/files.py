"""Atomic writes, versioned file headers and safetensors I/O."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

FORMAT_VERSION = 1
"""The version in the header of every file that gnrl writes."""
FORMULA_ESCAPE = "'"
"""The prefix that stops a spreadsheet from evaluating a cell."""
PARTIAL_SUFFIX = "partial"
"""The marker in the name of a temporary file."""
MODEL_FILE = "model.safetensors"
"""The file of a model in its directory."""
RUN_CONFIG_FILE = "config.json"
"""The file that marks a directory as the output of a command."""
CURVE_FILE = "curve.json"
"""The file that marks a directory as the output of a learner, which writes it last."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Atomic write: yield a temporary path, which replaces `path` only if the block succeeds.

    Missing parent directories are created.

    Raises:
        ValueError: If `path` is a directory.
        OSError: If the file cannot be written.
    """
    if path.is_dir():
        raise ValueError(f"{path} is a directory. Name a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{PARTIAL_SUFFIX}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, atomically."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def escape_spreadsheet_cell(name: str) -> str:
    """Prefix `name` with `FORMULA_ESCAPE` if a spreadsheet could evaluate it as a formula."""
    return FORMULA_ESCAPE + name if name.startswith((*"=+-@", FORMULA_ESCAPE)) or name[:1].isspace() else name


def make_header(kind: str, content: Mapping[str, Any]) -> str:
    """Return `content` as a JSON header that names the file's `kind` and format version."""
    return json.dumps({"format": f"gnrl {kind}", "version": FORMAT_VERSION, **content})


def parse_header(text: str, kind: str) -> dict[str, Any]:
    """Parse a header from `make_header`. Raise ValueError if its kind or format version differs."""
    header = json.loads(text)
    if header["format"] != f"gnrl {kind}":
        raise ValueError(f"it holds a {header['format']}")
    if header["version"] != FORMAT_VERSION:
        raise ValueError(f"it has format version {header['version']}, which needs a newer gnrl")
    return header


@contextmanager
def wrap_read_errors(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Convert any exception from parsing a file into an error that names the file and the cause.

    Args:
        path: The file that the block reads.
        kind: The expected kind of file, such as "model".
        remedy: The sentence that ends the message.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If the block raises an exception.
    """
    if not path.is_file():
        raise FileNotFoundError(f"There is no {kind} file at {path}. {remedy}")
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{path} is not a gnrl {kind} file: it lacks {error}. {remedy}") from error
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise ValueError(f"Cannot read {path} as a gnrl {kind} file: {cause}. {remedy}") from error


def is_npz(path: Path) -> bool:
    """Return whether `path` both starts and ends as a zip archive.

    NumPy treats a file with any other start as a pickle, and its error recommends loading it unsafely.
    """
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and zipfile.is_zipfile(file)


def write_tensors(path: Path, kind: str, content: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write `tensors` to a safetensors file, atomically, with `content` in a header of `kind`."""
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(copies, {"header": make_header(kind, content)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and the CPU tensors of a file of `kind` from `write_tensors`."""
    with safetensors.safe_open(path, "pt") as file:
        header = parse_header((file.metadata() or {})["header"], kind)
        return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


def load_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load `weights` into `module`. Raise ValueError if any of them is not finite."""
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError("some of its weights are NaN or infinite")
    module.load_state_dict(weights)


def add_prefix(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each key changed to `prefix/key`."""
    return {f"{prefix}/{name}": value for name, value in values.items()}


def extract_prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `values` whose key starts with `prefix/`, with that prefix removed."""
    return {name.removeprefix(f"{prefix}/"): values[name] for name in values if name.startswith(f"{prefix}/")}
