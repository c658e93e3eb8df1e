"""The arguments of a scan, and their eager evaluation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor

from gnrl.compiler.stage import Stage, Values


@dataclass(frozen=True)
class ScanCall:
    """The arguments of `scan`."""

    stages: Sequence[Stage]
    initial: Values
    sequences: Values
    constants: Values
    outputs: Sequence[str]
    double_precision: bool
    chunk: int | None
    weights: list[Tensor]
    """The distinct weights of `stages`."""

    def get_inputs(self) -> dict[str, Tensor]:
        return {**self.initial, **self.sequences, **self.constants}

    def map_inputs(self, function: Callable[[Values], Values]) -> ScanCall:
        groups = {name: function(getattr(self, name)) for name in ("initial", "sequences", "constants")}
        return replace(self, **groups)  # type: ignore[arg-type]

    def run_eagerly(self) -> dict[str, Tensor]:
        """The reference implementation of `scan`."""
        values = {**self.initial, **self.constants}
        steps: dict[str, list[Tensor]] = defaultdict(list)
        for items in zip(*(sequence.unbind(1) for sequence in self.sequences.values()), strict=True):
            values.update(zip(self.sequences, items, strict=True))
            for stage in self.stages:
                values = stage.apply(values)
            for name in filter(values.__contains__, self.outputs):
                steps[name].append(values[name])
        return {name: torch.stack(results, 1) for name, results in steps.items()}

    def get_tensors(self) -> list[Tensor]:
        """Return the inputs, and then the weights."""
        return [*self.get_inputs().values(), *self.weights]

    def needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self.get_tensors())


def needs_eager_backward(adjoints: Values) -> bool:
    """Return whether the gradients will be differentiated again, or are vectorized over several adjoints."""
    return torch.is_grad_enabled() or not all(map(torch._C._has_storage, adjoints.values()))


@torch.enable_grad()
def differentiate_eagerly(
    call: ScanCall, adjoints: Values, needs_gradient: Sequence[bool]
) -> list[Tensor | None]:
    """Return gradients that can be differentiated again, which those of a kernel cannot."""

    def pull(pairs: Iterable[tuple[Tensor, Tensor]], sources: Sequence[Tensor]) -> Sequence[Tensor]:
        active = [pair for pair in pairs if pair[0].requires_grad]
        results, seeds = zip(*active, strict=True) if active else ((), ())
        return torch.autograd.grad(results, sources, seeds, create_graph=True, materialize_grads=True)

    # An alias has a gradient of its own, even if one input was computed from another.
    aliased = call.map_inputs(lambda values: {name: value.view_as(value) for name, value in values.items()})
    tensors = aliased.get_tensors()
    sources = list(compress(tensors, needs_gradient))
    results = aliased.run_eagerly()
    gradients = dict(
        zip(sources, pull(((results[name], each) for name, each in adjoints.items()), sources), strict=True)
    )
    inputs = {value: gradients.pop(value) for value in aliased.get_inputs().values() if value in gradients}
    if inputs and gradients:
        # The caller's graph already carries gradients from the inputs to the weights that produced them.
        indirect = pull(inputs.items(), list(gradients))
        gradients = {
            weight: total - part for (weight, total), part in zip(gradients.items(), indirect, strict=True)
        }
    gradients |= inputs
    return [gradients.get(tensor) for tensor in tensors]
