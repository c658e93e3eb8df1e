"""Map, index and concatenate for dataclasses whose fields are tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor


class TensorTree:
    """Base class of a dataclass whose tensors share their leading axes.

    Each field is a tensor, a mapping of tensors, another `TensorTree` or None. No method modifies its input.
    """

    @classmethod
    def combine(cls, parts: Sequence[Self], function: Callable[[list[Tensor]], Tensor]) -> Self:
        """Merge trees of the same structure, tensor by tensor.

        Args:
            parts: One or more trees. A field that is None in any of them is None in the result.
            function: Maps the corresponding tensors of `parts` to one tensor.
        """
        names = cls.__dataclass_fields__  # type: ignore[attr-defined]
        return cls(**{name: _combine([getattr(part, name) for part in parts], function) for name in names})

    @classmethod
    def concatenate(cls, parts: Sequence[Self], dim: int = 0) -> Self:
        """Concatenate `parts` along the leading axis `dim`."""
        return cls.combine(parts, lambda tensors: torch.cat(tensors, dim))

    @classmethod
    def stack(cls, parts: Sequence[Self], dim: int = 0) -> Self:
        """Stack `parts` along a new leading axis `dim`."""
        return cls.combine(parts, lambda tensors: torch.stack(tensors, dim))

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply `function` to every tensor."""
        return self.combine([self], lambda tensors: function(tensors[0]))

    def __getitem__(self, index: Any) -> Self:
        """Index the leading axes of every tensor."""
        return self.map(lambda tensor: tensor[index])

    def to(self, device: torch.device) -> Self:
        """Move every tensor to `device`."""
        return self.map(lambda tensor: tensor.to(device))

    def repeat_interleave(self, count: int) -> Self:
        """Repeat each sample `count` times along the first axis."""
        return self.map(lambda tensor: tensor.repeat_interleave(count, 0))


def _combine(values: list[Any], function: Callable[[list[Tensor]], Tensor]) -> Any:
    if any(value is None for value in values):
        return None
    first = values[0]
    if isinstance(first, TensorTree):
        return first.combine(values, function)
    if isinstance(first, Mapping):
        return {name: function([value[name] for value in values]) for name in first}
    return function(values)
