"""The state of a training run, and its checkpoint file."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from gnrl.files import add_prefix, extract_prefixed, read_tensors, wrap_read_errors, write_tensors

REMEDY = "Delete it to train from the start, or choose another directory."


@dataclass
class TrainState:
    """Progress of a training run.

    Attributes:
        update: Number of completed updates.
        seconds: Training time so far.
        history: A row for each validation.
        best: The `state_dict` that had the lowest validation loss. Empty until a loss is finite.
        best_loss: That validation loss.
    """

    update: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    best_loss: float = math.inf

    def record_validation(self, module: nn.Module, losses: list[float], validation_loss: float) -> None:
        """Record a round's training `losses` (NaN if skipped), and copy the weights if they are the best."""
        self.history.append(
            {
                "update": self.update,
                "seconds": self.seconds,
                "skipped": int(np.isnan(losses).sum()),
                "train_loss": float(np.nanmean(losses)),
                "validation_loss": validation_loss,
            }
        )
        if validation_loss < self.best_loss:
            self.best_loss = validation_loss
            self.best = {name: weight.clone() for name, weight in module.state_dict().items()}


def save_checkpoint(
    path: Path, identity: str, module: nn.Module, optimizers: list[Optimizer], state: TrainState
) -> None:
    """Atomically write the weights, the optimizer states, `state` and the fingerprint `identity`."""
    tensors = add_prefix("weights", module.state_dict()) | add_prefix("best", state.best)
    for index, optimizer in enumerate(optimizers):
        for parameter_index, moments in optimizer.state_dict()["state"].items():
            tensors |= add_prefix(f"optimizers/{index}/{parameter_index}", moments)
    progress = {name: value for name, value in vars(state).items() if name != "best"}
    write_tensors(path, "checkpoint", {"identity": identity, "progress": progress}, tensors)


def read_fingerprint(path: Path) -> str | None:
    """Return the fingerprint in the checkpoint at `path`, or None if there is no such file.

    Raises:
        ValueError: If the file is corrupt.
    """
    if not path.exists():
        return None
    with wrap_read_errors(path, "checkpoint", REMEDY):
        return read_tensors(path, "checkpoint")[0]["identity"]


def load_checkpoint(path: Path, identity: str, module: nn.Module, optimizers: list[Optimizer]) -> TrainState:
    """Restore `module` and `optimizers` in place from `path`, and return the run's state.

    Raises:
        ValueError: If the file is corrupt, or its fingerprint differs from `identity`.
    """
    with wrap_read_errors(path, "checkpoint", REMEDY):
        header, tensors = read_tensors(path, "checkpoint")
        if header["identity"] != identity:
            raise ValueError("it belongs to a run with other data or settings")
        module.load_state_dict(extract_prefixed("weights", tensors))
        for index, optimizer in enumerate(optimizers):
            saved = extract_prefixed(f"optimizers/{index}", tensors)
            parameter_keys = {name.split("/")[0] for name in saved}
            state = {int(key): extract_prefixed(key, saved) for key in parameter_keys}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return TrainState(best=extract_prefixed("best", tensors), **header["progress"])
