"""Online computation of a model's features for a batch of environments."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from gnrl import Context
from gnrl.robot.servos import compute_holding_action
from gnrl.task_state import TaskState
from gnrl_agents.history import HistoryTracker
from gnrl_agents.observations import read_task_state
from gnrl_agents.sb3.features import RobotFeatures

Observations = Mapping[str, ArrayLike]


class FeatureTracker:
    """Tracks each environment's model memory and context, and computes causal features from them.

    Args:
        features: The feature extractor.
        env_count: The number of environments.
    """

    def __init__(self, features: RobotFeatures, env_count: int) -> None:
        self.features = features
        self.context = features.make_prior_context(env_count)
        self.task_state: TaskState | None = None
        self._history = HistoryTracker([features.model], features.robot) if features.infers_context else None

    @torch.no_grad()
    def start(self, observations: Observations, envs: np.ndarray) -> np.ndarray:
        """Start new episodes.

        Args:
            observations: The first observations, one row for each of `envs`.
            envs: Environment indices. The first call must list all environments, in order.

        Returns:
            [len(envs), feature] features.
        """
        observed = self._read_task_state(observations)
        holding_action = compute_holding_action(self.features.robot, observed.state.qpos)
        initial = self.features.init_memory(replace(observed, previous_action=holding_action))
        index = torch.from_numpy(envs)
        if self.task_state is None:
            self.task_state = initial
        else:
            self.task_state = TaskState.combine(
                [self.task_state, initial], lambda parts: parts[0].index_copy(0, index, parts[1])
            )
        prior = self.features.make_prior_context(len(envs))
        self._set_context(index, prior)
        if self._history is not None:
            for env in envs.tolist():
                self._history.reset(env, self.task_state[env : env + 1])
        return self.features(initial, prior).numpy()

    @torch.no_grad()
    def advance(self, observations: Observations, actions: ArrayLike) -> np.ndarray:
        """Advance all environments by one step.

        Args:
            observations: The observations after the step.
            actions: [env, action] actions that led to them, which are clipped to [-1, 1].

        Returns:
            [env, feature] features.
        """
        assert self.task_state is not None
        applied = torch.tensor(np.asarray(actions), dtype=torch.float32)
        applied = applied.view_as(self.task_state.previous_action).clamp(-1, 1)
        observed = replace(self._read_task_state(observations), previous_action=applied)
        self.task_state = self.features.update_memory(self.task_state, observed)
        if self._history is not None:
            for env in range(len(applied)):
                self._history.advance(env, self.task_state[env : env + 1])
                if self._history.should_identify(env):
                    self._history.update_contexts(env)
                    self._set_context(torch.tensor([env]), self._history.get_context([env]))
        return self.features(self.task_state, self.context).numpy()

    def _set_context(self, envs: torch.Tensor, context: Context) -> None:
        for name, values in context.tensors().items():
            getattr(self.context, name)[envs] = values

    def _read_task_state(self, observations: Observations) -> TaskState:
        return read_task_state(self.features.robot, self.features.task, observations, torch.device("cpu"))
