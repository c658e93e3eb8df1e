"""The fixed windows on which the best weights are selected."""

import numpy as np
import torch

from gnrl.data import Windows
from gnrl.data.windows import limit_batch_size
from gnrl.models import LearnedModel
from gnrl.models.force.identification.prior import ContextEstimate, IdentificationMode
from gnrl.training.batches import Batch
from gnrl.training.identification.histories import HistorySet

MAX_WINDOW_COUNT = 1024
"""Maximum number of validation windows of one robot."""
MAX_IDENTIFIED_EPISODES = 32
"""Maximum number of validation episodes of a model with an identifier, which may infer a context for each."""


class ValidationSet:
    """Validation windows of one robot. They are the same in every round and every identification mode.

    Args:
        model: Model that is trained.
        windows: All windows of the validation episodes.
    """

    def __init__(self, model: LearnedModel, windows: Windows) -> None:
        self.identifier = model.identifier
        self.robot = windows.robot
        self.histories: HistorySet | None = None
        if self.identifier is None or windows.episodes.lengths.max() < self.identifier.min_history_steps:
            self.trajectory = windows.spread(MAX_WINDOW_COUNT)
            return
        windows = limit_episode_count(windows, MAX_IDENTIFIED_EPISODES)
        window_count = min(limit_batch_size(MAX_WINDOW_COUNT, self.robot), len(windows))
        config = self.identifier.model.config
        rng = np.random.default_rng(0)
        if config.dynamic:
            # A context holds only within its history, so the windows are drawn from the histories.
            self.histories = HistorySet(config, windows, MAX_IDENTIFIED_EPISODES, rng)
            history_indices = np.arange(window_count) % len(self.histories)
            episodes = self.histories.episode_indices[history_indices]
            starts = self.histories.sample_window_starts(history_indices, rng)
        else:
            self.histories = HistorySet(config, windows, len(windows.episodes), rng)
            episodes, starts = windows.locate(
                np.linspace(0, len(windows) - 1, window_count).round().astype(int)
            )
            # An episode without a history has index -1, which selects the prior mean in `make_batch`.
            history_by_episode = np.full(len(windows.episodes), -1)
            history_by_episode[self.histories.episode_indices] = np.arange(len(self.histories))
            history_indices = history_by_episode[episodes]
        self.trajectory = windows.get_at(episodes, starts)
        self.history_indices = torch.from_numpy(history_indices)

    def make_batch(self) -> Batch:
        """Return the windows. If the robot varies, their contexts are inferred with the current weights."""
        if self.identifier is None or self.histories is None:
            return Batch(self.trajectory)
        prior = self.identifier.get_prior(self.robot)
        if prior.mode != IdentificationMode.VARIES:
            return Batch(self.trajectory)
        device = self.identifier.model.device
        result = self.identifier.infer(self.robot, self.histories.trajectory.to(device))
        estimates = ContextEstimate.concatenate([result.estimate, prior.get_mean_estimate()])
        trajectory = self.trajectory.to(device)
        context = prior.make_context(estimates[self.history_indices], trajectory.get_sample_robot(self.robot))
        return Batch(trajectory, context)


def limit_episode_count(windows: Windows, max_count: int) -> Windows:
    """Return the windows of the `max_count` longest episodes, or `windows` if it has no more episodes."""
    episodes = windows.episodes
    if len(episodes) <= max_count:
        return windows
    longest = np.argsort(-episodes.lengths, kind="stable")[:max_count]
    selected = episodes.select(np.isin(np.arange(len(episodes)), longest))
    return Windows(selected, windows.length, windows.history_steps)
