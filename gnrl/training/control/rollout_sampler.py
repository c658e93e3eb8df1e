"""A batch of imagined episodes that start from recorded states and are reset when they end."""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Bool
from torch import Tensor

from gnrl.task import Task
from gnrl.task_state import TaskState, compute_alive_mask


class EpisodeEnds(NamedTuple):
    """Which episodes ended, with Gymnasium's meanings. At most one of the masks is true for an episode."""

    terminated: Bool[Tensor, " episode"]
    truncated: Bool[Tensor, " episode"]


class ModelRolloutSampler:
    """Maintains the states that model rollouts start from, for `train_policy` and for `sb3.imagine`.

    The caller rolls its model out from `task_state`, and passes the resulting paths to `advance`.

    Args:
        task: Defines when an episode terminates.
        sample_starts: Returns a batch of [episode] start states.
        resample: If true, ended episodes are removed and newly sampled ones are appended. If false, an ended
            episode restarts from its first state and keeps its batch index, so data that the caller holds
            for each index stays valid.

    Attributes:
        task_state: The [episode] current states.
    """

    def __init__(self, task: Task, sample_starts: Callable[[], TaskState], *, resample: bool) -> None:
        self.task = task
        self.sample_starts = sample_starts
        self.resample = resample
        self.initial_state = sample_starts()
        self.task_state = self.initial_state

    def advance(
        self,
        paths: TaskState,
        *,
        timed_out: Bool[Tensor, " episode"] | bool = False,
        diverged: Bool[Tensor, " episode"] | bool = False,
    ) -> EpisodeEnds:
        """Move each episode to the end of its path, and reset those that terminated, timed out or diverged.

        Args:
            paths: The [episode, time] rollouts from `task_state`.
            timed_out: Episodes to truncate unless they terminated.
            diverged: Episodes to truncate in any case. Those with a non-finite final velocity are added.

        Returns:
            Which episodes ended, indexed like `paths`.
        """
        final_state = paths[:, -1]
        diverged = ~final_state.state.qvel.isfinite().all(1) | diverged
        terminated = ~compute_alive_mask(self.task, paths)[:, -1] & ~diverged
        truncated = (diverged | timed_out) & ~terminated
        ended = terminated | truncated
        if self.resample:
            self.task_state = TaskState.concatenate([final_state[~ended], self.sample_starts()[ended]])
        else:
            self.task_state = TaskState.combine(
                [final_state, self.initial_state[ended]], lambda parts: parts[0].index_put((ended,), parts[1])
            )
        return EpisodeEnds(terminated, truncated)
