"""Loaded kernels, and finding the kernel of each stage of a scan."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch

from gnrl.compiler.cache import load_or_build_binary
from gnrl.compiler.differentiation import ADJOINT, GRADIENT, make_reverse_function
from gnrl.compiler.lowering import RULES
from gnrl.compiler.progress import measure_build
from gnrl.compiler.stage import Stage, Values
from gnrl.compiler.target import NativeLibrary, Target
from gnrl.compiler.tracing import UnsupportedOperationError, trace_function


class Spec(NamedTuple):
    """The type of one sample of a named value."""

    shape: torch.Size
    dtype: torch.dtype
    is_active: bool
    """Whether it needs a gradient."""


class Kernel:
    """The forward program of a stage, and a backward program if any input or weight is `active`."""

    def __init__(self, stage: Stage, example: Values, active: Collection[str], target: Target) -> None:
        """Trace `stage` on `example`, which holds one sample, and load its code.

        Raises:
            UnsupportedOperationError: An operation cannot be lowered.
        """
        with measure_build(), torch.inference_mode(False), torch.no_grad():
            inputs = {name: value.clone() for name, value in stage.select_inputs(example).items()}
            function = stage.function
            if active:
                function = make_reverse_function(stage, active)
                for name, result in stage.function(inputs).items():
                    if result.is_floating_point():
                        inputs[ADJOINT + name] = torch.ones(result.shape, dtype=result.dtype)
            trace, results = trace_function(function, inputs, stage.weights, RULES)
            self.binary = load_or_build_binary(trace, target)
            self.library = NativeLibrary(self.binary.objects, target)
        self.addresses = {name: self.library.get_address(name) for name in self.binary.tables}
        self.outputs = {
            name: Spec(result.shape[1:], result.dtype, bool(active) and result.is_floating_point())
            for name, result in results.items()
            if not name.startswith(GRADIENT)
        }
        if scalars := [name for name in self.outputs if results[name].shape[:1] != (1,)]:
            raise UnsupportedOperationError(f"the result {scalars[0]!r} has no leading sample axis")


def find_kernels(
    stages: Sequence[Stage], specs: Mapping[str, Spec], example: Values, needs_gradients: bool, target: Target
) -> Iterator[Kernel]:
    """Yield the kernel of each of `stages`, given the `specs` and an `example` of the first one's values.

    Raises:
        UnsupportedOperationError: An operation cannot be lowered.
    """
    specs = dict(specs)
    applied_count = 0
    for index, stage in enumerate(stages):
        inputs = stage.select_inputs(specs)
        active = [name for name, spec in inputs.items() if spec.is_active]
        active += [name for name, weight in stage.weights.items() if needs_gradients and weight.requires_grad]
        key = (*inputs.items(), *active, target.dtype)
        if key not in stage.kernels:
            try:
                with torch.no_grad():
                    for earlier in stages[applied_count:index]:
                        example = earlier.apply(example)
                applied_count = index
                stage.kernels[key] = Kernel(stage, example, active, target)
            except UnsupportedOperationError as error:
                stage.kernels[key] = str(error)
            except Exception as error:
                # Some functions fail only on one sample. If the fault is real, the eager run raises it.
                stage.kernels[key] = (
                    f"tracing it on one sample raised {type(error).__name__}: {str(error).rstrip('.')}"
                )
        if isinstance(kernel := stage.kernels[key], str):
            raise UnsupportedOperationError(kernel)
        specs.update(kernel.outputs)
        yield kernel
