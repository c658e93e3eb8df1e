"""The input of a control decision, and reward evaluation along a path of such inputs."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from gnrl.data import Episodes, Windows
from gnrl.robot import State
from gnrl.task import Params, Reward, Task
from gnrl.tensor_tree import TensorTree


@dataclass(frozen=True)
class TaskState(TensorTree):
    """Everything that a policy or a reward may depend on.

    A *path* is a `TaskState` with leading axes [batch, time], whose first state precedes its first action.

    Attributes:
        state: The robot's state.
        params: The task's parameters by name, such as a target position.
        time: Seconds since the start of the episode.
        previous_action: The action that led to `state`, in [-1, 1].
    """

    state: State
    params: Params
    time: Float[Tensor, "*batch"]
    previous_action: Float[Tensor, "*batch action"]

    @classmethod
    def from_episodes(cls, data: Episodes, episode: np.ndarray, start: np.ndarray, steps: int) -> TaskState:
        """Extract recorded paths.

        Args:
            data: The recorded episodes.
            episode: [batch] episode indices.
            start: [batch] indices of the first state within each episode.
            steps: The number of actions in each path.

        Returns:
            A float32 path with leading axes [batch, steps + 1].
        """
        trajectory = Windows(data, steps, 1).get_at(episode, start)
        to_float32 = partial(torch.tensor, dtype=torch.float32)
        episode_indices = episode[:, None].repeat(steps + 1, 1)
        return cls(
            trajectory.states[:, 1:],
            {name: to_float32(values[episode_indices]) for name, values in data.params.items()},
            to_float32(data.dt * (start[:, None] + np.arange(steps + 1))),
            trajectory.actions,
        )

    def extend_path(self, states: State, actions: Float[Tensor, "batch time action"], dt: float) -> TaskState:
        """Build the path that starts at this batch of task states.

        Args:
            states: [batch, time] states, each the result of the corresponding action.
            actions: The actions applied.
            dt: Seconds per step.

        Returns:
            A path with leading axes [batch, time + 1].
        """
        length = actions.shape[1] + 1
        return TaskState(
            State.concatenate([self.state[:, None], states], 1),
            {
                name: value[:, None].expand(-1, length, *value.shape[1:])
                for name, value in self.params.items()
            },
            self.time[:, None] + dt * torch.arange(length, device=actions.device),
            torch.cat([self.previous_action[:, None], actions], 1),
        )


def compute_step_rewards(reward: Reward, path: TaskState, repeat: int) -> Float[Tensor, "batch time"]:
    """Evaluate `reward` on the last control step of each model step.

    Args:
        reward: The reward of one control step.
        path: Task states with leading axes [batch, time + 1].
        repeat: Control steps per model step.
    """
    before = path.state[:, :-1]
    after = path[:, 1:]
    if repeat > 1:
        # Interpolate, so that a displacement reward covers one control step and not `repeat` of them.
        before = State.combine([after.state, before], lambda ends: ends[0].lerp(ends[1], 1 / repeat))
    return reward(before, after.previous_action, after.state, after.params, after.time)


def compute_path_rewards(
    reward: Reward, path: TaskState, alive: Bool[Tensor, "batch time+1"], repeat: int
) -> Float[Tensor, "batch time"]:
    """Return the reward of each model step of `path`, which is zero if the step does not start `alive`."""
    return repeat * torch.where(alive[:, :-1], compute_step_rewards(reward, path, repeat), 0)


def compute_alive_mask(task: Task, path: TaskState) -> Bool[Tensor, "batch time"]:
    """Return True for each state of `path` before `task` terminates. The first state is always alive."""
    alive = torch.ones_like(path.time, dtype=torch.bool)
    if task.terminated is not None:
        after = path[:, 1:]
        alive[:, 1:] = task.terminated(after.state, after.params).cumsum(1) == 0
    return alive
