"""Per-environment history of states and actions, and the contexts that models identify from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from gnrl import Context, Model, Robot, State, Trajectory
from gnrl.robot.robot import extract_robot_overrides
from gnrl.task_state import TaskState


@dataclass
class EpisodeHistory:
    """The recent past of one environment's episode.

    Attributes:
        trajectory: A batch of one, with the latest consecutive steps.
        step_index: How often the history has advanced in this episode.
        contexts: The latest context from each model, without its robot. Empty before identification.
    """

    trajectory: Trajectory
    step_index: int = 0
    contexts: tuple[Context, ...] = ()


class HistoryTracker:
    """Keeps a sliding window of steps for each environment, and runs system identification on it.

    Every `task_state` argument is a batch of one, and every `env` is an environment index.

    Args:
        models: One model or the members of an ensemble. The first sets the identification schedule.
        robot: The nominal robot.
    """

    def __init__(self, models: Sequence[Model], robot: Robot) -> None:
        self.models = models
        self.robot = robot
        self.window = max(model.window for model in models)
        self.histories: dict[int, EpisodeHistory] = {}

    def reset(self, env: int, task_state: TaskState) -> None:
        """Start a new episode in `env` at `task_state`."""
        self.histories[env] = EpisodeHistory(_start_trajectory(task_state))

    def advance(self, env: int, task_state: TaskState, elapsed_steps: int = 1) -> None:
        """Record that `env` reached `task_state` after `elapsed_steps` model steps.

        With 0 steps, `task_state` replaces the latest state. With more than 1, the window restarts,
        because the states in between are unknown.
        """
        history = self.histories[env]
        past = history.trajectory
        latest = _start_trajectory(task_state)
        if elapsed_steps == 0:
            states = State.concatenate([past.states[:, :-1], latest.states], 1)
            history.trajectory = replace(latest, states=states, actions=past.actions)
            return
        history.step_index += 1
        if elapsed_steps == 1 and self.window:
            states = State.concatenate([past.states, latest.states], 1)
            actions = torch.cat([past.actions, task_state.previous_action[:, None]], 1)
            latest = replace(latest, states=states, actions=actions).take_last(self.window)
        history.trajectory = latest

    def should_identify(self, env: int) -> bool:
        """Return whether the model's schedule calls for identification at the current step of `env`."""
        return self.models[0].should_identify(self.histories[env].step_index)

    def update_contexts(self, env: int) -> None:
        """Identify each model's context from the history of `env`."""
        history = self.histories[env]
        # A window that restarted after a missed step holds less information than the current contexts.
        if history.trajectory.actions.shape[1] < min(history.step_index, self.window):
            return
        history.contexts = tuple(
            replace(model.identify(self.robot, history.trajectory), robot=None) for model in self.models
        )

    def get_context(self, envs: Sequence[int], model_index: int = 0) -> Context:
        """Return the latest contexts of `envs` from one model as a batch, without a robot."""
        return Context.concatenate([self.histories[env].contexts[model_index] for env in envs])

    def get_recent_steps(self, envs: Sequence[int], max_steps: int) -> Trajectory:
        """Return the last steps of `envs` as a batch: as many as all of them have, up to `max_steps`."""
        trajectories = [self.histories[env].trajectory for env in envs]
        step_count = min(max_steps, *(trajectory.actions.shape[1] for trajectory in trajectories))
        return Trajectory.concatenate([trajectory.take_last(step_count) for trajectory in trajectories])

    def select_envs(self, envs: Sequence[int]) -> None:
        """Keep only `envs`, renumbered from 0 in the given order."""
        self.histories = {index: replace(self.histories[env]) for index, env in enumerate(envs)}


def _start_trajectory(task_state: TaskState) -> Trajectory:
    """Return a trajectory with one state and no actions."""
    state = replace(task_state.state, memory=None)
    no_actions = task_state.previous_action[:, None][:, :0]
    return Trajectory(state[:, None], no_actions, extract_robot_overrides(task_state.params))
