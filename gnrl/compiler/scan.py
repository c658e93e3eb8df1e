"""The compiler's entry point: a loop over stages that runs in one native call, under autograd."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual

from gnrl.compiler.call import ScanCall, differentiate_eagerly, needs_eager_backward
from gnrl.compiler.cuda_graphs import run_captured
from gnrl.compiler.differentiation import TANGENT, make_tangent_stage
from gnrl.compiler.execution import Execution
from gnrl.compiler.kernel import Spec, find_kernels
from gnrl.compiler.linking import Layout
from gnrl.compiler.progress import record_kernel_call, warn_once
from gnrl.compiler.stage import Stage, Values, collect_weights, index_weights
from gnrl.compiler.target import get_host_target
from gnrl.compiler.tracing import UnsupportedOperationError


def scan(
    stages: Sequence[Stage],
    initial: Values,
    sequences: Values,
    outputs: Sequence[str],
    *,
    constants: Values | None = None,
    compile: bool = True,
    fall_back: bool = True,
    double_precision: bool = False,
    chunk: int | None = None,
) -> dict[str, Tensor]:
    """Apply `stages` in order, once for each step of `sequences`.

    A stage's results replace the values of the same names for the later stages and steps. The outputs support
    reverse mode to inputs and weights, and `torch.autograd.forward_ad` from inputs. If a stage cannot be
    compiled, the scan logs the operation and runs eagerly.

    Args:
        stages: The loop body. A stage may occur several times.
        initial: The first values of the names that are carried between steps, each [batch, ...].
        sequences: At least one value of shape [batch, step, ...], of which each step reads its own slice.
        outputs: The names whose values at the end of each step are returned, if they exist.
        constants: Values of shape [batch, ...] that no stage writes.
        compile: False runs the eager reference.
        fall_back: False raises where the scan would log a message and run eagerly.
        double_precision: Whether kernels compute in float64, as they also do if an input has that type.
        chunk: The samples that a thread takes at a time. None is one vector.

    Returns:
        Each of `outputs`, with shape [batch, step, ...].

    Raises:
        UnsupportedOperationError: A stage cannot be compiled, and `fall_back` is false.
    """
    bound = BoundScan(stages, initial, constants or {}, compile, fall_back, double_precision, chunk)
    return bound(sequences, outputs)


@dataclass(frozen=True)
class BoundScan:
    """The arguments of `scan` that stay fixed over several calls, which then find their kernels only once.

    The tensors' values are read on each call. Whether they require gradients must not change.
    """

    stages: Sequence[Stage]
    initial: Values
    constants: Values
    compile: bool = True
    fall_back: bool = True
    double_precision: bool = False
    chunk: int | None = None
    _layouts: dict[Hashable, Layout] = field(default_factory=dict, init=False)

    @cached_property
    def weights(self) -> list[Tensor]:
        """The distinct weights of `stages`."""
        return list(collect_weights(self.stages).values())

    def __call__(self, sequences: Values, outputs: Sequence[str]) -> dict[str, Tensor]:
        """Run the scan. The arguments, the result and the errors are those of `scan`."""
        call = ScanCall(
            self.stages,
            self.initial,
            sequences,
            self.constants,
            outputs,
            self.double_precision,
            self.chunk,
            self.weights,
        )
        first = next(iter(sequences.values()))
        is_supported = (first.is_cpu or first.is_cuda) and 0 not in first.shape[:2]
        # torch.func's transforms wrap tensors in ones that have no memory of their own.
        if not self.compile or not is_supported or torch._C._are_functorch_transforms_active():
            return call.run_eagerly()
        try:
            if any(unpack_dual(tensor).tangent is not None for tensor in call.get_inputs().values()):
                return run_forward_mode(call) if first.is_cpu else call.run_eagerly()
            results = run_native(call, self._layouts) if first.is_cpu else run_captured(call)
            record_kernel_call()
            return results
        except UnsupportedOperationError as error:
            if not self.fall_back:
                raise
            warn_once(f"Running eagerly, which is slower, because {error}.")
            return call.run_eagerly()


def run_native(call: ScanCall, layouts: dict[Hashable, Layout]) -> dict[str, Tensor]:
    """Run `call` as kernels. `layouts` caches those of calls that differ from it only in their sequences."""
    needs_gradients = call.needs_gradients()
    batch_size, step_count = next(iter(call.sequences.values())).shape[:2]
    specs = [(name, each.shape[2:], each.dtype, each.requires_grad) for name, each in call.sequences.items()]
    key = (needs_gradients, *specs)
    if key not in layouts:
        layouts[key] = find_layout(call, needs_gradients)
    layout = layouts[key]
    call = replace(call, outputs=[name for name in call.outputs if name in layout.final])
    execution = Execution(layout, call.weights, batch_size, step_count, call.chunk)
    if needs_gradients:
        results = NativeScan.apply(call, execution, *call.get_tensors())
    else:
        results = execution.run_forward(call.get_inputs(), call.outputs)
    return dict(zip(call.outputs, results, strict=True))


def find_layout(call: ScanCall, needs_gradients: bool) -> Layout:
    """Return the linked kernels of `call`, which are cached with those of its last stage."""
    inputs = call.get_inputs()
    is_double = call.double_precision or any(value.dtype == torch.float64 for value in inputs.values())
    target = get_host_target("float64" if is_double else "float32")
    specs = {
        name: Spec(
            value.shape[2 if name in call.sequences else 1 :],
            value.dtype,
            # A carried value passes gradients between steps, even if its initial value needs none.
            needs_gradients and (value.requires_grad or (name in call.initial and value.is_floating_point())),
        )
        for name, value in inputs.items()
    }
    example = {name: value[:1, 0] if name in call.sequences else value[:1] for name, value in inputs.items()}
    kernels = tuple(find_kernels(call.stages, specs, example, needs_gradients, target))
    key = (*kernels, *map(tuple, index_weights(call.stages)), *specs.items(), *call.sequences)
    layouts = call.stages[-1].kernels
    if key not in layouts:
        layouts[key] = Layout(call.stages, kernels, specs, call.sequences, target)
    return layouts[key]


def run_forward_mode(call: ScanCall) -> dict[str, Tensor]:
    """Run a scan whose inputs include dual tensors."""
    if call.needs_gradients():
        raise UnsupportedOperationError("forward and reverse mode are both active")

    def split_duals(values: Values) -> Values:
        duals = {name: unpack_dual(value) for name, value in values.items()}
        split = {name: dual.primal for name, dual in duals.items()}
        for name, (primal, tangent) in duals.items():
            if tangent is not None or (name in call.initial and primal.is_floating_point()):
                split[TANGENT + name] = torch.zeros_like(primal) if tangent is None else tangent
        return split

    tangent_stages = {stage: make_tangent_stage(stage) for stage in call.stages}
    extended = replace(call.map_inputs(split_duals), stages=[tangent_stages[stage] for stage in call.stages])
    results = run_native(
        replace(extended, outputs=[*call.outputs, *(TANGENT + name for name in call.outputs)]), {}
    )
    return {
        name: make_dual(result, results[TANGENT + name]) if TANGENT + name in results else result
        for name, result in results.items()
        if name in call.outputs
    }


class NativeScan(torch.autograd.Function):
    """`tensors` are the call's inputs and then its weights."""

    @staticmethod
    def forward(context: Any, call: ScanCall, execution: Execution, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = execution.run_forward(call.get_inputs(), call.outputs)
        context.call = call
        context.execution = execution
        context.set_materialize_grads(False)
        # The backward kernels read the weights again, so autograd must check that they are unchanged.
        context.save_for_backward(*(tensor for tensor in call.weights if not tensor.is_inference()))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        call: ScanCall = context.call
        _ = context.saved_tensors
        inputs = call.get_inputs()
        weights = call.weights
        needs_gradient = context.needs_input_grad[2:]
        adjoints = {
            name: each for name, each in zip(call.outputs, gradients, strict=True) if each is not None
        }
        if needs_eager_backward(adjoints):
            return None, None, *differentiate_eagerly(call, adjoints, needs_gradient)
        sources = {
            name: inputs[name] for name, is_needed in zip(inputs, needs_gradient, strict=False) if is_needed
        }
        needs_weight = needs_gradient[len(inputs) :]
        results, flat = context.execution.run_backward(adjoints, sources, any(needs_weight))
        weight_gradients: list[Tensor | None] = [None] * len(weights)
        if flat is not None:
            parts = flat.split([weight.numel() for weight in weights])
            used = context.execution.layout.differentiated_weights
            for index, weight in enumerate(weights):
                if needs_weight[index] and index in used:
                    weight_gradients[index] = parts[index].view(weight.shape)
        return None, None, *map(results.get, inputs), *weight_gradients
