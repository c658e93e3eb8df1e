"""TensorBoard event files of a run's curves."""

import importlib.util
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

EVENT_FILE_PATTERN = "events.out.tfevents.*"
"""The names of the files that `SummaryWriter` creates."""


def validate_tensorboard_extra(is_enabled: bool) -> None:
    """Raise ValueError with the install command if `is_enabled` and TensorBoard is missing."""
    if is_enabled and importlib.util.find_spec("tensorboard") is None:
        raise ValueError("--tensorboard needs TensorBoard. Install its extra: pip install '.[tensorboard]'")


class TensorBoardLog(AbstractContextManager):
    """Writes one run's scalars, and is a context manager that closes the file.

    The first write deletes the directory's earlier event files. A resumed run writes its whole curve again,
    so every step appears once, wherever the run was interrupted.

    Args:
        directory: The directory of the event files.
        is_enabled: If false, nothing is written or deleted.
    """

    def __init__(self, directory: Path, is_enabled: bool) -> None:
        self.directory = directory
        self.is_enabled = is_enabled
        self._writer: SummaryWriter | None = None
        self._curve_steps: list[float] = []

    def write_scalars(self, step: float, scalars: Mapping[str, float]) -> None:
        """Write `scalars` by tag at `step`, and flush them."""
        if not self.is_enabled:
            return
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            for event_file in self.directory.glob(EVENT_FILE_PATTERN):
                event_file.unlink()
            self._writer = SummaryWriter(self.directory)
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, round(step))
        self._writer.flush()

    def write_curve(self, step_key: str, rows: Sequence[Mapping[str, float]]) -> None:
        """Make the events equal to `rows`, each at the step in its entry `step_key`."""
        steps = [row[step_key] for row in rows]
        # TensorBoard discards the events after a step that arrives late, so an inserted row needs a new file.
        if steps[: len(self._curve_steps)] != self._curve_steps:
            self.close()
        for row in rows[len(self._curve_steps) :]:
            self.write_scalars(row[step_key], {tag: value for tag, value in row.items() if tag != step_key})
        self._curve_steps = steps

    def close(self) -> None:
        """Close the event file. A later write replaces it."""
        if self._writer is not None:
            self._writer.close()
        self._writer = None
        self._curve_steps = []

    def __exit__(self, *exception: object) -> None:
        self.close()
