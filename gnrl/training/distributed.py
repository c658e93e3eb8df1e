"""Data-parallel training across the processes that `torchrun` starts."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class ProcessGroup:
    """The rank of this process, and the number of processes that train one model."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, which alone measures time and reads and writes files."""
        return self.rank == 0

    def broadcast[Value](self, value: Value) -> Value:
        """Return the `value` of rank 0 in every process."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, 0)
        return values[0]

    def is_equal_on_all_ranks(self, value: object) -> bool:
        """Return whether all processes passed an equal `value`."""
        if self.size == 1:
            return True
        values: list[object] = [None] * self.size
        distributed.all_gather_object(values, value)
        return all(other == value for other in values)

    def wrap_distributed_loss(
        self, module: nn.Module, loss: Callable[[Any], Tensor]
    ) -> Callable[[Any], Tensor]:
        """Return `loss` with gradients averaged over all ranks, which get the `state_dict` of rank 0."""
        if self.size == 1:
            return loss
        # A robot with no contacts leaves the contact layers unused.
        parallel = DistributedDataParallel(LossModule(module, loss), find_unused_parameters=True)
        # The closure keeps DDP from unpacking the batch to move it to a device.
        return lambda batch: parallel(lambda: batch)


SINGLE_PROCESS = ProcessGroup()
"""The process group of non-distributed training."""


class LossModule(nn.Module):
    """Exposes `loss` as `forward`, the only method of a module that DDP intercepts."""

    def __init__(self, module: nn.Module, loss: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.module = module
        self.loss = loss

    def forward(self, get_batch: Callable[[], Any]) -> Tensor:
        """Return the loss of the batch that `get_batch` returns."""
        return self.loss(get_batch())


@contextmanager
def join_team(device: str | torch.device = "cpu") -> Iterator[ProcessGroup]:
    """Process group context manager: initialize the group that `torchrun` started, and destroy it on exit.

    Args:
        device: Training device. With "cuda", each process selects the GPU of its local rank.

    Yields:
        The process group, or `SINGLE_PROCESS` without `torchrun`.
    """
    if "WORLD_SIZE" not in os.environ or "RANK" not in os.environ:
        yield SINGLE_PROCESS
        return
    on_gpu = torch.device(device).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
