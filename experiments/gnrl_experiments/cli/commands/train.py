"""`gnrl train`: train a model on data files."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import gnrl
from gnrl.data.merging import merge_by_robot
from gnrl.files import MODEL_FILE
from gnrl.hashing import Hashes, hash_file
from gnrl.models import LearnedModel
from gnrl.models.registry import ModelConfig, make_model_config
from gnrl.training.distributed import join_team
from gnrl.training.dynamics import resolve_configs
from gnrl.training.two_stage import DEFAULT_IDENTIFICATION, is_two_stage
from gnrl_experiments.cli.options import TrainOptions
from gnrl_experiments.cli.parameter_table import describe_parameters
from gnrl_experiments.cli.runtime import configure_torch
from gnrl_experiments.cli.tensorboard_log import TensorBoardLog, validate_tensorboard_extra
from gnrl_experiments.report.identification import write_identification_report
from gnrl_experiments.run_directory import (
    CHECKPOINT_FILE,
    REPORT_FILE,
    TENSORBOARD_DIRECTORY,
    lock_run_directory,
)

TRAIN_CONFIG_OPTIONS = ("updates", "max_seconds", "batch_size", "horizon", "learning_rate", "seed")
"""The options that override the field of `TrainConfig` with the same name."""


def main(options: TrainOptions) -> dict[str, Any] | None:
    """Train and save a model, and return its summary. Under torchrun, ranks other than 0 return None."""
    configure_torch(options)
    validate_tensorboard_extra(options.tensorboard)
    if not options.data:
        raise ValueError("Name at least one data file, such as one from gnrl collect.")
    groups = [group for path in options.data for group in gnrl.load_data(path)]
    overrides = {
        name: value for name in TRAIN_CONFIG_OPTIONS if (value := getattr(options, name)) is not None
    }
    pretrained_model = None if options.fine_tune is None else gnrl.load(options.fine_tune)
    model_config = resolve_model_config(options, pretrained_model)
    identification = resolve_identification(options, groups, pretrained_model or model_config)
    configs = resolve_configs(groups, model_config, identification, **overrides)
    resolved: dict[str, Any] = dict(zip(("model", "training"), configs, strict=True))
    if all(group.logged for group in groups):
        resolved = {"logs": resolved}
    # With absolute paths, `gnrl rerun` works from any directory.
    saved_options = replace(
        options,
        data=tuple(path.resolve() for path in options.data),
        fine_tune=None if options.fine_tune is None else options.fine_tune.resolve(),
    )
    input_record = {"hashes": hash_input_files(options)}
    lock = lock_run_directory(
        options.out, saved_options, resolved, resume=options.resume, input_record=input_record
    )
    with (
        join_team(options.device) as team,
        lock if team.leads else nullcontext() as directory,
        TensorBoardLog(options.out / TENSORBOARD_DIRECTORY, options.tensorboard and team.leads) as log,
    ):
        is_finished = directory is not None and directory.is_finished
        # Only rank 0 reads the directory, so the other ranks learn from a mismatch that the run is finished.
        if team.is_equal_on_all_ranks(is_finished) and not is_finished:
            model = gnrl.train(
                groups,
                pretrained_model or model_config,
                identification=identification,
                checkpoint=options.out / CHECKPOINT_FILE,
                device=options.device,
                progress=True,
                compile=options.compile_flag,
                team=team,
                on_validation=partial(log.write_curve, "update"),
                **overrides,
            )
        if not team.leads:
            return None
        if is_finished:
            model = gnrl.load(options.out)
        else:
            model.save(options.out, overwrite_run=True)
        log.write_curve("update", model.history)
        paths = {"out": options.out}
        if identification is not None and any(model.identifications):
            paths["report"] = options.out / REPORT_FILE
            if not (is_finished and paths["report"].exists()):
                write_identification_report(paths["report"], model, merge_by_robot(groups))
    return {**paths, **model.summarize_training(), **describe_parameters(model)}


def resolve_identification(
    options: TrainOptions, groups: list[gnrl.Episodes], model: ModelConfig | LearnedModel
) -> gnrl.IdentificationConfig | None:
    """Return the options of two-stage training, or None if `model` trains on `groups` in one stage.

    Raises:
        ValueError: If an option of the two stages is given for one stage.
    """
    identification = gnrl.IdentificationConfig(options.freeze, options.tie, options.network)
    if options.relations and identification != DEFAULT_IDENTIFICATION:
        raise ValueError("--relations trains in one stage. Leave out --freeze, --tie and --no-network.")
    return identification if is_two_stage(groups, model, identification) and not options.relations else None


def resolve_model_config(options: TrainOptions, pretrained_model: LearnedModel | None) -> ModelConfig:
    """Return the architecture of `pretrained_model`, or without one the architecture that `options` give.

    Raises:
        ValueError: If an option would change `pretrained_model`, or does not apply to `options.model`.
    """
    settings = {name: getattr(options, name) for name in ("substeps", "memory", "relations")}
    settings["dynamic"] = options.dynamic or None
    if pretrained_model is None:
        return make_model_config(options.model, **settings)
    if flags := ", ".join(f"--{name}" for name, value in settings.items() if value is not None):
        raise ValueError(f"--fine-tune keeps the model's architecture. Leave out {flags}.")
    return pretrained_model.config


def hash_input_files(options: TrainOptions) -> Hashes:
    """Hash the data files, and the model file of `--fine-tune`."""
    hashes = {f"data.file {number}": hash_file(path) for number, path in enumerate(options.data, 1)}
    if options.fine_tune is not None:
        model_file = options.fine_tune if options.fine_tune.is_file() else options.fine_tune / MODEL_FILE
        hashes["fine-tuned model.file"] = hash_file(model_file)
    return hashes
