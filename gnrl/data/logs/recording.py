"""The signals of one run, grouped by role. Stages modify them in place, since a log may fill the memory."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gnrl.data.logs.columns import format_location

type Role = Literal[
    "positions",
    "velocities",
    "controls",
    "base_position",
    "base_quaternion",
    "base_linear_velocity",
    "base_angular_velocity",
]
"""What a column measures. Each is a parameter of `import_logs`."""
type ColumnNames = dict[Role, tuple[str, ...]]
"""Selectors or column names, for every role."""


@dataclass(eq=False)
class Timeline:
    """The timestamps that the signals of one table share."""

    source: str
    name: str
    time: np.ndarray
    """[row] seconds from the start of the run, not decreasing."""
    row_numbers: np.ndarray
    """[row], for error messages."""


@dataclass(eq=False)
class Signal:
    """The samples of one column."""

    name: str
    timeline: Timeline
    values: np.ndarray
    """[row]. NaN marks an empty cell."""
    annotations: tuple[str, ...] = ()
    """Texts that may declare a unit."""

    def format_location(self, index: int | np.integer) -> str:
        """Return the file, row and column of the sample at `index`, for an error message."""
        return format_location(self.timeline.source, self.timeline.row_numbers[index], self.name)


@dataclass
class Recording:
    """One run. After alignment, all of its signals have one timeline and no empty cells."""

    source: str
    signals: dict[Role, list[Signal]]
    counts: dict[str, int] = field(default_factory=dict)
    """Row and cell counts for the import summary, by category."""

    @property
    def names(self) -> ColumnNames:
        """The names of the signals."""
        return {role: tuple(signal.name for signal in group) for role, group in self.signals.items()}

    @property
    def reference_signals(self) -> list[Signal]:
        """The joint positions, or the base's position if the robot has no other joint."""
        return self.signals["positions"] or self.signals["base_position"]

    @property
    def timeline(self) -> Timeline:
        """The timeline of the first position."""
        return self.reference_signals[0].timeline

    def select_signals(self, names: ColumnNames) -> None:
        """Keep only the signals in `names`, in that order."""
        for role, group in self.signals.items():
            signal_by_name = {signal.name: signal for signal in group}
            self.signals[role] = [signal_by_name[name] for name in names[role]]

    def stack_values(self, role: Role) -> np.ndarray:
        """Return a [row, column] copy of the aligned signals of `role`."""
        return np.stack([signal.values for signal in self.signals[role]], 1)


def get_first_selector(selectors: ColumnNames) -> str:
    """Return the selector of the first joint position, or else of the base's position."""
    return (selectors["positions"] or selectors["base_position"])[0]
