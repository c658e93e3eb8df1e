"""One run of a linked scan: copy tensors into lanes, run the kernels, and copy the results out."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gnrl.compiler.building import BACKWARD, FORWARD
from gnrl.compiler.linking import Layout, Location
from gnrl.compiler.lowering import GUARD_FAILURES
from gnrl.compiler.memory import allocate_lanes
from gnrl.compiler.runtime import run_records
from gnrl.compiler.tracing import UnsupportedOperationError


class Execution:
    """Holds the values of the forward pass until the backward pass has read them."""

    def __init__(
        self, layout: Layout, weights: Sequence[Tensor], batch_size: int, step_count: int, chunk: int | None
    ) -> None:
        self.layout = layout
        self.batch_size = batch_size
        self.step_count = step_count
        self.chunk = chunk
        self.group_count = -(-batch_size // layout.target.lane_count)
        dtype = getattr(torch, layout.target.dtype.name)
        self.weights = [
            weight
            if weight.dtype == dtype and weight.is_contiguous()
            else weight.detach().to(dtype).contiguous()
            for weight in weights
        ]
        value_count = layout.header_size + (1 + step_count) * layout.frame_size
        self.values = allocate_lanes(layout.target, self.group_count, value_count)
        self.saved = allocate_lanes(layout.target, self.group_count, step_count * layout.saved_size)

    def select(self, array: np.ndarray, location: Location, step_count: int) -> np.ndarray:
        """Return the [group, lane, step, element] view of a value in `array`."""
        group_stride, vector_stride, lane_stride = array.strides
        shape = (self.group_count, array.shape[2], step_count, location.size)
        strides = (group_stride, lane_stride, vector_stride * location.stride, vector_stride)
        return np.ndarray(shape, array.dtype, array, location.offset * vector_stride, strides)

    def to_lanes(self, tensor: Tensor, shape: tuple[int, ...], padding: str) -> np.ndarray:
        samples = tensor.detach().numpy().reshape(self.batch_size, *shape[2:])
        if missing := shape[0] * shape[1] - self.batch_size:
            filler = samples[-1:] if padding == "repeat" else np.zeros_like(samples[-1:])
            samples = np.concatenate([samples, filler.repeat(missing, 0)])
        return samples.reshape(shape)

    def from_lanes(
        self, array: np.ndarray, location: Location, like: torch.Size, dtype: torch.dtype
    ) -> Tensor:
        lanes = self.select(array, location, like.numel() // max(self.batch_size * location.size, 1))
        samples = lanes.copy().reshape(lanes.shape[0] * lanes.shape[1], *like[1:])
        return torch.from_numpy(samples[: self.batch_size]).to(dtype)

    def run(self, direction: str, adjoints: np.ndarray, weight_gradients: np.ndarray) -> None:
        arrays = [self.values, adjoints, self.saved, weight_gradients]
        addresses = [array.ctypes.data for array in arrays] + [weight.data_ptr() for weight in self.weights]
        strides = [array.strides[0] for array in arrays] + [0] * len(self.weights)
        records = self.layout.make_records(direction, addresses, strides, self.step_count)
        if len(records):
            run_records(records, self.group_count, self.layout.slot_count, self.layout.target, self.chunk)

    def run_forward(self, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        """Return each of `outputs` as [batch, step, ...].

        Raises:
            UnsupportedOperationError: A sample's control flow differs from that of the trace.
        """
        for name, tensor in inputs.items():
            location = self.layout.inputs[name]
            lanes = self.select(self.values, location, tensor[0].numel() // max(location.size, 1))
            # Unused lanes repeat a real sample, since zeros may be no valid input.
            lanes[...] = self.to_lanes(tensor, lanes.shape, "repeat")
        self.run(FORWARD, self.values, self.values)
        for locations in self.layout.outputs:
            if (
                GUARD_FAILURES in locations
                and self.select(self.values, locations[GUARD_FAILURES], self.step_count).any()
            ):
                raise UnsupportedOperationError("a Python branch or index depends on the sample")
        results = []
        for name in outputs:
            location = self.layout.final[name]
            shape = torch.Size((self.batch_size, self.step_count, *location.spec.shape))
            results.append(self.from_lanes(self.values, location, shape, location.spec.dtype))
        return results

    def run_backward(
        self, adjoints: Mapping[str, Tensor], inputs: Mapping[str, Tensor], needs_weights: bool
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """Return the gradients of `inputs`, and those of all weights as one vector if `needs_weights`."""
        array = allocate_lanes(self.layout.target, self.group_count, self.values.shape[1])
        weight_count = self.layout.gradient_offsets[-1] if needs_weights else 0
        weight_gradients = allocate_lanes(self.layout.target, self.group_count, weight_count)
        array.fill(0)
        weight_gradients.fill(0)
        for name, adjoint in adjoints.items():
            location = self.layout.final[name]
            # All steps share the one location of a constant.
            steps = adjoint if location.stride else adjoint.sum(1, keepdim=True)
            lanes = self.select(array, location, steps.shape[1])
            lanes[...] = self.to_lanes(steps, lanes.shape, "zeros")
        self.run(BACKWARD, array, weight_gradients)
        gradients = {
            name: self.from_lanes(array, self.layout.inputs[name], tensor.shape, tensor.dtype)
            for name, tensor in inputs.items()
        }
        return gradients, torch.from_numpy(weight_gradients).sum(0).sum(1) if needs_weights else None
