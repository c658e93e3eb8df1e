"""Assembly of episodes from aligned recordings, one column at a time."""

from collections.abc import Sequence

import numpy as np

from gnrl.data.episodes import Episodes
from gnrl.data.logs.buffers import stack_columns
from gnrl.data.logs.floating_base import find_base_dof
from gnrl.data.logs.mimic import fill_mimic_joints
from gnrl.data.logs.recording import Recording, Role
from gnrl.data.logs.resampling import Segment, resample_held_values, resample_state
from gnrl.robot import Robot

type SegmentedRecording = tuple[Recording, list[Segment]]
"""An aligned recording, and those of its segments that have a complete step."""


def build_episodes(
    parts: Sequence[SegmentedRecording], robot: Robot, dofs: Sequence[int], step: float, episode_length: int
) -> Episodes:
    """Resample `parts` and split them into episodes. Their signals are released as they are used.

    Args:
        parts: In SI units, with the base in MuJoCo's conventions.
        robot: Has an actuator for each control.
        dofs: The dof of each position column.
        step: Seconds per step.
        episode_length: Maximum number of steps in an episode.

    Raises:
        ValueError: No segment has a complete step.
    """
    parts = [(recording, segments) for recording, segments in parts if segments]
    step_counts = [segment.step_count for _, segments in parts for segment in segments]
    if not step_counts:
        raise ValueError(
            f"No segment between gaps is as long as step={step:g} s. Choose a shorter step or a longer gap."
        )
    lengths, state_indices = split_episodes(step_counts, episode_length)
    topology = robot.topology
    qpos_indices: dict[Role, Sequence[int]] = {"positions": [topology.dof_qpos[dof] for dof in dofs]}
    qvel_indices: dict[Role, Sequence[int]] = {"velocities": dofs}
    base = find_base_dof(robot)
    if base is not None:
        qpos_indices |= {"base_position": range(base, base + 3), "base_quaternion": range(base + 3, base + 7)}
        qvel_indices["base_linear_velocity"] = range(base, base + 3)
        qvel_indices["base_angular_velocity"] = range(base + 3, base + 6)

    def resample_states(indices_by_role: dict[Role, Sequence[int]], width: int) -> np.ndarray:
        columns = (
            (index, resample_column(parts, role, column)[state_indices])
            for role, indices in indices_by_role.items()
            for column, index in enumerate(indices)
        )
        return stack_columns(columns, len(state_indices), width)

    # Velocities come first, since they may be estimated from the positions.
    qvel = resample_states(qvel_indices, topology.nv)
    qpos = resample_states(qpos_indices, topology.nq)
    if base is not None:
        qpos[:, base + 3 : base + 7] /= np.linalg.norm(qpos[:, base + 3 : base + 7], axis=1, keepdims=True)
    fill_mimic_joints(robot, dofs, qpos, qvel)
    action_columns = (
        ((2 * resample_column(parts, "controls", actuator) - (upper + lower)) / (upper - lower)).clip(-1, 1)
        for actuator, (lower, upper) in enumerate(robot.control_range.tolist())
    )
    return Episodes(
        robot,
        task=robot.name,
        step_seconds=step,
        repeat=1,
        qpos=qpos,
        qvel=qvel,
        actions=stack_columns(enumerate(action_columns), sum(step_counts), topology.nu),
        lengths=lengths,
        logged=True,
    )


def split_episodes(step_counts: Sequence[int], episode_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Split segments of `step_counts` steps into episodes, of which consecutive ones share one state.

    Returns:
        The [episode] lengths, and the index of each of their states in the concatenated grids.
    """
    if len(step_counts) == 1:
        # Training holds out whole episodes for validation, so a short log must still give two.
        episode_length = min(episode_length, (step_counts[0] + 1) // 2)
    lengths = []
    state_indices = []
    first_index = 0
    for step_count in step_counts:
        for start in range(0, step_count, episode_length):
            lengths.append(min(episode_length, step_count - start))
            state_indices.append(first_index + start + np.arange(lengths[-1] + 1))
        first_index += step_count + 1
    return np.array(lengths), np.concatenate(state_indices)


def resample_column(parts: Sequence[SegmentedRecording], role: Role, column: int) -> np.ndarray:
    """Return one signal of all `parts` at their steps, and release its samples."""
    results = []
    for recording, segments in parts:
        if role == "velocities" and not recording.signals[role]:
            positions = recording.signals["positions"][column].values
            results.append(resample_state(positions, segments, derivative=True))
            continue
        signal = recording.signals[role][column]
        resample = resample_held_values if role == "controls" else resample_state
        results.append(resample(signal.values, segments))
        signal.values = np.empty(0)
    return np.concatenate(results)
