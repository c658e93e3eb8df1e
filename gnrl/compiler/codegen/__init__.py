"""Code generation: LLVM IR in which each vector lane holds one sample."""

from gnrl.compiler.codegen.modules import DRIVER_NAME, generate_driver, generate_kernel, generate_loops

__all__ = ["DRIVER_NAME", "generate_driver", "generate_kernel", "generate_loops"]
