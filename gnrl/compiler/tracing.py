"""Record the ATen calls that a function makes on its inputs.

The function runs once on real tensors. Calls that do not depend on an input are not recorded, so
their results become constants. Tensors are identified by storage, so views need no record either.
"""

import hashlib
import io
import pickle
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from gnrl.compiler.operators import TRACED_REPLACEMENTS

# These read the shape and dtype of their first argument, and not its values.
FACTORIES = frozenset(
    name for kind in ("empty", "zeros", "ones", "full") for name in (f"{kind}_like", f"new_{kind}")
) | {"new_empty_strided"}
# These pass tensor values to Python, or produce a shape that depends on them.
VALUE_READERS = frozenset({"_local_scalar_dense", "nonzero", "equal"})


class UnsupportedOperationError(Exception):
    """A function cannot be compiled. The message names the operation."""


class View(NamedTuple):
    """A strided view of a traced storage, in elements."""

    storage: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype


class Call(NamedTuple):
    """An operator call. In `args` and `kwargs`, a `View` is a variable and an array is a constant."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View]


@dataclass
class Trace:
    """A straight-line tensor program for one sample."""

    storage_sizes: list[int] = field(default_factory=list)
    weights: dict[str, View] = field(default_factory=dict)
    """Inputs that all samples share."""
    inputs: dict[str, View] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    outputs: dict[str, View] = field(default_factory=dict)

    def compute_digest(self) -> str:
        """Return a hash of the operations and constants, which excludes the values of the inputs."""
        buffer = io.BytesIO()
        pickler = pickle.Pickler(buffer)
        # Without the memo, the bytes depend on values alone, and not on which objects are shared.
        pickler.fast = True
        pickler.dump(self)
        return hashlib.sha256(buffer.getbuffer()).hexdigest()


def iterate_arguments(args: Iterable[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """Yield each argument of an operator, or its items if it is a list."""
    for argument in (*args, *kwargs.values()):
        if type(argument) in (list, tuple):
            yield from argument
        else:
            yield argument


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to the leaves of nested lists, plain tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)([map_nested(function, item) for item in value])
    if type(value) is dict:
        return {name: map_nested(function, item) for name, item in value.items()}
    return function(value)


def copy_values(tensor: Tensor) -> np.ndarray:
    """Return the values of `tensor` as float64."""
    return tensor.detach().clone().double().numpy()


class Tracer(TorchDispatchMode):
    """Records calls into `trace`. Operators outside `supported` are decomposed where torch can do so."""

    def __init__(self, supported: Container[str]) -> None:
        super().__init__()
        self.supported = supported
        self.trace = Trace()
        self.storage_indices: dict[int, int] = {}
        # A freed storage's address could be reused by a constant.
        self.retained: list[Tensor] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first call imports Dynamo, which takes longer than a warm start.
        return False

    def is_variable(self, value: Any) -> bool:
        """Return whether `value` is a tensor that depends on an input."""
        return (
            isinstance(value, Tensor)
            and value.numel() > 0
            # Some derivatives are lazy zeros, which have no storage.
            and not value._is_zerotensor()
            and value.untyped_storage().data_ptr() in self.storage_indices
        )

    def register(self, tensor: Tensor) -> View:
        """Mark the storage of `tensor` as variable, and return the view of it."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self.storage_indices:
            self.storage_indices[storage.data_ptr()] = len(self.trace.storage_sizes)
            self.trace.storage_sizes.append(storage.nbytes() // tensor.element_size())
            self.retained.append(tensor.detach())
        index = self.storage_indices[storage.data_ptr()]
        return View(index, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), tensor.dtype)

    def describe(self, value: Any) -> Any:
        """Return the form that `value` has in a `Call`."""
        if not isinstance(value, Tensor):
            return value
        if self.is_variable(value):
            return self.register(value)
        return copy_values(value)

    def promote(self, tensor: Tensor) -> View:
        """Return the view of `tensor`, after making its storage variable if it was constant."""
        if not self.is_variable(tensor):
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            storage = tensor.detach().as_strided((size,), (1,), 0)
            self.trace.calls.append(Call("clone", (self.describe(storage),), {}, [self.register(storage)]))
        return self.register(tensor)

    def add_guard(self, tensor: Tensor, operation: str) -> None:
        """Specialize the trace to the present values of `tensor`, which every sample must then have."""
        if tensor.is_floating_point():
            raise UnsupportedOperationError(f"{operation} passes computed floating-point values to Python")
        self.trace.calls.append(Call("guard", (self.register(tensor), copy_values(tensor)), {}, []))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = operator.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in operator.tags:
            raise UnsupportedOperationError(f"{operator} draws random numbers")
        # For inference tensors, operators that may copy, such as `to`, arrive without being decomposed.
        if operator.is_view and args[0].is_inference() and self.is_variable(args[0]):
            with self:
                result = operator.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if operator.is_view or name in FACTORIES or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        variables = [value for value in iterate_arguments(args, kwargs) if self.is_variable(value)]
        if not variables:
            return operator(*args, **kwargs)
        if name in VALUE_READERS:
            for variable in variables:
                self.add_guard(variable, str(operator))
            return operator(*args, **kwargs)
        is_in_place = name.endswith("_") and not name.endswith("__")
        name = name.strip("_")
        if name not in self.supported or operator.namespace == "prims" or "out" in kwargs:
            return self.decompose(operator, args, kwargs)
        if name in ("index", "index_put"):
            args = (args[0], self.resolve_masks(args[1], str(operator)), *args[2:])
        if is_in_place and args[0].numel():
            self.promote(args[0])
        described_args, described_kwargs = map_nested(self.describe, (args, kwargs))
        returned = operator(*args, **kwargs)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if any(result.is_complex() or result.dtype in (torch.half, torch.bfloat16) for result in results):
            raise UnsupportedOperationError(f"{operator} has a half-precision or complex result")
        if results[0].numel():
            views = [self.register(result) for result in results]
            self.trace.calls.append(Call(name, described_args, described_kwargs, views))
        return returned

    def resolve_masks(self, indices: list[Tensor | None], operation: str) -> list[Tensor | None]:
        """Replace each boolean mask in `indices` by the integer indices of its true entries."""
        resolved: list[Tensor | None] = []
        for index in indices:
            if index is None or index.dtype != torch.bool:
                resolved.append(index)
            elif self.is_variable(index):
                raise UnsupportedOperationError(f"{operation} has a computed boolean mask")
            else:
                resolved += index.nonzero().unbind(1)
        return resolved

    def decompose(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Run `operator` in terms of simpler ones, which are recorded."""
        # A failure in the decomposition is reported under the name that the caller knows.
        with suppress(UnsupportedOperationError), self:
            result = decomposition_table.get(operator, operator.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        raise UnsupportedOperationError(f"{operator} has no lowering rule")


class PythonCallTracer(TorchFunctionMode):
    """Intercepts the calls that do not reach the dispatcher."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.tolist, Tensor.numpy, Tensor.__array__) and self.tracer.is_variable(args[0]):
            with _disable_current_modes():
                self.tracer.add_guard(args[0], f"Tensor.{function.__name__}")
        return TRACED_REPLACEMENTS.get(function, function)(*args, **kwargs or {})


def trace_function(
    function: Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]],
    inputs: Mapping[str, Tensor],
    weights: Mapping[str, Tensor],
    supported: Container[str],
) -> tuple[Trace, dict[str, Tensor]]:
    """Run `function(inputs)` and record it.

    Args:
        function: Maps named tensors to named tensors.
        inputs: One sample, with a leading axis of length 1. No two may share a storage.
        weights: Tensors that `function` reads from its closure, and whose values may change later.
        supported: Names of the operators that have a lowering rule.

    Returns:
        The trace, which lists only the inputs and weights that were read, and the function's results.

    Raises:
        UnsupportedOperationError: An operation cannot be lowered.
    """
    tracer = Tracer(supported)
    trace = tracer.trace
    weight_views = {name: tracer.register(tensor) for name, tensor in weights.items() if tensor.numel()}
    input_views = {name: tracer.register(tensor) for name, tensor in inputs.items() if tensor.numel()}
    with PythonCallTracer(tracer), tracer:
        results = {name: result.clone() for name, result in function(inputs).items()}
    trace.outputs = {name: tracer.promote(tensor) for name, tensor in results.items() if tensor.numel()}
    storages = {view.storage for view in trace.outputs.values()}
    for call in trace.calls:
        arguments = iterate_arguments(call.args, call.kwargs)
        storages.update(value.storage for value in arguments if isinstance(value, View))
    trace.weights = {name: view for name, view in weight_views.items() if view.storage in storages}
    trace.inputs = {name: view for name, view in input_views.items() if view.storage in storages}
    return trace, results
