"""A robot's description from its file, adapted to the conditions under which logs were recorded."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gnrl.robot import Robot
from gnrl.robot.source import RobotSource
from gnrl_envs.description import robot_from_mujoco
from gnrl_envs.loading import scene
from gnrl_envs.loading.control_ranges import add_control_ranges
from gnrl_envs.loading.loader import RobotFile, read_robot_file, warn_once
from gnrl_envs.loading.motors import add_motors, convert_to_pd_servos


def load_robot(
    path: str | Path,
    *,
    fixed_base: bool = False,
    floating_base: bool = False,
    floor: bool = False,
    kp: float | Sequence[float] = (),
    kd: float | Sequence[float] = (),
) -> Robot:
    """Read the robot in an MJCF or URDF file. By default nothing is added to it.

    Args:
        path: The file.
        fixed_base: Remove the free joint, so that the base stays at its pose in the file.
        floating_base: Add a free joint to the base.
        floor: Add a floor at height 0.
        kp: Make each actuator a servo with the joint force `kp * (control - position) - kd * velocity`,
            within its force limit. One gain for all actuators or one for each, in N m/rad or N/m.
        kd: The velocity gains of those servos, in N m s/rad or N s/m. By default 0.

    Returns:
        The description under its declared name, in float64, with the path and these options as its `source`.
        Without `kp`, a URDF's robot has no actuators.

    Raises:
        FileNotFoundError: If the file or one that it includes is missing.
        ValueError: If it is invalid, exceeds a size limit, uses an unsupported feature or contradicts an
            option.
    """
    source = RobotSource(
        str(Path(path).absolute()),
        fixed_base,
        floating_base,
        floor,
        kp=tuple(np.array(kp, float).ravel().tolist()),
        kd=tuple(np.array(kd, float).ravel().tolist()),
    )
    file = read_source_file(source)
    model = file.compile()
    unlimited_actuators = tuple(np.flatnonzero(model.actuator_ctrllimited == 0).tolist())
    # Servos from `kp` never have a range, which is no property of the file to report.
    add_control_ranges(model, file.path, [] if source.kp else file.notes)
    warn_once(file.path, *file.notes)
    robot = robot_from_mujoco(model, file.robot_name)
    return robot.replace(source=replace(source, unlimited_actuators=unlimited_actuators))


def read_source_file(source: RobotSource) -> RobotFile:
    """Parse the file of `source`, and apply its options to the spec.

    Raises:
        FileNotFoundError: If the file or one that it includes is missing.
        ValueError: If the file is invalid, or the options contradict it or each other.
    """
    if source.fixed_base and source.floating_base:
        raise ValueError("fixed_base and floating_base exclude each other. Omit one.")
    if source.kd and not source.kp:
        raise ValueError("kd requires kp. Give both gains of the PD controller.")
    file = read_robot_file(source.path)
    if file.ratings is not None and (source.floating_base or source.floor):
        scene.exclude_overlaps(file)
    if source.fixed_base:
        scene.remove_floating_base(file)
    if source.floating_base:
        scene.add_floating_base(file)
    if source.floor:
        scene.add_floor(file)
    if source.kp:
        if not file.spec.actuators:
            add_motors(file)
        convert_to_pd_servos(file, source.kp, source.kd or (0.0,))
    return file
