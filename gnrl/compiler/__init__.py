"""A compiler from torch functions to native code that runs one sample per SIMD lane.

`scan` is the entry point. docs/compiler.md describes the pipeline.
"""

from gnrl.compiler.operators import solve_positive_definite
from gnrl.compiler.progress import KernelMonitor
from gnrl.compiler.scan import scan
from gnrl.compiler.stage import Stage, Values, get_weights
from gnrl.compiler.tracing import UnsupportedOperationError

__all__ = [
    "KernelMonitor",
    "Stage",
    "UnsupportedOperationError",
    "Values",
    "get_weights",
    "scan",
    "solve_positive_definite",
]
