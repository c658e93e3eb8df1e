"""How a model runs: its execution mode, and one model step as stages of a `scan`."""

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import pydantic
import torch
from torch import Tensor, nn

from gnrl.compiler import Stage, Values
from gnrl.compiler.scan import BoundScan
from gnrl.robot import Robot, State
from gnrl.robot.cache import RobotCache

GradientMode = Literal["all", "inputs", "none"]
"""What receives gradients: weights and inputs, only inputs, or nothing."""
STATE_NAMES = tuple(item.name for item in fields(State))
MAX_CACHED_STAGES = 64
"""For each robot. The least recently used is dropped, and is loaded from disk if it is needed again."""


@pydantic.dataclasses.dataclass(frozen=True)
class ExecutionMode:
    """The options that `Model.tuned` sets."""

    compile: bool | None = None
    """Whether to run native kernels. None does so on a CPU, unless GNRL_COMPILE is "off"."""
    chunk: pydantic.PositiveInt | None = None
    """The samples that a thread takes at a time. None is one SIMD vector."""
    gradients: GradientMode = "all"

    def should_compile(self, device: torch.device) -> bool:
        """Return `compile`, with None resolved for `device`."""
        if self.compile is None:
            return device.type == "cpu" and os.environ.get("GNRL_COMPILE", "").lower() != "off"
        return self.compile


class KernelCache(RobotCache):
    """The loaded kernels that hold this robot's tensors as constants, so an edit of the robot drops them."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        self.entries: dict[Hashable, tuple[dict[Hashable, Any], Sequence[object]]] = {}

    def get_kernels(self, key: Hashable, *closure: object) -> dict[Hashable, Any]:
        """Return the `Stage.kernels` of a function.

        Args:
            key: The values that the function depends on, besides the robot, its inputs and its weights.
            closure: Objects that it depends on, which are compared by identity.
        """
        key = (key, *map(id, closure))
        # The entry retains `closure`, so that no other object gets one of its ids.
        entry = self.entries[key] = self.entries.pop(key, ({}, closure))
        if len(self.entries) > MAX_CACHED_STAGES:
            del self.entries[next(iter(self.entries))]
        return entry[0]


@dataclass(frozen=True)
class Dynamics:
    """One model step for a batch. `stages` read "action", and update the values named in `STATE_NAMES`."""

    stages: Sequence[Stage]
    constants: Values = field(default_factory=dict)
    """The per-sample values that the stages read."""
    is_compiled: bool = False
    double_precision: bool = False
    chunk: int | None = None

    def run(self, initial: Values, sequences: Values, outputs: Sequence[str]) -> dict[str, Tensor]:
        """Call `scan` with one model step as its body."""
        return self.bind(initial)(sequences, outputs)

    def bind(
        self,
        initial: Values,
        *,
        before: Sequence[Stage] = (),
        after: Sequence[Stage] = (),
        constants: Values | None = None,
        fall_back: bool = True,
    ) -> BoundScan:
        """Return a scan from `initial`, with other stages `before` and `after` each model step."""
        return BoundScan(
            [*before, *self.stages, *after],
            initial,
            {**self.constants, **(constants or {})},
            self.is_compiled,
            fall_back,
            self.double_precision,
            self.chunk,
        )


@contextmanager
def freeze_weights(module: nn.Module) -> Iterator[None]:
    """Stop gradients to the parameters of `module` inside a `with` block, so kernels do not compute them."""
    frozen = [weight for weight in module.parameters() if weight.requires_grad]
    try:
        for weight in frozen:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in frozen:
            weight.requires_grad_(True)


def flatten_state(state: State, prefix: str = "") -> dict[str, Tensor]:
    """Return the fields of `state` that are not None, by `prefix` and name."""
    return {prefix + name: values for name, values in vars(state).items() if values is not None}


def unflatten_state(values: Values, prefix: str = "") -> State:
    """Invert `flatten_state`. Other entries of `values` are ignored."""
    return State(**{name: values[prefix + name] for name in STATE_NAMES if prefix + name in values})
