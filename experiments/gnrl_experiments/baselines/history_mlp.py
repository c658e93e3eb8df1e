"""A black-box baseline for logs: an MLP on recent states and commands, trained on a multi-step loss."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnrl import Context, Episodes, Model, Robot, State
from gnrl.data import Trajectory, Windows
from gnrl.nn import mlp
from gnrl.training import TrainConfig, fit

CALIBRATION_WINDOW_COUNT = 8192
"""The windows from which the input whitening and the output scale are computed."""
VALIDATION_WINDOW_COUNT = 256
"""The windows that select the best weights."""
VALIDATION_SECONDS = 0.5
"""The rollout length of those windows."""


@dataclass(frozen=True)
class HistoryMLPConfig:
    """The hyperparameters of `HistoryMLP`."""

    history_steps: int = 4
    """Past steps whose states and actions are inputs."""
    horizon: int = 12
    """Open-loop steps in the loss."""
    width: int = 128
    """The size of both hidden layers."""
    learning_rate: float = 3e-3
    """The peak learning rate."""
    weight_decay: float = 0.1
    """The decoupled weight decay."""
    whitening_floor: float = 1e-3
    """Added to each eigenvalue of the inputs' correlation matrix. Larger values whiten less."""
    is_periodic: bool = False
    """Whether the angles enter as sines and cosines."""


class HistoryMLP(Model):
    """Predicts the displacement and velocity change of scalar joints, by an MLP plus a linear map.

    The inputs are whitened, which exposes small differences such as a servo's tracking error.
    """

    def __init__(self, config: HistoryMLPConfig, data: Episodes) -> None:
        super().__init__(data.step_seconds, data.repeat)
        self.config = config
        windows = Windows(data, config.history_steps + 1)
        sample = windows.take(np.linspace(0, len(windows) - 1, CALIBRATION_WINDOW_COUNT).astype(int))
        state = self.warm_up_memory(data.robot, sample.until(config.history_steps))
        features = self.compute_features(state, sample.actions[:, -1]).double()
        scale = features.std(0).clamp(min=1e-6)
        standardized = (features - features.mean(0)) / scale
        eigenvalues, eigenvectors = torch.linalg.eigh(standardized.T.cov())
        self.input_mean = nn.Buffer(features.mean(0).float())
        self.whitening = nn.Buffer(
            (eigenvectors / scale[:, None] / (eigenvalues + config.whitening_floor).sqrt()).float()
        )
        last = sample.states[:, -1]
        changes = torch.cat([last.qpos - state.qpos - self.dt * state.qvel, last.qvel - state.qvel], 1)
        self.output_scale = nn.Buffer(changes.std(0))
        self.speed_limit = nn.Buffer(2 * sample.states.qvel.abs().amax((0, 1)))
        self.network = mlp([len(scale), config.width, config.width, changes.shape[1]])
        self.linear = nn.Linear(len(scale), changes.shape[1])
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    @property
    def memory_steps(self) -> int:
        return self.config.history_steps

    def warm_up_memory(self, robot: Robot, history: Trajectory) -> State:
        history = history.take_last(self.memory_steps)
        states = history.states
        rows = torch.cat([states.qpos.diff(dim=1), states.qvel[:, :-1], history.actions], 2)
        return replace(states[:, -1], memory=rows.flatten(1))

    def compute_features(self, state: State, action: Tensor) -> Tensor:
        """Return the [batch, feature] inputs. `state` must come from `warm_up_memory` or `step`."""
        assert state.memory is not None
        angles = [state.qpos]
        if self.config.is_periodic:
            absolute_angles = state.qpos.cumsum(1)
            all_angles = torch.cat([state.qpos[:, 1:], absolute_angles], 1)
            angles = [all_angles.sin(), all_angles.cos()]
        return torch.cat([*angles, state.qvel, action, state.memory], 1)

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        assert state.memory is not None
        features = self.compute_features(state, action)
        inputs = (features - self.input_mean) @ self.whitening
        offset, change = ((self.network(inputs) + self.linear(inputs)) * self.output_scale).chunk(2, 1)
        displacement = self.dt * state.qvel + offset
        displacement = displacement.clamp(-self.dt * self.speed_limit, self.dt * self.speed_limit)
        row = torch.cat([displacement, state.qvel, action], 1)
        qvel = (state.qvel + change).clamp(-self.speed_limit, self.speed_limit)
        memory = torch.cat([state.memory[:, row.shape[1] :], row], 1)
        return State(state.qpos + displacement, qvel, memory=memory)

    def compute_errors(self, robot: Robot, window: Trajectory) -> tuple[Tensor, Tensor]:
        """Return the mean absolute position and velocity errors of the steps after `memory_steps`."""
        state = self.warm_up_memory(robot, window.until(self.memory_steps))
        future = window.slice_from(self.memory_steps)
        states = []
        for action in future.actions.unbind(1):
            state = self.step(robot, state, action)
            states.append(state)
        truth = future.states[:, 1:]
        return (
            (torch.stack([state.qpos for state in states], 1) - truth.qpos).abs().mean(),
            (torch.stack([state.qvel for state in states], 1) - truth.qvel).abs().mean(),
        )


def train_history_mlp(data: Episodes, config: HistoryMLPConfig, seed: int, **budget: Any) -> HistoryMLP:
    """Train a `HistoryMLP`, and return it with the weights of the lowest validation error.

    Args:
        data: Episodes of a robot with only hinges and slides. A tenth of them select the weights.
        config: The hyperparameters.
        seed: The seed of the weights, the split and the batches.
        **budget: The limits on training, as fields of `TrainConfig`.
    """
    train_data, validation_data = data.split(0.1, seed)
    torch.manual_seed(seed)
    model = HistoryMLP(config, train_data)
    windows = Windows(train_data, config.history_steps + config.horizon)
    validation_windows = Windows(validation_data, config.history_steps + round(VALIDATION_SECONDS / data.dt))
    validation_batch = validation_windows.spread(VALIDATION_WINDOW_COUNT)
    train_config = TrainConfig(
        learning_rate=config.learning_rate, weight_decay=config.weight_decay, seed=seed, **budget
    )
    position_scale = model.output_scale.chunk(2)[0].mean() * config.horizon

    def compute_loss(batch: Trajectory) -> Tensor:
        position_error, velocity_error = model.compute_errors(data.robot, batch)
        return (position_error + data.dt * velocity_error) / position_scale

    fit(
        model,
        lambda rng: windows.sample(train_config.batch_size, rng),
        compute_loss,
        lambda: model.compute_errors(data.robot, validation_batch)[0].item(),
        train_config,
    )
    return model
