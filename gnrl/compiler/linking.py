"""Lay out the values of a scan in memory, and bind each kernel argument to an address.

Each lane group has one array of vectors: a header with the values that no stage writes, then a *frame* for
the initial values and one for each step. Adjoints have a second array with the same layout.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from gnrl.compiler.building import BACKWARD, FORWARD, OUTPUT, SAVED
from gnrl.compiler.differentiation import ADJOINT, GRADIENT
from gnrl.compiler.kernel import Kernel, Spec
from gnrl.compiler.lowering import GUARD_FAILURES
from gnrl.compiler.stage import Stage, collect_weights, index_weights
from gnrl.compiler.target import Target

# Indices of the arrays that a call record points into. Those of the weights follow.
VALUES, ADJOINTS, SAVED_VALUES, WEIGHT_GRADIENTS, FIRST_WEIGHT = range(5)


class Location(NamedTuple):
    """At step t, a value starts at vector `offset + t * stride` of the array."""

    offset: int
    stride: int
    spec: Spec

    @property
    def size(self) -> int:
        return math.prod(self.spec.shape)


class Layout:
    """The memory layout and call records of one sequence of kernels, for any batch size and step count."""

    def __init__(
        self,
        stages: Sequence[Stage],
        kernels: Sequence[Kernel],
        specs: Mapping[str, Spec],
        sequence_names: Collection[str],
        target: Target,
    ) -> None:
        self.kernels = kernels
        self.target = target
        self.slot_count = max(kernel.binary.slot_count for kernel in kernels)
        self.saved_size = sum(kernel.binary.saved_count for kernel in kernels)
        self.place_values(specs, sequence_names)
        sizes = [weight.numel() for weight in collect_weights(stages).values()]
        self.gradient_offsets = list(accumulate(sizes, initial=0))
        self.differentiated_weights: set[int] = set()
        self.templates = {direction: self.link(stages, direction) for direction in (FORWARD, BACKWARD)}

    def place_values(self, specs: Mapping[str, Spec], sequence_names: Collection[str]) -> None:
        """Set the locations of the inputs, of each kernel's outputs, and of each name's last value."""
        guard = Spec(torch.Size(), torch.float32, False)
        written = [
            kernel.outputs
            | ({GUARD_FAILURES: guard} if OUTPUT + GUARD_FAILURES in kernel.binary.arguments[FORWARD] else {})
            for kernel in self.kernels
        ]
        framed = [{name: specs[name] for name in sequence_names}, *written]
        static = {name: spec for name, spec in specs.items() if not any(name in group for group in framed)}
        self.header_size = sum(math.prod(spec.shape) for spec in static.values())
        self.frame_size = sum(math.prod(spec.shape) for group in framed for spec in group.values())
        offset = 0
        groups: list[dict[str, Location]] = []
        for group in (static, *framed):
            stride = 0 if group is static else self.frame_size
            groups.append({})
            for name, spec in group.items():
                groups[-1][name] = Location(offset + stride, stride, spec)
                offset += math.prod(spec.shape)
        self.outputs = groups[2:]
        self.final = {name: location for group in groups for name, location in group.items()}
        # A carried value is read from the previous step's frame.
        carried = {
            name: location._replace(offset=location.offset - location.stride)
            for name, location in self.final.items()
            if name in specs
        }
        self.inputs = carried | groups[1]
        if changed := [name for name in carried if self.inputs[name].spec.shape != specs[name].shape]:
            raise ValueError(f"A stage changes the shape of the carried value {changed[0]!r}.")

    def link(self, stages: Sequence[Stage], direction: str) -> np.ndarray:
        """Return [call, field, (array index, byte offset, byte stride between steps)].

        The first field holds the addresses of the kernel and of its table instead.
        """
        current = dict(self.inputs)
        saved_offset = 0
        vector_bytes = self.target.vector_bytes
        rows = []
        calls = zip(stages, index_weights(stages), self.kernels, self.outputs, strict=True)
        for stage, weight_indices, kernel, outputs in calls:
            fields = {SAVED: (SAVED_VALUES, saved_offset, self.saved_size)}
            for name, index in zip(stage.weights, weight_indices, strict=True):
                fields[name] = (FIRST_WEIGHT + index, 0, 0)
                fields[GRADIENT + name] = (WEIGHT_GRADIENTS, self.gradient_offsets[index], 0)
                if GRADIENT + name in kernel.binary.arguments.get(BACKWARD, ()):
                    self.differentiated_weights.add(index)
            for locations, value_prefix, adjoint_prefix in (
                (current, "", GRADIENT),
                (outputs, OUTPUT, ADJOINT),
            ):
                for name, location in locations.items():
                    fields[value_prefix + name] = (VALUES, *location[:2])
                    fields[adjoint_prefix + name] = (ADJOINTS, *location[:2])
            current |= outputs
            saved_offset += kernel.binary.saved_count
            if direction in kernel.addresses:
                arguments = np.array([fields[name] for name in kernel.binary.arguments[direction]]).reshape(
                    -1, 3
                )
                header = (0, kernel.addresses[direction], kernel.binary.tables[direction].ctypes.data)
                rows.append(np.vstack([header, arguments * (1, vector_bytes, vector_bytes)]))
        template = np.zeros((len(rows), max(map(len, rows), default=1), 3), np.int64)
        for padded, row in zip(template, rows, strict=True):
            padded[: len(row)] = row
        return template

    def make_records(
        self, direction: str, addresses: Sequence[int], group_strides: Sequence[int], step_count: int
    ) -> np.ndarray:
        """Return the call records of all steps, given each array's address and bytes per lane group."""
        template = self.templates[direction]
        indices, offsets, strides = template.transpose(2, 0, 1)
        records = np.empty((step_count, *indices.shape, 2), np.int64)
        records[..., 0] = (
            np.take(addresses, indices) + offsets + strides * np.arange(step_count)[:, None, None]
        )
        records[..., 1] = np.take(group_strides, indices)
        records[:, :, 0] = template[:, 0, 1:]
        records = records.reshape(step_count * len(template), -1)
        return records if direction == FORWARD else records[::-1].copy()
