"""Removal of the joint limits that a log contradicts."""

import numpy as np

from gnrl.data.logs.matching import get_dof_names
from gnrl.robot import Robot

MAX_LIMIT_VIOLATION = 0.1
"""As a fraction of the joint's range. A compliant joint stop deflects by less."""


def remove_violated_limits(robot: Robot, qpos: np.ndarray) -> tuple[Robot, list[str]]:
    """Return `robot` without the limits that `qpos` [sample, nq] violates, and a note for each.

    URDF files often declare limits for joints that have no mechanical stop.
    """
    limits = robot.limits.clone()
    notes = []
    topology = robot.topology
    minima = qpos.min(0)[list(topology.dof_qpos)]
    maxima = qpos.max(0)[list(topology.dof_qpos)]
    for dof, (lower, upper) in enumerate(robot.limits.tolist()):
        minimum = minima[dof]
        maximum = maxima[dof]
        if max(lower - minimum, maximum - upper) > MAX_LIMIT_VIOLATION * (upper - lower):
            limits[dof] = limits.new_tensor([-np.inf, np.inf])
            notes.append(
                f"Removed the limits of {get_dof_names(robot)[dof]}, {lower:.3g} to {upper:.3g}, since "
                f"the log ranges from {minimum:.3g} to {maximum:.3g}. "
                "If they are real, check the columns and units."
            )
    return robot.replace(limits=limits), notes
