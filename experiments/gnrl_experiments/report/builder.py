"""Assembly of a report from a run's models and episodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gnrl
from gnrl.models import LearnedModel
from gnrl.models.force.identification.inference import MIN_WINDOW_STEPS
from gnrl.training.evaluation import RolloutErrors, predict_windows, select_evaluation_windows
from gnrl_agents import EvaluationResult
from gnrl_experiments.report.content import ReportContent
from gnrl_experiments.report.page import write_report
from gnrl_experiments.report.published import read_published_curves
from gnrl_experiments.run_directory import EPISODE_FILE, REPORT_FILE, read_config

MAX_RELATION_EPISODE_COUNT = 8
"""The maximum number of validation episodes from which the report's relations are inferred."""
PUBLISHED_STEPS = 100_000
"""Published curves are drawn up to this many steps, or to the end of a longer run."""


def get_method_name(model_kind: str) -> str:
    """Return a model's name in reports and results, which is `gnrl` for the default model."""
    return "gnrl" if model_kind == "gn" else model_kind


def build_report(
    output_directory: Path,
    summary: dict[str, Any],
    models: dict[str, LearnedModel],
    errors: dict[str, RolloutErrors],
    validation_data: gnrl.Episodes,
    evaluation: EvaluationResult,
    curve: Sequence[Mapping[str, float]] = (),
    is_standard_task: bool = False,
) -> None:
    """Write the report and the first episode's animation into a run directory.

    Args:
        output_directory: The run directory, which holds `config.json`.
        summary: The content of `summary.json`.
        models: The trained models by method name. The first is the one that the planner used.
        errors: Rollout errors by method name.
        validation_data: Episodes that the models were not trained on.
        evaluation: The closed-loop episodes.
        curve: The learning curve of `gnrl learn`, which replaces the models' loss curves.
        is_standard_task: Whether the robot and the reward are unchanged, so that published returns compare.
    """
    model = next(iter(models.values()))
    windows, episodes, starts = select_evaluation_windows(validation_data)
    relation_data = validation_data.select(np.arange(len(validation_data)) < MAX_RELATION_EPISODE_COUNT)
    can_infer_relations = model.identifier is not None and relation_data.lengths.max() >= MIN_WINDOW_STEPS
    predicted, target = predict_windows(model, windows, episodes[:1], starts[:1])
    steps, predicted_returns, actual_returns = evaluation.get_predicted_and_actual_returns(0)
    max_steps = max(summary["env_steps"], PUBLISHED_STEPS)
    content = ReportContent(
        task=validation_data.task,
        robot=validation_data.robot,
        dt=validation_data.dt,
        summary=summary,
        config=read_config(output_directory),
        histories={} if curve else {name: trained.history for name, trained in models.items()},
        curve=curve,
        published_curves=read_published_curves(validation_data.task, max_steps) if is_standard_task else {},
        errors=errors,
        true_motion=target.states[0, 1:],
        predicted_motion=predicted[0],
        episode=evaluation.get_episode_states(0),
        params=evaluation.get_episode_params(0),
        times=steps * validation_data.dt,
        predicted_returns=predicted_returns,
        actual_returns=actual_returns,
        relations=gnrl.find_relations(model, relation_data) if can_infer_relations else None,
        motion_params={name: values[int(episodes[0])] for name, values in validation_data.params.items()},
    )
    write_report(output_directory / REPORT_FILE, content, output_directory / EPISODE_FILE)
