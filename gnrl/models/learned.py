"""The base classes of trainable models: training metadata, the multi-step loss, and saving."""

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from gnrl.data import Episodes, Trajectory
from gnrl.data.bounds import compute_fraction_outside
from gnrl.files import CURVE_FILE, MODEL_FILE, RUN_CONFIG_FILE, add_prefix, write_tensors
from gnrl.hashing import describe_robot_changes, hash_robot
from gnrl.models.base import Context, Model, StepTiming
from gnrl.robot import Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import differentiate_positions
from gnrl.robot.serialization import make_robot_header

if TYPE_CHECKING:
    from gnrl.models.force.parameters import Identification

MIN_POSITION_LOSS_STEPS = 10
"""From this horizon, the loss of a model of logs omits velocity errors, which are mostly sensor noise."""


class LearnedModel(Model):
    """A model that is trained on data.

    Args:
        config: A dataclass of the model's options.
        robots: The training robots.
        step_timings: The timing of each of `robots`.
    """

    def __init__(self, config: Any, robots: Sequence[Robot], step_timings: Sequence[StepTiming]) -> None:
        super().__init__(*step_timings[0])
        self.config = config
        self.robots = tuple(robots)
        self.step_timings = tuple(step_timings)
        self.history: list[dict[str, float]] = []
        """A row for each validation: `update`, `seconds`, `skipped`, `train_loss`, `validation_loss`."""
        self.trained_steps = 0
        """The number of control steps in the training and validation data."""
        self.trained_episodes = np.zeros(0, np.int64)
        """The `digests` of the episodes in the training data."""
        self.extents: list[np.ndarray] = []
        """For each of `robots`, the range of each input in those episodes."""
        self.randomized_fields: frozenset[str] = frozenset()
        """Tensors of `Robot` whose values differ between episodes, and so do not identify a robot."""
        self.identifications: tuple[Identification | None, ...] = (None,) * len(robots)
        """For each of `robots`, the physical parameters that were identified from logs, or None."""

    def set_identification(self, index: int, identification: Identification) -> None:
        """Predict `robots[index]` with `identification`. Raises ValueError if the model cannot."""
        raise ValueError(f"The {self.config.kind} model has no physical parameters. Use gn.")

    def calibrate(self, samples: Sequence[Trajectory]) -> None:
        """Set the scales of inputs and outputs from single steps of each of `robots`."""
        raise NotImplementedError

    def make_config_for(self, robots: Sequence[Robot], step_timings: Sequence[StepTiming]) -> Any:
        """Return the config of a model of `robots` that can call `inherit_weights` on this one."""
        return self.config

    def inherit_weights(self, parent: Self) -> None:
        """Copy the weights and scales of `parent`, and keep the higher of the two speed caps."""
        raise NotImplementedError

    def get_robot_index(self, robot: Robot, dt: float | None = None) -> int:
        """Return the index of `robot` in `robots`.

        A robot with an unknown topology gets the index that `on` selected. Otherwise it gets that of the
        robot with the nearest dof count, preferring those whose model step lasts `dt` seconds.
        """
        matches = [index for index, known in enumerate(self.robots) if known.topology == robot.topology]
        if len(matches) > 1:
            return next((index for index in matches if self.robots[index].equals(robot)), matches[0])
        if matches:
            return matches[0]
        if self.timing_index is not None:
            return self.timing_index
        return min(
            range(len(self.robots)),
            key=lambda index: (
                dt is not None and not math.isclose(dt, self.step_timings[index].dt, rel_tol=1e-6),
                abs(self.robots[index].topology.nv - robot.topology.nv),
            ),
        )

    def on(self, robot: Robot, dt: float | None = None) -> Self:
        if len(self.robots) == 1:
            return self
        view = copy.copy(self)
        view.timing_index = self.get_robot_index(robot, dt)
        return view

    def loss(self, robot: Robot, truth: Trajectory, scale: Tensor, context: Context | None = None) -> Tensor:
        """Return the scalar loss of an open-loop rollout.

        Args:
            robot: The description.
            truth: [batch, time]. The first `memory_steps` steps warm up the memory. The rest are predicted.
            scale: [dof]: the mean velocity change in one step, from `compute_velocity_scale`.
            context: Per-sample parameters, or None for those recorded in `truth`.
        """
        state = self.warm_up_memory(robot, truth.until(self.memory_steps))
        future = truth.slice_from(self.memory_steps)
        context = context or Context(truth.get_sample_robot(robot))
        predicted = self.rollout(robot, state, future.actions, context)
        errors = self._compute_joint_errors(robot, predicted, future.states[:, 1:])
        # Later steps accumulate the errors of earlier ones, and would dominate the loss.
        step_numbers = torch.arange(1, errors.shape[1] + 1, device=errors.device)[:, None]
        if any(self.identifications) and errors.shape[1] >= MIN_POSITION_LOSS_STEPS:
            position_errors = errors[..., len(scale) :] / (2 * scale.maximum(scale.mean()))
            return self.compute_robust_loss(position_errors / step_numbers.sqrt())
        return self.compute_robust_loss(errors / scale.repeat(2) / step_numbers)

    def compute_robust_loss(self, errors: Tensor) -> Tensor:
        """Return the mean of a smoothed L1 loss, which is robust to the large errors of impacts."""
        return (errors.square() + 1e-7).sqrt().mean()

    def _compute_joint_errors(self, robot: Robot, predicted: State, true: State) -> Tensor:
        """Return the velocity errors, and then the position errors as equivalent velocity changes."""
        offset = differentiate_positions(
            KinematicTree.get_or_build(robot, true.qpos), true.qpos, predicted.qpos
        )
        dt = self.step_timings[self.get_robot_index(robot)].dt
        return torch.cat([predicted.qvel - true.qvel, offset * (2 / dt)], -1)

    def validate_robot(self, robot: Robot) -> None:
        """Raise ValueError if the model was not trained on `robot`."""
        self.check_topology(robot)
        index = self.get_robot_index(robot)
        control_range = self.robots[index].control_range
        # An identified model keeps its own actuator laws, which would misread controls in another range.
        if self.identifications[index] and not robot.control_range.to(control_range).allclose(control_range):
            raise ValueError(
                f"The control ranges of {robot.name} differ from those of the logs that the model was fitted "
                "to, as after an import with --kp. Make the env with logged_robot=model.robots[0]."
            )

    def check_topology(self, robot: Robot) -> None:
        """Raise ValueError unless one of `robots` has the topology of `robot`."""
        if all(robot.topology != known.topology for known in self.robots):
            names = ", ".join(known.name for known in self.robots)
            raise ValueError(
                f"The model was trained on {names}, and {robot.name} is another robot. "
                f"Use {names}, or train a model on data from {robot.name}."
            )

    def unseen(self, episodes: Episodes) -> Episodes:
        """Return the held-out episodes: those of `episodes` that are not in the training data.

        Raises:
            ValueError: If there are none.
        """
        is_held_out = ~np.isin(episodes.digests, self.trained_episodes)
        if not is_held_out.any():
            raise ValueError(
                f"The model was trained on every one of these episodes of {episodes.task}. "
                "Collect data with another seed."
            )
        return episodes if is_held_out.all() else episodes.select(is_held_out)

    def share_outside(self, episodes: Episodes) -> float:
        """Return the out-of-distribution fraction of `episodes`.

        It counts the steps with a position, velocity or action outside its range in the training data.
        """
        robot_bounds = zip(self.robots, self.extents, strict=True)
        return compute_fraction_outside(
            [bounds for robot, bounds in robot_bounds if robot.topology == episodes.robot.topology], episodes
        )

    def summarize_training(self) -> dict[str, float]:
        """Return the data size, updates, seconds and best validation loss, or {} if untrained."""
        if not self.history:
            return {}
        return {
            "env_steps": self.trained_steps,
            "updates": self.history[-1]["update"],
            "seconds": self.history[-1]["seconds"],
            "validation_loss": float(np.nanmin([row["validation_loss"] for row in self.history])),
        }

    def save(self, directory: str | Path, *, overwrite_run: bool = False) -> None:
        """Write the model to `directory`, replacing any model there.

        Args:
            directory: Created if it does not exist.
            overwrite_run: Whether to write into the output directory of a command or a learner, whose other
                files describe the model that is replaced.

        Raises:
            ValueError: If `directory` is such an output directory and `overwrite_run` is False.
        """
        if (Path(directory) / RUN_CONFIG_FILE).exists() and not overwrite_run:
            raise ValueError(
                f"{directory} holds a run. Choose another directory, or pass overwrite_run=True."
            )
        if (Path(directory) / CURVE_FILE).exists() and not overwrite_run:
            raise ValueError(
                f"{directory} holds a learner's models and policy. "
                "Choose another directory, or pass overwrite_run=True."
            )
        header = {
            "config": asdict(self.config),
            "robots": [make_robot_header(robot) for robot in self.robots],
            "robot_hashes": [hash_robot(robot, self.randomized_fields) for robot in self.robots],
            "randomized_fields": sorted(self.randomized_fields),
            "paces": self.step_timings,
            "history": self.history,
            "trained_steps": self.trained_steps,
        }
        if any(self.identifications):
            header["identifications"] = [each and asdict(each) for each in self.identifications]
        tensors = add_prefix("weights", self.state_dict())
        tensors["trained_episodes"] = torch.from_numpy(self.trained_episodes)
        for index, robot in enumerate(self.robots):
            tensors |= add_prefix(f"robots/{index}", robot.tensors())
        tensors |= {f"extents/{index}": torch.from_numpy(bounds) for index, bounds in enumerate(self.extents)}
        write_tensors(Path(directory) / MODEL_FILE, "model", header, tensors)


class SingleRobotModel(LearnedModel):
    """A model whose weights or statistics have the shape of one robot."""

    top_speed: Tensor
    """The caps on predicted speeds, which keep long rollouts finite."""

    def __init__(self, config: Any, robots: Sequence[Robot], step_timings: Sequence[StepTiming]) -> None:
        if len(robots) != 1:
            raise ValueError(
                f"The {config.kind} model fits one robot, but the data has {len(robots)}. Use gn."
            )
        super().__init__(config, robots, step_timings)

    def validate_robot(self, robot: Robot) -> None:
        """Also raise ValueError for changed parameters, since the weights encode the training robot's."""
        self.check_topology(robot)
        # No prediction depends on the poses of named frames.
        changes = describe_robot_changes(self.robots[0], robot, {*self.randomized_fields, "frame_pose"})
        if changes:
            raise ValueError(
                f"The {self.config.kind} model was trained on another version of {robot.name}: "
                f"{'; '.join(changes)}. Train it again, or add --transfer (transfer=True in Python)."
            )

    def inherit_weights(self, parent: Self) -> None:
        top_speed = self.top_speed.maximum(parent.top_speed.cpu())
        self.load_state_dict(parent.state_dict() | {"top_speed": top_speed})

    def prepare_inputs(self, robot: Robot, state: State, actions: Tensor) -> tuple[State, Tensor]:
        self.check_topology(robot)
        return super().prepare_inputs(robot, state, actions)


def compute_velocity_scale(sample: Trajectory) -> Tensor:
    """Return each dof's mean velocity change in a step, with a lower bound for nearly static dofs."""
    scale = sample.states.qvel.diff(dim=1).abs().mean((0, 1))
    return scale.clamp(min=1e-3 * float(scale.max()) + 1e-9)
