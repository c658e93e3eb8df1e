"""`gnrl run`: collect data, train a model, evaluate it, plan with it and write a report."""

import time
from pathlib import Path
from typing import Any

import gnrl
import gnrl_envs
from gnrl.models import LearnedModel, RigidModel
from gnrl.models.registry import ModelConfig, make_model_config
from gnrl.planning import DEFAULT_PLANNER, PLANNERS
from gnrl.training import TrainConfig, make_train_config
from gnrl_envs.tasks.user_reward import NoReward
from gnrl_envs.video import validate_video_path
from gnrl_experiments.cli.env_factory import (
    get_input_record,
    make_directory_name,
    make_env,
    resolve_option_paths,
)
from gnrl_experiments.cli.evaluation import evaluate_mpc, record_video
from gnrl_experiments.cli.formatting import print_message
from gnrl_experiments.cli.options import RunOptions
from gnrl_experiments.cli.runtime import configure_torch
from gnrl_experiments.report.builder import build_report, get_method_name
from gnrl_experiments.run_directory import (
    BASELINES_DIRECTORY,
    CHECKPOINT_FILE,
    DATA_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    RunDirectory,
    lock_run_directory,
    write_json,
)


def main(options: RunOptions) -> dict[str, Any]:
    """Run or resume all stages, and return the summary. Without a reward, planning is skipped."""
    start_time = time.perf_counter()
    configure_torch(options)
    if options.video is not None:
        validate_video_path(options.video)
    env = make_env(options.env, options, options.seed)
    if isinstance(env.task.reward, NoReward):
        print_message(f"{env.task.reward.message} This run stops after evaluating the model.")
    default_path = Path("runs") / f"{make_directory_name(options.env)}-seed{options.seed}"
    repeat = options.repeat or env.task.repeat
    model_config = make_model_config(options.model, substeps=options.substeps)
    planner_name = options.planner or DEFAULT_PLANNER
    resolved = {
        "repeat": repeat,
        "lookahead": options.lookahead or env.task.lookahead,
        "model": model_config,
        "training": resolve_train_config(options.model, options),
        # No checkpoint depends on the planner, so a run resumes after a change of the default.
        "planners": {planner_name: PLANNERS[planner_name]},
    }
    with lock_run_directory(
        default_path, resolve_option_paths(options), resolved, input_record=get_input_record(env, options)
    ) as directory:
        if directory.is_finished:
            return load_saved_result(directory, options)
        data = load_or_collect_data(directory.path / DATA_FILE, env, options.steps, repeat)
        models = train_models(data, model_config, directory.path, options)
        method_name = get_method_name(options.model)
        model = models[method_name]
        # After a restart, the elapsed time must include the training in the earlier process.
        training_seconds = sum(trained.history[-1]["seconds"] for trained in models.values())
        start_time = min(start_time, time.perf_counter() - training_seconds)
        validation_data = model.unseen(data)
        errors = {name: gnrl.rollout_errors(trained, validation_data) for name, trained in models.items()}
        errors["rigid"] = gnrl.rollout_errors(RigidModel(data.step_seconds, repeat), validation_data)
        evaluation = None
        evaluation_summary: dict[str, Any] = {"return_mean": None}
        if not isinstance(env.task.reward, NoReward):
            evaluation, evaluation_summary = evaluate_mpc([model], options.env, options)
        summary = {
            "task": env.task.name,
            "seed": options.seed,
            **evaluation_summary,
            "env_steps": data.steps,
            "rollout_error": errors[method_name].at_horizons(),
            "seconds": time.perf_counter() - start_time,
        }
        write_json(directory.path / SUMMARY_FILE, summary)
        if evaluation is not None:
            build_report(directory.path, summary, models, errors, validation_data, evaluation)
        remove_checkpoints(directory.path)
    if evaluation is None:
        return summary | {"out": directory.path}
    summary["report"] = directory.path / REPORT_FILE
    return summary | record_video(evaluation, model.dt, options.env, options)


def load_saved_result(directory: RunDirectory, options: RunOptions) -> dict[str, Any]:
    """Return a finished run's summary. A video that does not exist yet is recorded with the saved model."""
    summary = directory.read_summary()
    if summary.get("return_mean") is None:
        return summary | {"out": directory.path}
    summary["report"] = directory.path / REPORT_FILE
    if options.video is None:
        return summary
    if options.video.exists():
        return summary | {"video": options.video}
    model = gnrl.load(directory.path, options.device)
    evaluation, _ = evaluate_mpc([model], options.env, options)
    return summary | record_video(evaluation, model.dt, options.env, options)


def load_or_collect_data(path: Path, env: gnrl_envs.RobotEnv, steps: int, repeat: int) -> gnrl.Episodes:
    """Return the episodes in `path`, after collecting `steps` control steps into it if it does not exist."""
    # A checkpoint belongs to the saved episodes, which another host or version may not reproduce exactly.
    if path.exists():
        (data,) = gnrl.load_data(path)
        return data
    data = gnrl_envs.collect(env, steps, repeat=repeat, progress=True)
    gnrl.save_data(path, data)
    return data


def resolve_train_config(model_kind: str, options: RunOptions) -> TrainConfig:
    """Return the default training config of `model_kind`, with the seed and update count of `options`."""
    overrides = {} if options.updates is None else {"updates": options.updates}
    return make_train_config(model_kind, seed=options.seed, **overrides)


def train_models(
    data: gnrl.Episodes, model_config: ModelConfig, output_directory: Path, options: RunOptions
) -> dict[str, LearnedModel]:
    """Train and save the model and then each baseline, and return them by method name."""
    models = {}
    for kind in dict.fromkeys((options.model, *options.baselines)):
        is_baseline = kind != options.model
        directory = output_directory / BASELINES_DIRECTORY / kind if is_baseline else output_directory
        model = gnrl.train(
            data,
            make_model_config(kind) if is_baseline else model_config,
            checkpoint=directory / CHECKPOINT_FILE,
            device=options.device,
            progress=True,
            compile=options.compile_flag,
            **vars(resolve_train_config(kind, options)),
        )
        model.save(directory, overwrite_run=True)
        models[get_method_name(kind)] = model
    return models


def remove_checkpoints(output_directory: Path) -> None:
    """Delete the checkpoints. The main model's goes last, because its absence marks the run as finished."""
    for checkpoint in (output_directory / BASELINES_DIRECTORY).glob(f"*/{CHECKPOINT_FILE}"):
        checkpoint.unlink()
    (output_directory / CHECKPOINT_FILE).unlink()
