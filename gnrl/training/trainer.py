"""The training loop, for any module, loss and sampler."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from tqdm import tqdm

from gnrl.config import STRICT_CONFIG
from gnrl.training.checkpoint import TrainState, load_checkpoint, save_checkpoint
from gnrl.training.distributed import SINGLE_PROCESS, ProcessGroup
from gnrl.training.optimizers import make_optimizers

WARMUP_FRACTION = 0.02
"""Fraction of training over which the learning rate would rise by its peak value."""
MAX_GRADIENT_NORM = 1.0
"""Norm to which the gradient of all parameters is clipped."""
CLOCKS: dict[str, Callable[[], float]] = {"wall": time.perf_counter, "cpu": time.process_time}
"""Function that returns seconds, for each value of `TrainConfig.clock`."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class TrainConfig:
    """Training settings. Training ends at `updates` or `max_seconds`, whichever is reached first."""

    updates: PositiveInt | None = 1000
    """Number of gradient updates. None trains until `max_seconds`."""
    max_seconds: PositiveFloat | None = None
    """Time limit that the whole schedule is scaled to. The result then depends on the machine's speed."""
    clock: Literal["wall", "cpu"] = "wall"
    """Whether `max_seconds` counts wall time or the CPU time of the process."""
    batch_size: PositiveInt = 64
    """Number of samples in one update."""
    horizon: PositiveInt = 1
    """Number of open-loop steps in the loss."""
    learning_rate: PositiveFloat = 1e-2
    """Peak learning rate. It decays linearly to 0 after a short warm-up."""
    weight_decay: NonNegativeFloat = 0.01
    """Decoupled weight decay of the weight matrices."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """Optimizer of the weight matrices. All other parameters use AdamW."""
    validations: PositiveInt = 20
    """Number of rounds. Each ends with a validation, an update of the best weights and a checkpoint."""
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """Fraction of the episodes that is held out for validation."""
    seed: NonNegativeInt = 0
    """Seed of the initial weights, the validation split and the batches."""


def fit[Batch](
    module: nn.Module,
    sample: Callable[[np.random.Generator], Batch],
    loss: Callable[[Batch], Tensor],
    validate: Callable[[], float],
    config: TrainConfig,
    *,
    checkpoint: Path | None = None,
    identity: str = "",
    progress: bool = False,
    team: ProcessGroup = SINGLE_PROCESS,
    before_round: Callable[[int, int], None] | None = None,
    on_validation: Callable[[list[dict[str, float]]], None] | None = None,
    clock: Callable[[], float] | None = None,
) -> list[dict[str, float]]:
    """Train `module` in place, and leave it in eval mode with the weights of the lowest validation loss.

    Args:
        module: Module whose parameters are optimized.
        sample: Draws a batch with the given generator. In a `team`, it returns this process's shard.
        loss: Maps a batch to a scalar loss.
        validate: Returns the validation loss. It is called in eval mode, without gradients.
        config: Schedule and optimizer settings.
        checkpoint: File that is written after each round. If it exists, training resumes from it and reaches
            the same weights as an uninterrupted run.
        identity: Fingerprint of the data and settings. A checkpoint with another one is rejected.
        progress: Whether to show a progress bar.
        team: Process group over which gradients are averaged.
        before_round: Called in eval mode with the round's index and the number of updates so far. A round is
            the updates between two validations.
        on_validation: Called after each round with all rows so far, including those of a checkpoint.
        clock: Returns the seconds that count toward `config.max_seconds`. By default, `CLOCKS[config.clock]`.

    Returns:
        A row for each round, with `update`, `seconds`, `skipped`, `train_loss` and `validation_loss`.

    Raises:
        ValueError: If `config` has no limit, the checkpoint is invalid, no gradient of a round is finite, or
            no validation loss is finite.
    """
    if config.updates is None and config.max_seconds is None:
        raise ValueError("Training needs a limit: set `updates`, `max_seconds` or both.")
    clock = clock or CLOCKS[config.clock]
    optimizers = make_optimizers(module, config.optimizer, config.weight_decay)
    state = TrainState()
    if checkpoint is not None and team.leads and checkpoint.exists():
        state = load_checkpoint(checkpoint, identity, module, optimizers)
    state = team.broadcast(state)
    loss = team.wrap_distributed_loss(module, loss)
    if team.size > 1:
        for optimizer in optimizers:
            optimizer.load_state_dict(team.broadcast(optimizer.state_dict()))
    start_time = clock() - state.seconds
    fraction = compute_progress(state, config)
    progress_bar = tqdm(
        total=1,
        initial=fraction,
        desc="train",
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
        mininterval=0.5,
        disable=not (progress and team.leads),
    )
    with progress_bar, torch.random.fork_rng():
        while fraction < 1:
            round_index = math.floor(fraction * config.validations + 1e-9)
            round_end = min((round_index + 1) / config.validations, 1)
            if before_round is not None:
                module.eval()
                before_round(round_index, state.update)
            module.train()
            losses = []
            while fraction < round_end:
                # Each update has its own seed, so that a resumed run reproduces an uninterrupted one.
                rng = np.random.default_rng([config.seed, state.update])
                seed_generators(int(rng.integers(1 << 62)))
                learning_rate = config.learning_rate * min(0.1 + fraction / WARMUP_FRACTION, 1 - fraction)
                losses.append(apply_update(optimizers, loss(sample(rng)), learning_rate))
                state.update += 1
                state.seconds = team.broadcast(clock() - start_time)
                fraction = compute_progress(state, config)
                if state.update == 1:
                    # The first update may build a kernel, which would distort the remaining-time estimate.
                    progress_bar.reset()
                progress_bar.update(fraction - progress_bar.n)
            if np.isnan(losses).all():
                raise ValueError(
                    f"No gradient was finite in the {len(losses)} updates before update {state.update}. "
                    "Lower the learning rate, or check the data."
                )
            module.eval()
            with torch.no_grad():
                validation_loss = team.broadcast(validate())
                state.record_validation(module, losses, validation_loss)
            progress_bar.set_postfix(validation=f"{validation_loss:.4f}")
            if checkpoint is not None and team.leads:
                save_checkpoint(checkpoint, identity, module, optimizers, state)
            if on_validation is not None:
                on_validation(state.history)
    if not state.best:
        raise ValueError("Training never reached a finite loss. Lower the learning rate, or check the data.")
    module.load_state_dict(state.best)
    module.zero_grad()
    module.eval()
    return state.history


def seed_generators(seed: int) -> None:
    """Seed the CPU, and CUDA if it is in use. `torch.manual_seed` takes a millisecond for unused backends."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def compute_progress(state: TrainState, config: TrainConfig) -> float:
    """Return the completed fraction of training, from 0 to 1."""
    update_fraction = state.update / (config.updates or math.inf)
    time_fraction = state.seconds / (config.max_seconds or math.inf)
    return min(max(update_fraction, time_fraction), 1)


def apply_update(optimizers: list[torch.optim.Optimizer], loss: Tensor, learning_rate: float) -> float:
    """Backpropagate the scalar `loss`, clip the gradient and step `optimizers`.

    Returns:
        The loss, or NaN if the gradient was not finite. The parameters are then unchanged.
    """
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    parameters = [parameter for group in groups for parameter in group["params"]]
    for parameter in parameters:
        parameter.grad = None
    loss.backward(inputs=[parameter for parameter in parameters if parameter.requires_grad])
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    # One reduction over all gradients is several times faster than `clip_grad_norm_` on many small ones.
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item() if gradients else 0.0
    if not math.isfinite(norm):
        return math.nan
    if norm > MAX_GRADIENT_NORM:
        torch._foreach_mul_(gradients, MAX_GRADIENT_NORM / norm)
    for group in groups:
        group["lr"] = learning_rate
    for optimizer in optimizers:
        optimizer.step()
    return loss.item()
