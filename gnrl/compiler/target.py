"""The host processor: its vector width, and LLVM's code generator and loader for it."""

import platform
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding

# LLVM's global context is not thread-safe.
LLVM_LOCK = threading.RLock()


@dataclass(frozen=True)
class Target:
    """A processor and the floating-point type of the lanes."""

    cpu: str
    features: str
    vector_bytes: int
    register_count: int
    dtype: np.dtype

    @property
    def lane_count(self) -> int:
        """The number of samples in one vector."""
        return self.vector_bytes // self.dtype.itemsize

    @property
    def tile_rows(self) -> int:
        """The rows of a four-column tile whose accumulators and operands fit in the registers."""
        return 4 if self.register_count >= 32 else 3

    def get_linear_columns(self, row_count: int) -> int:
        """Return the columns in a tile of a linear layer: enough accumulators to hide the latency of FMA."""
        return 8 if row_count * 16 <= self.register_count else 4

    def create_machine(self) -> Any:
        return binding.Target.from_default_triple().create_target_machine(
            cpu=self.cpu, features=self.features, opt=2, jit=True
        )


@cache
def get_host_target(dtype_name: str) -> Target:
    """Return the target for this machine with lanes of type "float32" or "float64"."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    vector_bytes = 64 if features.get("avx512dq") else 32 if features.get("avx2") else 16
    register_count = 16 if is_x86 and vector_bytes < 64 else 32
    return Target(
        binding.get_host_cpu_name(), features.flatten(), vector_bytes, register_count, np.dtype(dtype_name)
    )


def compile_module(module: object, target: Target) -> bytes:
    """Return the object code of an `llvmlite.ir.Module`."""
    with LLVM_LOCK:
        machine = target.create_machine()
        parsed = binding.parse_assembly(str(module))
        parsed.triple = machine.triple
        parsed.data_layout = str(machine.target_data)
        # The loops need no more than the promotion of variables to registers, and peephole optimization.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        return machine.emit_object(parsed)


class NativeLibrary:
    """Object files linked together, which stay loaded while this instance exists."""

    def __init__(self, objects: Iterable[bytes], target: Target) -> None:
        with LLVM_LOCK:
            self.engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target.create_machine())
            for object_code in objects:
                self.engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
            self.engine.finalize_object()

    def get_address(self, name: str) -> int:
        """Return the address of the function `name`."""
        with LLVM_LOCK:
            return self.engine.get_function_address(name)
