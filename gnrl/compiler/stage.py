"""The unit of compilation, and its eager semantics."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

type Values = Mapping[str, Tensor]


@dataclass(frozen=True, eq=False)
class Stage:
    """A function of named tensors that treats each sample of the leading axis independently.

    Any tensor that it reads besides its inputs and `weights` is a constant of the kernel.
    """

    function: Callable[[Values], Values]
    inputs: Sequence[str]
    """The names that it may read. It receives those of them that exist."""
    weights: Values = field(default_factory=dict)
    """Tensors in its closure that are read again on each call, and that receive gradients."""
    kernels: dict[Hashable, Any] = field(default_factory=dict)
    """Loaded kernels. Stages whose functions differ only in the values of their weights may share it."""

    def select_inputs[Value](self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Return the entries of `values` that the function may read."""
        return {name: values[name] for name in self.inputs if name in values}

    def apply(self, values: Values) -> dict[str, Tensor]:
        """Return `values` updated with the function's eager results."""
        return {**values, **self.function(self.select_inputs(values))}


def collect_weights(stages: Sequence[Stage]) -> dict[int, Tensor]:
    """Return the distinct weight tensors of `stages` by their `id`, in the order of first occurrence."""
    return {id(weight): weight for stage in stages for weight in stage.weights.values()}


def index_weights(stages: Sequence[Stage]) -> list[list[int]]:
    """Return the position in `collect_weights(stages)` of each weight of each stage."""
    indices: dict[int, int] = {}
    return [
        [indices.setdefault(id(weight), len(indices)) for weight in stage.weights.values()]
        for stage in stages
    ]


def get_weights(*modules: nn.Module | None) -> dict[str, Tensor]:
    """Return the parameters and buffers of `modules`, under unique names."""
    return {
        f"{index}.{name}": tensor
        for index, module in enumerate(modules)
        if module is not None
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
    }
