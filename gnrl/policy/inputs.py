"""The feature vector that the actor, the critic and the learned reward compute from a `TaskState`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gnrl.models.force.features import squash
from gnrl.nn import Normalizer
from gnrl.policy.egocentric import compute_egocentric_features, rotate_heading
from gnrl.robot import WORLD, Frames, Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.symmetry import PositionKinds, compute_position_features
from gnrl.task import Task
from gnrl.task_state import TaskState, compute_alive_mask, compute_step_rewards

MAX_PARAMETER_SIZE = 64
"""The most elements in a task parameter that is an input. Larger ones, such as a terrain, are omitted."""
MAX_INPUT_MAGNITUDE = 10.0
"""The bound on each normalized feature."""
MIN_REWARD_SENSITIVITY = 0.01
"""The mean reward change, in standard deviations, above which the reward depends on a feature."""


class PolicyInputs(nn.Module):
    """Encodes the robot's state, the task's parameters, and its 3D points in root and leaf body frames.

    The position on the floor, the unwrapped hinge angles and the time are unbounded, so each is masked
    unless the task depends on it. So is the heading, if there are egocentric features to replace it.

    Args:
        robot: The nominal robot.
        shapes: The shape of each task parameter. One of shape (3,) is a point in the world frame.
        gradual: Whether the previous action is a feature, as incremental servo moves require.
        is_egocentric: Whether to add `compute_egocentric_features`. The robot must be free-floating.

    Attributes:
        size: The number of features.
        reads: The 0 or 1 mask of each unbounded feature, which come first, and then of any heading.
    """

    reads: Float[Tensor, " unbounded"]

    def __init__(
        self, robot: Robot, shapes: Mapping[str, tuple[int, ...]], gradual: bool, is_egocentric: bool = False
    ) -> None:
        super().__init__()
        self.robot = robot
        self.gradual = gradual
        self.is_egocentric = is_egocentric
        topology = robot.topology
        kinds = PositionKinds.get_or_build(robot, torch.zeros(1))
        self.translation_indices = kinds.planar_translation.tolist()
        self.angle_indices = kinds.circular.tolist()
        self.point_names = [name for name, shape in shapes.items() if shape == (3,)]
        # A mobile robot is translation invariant, so it gets points in its own frames only.
        relative_names = self.point_names if self.translation_indices else []
        self.parameter_names = [
            name
            for name, shape in shapes.items()
            if math.prod(shape) <= MAX_PARAMETER_SIZE and name not in relative_names
        ]
        parents = topology.body_parent
        self.reference_bodies = [
            body for body, parent in enumerate(parents) if parent == WORLD or body not in parents
        ]
        unbounded_count = len(self.translation_indices) + len(self.angle_indices) + 1
        self.register_buffer("reads", torch.zeros(unbounded_count + is_egocentric))

        params = {name: torch.zeros(1, *shape) for name, shape in shapes.items()}
        act = torch.zeros(1, topology.na) if topology.na else None
        state = State(torch.ones(1, topology.nq), torch.zeros(1, topology.nv), act)
        example = TaskState(state, params, torch.zeros(1), torch.zeros(1, topology.nu))
        self.size = self.compute_raw_features(example).shape[-1]
        self.normalizer = Normalizer(self.size)

        # Each feature's index in `reads`, or -1 if it is never masked.
        self.mask_indices = [*range(unbounded_count)] + [-1] * (self.size - unbounded_count)
        if is_egocentric:
            rotation_start = unbounded_count + len(kinds.raw) + 2 * len(kinds.circular)
            qvel_start = unbounded_count + compute_position_features(robot, state.qpos).shape[-1]
            for index in (*range(rotation_start, rotation_start + 16), qvel_start, qvel_start + 1):
                self.mask_indices[index] = unbounded_count

    def compute_raw_features(self, task_state: TaskState) -> Float[Tensor, "*batch input"]:
        """Return the features before normalization and masking."""
        state = task_state.state
        batch_ndim = task_state.time.ndim
        features = [
            state.qpos[..., self.translation_indices + self.angle_indices],
            task_state.time[..., None],
            compute_position_features(self.robot, state.qpos),
            state.qvel,
        ]
        if state.act is not None:
            features.append(state.act)
        if self.gradual:
            features.append(task_state.previous_action)
        for name in self.parameter_names:
            features.append(task_state.params[name].unsqueeze(-1).flatten(batch_ndim).nan_to_num(0, 0, 0))
        if self.point_names or self.is_egocentric:
            frames = Frames(self.robot, state)
            bodies = self.reference_bodies
            poses = frames.compute_attached_poses(bodies, frames.tree.robot.body_pose[:, bodies])
            for name in self.point_names:
                offsets_world = task_state.params[name][..., None, :] - poses[..., 3]
                offsets_body = (poses[..., :3] * offsets_world[..., None]).sum(-2)
                features.append(offsets_body.flatten(batch_ndim))
            if self.is_egocentric:
                features.append(compute_egocentric_features(frames, poses))
        return torch.cat(features, -1)

    def forward(self, task_state: TaskState) -> Float[Tensor, "*batch input"]:
        """Return the normalized, masked and bounded features."""
        mask = nn.functional.pad(self.reads, (0, 1), value=1)[self.mask_indices]
        features = self.normalizer(self.compute_raw_features(task_state)) * mask
        return squash(features).clamp(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE)

    @torch.no_grad()
    def detect_dependencies(self, task: Task, paths: TaskState, repeat: int) -> None:
        """Unmask each quantity whose shift by 1 m, one turn, 1 s or 1 rad changes the reward or termination.

        Args:
            task: Supplies the planning reward and the termination.
            paths: Recorded task states with leading axes [batch, time + 1].
            repeat: Control steps per model step.
        """
        rewards = compute_step_rewards(task.planning_reward, paths, repeat)
        alive = compute_alive_mask(task, paths)
        for index, shifted in enumerate(self._iterate_shifted_paths(paths)):
            change = (compute_step_rewards(task.planning_reward, shifted, repeat) - rewards).abs().mean()
            if change > MIN_REWARD_SENSITIVITY * rewards.std() or not torch.equal(
                compute_alive_mask(task, shifted), alive
            ):
                self.reads[index] = 1
        # A position on the floor is of no use without the direction in which the robot faces.
        if self.reads[: len(self.translation_indices)].any():
            self.unmask_heading()

    def unmask_heading(self) -> None:
        """Make the heading an input, if it is not one already."""
        if self.is_egocentric:
            self.reads[-1] = 1

    def _iterate_shifted_paths(self, paths: TaskState) -> Iterator[TaskState]:
        """Yield `paths` with each masked quantity shifted, in the order of `reads`."""
        axes = KinematicTree.get_or_build(self.robot, paths.state.qpos).robot.axis[0]
        for qpos_index in self.translation_indices:
            # The points move with the robot, because their relative positions are features anyway.
            axis = axes[self.robot.topology.dof_qpos.index(qpos_index)]
            points = {name: paths.params[name] + axis for name in self.point_names}
            yield replace(_shift_qpos(paths, qpos_index, 1), params={**paths.params, **points})
        for qpos_index in self.angle_indices:
            yield _shift_qpos(paths, qpos_index, 2 * math.pi)
        yield replace(paths, time=paths.time + 1)
        if self.is_egocentric:
            yield rotate_heading(paths, 1, self.point_names)


def _shift_qpos(paths: TaskState, qpos_index: int, offset: float) -> TaskState:
    qpos = paths.state.qpos.clone()
    qpos[..., qpos_index] += offset
    return replace(paths, state=replace(paths.state, qpos=qpos))
