"""Mimic joints: those whose positions follow from other joints through linear equality constraints.

Joints are identified by their dofs. Those of a floating base are always logged, and mimic no other.
"""

from collections.abc import Collection, Sequence

import numpy as np

from gnrl.data.logs.floating_base import get_base_dofs
from gnrl.robot import Robot


def get_linear_constraints(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """Return `weights` [constraint, joint] and `offsets` [constraint], where `weights @ qpos == offsets`."""
    topology = robot.topology
    indices = [
        index
        for index, kind in enumerate(topology.coupling_kind)
        if kind == "equality" and index not in topology.span_coupling
    ]
    return robot.coupling_weights.numpy()[indices], robot.coupling_limits.numpy()[indices, 0]


def determines_all_joints(robot: Robot, joints: Collection[int]) -> bool:
    """Return whether the constraints determine every joint that is not among `joints`."""
    weights, _ = get_linear_constraints(robot)
    unknown = np.delete(weights, [*joints, *get_base_dofs(robot)], 1)
    if not unknown.size:
        return unknown.shape[1] == 0
    return bool(np.linalg.matrix_rank(unknown) == unknown.shape[1])


def find_independent_joints(robot: Robot, known_leaders: Collection[int]) -> list[int] | None:
    """Return the indices of the joints that mimic no other, or None if the description is ambiguous.

    A mimic joint has the weight 1 in its constraint. With a multiplier of -1 its leader has too, and is
    identified by being in `known_leaders` or in several constraints.
    """
    weights, _ = get_linear_constraints(robot)
    constraint_counts = np.count_nonzero(weights, axis=0)
    followers = set()
    for row in weights:
        candidates = np.flatnonzero(row == 1).tolist()
        candidates = [joint for joint in candidates if joint not in known_leaders] or candidates
        candidates = [joint for joint in candidates if constraint_counts[joint] == 1] or candidates
        if len(candidates) != 1:
            return None
        followers.add(candidates[0])
    joints = sorted(set(range(weights.shape[1])) - followers - set(get_base_dofs(robot)))
    return joints if determines_all_joints(robot, joints) else None


def get_mimic_joints(robot: Robot, logged_joints: Collection[int]) -> list[int]:
    """Return the sorted joints that are neither among `logged_joints` nor part of a floating base."""
    return sorted(set(range(robot.topology.nv)) - {*logged_joints, *get_base_dofs(robot)})


def fill_mimic_joints(robot: Robot, joints: Sequence[int], qpos: np.ndarray, qvel: np.ndarray) -> None:
    """Compute the mimic joints in `qpos` [sample, nq] and `qvel` [sample, nv] from the logged `joints`."""
    followers = get_mimic_joints(robot, joints)
    if not followers:
        return
    weights, offsets = get_linear_constraints(robot)
    inverse = np.linalg.pinv(weights[:, followers])
    multipliers = -inverse @ weights[:, joints]
    qpos_indices = np.array(robot.topology.dof_qpos)
    qpos[:, qpos_indices[followers]] = qpos[:, qpos_indices[joints]] @ multipliers.T + inverse @ offsets
    qvel[:, followers] = qvel[:, joints] @ multipliers.T
