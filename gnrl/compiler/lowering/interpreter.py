"""Replay a trace on arrays of scalar ids."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from gnrl.compiler.lowering import elementwise, indexing, linear_algebra, reductions
from gnrl.compiler.lowering.symbolic import Symbolic
from gnrl.compiler.scalar_graph import ScalarGraph
from gnrl.compiler.tracing import Call, Trace, UnsupportedOperationError, View, map_nested

RULES: dict[str, Callable[..., Any]] = (
    elementwise.RULES | reductions.RULES | indexing.RULES | linear_algebra.RULES
)
# The output that is nonzero for a sample whose control flow differs from that of the trace.
GUARD_FAILURES = "guard_failures"
# These convert their source to the dtype of the result.
CASTS = frozenset({"to_copy", "copy", "fill"})
# A larger program would take minutes and gigabytes to build.
MAX_NODES = 8_000_000


class Interpreter:
    """Holds one array of ids for each storage of the trace, so that views alias as they do in torch."""

    def __init__(self, trace: Trace, graph: ScalarGraph) -> None:
        self.graph = graph
        self.storages = [np.zeros(size, np.int64) for size in trace.storage_sizes]
        self.guard_failures: list[int] = []

    def get_ids(self, view: View) -> np.ndarray:
        """Return a writable view of the ids."""
        storage = self.storages[view.storage][view.offset :]
        return as_strided(storage, view.shape, [stride * storage.itemsize for stride in view.strides])

    def convert(self, value: Any) -> Any:
        if isinstance(value, View):
            return Symbolic(self.graph, self.get_ids(value).copy())
        return Symbolic.from_values(self.graph, value) if isinstance(value, np.ndarray) else value

    def run(self, call: Call) -> None:
        args, kwargs = map_nested(self.convert, (call.args, call.kwargs))
        if call.name == "guard":
            self.guard_failures += args[0].apply("ne", args[1]).ids.ravel().tolist()
            return
        if call.name.startswith("bitwise") and call.results[0].dtype != torch.bool:
            raise UnsupportedOperationError(f"aten.{call.name} has no lowering rule for integers")
        try:
            returned = RULES[call.name](*args, **kwargs)
        except TypeError as error:
            raise UnsupportedOperationError(
                f"aten.{call.name} has no lowering rule for its arguments"
            ) from error
        for view, result in zip(
            call.results, returned if type(returned) is tuple else [returned], strict=False
        ):
            if isinstance(result, Symbolic):
                result = self.cast(call, result, view.dtype).ids
            # Rules need not keep axes of length 1.
            is_complete = result.size == math.prod(view.shape)
            self.get_ids(view)[...] = result.reshape(view.shape) if is_complete else result

    def cast(self, call: Call, values: Symbolic, dtype: torch.dtype) -> Symbolic:
        if dtype == torch.bool and call.name not in ("eq", "ne", "lt", "le", "gt", "ge"):
            return elementwise.to_boolean(values)
        source = call.args[0 if call.name == "to_copy" else 1] if call.name in CASTS else None
        is_integer = isinstance(source, View) and not source.dtype.is_floating_point
        if source is not None and not dtype.is_floating_point and not is_integer:
            return elementwise.truncate(values)
        return values


def lower_trace(trace: Trace, tile_rows: int) -> tuple[ScalarGraph, dict[str, list[int]]]:
    """Return the scalar graph of `trace`, and the ids of the elements of each output.

    Raises:
        UnsupportedOperationError: An operation has no rule for its arguments, or the graph is too large.
    """
    graph = ScalarGraph(tile_rows)
    interpreter = Interpreter(trace, graph)
    for opcode, views in (("weight", trace.weights), ("load", trace.inputs)):
        for name, view in views.items():
            ids = [graph.add_node(opcode, (), (name, offset)) for offset in range(math.prod(view.shape))]
            interpreter.get_ids(view)[...] = np.reshape(ids, view.shape)
    for call in trace.calls:
        interpreter.run(call)
        if len(graph.nodes) > MAX_NODES:
            raise UnsupportedOperationError(f"the program has more than {MAX_NODES:,} scalar operations")
    outputs = {name: interpreter.get_ids(view).ravel().tolist() for name, view in trace.outputs.items()}
    if interpreter.guard_failures:
        outputs[GUARD_FAILURES] = [graph.add(*interpreter.guard_failures)]
    return graph, outputs
