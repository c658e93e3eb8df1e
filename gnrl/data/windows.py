"""Fixed-length windows of episodes as tensors: the form in which a model receives data."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.data.episodes import Episodes
from gnrl.robot import Robot, State
from gnrl.robot.robot import extract_robot_overrides
from gnrl.tensor_tree import TensorTree

REFERENCE_ROBOT_SIZE = 100
"""The product of body count and dof count up to which a batch is not reduced."""
MIN_REDUCED_BATCH_SIZE = 16
"""The batch size below which `limit_batch_size` reduces no further."""


@dataclass(frozen=True)
class Trajectory(TensorTree):
    """A batch of state and action sequences. Indexing selects samples.

    Attributes:
        states: [batch, time + 1] states. Action t leads from state t to state t + 1.
        actions: Actions in [-1, 1].
        robot_overrides: [batch, ...] values of the robot tensors that differ between episodes, by name.
    """

    states: State
    actions: Float[Tensor, "batch time action"]
    robot_overrides: dict[str, Tensor] = field(default_factory=dict)

    def robot(self, nominal: Robot) -> Robot:
        """Return `nominal` with `robot_overrides` applied."""
        return self.get_sample_robot(nominal) or nominal

    def get_sample_robot(self, nominal: Robot) -> Robot | None:
        """Return `nominal` with `robot_overrides` applied, or None if there are no overrides."""
        return nominal.replace(**self.robot_overrides) if self.robot_overrides else None

    def take_last(self, steps: int) -> Trajectory:
        """Return the last `steps` steps, or all of them if there are fewer."""
        return self.slice_from(max(self.actions.shape[1] - steps, 0))

    def until(self, step: int) -> Trajectory:
        """Slice in time up to and including the state with index `step`."""
        return Trajectory(self.states[:, : step + 1], self.actions[:, :step], self.robot_overrides)

    def slice_from(self, step: int) -> Trajectory:
        """Slice in time from the state with index `step` to the end."""
        return Trajectory(self.states[:, step:], self.actions[:, step:], self.robot_overrides)


def limit_batch_size(count: int, robot: Robot) -> int:
    """Return the batch size `count`, reduced for a large `robot`, whose Jacobians use more memory."""
    topology = robot.topology
    size = len(topology.bodies) * topology.nv + robot.terrain.numel() // 100
    size = max(size, len(topology.geom_pairs) // 2)
    return min(count, max(REFERENCE_ROBOT_SIZE * count // size, MIN_REDUCED_BATCH_SIZE))


class Windows:
    """An indexed set of all windows that lie within one episode.

    Args:
        episodes: The source data.
        length: Steps per window.
        history_steps: Extra steps before each window. At the start of an episode they are padded
            with its first state and first action.

    Raises:
        ValueError: If no episode has `length` steps.
    """

    def __init__(self, episodes: Episodes, length: int, history_steps: int = 0) -> None:
        self.episodes = episodes
        self.length = length
        self.history_steps = history_steps
        self.robot: Robot = episodes.robot
        self.counts = np.maximum(episodes.lengths - length + 1, 0)
        self.ends = np.cumsum(self.counts)
        if not len(self):
            raise ValueError(
                f"Windows of {length} steps are needed, but the longest episode of {episodes.task} "
                f"has {episodes.lengths.max()}. Collect longer episodes, or use a shorter horizon."
            )

    def __len__(self) -> int:
        return int(self.ends[-1])

    def get_at(self, episode: np.ndarray, start: np.ndarray) -> Trajectory:
        """Return float32 windows of `history_steps + length` steps.

        Args:
            episode: [batch] episode indices.
            start: [batch] indices within each episode of the first step after the history.
        """
        data = self.episodes
        steps = (start[:, None] + np.arange(-self.history_steps, self.length + 1)).clip(0)
        state_rows = data.state_starts[episode, None] + steps
        action_rows = data.action_starts[episode, None] + steps[:, :-1]
        to_float32 = partial(torch.as_tensor, dtype=torch.float32)
        act = None if data.act is None else to_float32(data.act[state_rows])
        overrides = extract_robot_overrides(data.params)
        return Trajectory(
            State(to_float32(data.qpos[state_rows]), to_float32(data.qvel[state_rows]), act),
            to_float32(data.actions[action_rows]),
            {name: to_float32(values[episode]) for name, values in overrides.items()},
        )

    def locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the episode index and the start step of each window in `indices`."""
        episode = np.searchsorted(self.ends, indices, side="right")
        return episode, indices - (self.ends - self.counts)[episode]

    def take(self, indices: np.ndarray) -> Trajectory:
        """Return the windows with the given `indices`."""
        return self.get_at(*self.locate(indices))

    def sample(self, count: int, rng: np.random.Generator, share: slice = slice(None)) -> Trajectory:
        """Sample `count` windows uniformly with replacement, and return the shard `share` of them."""
        return self.take(rng.integers(len(self), size=count)[share])

    def spread(self, most: int) -> Trajectory:
        """Return evenly spaced windows: at most `most`, and fewer for a large robot."""
        count = min(limit_batch_size(most, self.robot), len(self))
        return self.take(np.linspace(0, len(self) - 1, count).round().astype(int))
