"""Training of a forward model on episodes."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from gnrl.compiler import KernelMonitor
from gnrl.data import Episodes, Windows, to_episode_groups
from gnrl.data.bounds import compute_bounds
from gnrl.data.merging import merge_by_robot
from gnrl.models import ForceConfig, ForceGN
from gnrl.models.base import StepTiming
from gnrl.models.force.parameters import Identification
from gnrl.models.learned import LearnedModel, compute_velocity_scale
from gnrl.models.registry import ModelConfig, build_model, make_model_config
from gnrl.robot.robot import PARAMETER_NAMES, extract_robot_overrides, make_default_parameters
from gnrl.training.batches import Batch
from gnrl.training.checkpoint import read_fingerprint
from gnrl.training.distributed import SINGLE_PROCESS, ProcessGroup
from gnrl.training.fine_tuning import get_parent_only_robots, inherit_training_record
from gnrl.training.identification import TrainingRound
from gnrl.training.migration import apply_release_defaults
from gnrl.training.physical import IdentificationConfig, identify_parameters
from gnrl.training.robot_training import RobotTraining
from gnrl.training.trainer import CLOCKS, TrainConfig, fit
from gnrl.training.two_stage import (
    DEFAULT_IDENTIFICATION,
    disable_network,
    is_network_disabled,
    is_two_stage,
    make_log_recipe,
    make_two_stage_config,
    train_network,
)

RECIPES = {
    "gn": TrainConfig(learning_rate=2e-2),
    "paper": TrainConfig(updates=4000, batch_size=32, horizon=3, weight_decay=0.05),
    "mlp": TrainConfig(updates=6000, batch_size=384, horizon=3, weight_decay=0.1),
    "mlp-rigid": TrainConfig(updates=4000, batch_size=384, horizon=3, weight_decay=0.1),
}
"""Default training config of each model kind."""
MAX_CALIBRATION_STEPS = 8192
"""Maximum number of steps of one robot from which the input and output scales are computed."""


def train(
    data: Episodes | Sequence[Episodes],
    model: str | ModelConfig | LearnedModel = "gn",
    *,
    identification: IdentificationConfig | None = DEFAULT_IDENTIFICATION,
    checkpoint: str | Path | None = None,
    device: str | torch.device = "cpu",
    progress: bool = False,
    compile: bool | None = None,
    team: ProcessGroup = SINGLE_PROCESS,
    on_validation: Callable[[list[dict[str, float]]], None] | None = None,
    **settings: Any,
) -> LearnedModel:
    """Train a forward model, and return it with the weights that had the lowest validation loss.

    A new gn model of imported logs trains in two stages: its physical parameters, which are then in
    `model.identifications`, and then its network. Logs with frequent contacts do so only if
    `identification` differs from the default.

    Args:
        data: Episodes of one or more robots.
        model: Model kind, model config, or a trained model to fine-tune. Fine-tuning trains a copy, which
            starts from that model's weights and keeps its scales.
        identification: The options of those two stages. None trains on logs in one stage, which also
            infers relations.
        checkpoint: File in which the training state is saved. Training resumes from it if it exists.
        device: Device to train on.
        progress: Whether to show a progress bar.
        compile: Whether to run native kernels. None does so on a CPU.
        team: Process group. Each process makes the same call and computes one shard of each batch.
        on_validation: Called after each validation with all rows of the model's `history` so far.
        **settings: Fields of `TrainConfig`. The defaults are the model kind's entry in `RECIPES`, or for
            a gn model of logs those of `make_log_recipe`. They do not affect the first stage.

    Raises:
        ValueError: If a setting is invalid, the data is too short or does not fit the model, the checkpoint
            belongs to another run, the processes disagree, or the loss is never finite.
    """
    groups = to_episode_groups(data)
    parent = model if isinstance(model, LearnedModel) else None
    model_config = model.config if isinstance(model, LearnedModel) else make_model_config(model)
    groups = merge_by_robot(groups)
    if not is_two_stage(groups, parent or model_config, identification):
        identification = None
    architecture, config = resolve_configs(groups, model_config, identification, **settings)
    splits = [group.split(config.validation_share, config.seed) for group in groups]
    samples = [Windows(train_data, 1).spread(MAX_CALIBRATION_STEPS) for train_data, _ in splits]

    def initialize_model(
        architecture: ModelConfig, config: TrainConfig, identification: IdentificationConfig | None
    ) -> tuple[LearnedModel, str]:
        initial = build_untrained_model(architecture, groups, parent, config.seed)
        with torch.no_grad():
            initial.calibrate(samples)
            if parent is not None:
                initial.inherit_weights(parent)
        needs_fingerprint = checkpoint or team.size > 1
        return initial, compute_training_fingerprint(
            groups, initial, config, identification
        ) if needs_fingerprint else ""

    network, fingerprint = initialize_model(architecture, config, identification)
    saved_fingerprint = team.broadcast(
        read_fingerprint(Path(checkpoint)) if checkpoint and team.leads else None
    )
    if saved_fingerprint not in (None, fingerprint) and isinstance(model_config, ForceConfig):
        # If the checkpoint is not that of 0.1.0's architecture and recipe either, `fit` refuses it.
        identification = None
        config = make_train_config(model_config.kind, **settings)
        network, fingerprint = initialize_model(
            apply_release_defaults(model_config, network.robots), config, None
        )
    if not team.is_equal_on_all_ranks(fingerprint):
        raise ValueError(
            "The processes have different data or settings. Give each the same files and options."
        )
    if identification is not None:
        assert isinstance(network, ForceGN)
        disable_network(network)
        # This stage is short and deterministic, so a resumed run repeats it.
        for index, (train_data, _) in enumerate(splits):
            result = (
                identify_parameters(network, train_data, identification, compile, progress)
                if team.leads
                else None
            )
            network.set_identification(index, cast(Identification, team.broadcast(result)))
    network.to(device)
    trainings = [
        RobotTraining(network, *split, compute_velocity_scale(sample).to(device), config.horizon)
        for split, sample in zip(splits, samples, strict=True)
    ]
    shard_size = math.ceil(config.batch_size / len(groups) / team.size)
    shard = slice(team.rank, None, team.size)

    def update_contexts(round_index: int, update_count: int) -> None:
        rng = np.random.default_rng([config.seed, round_index, 1])
        training_round = TrainingRound(
            (round_index - 1) / config.validations, round_index / config.validations, update_count
        )
        for training in trainings:
            training.update_contexts(training_round, rng)

    def sample_batches(rng: np.random.Generator) -> list[Batch]:
        return [training.sampler.sample(shard_size * team.size, rng, shard) for training in trainings]

    def compute_loss(batches: list[Batch]) -> Tensor:
        losses = [training.compute_loss(batch) for training, batch in zip(trainings, batches, strict=True)]
        return torch.stack(losses).mean()

    def compute_validation_loss() -> float:
        return torch.stack([training.compute_validation_loss() for training in trainings]).mean().item()

    # The time spent building kernels does not count toward `max_seconds`.
    with KernelMonitor(CLOCKS[config.clock]) as monitor, network.tuned("all", compile=compile):
        run_fit = partial(
            fit,
            network,
            sample_batches,
            compute_loss,
            compute_validation_loss,
            config,
            checkpoint=None if checkpoint is None else Path(checkpoint),
            identity=fingerprint,
            progress=progress,
            team=team,
            before_round=update_contexts,
            on_validation=on_validation,
            clock=monitor.get_seconds,
        )
        # That includes the fine-tuning of a model that has only its first stage.
        if isinstance(network, ForceGN) and is_network_disabled(network):
            network.history = train_network(
                network,
                compute_validation_loss,
                run_fit if identification is None or identification.network else None,
            )
        else:
            network.history = run_fit()
    network.trained_steps = sum(group.steps for group in groups)
    network.trained_episodes = np.concatenate([train_data.digests for train_data, _ in splits])
    network.extents = [compute_bounds(train_data) for train_data, _ in splits]
    if parent is not None:
        inherit_training_record(network, parent)
    return network


def build_untrained_model(
    model_config: ModelConfig, groups: list[Episodes], parent: LearnedModel | None, seed: int
) -> LearnedModel:
    """Return a model with seeded random weights, for the robots of `groups` and then those of `parent`."""
    timed_robots = [(group.robot, StepTiming(group.step_seconds, group.repeat)) for group in groups]
    if parent is not None:
        timed_robots += get_parent_only_robots(parent, groups)
    robots, step_timings = zip(*timed_robots, strict=True)
    if parent is not None:
        model_config = parent.make_config_for(robots, step_timings)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = build_model(model_config, robots, step_timings)
    model.randomized_fields = list_randomized_fields(groups, parent)
    return model


def list_randomized_fields(groups: list[Episodes], parent: LearnedModel | None) -> frozenset[str]:
    """Return the names of the tensors of `Robot` that may differ between episodes of one robot."""
    names = {name for group in groups for name in extract_robot_overrides(group.params)}
    # An import removes the limits that its logs exceed, so two imports for one robot may disagree on them.
    if any(group.logged for group in groups):
        names.add("limits")
    return frozenset(names).union(parent.randomized_fields if parent else ())


def resolve_configs(
    groups: Sequence[Episodes],
    model_config: ModelConfig,
    identification: IdentificationConfig | None,
    **settings: Any,
) -> tuple[ModelConfig, TrainConfig]:
    """Return the architecture and the settings of one stage, or of two if there is an `identification`."""
    if not (isinstance(model_config, ForceConfig) and all(group.logged for group in groups)):
        return model_config, make_train_config(model_config.kind, **settings)
    has_two_stages = identification is not None
    architecture = make_two_stage_config(model_config, groups) if has_two_stages else model_config
    return architecture, apply_settings(make_log_recipe(architecture, groups, has_two_stages), settings)


def make_train_config(kind: str, **settings: Any) -> TrainConfig:
    """Return `RECIPES[kind]` with `settings` applied. `max_seconds` alone removes the limit on updates.

    Raises:
        ValueError: If a setting is unknown or invalid.
    """
    return apply_settings(RECIPES[kind], settings)


def apply_settings(recipe: TrainConfig, settings: dict[str, Any]) -> TrainConfig:
    if settings.get("max_seconds") is not None:
        settings = {"updates": None} | settings
    return replace(recipe, **settings)


def compute_training_fingerprint(
    groups: list[Episodes],
    model: LearnedModel,
    config: TrainConfig,
    identification: IdentificationConfig | None = None,
) -> str:
    """Return a SHA-256 digest of the settings, initial weights, robots and data of a training run."""
    # Saved checkpoints hold this digest, so the type name in the hashed text must stay "Pace".
    step_timings = repr(model.step_timings).replace(StepTiming.__name__, "Pace")
    digest = hashlib.sha256(f"{model.config} {step_timings} {config}{identification or ''}".encode())
    tensors = [weight.detach() for weight in model.parameters()]
    # A tensor that was added after `gravity` counts only if it is set, so that older checkpoints resume.
    added_names = PARAMETER_NAMES[PARAMETER_NAMES.index("gravity") + 1 :]
    for group in groups:
        digest.update(str(group.robot.topology).encode() + group.digests.tobytes())
        defaults = make_default_parameters(group.robot.topology)
        for name, tensor in group.robot.tensors().items():
            if name not in added_names or not torch.equal(tensor, defaults[name].to(tensor)):
                tensors.append(tensor)
    for tensor in tensors:
        digest.update(tensor.numpy(force=True).tobytes())
    return digest.hexdigest()
