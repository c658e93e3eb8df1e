"""Histories: the windows of motion from which contexts are inferred during training."""

import numpy as np

from gnrl.data import Trajectory, Windows
from gnrl.data.windows import limit_batch_size
from gnrl.models import ForceConfig


class HistorySet:
    """Randomly drawn histories of `config.window` steps, or of the length of the longest episode if less.

    Args:
        config: Config of the model that infers the contexts.
        windows: Loss windows. Only episodes that contain one get a history.
        max_count: Maximum number of histories. A large robot or a small dataset gets fewer.
        rng: Generator that draws the episodes and the start steps.

    Attributes:
        episode_indices: [history] episode of each history.
        starts: [history] first step of each history.
        trajectory: [history, step_count] motion, on the CPU.
    """

    def __init__(
        self, config: ForceConfig, windows: Windows, max_count: int, rng: np.random.Generator
    ) -> None:
        self.windows = windows
        self.is_dynamic = config.dynamic
        self.step_count = min(config.window, int(windows.episodes.lengths.max()))
        candidates = Windows(windows.episodes, self.step_count)
        eligible_episodes = np.flatnonzero(candidates.counts * windows.counts)
        memory_limit = limit_batch_size(16 * max_count, windows.robot) // 8
        # A long episode can give several histories.
        data_limit = max(len(eligible_episodes), len(candidates) // self.step_count)
        count = min(max_count, memory_limit, data_limit)
        self.episode_indices = np.resize(rng.permutation(eligible_episodes), count)
        self.starts = rng.integers(candidates.counts[self.episode_indices])
        self.trajectory = candidates.get_at(self.episode_indices, self.starts)

    def __len__(self) -> int:
        return len(self.episode_indices)

    def sample_window_starts(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the start step of a random loss window for each history in `indices`.

        The window is in the history's episode and, if contexts are dynamic, inside the history itself.
        """
        window_counts = self.windows.counts[self.episode_indices[indices]]
        starts = rng.integers(window_counts)
        if not self.is_dynamic:
            return starts
        offset_count = max(self.step_count - self.windows.length, 0) + 1
        return np.minimum(self.starts[indices] + starts % offset_count, window_counts - 1)

    def sample_held_out(self, step_count: int, rng: np.random.Generator) -> Trajectory:
        """Return `step_count` steps from each history's episode, outside the history where they fit."""
        windows = Windows(self.windows.episodes, min(step_count, self.step_count), self.windows.history_steps)
        window_counts = windows.counts[self.episode_indices]
        gap_limit = 1 if self.is_dynamic else np.maximum(window_counts - self.step_count - step_count, 1)
        gaps = rng.integers(gap_limit, size=len(self))
        starts_after = self.starts + self.step_count + gaps
        starts_before = self.starts - step_count - gaps
        starts = np.where(starts_after < window_counts, starts_after, starts_before)
        return windows.get_at(self.episode_indices, starts.clip(0, window_counts - 1))
