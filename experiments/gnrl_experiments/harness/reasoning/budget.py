"""Training with the same CPU time budget for each method."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gnrl.nn.compiled import has_bfloat16
from gnrl.training import TrainConfig, fit
from gnrl_experiments.harness.trials import count_parameters


class TrainingBudget(NamedTuple):
    """The resources of one run.

    Attributes:
        seconds: The CPU time for training.
        seed: The seed of the run.
        quick: Whether to use 2 updates and tiny datasets.
        data_path: The dataset's file, if it is not generated.
        updates: A limit on the updates, which may end training before `seconds`.
    """

    seconds: float
    seed: int
    quick: bool
    data_path: Path | None = None
    updates: int | None = None

    def scale_count(self, full_count: int) -> int:
        """Return the number of examples to use in place of `full_count`."""
        return 16 if self.quick else full_count

    def train[Batch](
        self,
        model: nn.Module,
        sample_batch: Callable[[np.random.Generator], Batch],
        compute_loss: Callable[[Batch], Tensor],
        validate: Callable[[], float],
        learning_rate: float,
    ) -> dict[str, float]:
        """Train `model` with `gnrl.training.fit`, in bfloat16 if the CPU supports it.

        Returns:
            The number of `weights` and of `updates`.
        """
        config = TrainConfig(
            updates=2 if self.quick else self.updates,
            max_seconds=self.seconds,
            clock="cpu",
            learning_rate=learning_rate,
            validations=1 if self.quick else 5,
            seed=self.seed,
        )
        autocast = torch.autocast("cpu", torch.bfloat16, has_bfloat16())
        history = fit(model, sample_batch, autocast(compute_loss), autocast(validate), config)
        return {"weights": count_parameters(model), "updates": history[-1]["update"]}


def compute_percentage(mask: Tensor) -> float:
    """Return the percentage of true entries in `mask`."""
    return 100 * mask.float().mean().item()
