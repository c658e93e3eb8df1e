"""The trainable models by name, and loading a saved one."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, TypeAdapter

from gnrl.files import MODEL_FILE, extract_prefixed, load_weights, read_tensors, wrap_read_errors
from gnrl.hashing import REVISED_FIELDS
from gnrl.models.base import StepTiming
from gnrl.models.force import ForceConfig, ForceGN
from gnrl.models.force.parameters import Identification
from gnrl.models.learned import LearnedModel
from gnrl.models.mlp import MLPConfig, MLPEnsemble
from gnrl.models.paper import PaperConfig, PaperGN
from gnrl.robot import Robot
from gnrl.robot.serialization import restore_robot

ModelConfig = ForceConfig | PaperConfig | MLPConfig
MODELS: dict[str, type[LearnedModel]] = {
    "gn": ForceGN,
    "paper": PaperGN,
    "mlp": MLPEnsemble,
    "mlp-rigid": MLPEnsemble,
}
"""The model class for each config's `kind`."""
CONFIG_ADAPTER: TypeAdapter[ModelConfig] = TypeAdapter(Annotated[ModelConfig, Field(discriminator="kind")])
"""Parses a config from a mapping."""


def make_model_config(model: str | ModelConfig, **options: Any) -> ModelConfig:
    """Return the config for a name in `MODELS`, or a copy of a config, with the non-None `options` applied.

    Raises:
        ValueError: If the name or an option is unknown, or a value is invalid.
    """
    if isinstance(model, str) and model not in MODELS:
        raise ValueError(f"There is no model {model!r}. Choose from: {', '.join(MODELS)}.")
    config = CONFIG_ADAPTER.validate_python({"kind": model}) if isinstance(model, str) else model
    overrides = {name: value for name, value in options.items() if value is not None}
    unknown = [name for name in overrides if not hasattr(config, name)]
    if unknown:
        raise ValueError(f"The {config.kind} model has no {unknown[0]} option. Omit it, or use gn.")
    return replace(config, **overrides)


def build_model(
    config: ModelConfig, robots: Sequence[Robot], step_timings: Sequence[StepTiming]
) -> LearnedModel:
    """Return an untrained model of `robots`, each with its entry of `step_timings`."""
    return MODELS[config.kind](config, robots, step_timings)


def load(directory: str | Path, device: str | torch.device = "cpu") -> LearnedModel:
    """Load a model in evaluation mode.

    Args:
        directory: The directory that `save` wrote, or the model file itself.
        device: Where to put the weights.

    Raises:
        FileNotFoundError: If there is no model file.
        ValueError: If the file is damaged or has another format.
    """
    path = Path(directory) if Path(directory).is_file() else Path(directory) / MODEL_FILE
    with (
        wrap_read_errors(path, "model", "Make one with: gnrl train DATA.npz --out DIRECTORY"),
        torch.random.fork_rng(),
    ):
        header, tensors = read_tensors(path, "model")
        robots = [
            restore_robot(robot, extract_prefixed(f"robots/{index}", tensors))
            for index, robot in enumerate(header["robots"])
        ]
        config = CONFIG_ADAPTER.validate_python(header["config"])
        step_timings = TypeAdapter(list[StepTiming]).validate_python(header["paces"])
        model = build_model(config, robots, step_timings)
        load_weights(model, extract_prefixed("weights", tensors))
        identifications = TypeAdapter(list[Identification | None]).validate_python(
            header.get("identifications", [])
        )
        for index, identification in enumerate(identifications):
            if identification is not None:
                model.set_identification(index, identification)
        model.history = TypeAdapter(list[dict[str, int | float]]).validate_python(header["history"])
        model.trained_steps = operator.index(header["trained_steps"])
        randomized_fields = header.get("randomized_fields", REVISED_FIELDS)
        model.randomized_fields = TypeAdapter(frozenset[str]).validate_python(randomized_fields)
        # This raises for a history with a missing column, so that a later report does not.
        model.summarize_training()
        model.trained_episodes = tensors["trained_episodes"].numpy()
        model.extents = [
            tensors[f"extents/{index}"].numpy() for index in range(len(extract_prefixed("extents", tensors)))
        ]
    return model.to(device).eval()
