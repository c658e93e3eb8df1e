"""The defaults of training on logs, and the transition from the physical parameters to the network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gnrl.data import Episodes
from gnrl.models import ForceConfig, ForceGN, LearnedModel, ModelConfig
from gnrl.models.base import StepTiming
from gnrl.models.force.identification.prior import IdentificationMode
from gnrl.models.force.model import get_substep_counts
from gnrl.robot.robot import extract_robot_overrides
from gnrl.training.physical import IdentificationConfig
from gnrl.training.physical.identification import HORIZON_SECONDS, has_frequent_contacts, limit_window
from gnrl.training.trainer import TrainConfig

DEFAULT_IDENTIFICATION = IdentificationConfig()
"""Fits every parameter separately, and then the network."""
MEMORY_SECONDS = 0.1
"""The default duration of the history, which is also the longest delay."""
MEMORY_STEP_RANGE = (10, 64)
"""The bounds on the default number of steps in that history."""
MAX_HORIZON_STEPS = 50
"""The limit on the default number of open-loop steps in the network's loss."""
SHORT_HORIZON_STEPS = 16
"""That number for logs with contacts, whose long rollouts are chaotic, and for training in one stage."""
DESCRIBED_WEIGHT_DECAY = 0.3
"""Keeps the network of a robot with a file near its physical laws, which generalize better."""
INITIAL_DRAG_GAIN = -3.0
"""The log multiplier that makes the drag of an untrained network negligible, but still trainable."""
DISABLED_GAIN = -40.0
"""The log multiplier that disables the network's free impulses."""


def is_two_stage(
    groups: Sequence[Episodes], model: ModelConfig | LearnedModel, identification: IdentificationConfig | None
) -> bool:
    """Return whether training `model` on `groups` starts by identifying physical parameters.

    Raises:
        ValueError: If it does not, but `identification` differs from the default.
    """
    is_applicable = (
        isinstance(model, ForceConfig)
        and not model.dynamic
        and all(group.logged and not extract_robot_overrides(group.params) for group in groups)
    )
    if not is_applicable and identification not in (None, DEFAULT_IDENTIFICATION):
        raise ValueError(
            "freeze, tie and network apply only to a new gn model of imported logs, without dynamic. "
            "Omit them."
        )
    if is_applicable and identification == DEFAULT_IDENTIFICATION:
        # The first stage cannot learn a contact law, and its parameters would absorb the default one's error.
        return not any(map(has_frequent_contacts, groups))
    return is_applicable and identification is not None


def make_two_stage_config(config: ForceConfig, groups: Sequence[Episodes]) -> ForceConfig:
    """Return `config` without the inference of contexts, and with a longer memory if it has the default."""
    memory = config.memory
    if memory == ForceConfig().memory:
        steps = math.ceil(MEMORY_SECONDS / min(group.dt for group in groups) - 1e-6)
        steps = min(max(steps, MEMORY_STEP_RANGE[0]), MEMORY_STEP_RANGE[1])
        memory = max(min(limit_window(group, steps, 1)[0] for group in groups), memory)
    # A log's step is often slightly longer than a round number, which must not cost another substep.
    timings = [StepTiming(0.98 * group.step_seconds, group.repeat) for group in groups]
    substeps = get_substep_counts(config, [group.robot for group in groups], timings)
    return replace(config, substeps=substeps, memory=memory, relations=0, identify=False)


def make_log_recipe(config: ForceConfig, groups: Sequence[Episodes], has_two_stages: bool) -> TrainConfig:
    """Return the default settings for training the network on logs."""

    def limit_horizon(step_count: int) -> int:
        # The validation episodes may have only the median length.
        step_count = min(step_count, *(int(np.median(group.lengths)) for group in groups))
        return min(limit_window(group, config.memory, step_count)[1] for group in groups)

    if not has_two_stages or any(map(has_frequent_contacts, groups)):
        return TrainConfig(batch_size=32, horizon=limit_horizon(SHORT_HORIZON_STEPS), learning_rate=2e-2)
    step_count = round(HORIZON_SECONDS / max(group.dt for group in groups))
    horizon = limit_horizon(min(max(step_count, SHORT_HORIZON_STEPS), MAX_HORIZON_STEPS))
    recipe = TrainConfig(updates=500, batch_size=32, horizon=horizon, validations=10)
    is_described = all(group.robot.topology.frames for group in groups)
    return replace(recipe, weight_decay=DESCRIBED_WEIGHT_DECAY) if is_described else recipe


@torch.no_grad()
def disable_network(model: ForceGN) -> None:
    """Set the weights of `model` so that it predicts with its physical laws alone, by the midpoint rule."""
    network = model.network
    for decoder in (network.decode_nodes, network.decode_joints, network.decode_contacts):
        decoder.weight.zero_()
    for robot in model.robots:
        calibration = model.get_calibration(robot)
        calibration.timing.fill_(0.5)
        calibration.gains.fill_(DISABLED_GAIN)
    for prior in model.beliefs:
        # This mode gives the network a learned code for each joint.
        prior.get_buffer("found").fill_(IdentificationMode.CORRECTED)


def is_network_disabled(model: ForceGN) -> bool:
    """Return whether `model` has the weights of `disable_network`."""
    return any(bool((model.get_calibration(robot).gains == DISABLED_GAIN).all()) for robot in model.robots)


@torch.no_grad()
def enable_network(model: ForceGN) -> None:
    """Make the free impulses trainable after `disable_network`, which barely changes the predictions."""
    for robot in model.robots:
        gains = torch.tensor([0, 0, INITIAL_DRAG_GAIN, INITIAL_DRAG_GAIN]).repeat(2)
        model.get_calibration(robot).gains.copy_(gains)


def train_network(
    model: ForceGN, validate: Callable[[], float], fit: Callable[[], list[dict[str, float]]] | None
) -> list[dict[str, float]]:
    """Run the second stage, and undo it unless it lowers the validation loss.

    Args:
        model: A model with identified parameters and a disabled network.
        validate: Returns its validation loss.
        fit: Trains it in place and returns the history. None skips the training.

    Returns:
        The history, whose first row, at update 0, has the validation loss of the physical laws alone.
    """
    with torch.no_grad():
        loss = validate()
    rows = [{"update": 0, "seconds": 0.0, "skipped": 0, "train_loss": math.nan, "validation_loss": loss}]
    if fit is not None:
        physical_weights: dict[str, Tensor] = {
            name: each.clone() for name, each in model.state_dict().items()
        }
        enable_network(model)
        rows += fit()
        if not any(row["validation_loss"] < loss for row in rows) and math.isfinite(loss):
            model.load_state_dict(physical_weights)
    model.eval()
    return rows
