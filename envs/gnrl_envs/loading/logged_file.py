"""A robot's own file with the changes of a log import: base, floor, servos, motors and removed limits."""

from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from gnrl.robot import Robot
from gnrl_envs.description.source import FREE
from gnrl_envs.loading.loader import RobotFile
from gnrl_envs.loading.robot_source import read_source_file

MISMATCH_REMEDY = "Use the file that the logs were imported with."
"""The end of the error message for a file that describes another robot."""


def read_logged_file(robot: Robot, path: Path | None = None, keeps_free_joint: bool = False) -> RobotFile:
    """Parse the file of `robot`, and apply the changes that the import of its logs made.

    Args:
        robot: The robot of imported logs.
        path: A file to read instead of the one in `robot.source`.
        keeps_free_joint: Whether to ignore the import's `fixed_base`.

    Raises:
        FileNotFoundError: If the file is missing.
        ValueError: If `robot` has no file, or the file is invalid or describes another robot.
    """
    source = robot.source
    if source is None:
        raise ValueError(
            f"{robot.name} was not imported from an MJCF or URDF file. Import the logs with --robot FILE, "
            "and train again."
        )
    if path is None and not Path(source.path).is_file():
        raise FileNotFoundError(
            f"The logs were imported with {source.path}, which no longer exists. Name its new path with "
            "--source (source= in Python)."
        )
    file = read_source_file(
        replace(source, path=str(path or source.path), fixed_base=source.fixed_base and not keeps_free_joint)
    )
    joints = get_scalar_joints(file, robot)
    for dof, joint in joints.items():
        if robot.limits[dof].isinf().all():
            joint.limited = mujoco.mjtLimited.mjLIMITED_FALSE
    if not file.spec.actuators:
        add_logged_motors(file, robot, joints)
    if len(file.spec.actuators) != robot.topology.nu:
        raise ValueError(
            f"{file.path} has {len(file.spec.actuators)} actuators, but {robot.name} has "
            f"{robot.topology.nu}. {MISMATCH_REMEDY}"
        )
    return file


def read_logged_env_file(path: Path, robot: Robot) -> RobotFile:
    """Return `read_logged_file(robot, path)` with the actuator names and control ranges of `robot`."""
    file = read_logged_file(robot, path)
    actuators = zip(file.spec.actuators, robot.topology.actuators, robot.control_range.tolist(), strict=True)
    for actuator, name, control_range in actuators:
        actuator.name = name
        actuator.inheritrange = 0
        actuator.ctrlrange = control_range
        actuator.ctrllimited = mujoco.mjtLimited.mjLIMITED_TRUE
    return file


def get_scalar_joints(file: RobotFile, robot: Robot) -> dict[int, mujoco.MjsJoint]:
    """Return the hinges and slides of `file`, by their dof index in `robot`.

    Raises:
        ValueError: If `robot` lacks one of them, or has a joint that the file lacks.
    """
    topology = robot.topology
    model = file.compile()
    joints = {joint.name or f"joint{joint.id}": joint for joint in file.spec.joints}
    free_names = [name for name, joint in joints.items() if int(joint.type) == FREE]
    free_parts = {name + suffix for name in free_names for suffix in ("_x", "_y", "_z", "")}
    expected_names = set(topology.joints)
    if not free_parts & expected_names:
        # Without its free joint, the file's unnamed joints have lower indices.
        joints = {
            joint.name or f"joint{joint.id - (model.jnt_type[: joint.id] == FREE).sum()}": joint
            for joint in file.spec.joints
            if int(joint.type) != FREE
        }
        free_parts = set()
    if mismatches := (joints.keys() ^ expected_names) - free_parts:
        raise ValueError(
            f"{file.path} and {robot.name} differ in the joint {min(mismatches)!r}. {MISMATCH_REMEDY}"
        )
    return {
        dof: joints[topology.joints[joint]]
        for dof, joint in enumerate(topology.dof_joint)
        if topology.joint_kind[joint] != "ball" and topology.joints[joint] not in free_parts
    }


def add_logged_motors(file: RobotFile, robot: Robot, joints: dict[int, mujoco.MjsJoint]) -> None:
    """Add the motors of `robot`, which each drive one of `joints`, and name them after their joints.

    They have no control range, since that of `robot` only scales its actions.
    """
    for gears in robot.gear.numpy():
        dof = int(np.abs(gears).argmax())
        joint = joints[dof]
        joint.name = robot.topology.joints[robot.topology.dof_joint[dof]]
        file.spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    if robot.topology.nu:
        file.notes.append(f"Added motors: {', '.join(actuator.name for actuator in file.spec.actuators)}.")
