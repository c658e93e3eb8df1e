"""The default robot description, for a log that is imported without one."""

from collections.abc import Sequence

import torch

from gnrl.data.episodes import Episodes
from gnrl.data.windows import Windows
from gnrl.robot import RigidBodies, Robot, Topology
from gnrl.robot.robot import make_default_parameters

LINK_LENGTH = 1e-3
"""In metres. Nonzero so that bodies move, and small so that gravity and Coriolis forces are negligible."""
FIT_STEP_COUNT = 8192
"""Steps in the least-squares fit of the gears."""
RIDGE_COEFFICIENT = 1e-3
"""Regularization of that fit, relative to standardized inputs."""


def build_hinge_chain(name: str, joints: Sequence[str]) -> Robot:
    """Return a hanging chain of `joints` with unit masses, inertias and armatures, and no actuators.

    Its axes are horizontal, because a model observes the first joint's angle only through gravity.
    """
    joint_count = len(joints)
    topology = Topology(
        bodies=tuple(joints),
        body_parent=tuple(range(-1, joint_count - 1)),
        joints=tuple(joints),
        joint_kind=tuple("hinge" for _ in joints),
        joint_body=tuple(range(joint_count)),
    )
    parameters = make_default_parameters(topology)
    for parameter_name in ("mass", "inertia", "armature"):
        parameters[parameter_name][:] = 1
    parameters["axis"][:, 1] = 1
    parameters["anchor"][:, 2] = -LINK_LENGTH * torch.arange(joint_count, dtype=torch.float64)
    parameters["body_pose"][:, :, :3] = torch.eye(3)
    parameters["body_pose"][:, 2, 3] = parameters["anchor"][:, 2] - LINK_LENGTH
    parameters["gravity"][2] = -9.81
    return Robot(name, topology, source=None, **parameters)


def fit_gears(episodes: Episodes) -> Robot:
    """Return `episodes.robot` with gears from a ridge regression of joint accelerations on controls."""
    robot = episodes.robot
    windows = Windows(episodes, 1).spread(FIT_STEP_COUNT)
    qpos = windows.states.qpos[:, 0].double()
    qvel, next_qvel = windows.states.qvel.double().unbind(1)
    controls = robot.controls(windows.actions[:, 0].double())
    # Gravity and friction terms are regressors too. Omitting them would bias the control coefficients.
    angles = torch.cat([qpos, qpos.cumsum(1)], 1)
    inputs = torch.cat([controls, angles.sin(), angles.cos(), qvel, qvel.sign()], 1)
    inputs = inputs - inputs.mean(0)
    std = inputs.square().mean(0).sqrt().clamp(min=1e-6)
    inputs = inputs / std
    gram = inputs.T @ inputs + RIDGE_COEFFICIENT * len(inputs) * torch.eye(len(std))
    coefficients = torch.linalg.solve(gram, inputs.T @ (next_qvel - qvel) / episodes.dt) / std[:, None]
    mass_matrix = RigidBodies(robot, qpos[:1]).compute_mass_matrix()[0]
    return robot.replace(gear=coefficients[: robot.topology.nu] @ mass_matrix)
