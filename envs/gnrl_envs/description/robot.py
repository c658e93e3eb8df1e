"""Assembly of a `Robot` from the fields that the readers return."""

import mujoco
import numpy as np
import torch

from gnrl.robot import Robot, Topology
from gnrl.robot.robot import get_parameter_shapes
from gnrl.robot.topology import FrameKind
from gnrl_envs.description.actuators import read_actuators
from gnrl_envs.description.bodies import read_bodies, read_joints
from gnrl_envs.description.couplings import find_active_tendons, read_couplings
from gnrl_envs.description.geoms import read_geoms
from gnrl_envs.description.source import RobotFields, SourceModel, make_poses
from gnrl_envs.description.validation import validate_supported_features


def robot_from_mujoco(model: mujoco.MjModel, name: str, data: mujoco.MjData | None = None) -> Robot:
    """Read the geometry, inertias, springs, dampers and actuators of a MuJoCo model.

    The constants of contacts, limits, equalities, friction and fluids are not read: models learn those.

    Args:
        model: The MuJoCo model.
        name: The robot's name.
        data: The source of mocap poses and of which equalities are active. By default, `model` is.

    Returns:
        The description, in float64 and with no batch axis.

    Raises:
        ValueError: If `model` has a part that is not modeled, or too many contact pairs.
    """
    source = SourceModel(model, data)
    tendons = find_active_tendons(model)
    validate_supported_features(source, tendons, name)
    bodies = read_bodies(source)
    couplings = read_couplings(source, tendons)
    shapes, geoms = read_geoms(source)
    actuators = read_actuators(
        source, bodies.arrays["body_pose"], tendons, len(couplings.topology["couplings"])
    )
    parts = (bodies, read_joints(source), couplings, actuators, shapes, read_frames(source, geoms))
    topology = Topology(**{key: value for part in parts for key, value in part.topology.items()})
    arrays = {key: array for part in parts for key, array in part.arrays.items()}
    tensors = {
        key: torch.tensor(arrays[key], dtype=torch.float64).reshape(shape)
        for key, shape in get_parameter_shapes(topology).items()
    }
    return Robot(name, topology, source=None, **tensors)


def read_frames(source: SourceModel, geoms: list[int]) -> RobotFields:
    """Read the named frames of all bodies, inertias and sites, and of the geoms with indices `geoms`."""
    model = source.model
    data = source.data
    bodies = np.arange(model.nbody)
    groups: list[tuple[FrameKind, str, range | list[int], np.ndarray, np.ndarray]] = [
        ("body", "body", range(1, model.nbody), bodies, make_poses(data.xmat, data.xpos)),
        ("inertial", "body", range(1, model.nbody), bodies, make_poses(data.ximat, data.xipos)),
        ("geom", "geom", geoms, model.geom_bodyid, make_poses(data.geom_xmat, data.geom_xpos)),
        ("site", "site", range(model.nsite), model.site_bodyid, make_poses(data.site_xmat, data.site_xpos)),
    ]
    frames = {
        (kind, source.get_name(element, index)): (int(source.body_owner[body[index]]), pose[index])
        for kind, element, indices, body, pose in groups
        for index in indices
    }
    return RobotFields(
        {"frames": tuple(frames), "frame_body": tuple(body for body, _ in frames.values())},
        {"frame_pose": np.stack([pose for _, pose in frames.values()])},
    )
