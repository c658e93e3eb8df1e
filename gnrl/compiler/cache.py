"""Built kernels on disk, under a hash of the trace, the target and the compiler."""

import hashlib
import json
import zipfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np
import torch

from gnrl.compiler.building import Binary, build_binary
from gnrl.compiler.progress import warn_once
from gnrl.compiler.target import Target
from gnrl.compiler.tracing import Trace
from gnrl.files import replacing

RUNTIME_MODULES = ("call", "cuda_graphs", "execution", "linking", "memory", "progress", "scan")
"""The modules that only call binaries."""


def get_cache_directory() -> Path:
    """Return the directory beside torch's own cache, so TORCH_HOME and XDG_CACHE_HOME move it."""
    return Path(torch.hub.get_dir()).parent / "gnrl"


@cache
def compute_compiler_digest() -> str:
    """Return a hash of the source that builds binaries, so that any change to it invalidates the cache."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    sources = b"".join(path.read_bytes() for path in paths if path.stem not in RUNTIME_MODULES)
    return hashlib.sha256(sources + llvmlite.__version__.encode()).hexdigest()


def read_binary(path: Path) -> Binary:
    """Return the entry at `path`. The archive's checksums detect any damage before code is loaded."""
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("header.json"))
        tables = {name: np.frombuffer(archive.read(name), np.int32) for name in header["arguments"]}
        objects = [archive.read(f"{index}.o") for index in range(header.pop("object_count"))]
        return Binary(objects, tables, **header)


def write_binary(path: Path, binary: Binary) -> None:
    header = {name: getattr(binary, name) for name in ("arguments", "slot_count", "saved_count")}
    with (
        replacing(path) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("header.json", json.dumps(header | {"object_count": len(binary.objects)}))
        for index, object_code in enumerate(binary.objects):
            archive.writestr(f"{index}.o", object_code)
        for name, table in binary.tables.items():
            archive.writestr(name, table.tobytes())


def load_or_build_binary(trace: Trace, target: Target) -> Binary:
    """Return the cached binary of `trace`. A missing or damaged one is built in memory and then stored.

    Raises:
        UnsupportedOperationError: An operation cannot be lowered.
    """
    key = f"{trace.compute_digest()} {target} {compute_compiler_digest()}"
    path = get_cache_directory() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.zip"
    with suppress(OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return read_binary(path)
    warn_once(f"Compiling kernels, which are cached in {path.parent}.")
    binary = build_binary(trace, target)
    try:
        write_binary(path, binary)
    except OSError:
        warn_once(f"Kernels are not cached, because {path.parent} is not writable.")
    return binary
