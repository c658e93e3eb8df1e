"""Baseline: an ensemble of MLPs in joint space, plain or on top of the rigid-body terms."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch
from pydantic.dataclasses import dataclass
from torch import Tensor, nn

from gnrl.config import STRICT_CONFIG, Count, Steps, Width
from gnrl.data import Trajectory
from gnrl.models.base import Context, Model, StepTiming
from gnrl.models.learned import SingleRobotModel
from gnrl.models.rigid import compute_free_velocity_change
from gnrl.nn import Normalizer, mlp
from gnrl.robot import Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import differentiate_positions, integrate_positions
from gnrl.robot.forces import integrate_activations
from gnrl.robot.symmetry import compute_position_features

MAX_INPUT = 10
"""The bound on normalized inputs, in standard deviations."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class MLPConfig:
    """The options of `MLPEnsemble`."""

    kind: Literal["mlp", "mlp-rigid"] = "mlp"
    """`mlp-rigid` predicts the residual of the rigid-body terms."""
    width: Width = 128
    """The size of each hidden layer."""
    depth: Count = 3
    """The number of hidden layers."""
    members: Count = 3
    """The number of MLPs in the ensemble."""
    memory: Steps = 0
    """Past steps whose states and actions are inputs too."""


class MLPEnsemble(SingleRobotModel):
    """Predicts the mean of the members. In training mode, each member gets one shard of the batch."""

    def __init__(
        self, config: MLPConfig, robots: Sequence[Robot], step_timings: Sequence[StepTiming]
    ) -> None:
        super().__init__(config, robots, step_timings)
        topology = robots[0].topology
        act = torch.zeros(1, topology.na) if topology.na else None
        example = State(torch.ones(1, topology.nq), torch.zeros(1, topology.nv), act)
        size = self._compute_features(robots[0], example, torch.zeros(1, topology.nu))[0].shape[1]
        self.inputs = Normalizer(size)
        self.outputs = Normalizer(2 * topology.nv)
        sizes = [size * (1 + config.memory), *[config.width] * config.depth, 2 * topology.nv]
        self.members = nn.ModuleList(mlp(sizes) for _ in range(config.members))
        self.register_buffer("top_speed", torch.ones(topology.nv))
        self.active_members = slice(None)
        """The members that predict. `split_ensemble` narrows it to one."""

    def _compute_features(self, robot: Robot, state: State, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's inputs, and the velocity change to which its outputs are added."""
        # The input size depends on the training robot's joint limits, which `robot` may not have.
        parts = [compute_position_features(self.robots[0], state.qpos), state.qvel, action]
        if state.act is not None:
            parts.append(state.act)
        if self.config.kind == "mlp":
            return torch.cat(parts, 1), torch.zeros_like(state.qvel)
        # Gradients through these terms would double the cost of training and add little to it.
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.training):
            guess = compute_free_velocity_change(robot, state, action, self.dt)
        return torch.cat([*parts, guess], 1), guess

    def calibrate(self, samples: Sequence[Trajectory]) -> None:
        robot = self.robots[0]
        (sample,) = samples
        before = sample.states[:, 0]
        after = sample.states[:, 1]
        features, guess = self._compute_features(robot, before, sample.actions[:, 0])
        mean_velocity = (
            differentiate_positions(KinematicTree.get_or_build(robot, guess), before.qpos, after.qpos)
            / self.dt
        )
        targets = [after.qvel - before.qvel - guess, mean_velocity - (before.qvel + after.qvel) / 2]
        self.inputs.fit(features)
        self.outputs.fit(torch.cat(targets, 1))
        self.top_speed.copy_(1.5 * sample.states.qvel.abs().amax((0, 1)))

    def split_ensemble(self) -> list[Model]:
        views: list[Model] = []
        for index in range(len(self.members))[self.active_members]:
            view = copy.copy(self)
            view.active_members = slice(index, index + 1)
            views.append(view)
        return views

    @property
    def memory_steps(self) -> int:
        return self.config.memory

    def warm_up_memory(self, robot: Robot, history: Trajectory) -> State:
        last = super().warm_up_memory(robot, history)
        batch_size, step_count, _ = history.actions.shape
        if not (step_count and self.memory_steps):
            return last
        time_indices = (step_count - 1 - torch.arange(self.memory_steps)).clamp(min=0)
        states = history.states[:, time_indices].map(lambda values: values.flatten(0, 1))
        features = self._compute_features(robot, states, history.actions[:, time_indices].flatten(0, 1))[0]
        return replace(last, memory=self.inputs(features).clamp(-MAX_INPUT, MAX_INPUT).view(batch_size, -1))

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        features, guess = self._compute_features(robot, state, action)
        features = self.inputs(features).clamp(-MAX_INPUT, MAX_INPUT)
        memory = None
        if self.memory_steps:
            past = features.repeat(1, self.memory_steps) if state.memory is None else state.memory
            features = torch.cat([features, past], 1)
            memory = features[:, : past.shape[1]]
        members = list(self.members)[self.active_members]
        if self.training:
            shards = features.tensor_split(len(members))
            outputs = torch.cat([member(shard) for member, shard in zip(members, shards, strict=True)])
        else:
            outputs = torch.stack([member(features) for member in members]).mean(0)
        change, correction = self.outputs.inverse(outputs).chunk(2, 1)
        speed_cap = state.qvel.abs().maximum(self.top_speed)
        qvel = (state.qvel + guess + change).clamp(-speed_cap, speed_cap)
        displacement = self.dt * ((state.qvel + qvel) / 2 + correction)
        qpos = integrate_positions(KinematicTree.get_or_build(robot, action), state.qpos, displacement)
        return State(qpos, qvel, integrate_activations(robot, state.act, action, self.dt, state.qpos), memory)
