"""The data that a report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from gnrl import Relations
from gnrl.robot import Robot, State
from gnrl.training.evaluation import RolloutErrors


@dataclass(frozen=True)
class ReportContent:
    """The input of `write_report`.

    Attributes:
        task: The task's name.
        robot: The robot's description.
        dt: Seconds per model step, which is the interval between the states of each motion.
        summary: Has the keys `return_mean`, `returns`, `env_steps`, `evaluation_steps`, `decision_ms`,
            `seconds`, `planner` and `seed`, and optionally `reference_returns`.
        config: The content of `config.json`.
        histories: The training history of each model, by name.
        errors: The rollout errors of each model on held-out episodes, by name.
        true_motion: [time, n] the states of a held-out window.
        predicted_motion: [time, n] the open-loop prediction for that window's initial state and actions.
        episode: [time, n] the states of the first evaluation episode.
        params: The task parameters of `episode`.
        times: [decision] the time of each decision in `episode`, in seconds.
        predicted_returns: [decision] the return that the planner predicted over its horizon.
        actual_returns: [decision] the return that was obtained over the same steps.
        curve: The learning curve of `gnrl learn`, with a row per round.
        published_curves: The (steps, return) points of other agents on this task, by name.
        relations: The relations that were inferred from held-out episodes.
        motion_params: The task parameters of `true_motion`.
    """

    task: str
    robot: Robot
    dt: float
    summary: Mapping[str, Any]
    config: Mapping[str, Any]
    histories: Mapping[str, Sequence[Mapping[str, float]]]
    errors: Mapping[str, RolloutErrors]
    true_motion: State
    predicted_motion: State
    episode: State
    params: Mapping[str, ArrayLike]
    times: ArrayLike
    predicted_returns: ArrayLike
    actual_returns: ArrayLike
    curve: Sequence[Mapping[str, float]] = ()
    published_curves: Mapping[str, Sequence[tuple[int, float]]] = field(default_factory=dict)
    relations: Relations | None = None
    motion_params: Mapping[str, ArrayLike] = field(default_factory=dict)
