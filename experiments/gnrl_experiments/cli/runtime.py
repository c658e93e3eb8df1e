"""Process-wide settings of a command: the memory allocator, garbage collection and torch."""

import ctypes
import gc
import platform
import sys
from importlib import import_module
from types import ModuleType

from gnrl_experiments.cli.options import DeviceOptions

M_TRIM_THRESHOLD = -1
"""The `mallopt` parameter for the free heap size, in bytes, above which glibc releases memory."""
M_MMAP_THRESHOLD = -3
"""The `mallopt` parameter for the allocation size, in bytes, above which glibc uses `mmap`."""


def configure_allocator() -> None:
    """Make glibc keep the memory of freed tensors. Page faults on reallocation can double the run time."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**28)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)


def configure_torch(options: DeviceOptions) -> None:
    """Set torch's thread count to `options.threads`, and validate `options.device`.

    Raises:
        ValueError: If torch cannot allocate a tensor on the device.
    """
    # Imported here, so that `gnrl --help` does not wait for torch.
    import torch

    torch.set_num_threads(options.threads)
    try:
        torch.zeros(1, device=options.device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"torch cannot use --device {options.device!r}. Use --device cpu.") from error


def import_without_gc(module_name: str) -> ModuleType:
    """Import a module with garbage collection off, and exclude its objects from later collections.

    Scanning torch's objects, during the import and at exit, takes a quarter of a short command's time.
    """
    if "torch" in sys.modules:
        # The caller is another program, whose objects must stay collectable.
        return import_module(module_name)
    gc.disable()
    try:
        return import_module(module_name)
    finally:
        gc.freeze()
        gc.enable()
