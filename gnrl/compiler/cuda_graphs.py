"""On CUDA, a whole scan over the whole batch is captured as one graph, and its backward pass as another.

The backward graph recomputes the forward pass, so a graph holds no state between calls.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnrl.compiler.building import pause_garbage_collection
from gnrl.compiler.call import ScanCall, differentiate_eagerly
from gnrl.compiler.differentiation import pull_back
from gnrl.compiler.operators import CAPTURED_REPLACEMENTS
from gnrl.compiler.progress import measure_build, warn_once
from gnrl.compiler.stage import Values, index_weights
from gnrl.compiler.tracing import UnsupportedOperationError, map_nested

# The functions that can copy host data to the device, which a graph cannot do, and the position of the data.
DATA_POSITIONS: dict[Any, int] = {torch.tensor: 0, torch.as_tensor: 0, Tensor.to: 0, Tensor.new_tensor: 1}
# The key of a stage's captured graphs among its kernels.
GRAPHS = "cuda_graphs"
# Each graph retains its inputs and outputs, so a stage's least recently used is dropped beyond this number.
MAX_GRAPHS = 64


class CaptureMode(TorchFunctionMode):
    """Substitutes static tensors for weights, and reuses the constants that the warm-up run created."""

    def __init__(self) -> None:
        super().__init__()
        self.substitutes: Mapping[int, Tensor] = {}
        self.constants: dict[Hashable, Tensor] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_nested(lambda value: self.substitutes.get(id(value), value), (args, kwargs or {}))
        if function in DATA_POSITIONS and self.is_host_copy(function, args):
            # The caller may modify the result in place.
            return self.get_constant(function, *args, **kwargs).clone()
        if function in (Tensor.__getitem__, Tensor.__setitem__) and args[0].is_cuda:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(self.convert_index(each, args[0].device) for each in index)
            args = (args[0], index, *args[2:])
        return CAPTURED_REPLACEMENTS.get(function, function)(*args, **kwargs)

    def is_host_copy(self, function: Any, args: Any) -> bool:
        """Return whether the source of `function` is a constant in host memory."""
        if len(args) <= DATA_POSITIONS[function]:
            return False
        leaves: list[Any] = []
        map_nested(leaves.append, args[DATA_POSITIONS[function]])
        return all(leaf.is_cpu and not leaf.requires_grad for leaf in leaves if isinstance(leaf, Tensor))

    def convert_index(self, index: Any, device: torch.device) -> Any:
        if not isinstance(index, list | np.ndarray | Tensor) or not self.is_host_copy(torch.tensor, [index]):
            return index
        dtype = torch.long if isinstance(index, list) and not index else None
        return self.get_constant(torch.as_tensor, index, dtype=dtype, device=device)

    def get_constant(self, function: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Return the result of the first call of `function` with the same host data."""

        def describe(value: Any) -> Any:
            if isinstance(value, Tensor):
                return value.dtype, value.device, describe(value.numpy(force=True)) if value.is_cpu else None
            if isinstance(value, np.ndarray):
                return value.dtype, value.shape, value.tobytes()
            return value

        key = (function, repr(map_nested(describe, (args, kwargs))))
        if key not in self.constants:
            self.constants[key] = function(*args, **kwargs)
        return self.constants[key]


@cache
def get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return the stream of all captures on a device. Graphs share memory only if they share a stream."""
    return torch.cuda.Stream(device_index)


class Graph:
    """A captured `function` of tensors."""

    def __init__(
        self,
        function: Callable[[list[Tensor]], Sequence[Tensor | None]],
        example: Sequence[Tensor],
        pool: Any,
    ) -> None:
        """Capture `function` on copies of `example`, in the memory `pool` of another graph or None.

        Raises:
            UnsupportedOperationError: `function` synchronizes with the host.
        """
        self.function = function
        self.graph = torch.cuda.CUDAGraph()
        with measure_build(), torch.inference_mode(False), torch.no_grad():
            self.inputs = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in example]
            stream = get_capture_stream(torch.cuda.current_device())
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                # The first run fills caches, and the second shows whether a later one would synchronize.
                function(self.inputs)
                self.run_without_synchronization()
            # Destroying an unreachable graph during a capture would invalidate the capture.
            with pause_garbage_collection(), torch.cuda.graph(self.graph, pool, stream):
                self.outputs = function(self.inputs)

    def run_without_synchronization(self) -> None:
        previous = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            self.function(self.inputs)
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            raise UnsupportedOperationError("an operation synchronizes with the host") from error
        finally:
            torch.cuda.set_sync_debug_mode(previous)

    @torch.no_grad()
    def __call__(self, tensors: Sequence[Tensor]) -> list[Any]:
        for static, tensor in zip(self.inputs, tensors, strict=True):
            static.copy_(tensor)
        self.graph.replay()
        # The next replay overwrites the outputs.
        return [None if output is None else output.clone() for output in self.outputs]


def replay(call: ScanCall, tensors: Sequence[Tensor], adjoints: Values, active: Sequence[bool]) -> list[Any]:
    """Return the outputs of `call` or, if there are `adjoints`, the gradient of each `active` tensor."""
    tensor_count = len(tensors)
    mode = CaptureMode()

    def run(static: list[Tensor]) -> Sequence[Tensor | None]:
        leaves = [tensor.detach().requires_grad_(flag) for tensor, flag in zip(static, active, strict=False)]
        remaining = iter(leaves)
        static_call = call.map_inputs(lambda values: {name: next(remaining) for name in values})
        mode.substitutes = dict(zip(map(id, call.weights), remaining, strict=True))
        with torch.set_grad_enabled(bool(adjoints)):
            with mode:
                results = static_call.run_eagerly()
            if not adjoints:
                return list(results.values())
            sources = {str(index): leaf for index, leaf in enumerate(leaves) if leaf.requires_grad}
            gradients = pull_back(results, dict(zip(adjoints, static[tensor_count:], strict=True)), sources)
        return [gradients.get(str(index)) for index in range(tensor_count)]

    arguments = [*tensors, *adjoints.values()]
    # A graph holds these caches, so their ids are not reused while it exists.
    caches = [stage.kernels for stage in call.stages]
    key = (
        *map(id, caches),
        *map(tuple, index_weights(call.stages)),
        *(tuple(names) for names in (call.get_inputs(), call.outputs, adjoints, active)),
        *((tensor.shape, tensor.dtype, tensor.device) for tensor in arguments),
    )
    graphs = caches[-1].setdefault(GRAPHS, {})
    if key not in graphs:
        # Outputs are copied right after a replay, so graphs may overwrite each other's memory.
        pools = (graph.graph.pool() for graph, _ in graphs.values() if isinstance(graph, Graph))
        try:
            graphs[key] = Graph(run, arguments, next(pools, None)), caches
        except UnsupportedOperationError as error:
            graphs[key] = str(error), caches
    graphs[key] = graphs.pop(key)
    if len(graphs) > MAX_GRAPHS:
        del graphs[next(iter(graphs))]
    graph = graphs[key][0]
    if isinstance(graph, Graph):
        return graph(arguments)
    if not adjoints:
        raise UnsupportedOperationError(graph)
    # `scan` has returned, so it cannot fall back for the backward pass.
    warn_once(f"The backward pass runs eagerly, which is slower, because {graph}.")
    return list(run(arguments))


class CapturedScan(torch.autograd.Function):
    """`tensors` are the call's inputs and then its weights."""

    @staticmethod
    def forward(context: Any, call: ScanCall, *tensors: Tensor) -> tuple[Tensor, ...]:
        context.call = call
        # The backward pass runs in another thread, which must report its capture to the same monitors.
        context.variables = copy_context()
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors)
        return tuple(replay(call, tensors, {}, [False] * len(tensors)))

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        call: ScanCall = context.call
        active = context.needs_input_grad[1:]
        adjoints = {
            name: each for name, each in zip(call.outputs, gradients, strict=True) if each is not None
        }
        if torch.is_grad_enabled():
            return None, *differentiate_eagerly(call, adjoints, active)
        return None, *context.variables.run(replay, call, context.saved_tensors, adjoints, active)


def find_existing_outputs(call: ScanCall) -> list[str]:
    """Return those of `call.outputs` that the inputs have or a stage writes."""
    kernels = call.stages[-1].kernels
    key = (GRAPHS, len(call.stages), *call.get_inputs(), *call.outputs)
    if key not in kernels:
        first_step = replace(call, sequences={name: values[:, :1] for name, values in call.sequences.items()})
        with torch.no_grad():
            kernels[key] = list(first_step.run_eagerly())
    return kernels[key]


def run_captured(call: ScanCall) -> dict[str, Tensor]:
    """Run `call` on its CUDA device.

    Raises:
        UnsupportedOperationError: A stage synchronizes with the host.
    """
    call = replace(call, outputs=find_existing_outputs(call))
    tensors = call.get_tensors()
    with torch.cuda.device(tensors[0].device):
        if call.needs_gradients():
            results = CapturedScan.apply(call, *tensors)
        else:
            results = replay(call, tensors, {}, [False] * len(tensors))
    return dict(zip(call.outputs, results, strict=True))
