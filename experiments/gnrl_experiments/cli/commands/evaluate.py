"""`gnrl eval`: measure open-loop prediction error on a data file."""

from statistics import fmean
from typing import Any

import gnrl
from gnrl.files import MODEL_FILE
from gnrl.models import RigidModel
from gnrl.training.evaluation import RolloutErrors
from gnrl_experiments.cli.options import EvalOptions
from gnrl_experiments.cli.runtime import configure_torch
from gnrl_experiments.run_directory import BASELINES_DIRECTORY


def main(options: EvalOptions) -> dict[str, Any]:
    """Return the errors of the model and its baselines, on the episodes that none of them was trained on."""
    configure_torch(options)
    model_name = str(options.model)
    baseline_files = (options.model / BASELINES_DIRECTORY).glob(f"*/{MODEL_FILE}")
    paths = (options.model, *sorted(path.parent for path in baseline_files), *options.baselines)
    learned_models = {str(path): gnrl.load(path, options.device) for path in paths}
    groups = gnrl.load_data(options.data)
    total_episode_count = sum(map(len, groups))
    for model in learned_models.values():
        for group in groups:
            if not options.transfer:
                model.validate_robot(group.robot)
            model.on(group.robot, group.dt).validate_dt(group.dt)
        groups = [model.unseen(group) for group in groups]
    rows = []
    group_errors = []
    for group in groups:
        models = {**learned_models, "rigid-body terms": RigidModel(group.step_seconds, group.repeat)}
        errors = {name: gnrl.rollout_errors(model, group, transfer=True) for name, model in models.items()}
        group_errors.append(errors[model_name].at_horizons())
        for horizon in group_errors[-1]:
            rows += make_error_rows(group, errors, horizon)
    common_horizons = min(group_errors, key=len)
    episode_count = sum(map(len, groups))
    return {
        "rollout_error": {
            horizon: fmean(by_horizon[horizon] for by_horizon in group_errors) for horizon in common_horizons
        },
        "episodes_scored": episode_count,
        "episodes_skipped_as_trained_on": total_episode_count - episode_count,
        "share_outside_training": {
            group.task: learned_models[model_name].share_outside(group) for group in groups
        },
        "errors": rows,
    }


def make_error_rows(
    episodes: gnrl.Episodes, errors_by_model: dict[str, RolloutErrors], horizon: str
) -> list[dict[str, Any]]:
    """Return each model's errors on `episodes` at `horizon`, a key of `RolloutErrors.at_horizons`."""
    return [
        {
            "task": episodes.task,
            "steps": int(horizon),
            "seconds": int(horizon) * episodes.dt,
            "model": name,
            "error": errors.at_horizons()[horizon],
            "millimetres": errors.at_horizons("millimetres")[horizon],
            "degrees": errors.at_horizons("degrees")[horizon],
        }
        for name, errors in errors_by_model.items()
    ]
