"""Recording of an agent's real transitions as episodes for model training."""

from typing import NamedTuple

import numpy as np

from gnrl import Episodes
from gnrl.data.merging import merge_task_episodes
from gnrl_agents.sb3.features import RobotFeatures
from gnrl_envs.base import Observation

MAX_SEGMENT_LENGTH = 50
"""Actions per recorded segment. Long episodes are split, so that their data is usable before they end."""


class Transition(NamedTuple):
    """One step of one env, with the env's own observations."""

    observation: Observation
    action: np.ndarray
    next_observation: Observation


class EpisodeRecorder:
    """Groups the transitions of `env_count` envs into contiguous segments, after those of `features.data`.

    Attributes:
        segments: The finished segments.
        step_count: Control steps in the finished segments.
    """

    def __init__(self, features: RobotFeatures, env_count: int) -> None:
        self.features = features
        self.segments = [features.data] if features.data else []
        self.step_count = sum(segment.steps for segment in self.segments)
        self.pending: list[list[Transition]] = [[] for _ in range(env_count)]

    def add(
        self, env_index: int, observation: Observation, action: np.ndarray, next_observation: Observation
    ) -> None:
        """Record a transition. It starts a new segment unless it continues the env's previous transition."""
        pending = self.pending[env_index]
        if pending and not are_observations_equal(observation, pending[-1].next_observation):
            self._finish_segment(env_index)
        # An episode's last action may last less than a model step. Such a transition is skipped.
        timing = self.features.step_timing
        duration = float(next_observation["time"][0] - observation["time"][0])
        if abs(duration - timing.dt) < timing.step_seconds / 2:
            pending.append(Transition(observation, action.copy(), next_observation))
        if len(pending) == MAX_SEGMENT_LENGTH:
            self._finish_segment(env_index)

    def get_episodes(self) -> Episodes:
        """Return the finished segments, of which there must be at least one, as one episode each."""
        if len(self.segments) > 1:
            self.segments = [merge_task_episodes(self.segments)]
        return self.segments[0]

    def _finish_segment(self, env_index: int) -> None:
        transitions = self.pending[env_index]
        first = transitions[0].observation
        observations = [first, *(transition.next_observation for transition in transitions)]
        states = {
            name: np.array([observation[name] for observation in observations], float)
            for name in first.keys() & {"qpos", "qvel", "act"}
        }
        segment = Episodes(
            self.features.robot,
            self.features.task.name,
            *self.features.step_timing,
            states["qpos"],
            states["qvel"],
            np.array([transition.action for transition in transitions]).clip(-1, 1),
            np.array([len(transitions)]),
            states.get("act"),
            {name: first[name][None] for name in self.features.task.params},
        )
        self.segments.append(segment)
        self.step_count += segment.steps
        transitions.clear()


def are_observations_equal(first: Observation, second: Observation) -> bool:
    """Return whether two observations of one env have equal values."""
    return all(np.array_equal(values, second[name]) for name, values in first.items())
