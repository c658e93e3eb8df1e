"""Hashes of a robot's description."""

from collections.abc import Iterable
from dataclasses import fields

import numpy as np
from torch import Tensor

from gnrl.hashing.digests import Hashes, describe_changes, hash_numbers, hash_text
from gnrl.robot.robot import Robot, make_default_parameters
from gnrl.robot.topology import WORLD, Topology

SCALE_FREE_FIELDS = ("mass", "inertia", "armature", "damping", "stiffness")
"""Tensors that may be tiny in SI units, and are never the round-off residue of a zero."""
SCALE_FREE_RESOLUTION = 1e-20
"""The absolute resolution of those tensors."""
REVISED_FIELDS = (
    *("limits", "force_range", "geom_margin", "frame_pose", "gravcomp_offset", "joint_force_range"),
    *("actuator_gravcomp", "servo_period", "act_lead_time", "pair_margin"),
)
"""Tensors that version 0.1.0 lacked or derived differently, so that in its files a difference is no edit."""


def hash_robot(robot: Robot, ignored_fields: Iterable[str] = ()) -> Hashes:
    """Hash the topology and each tensor of a robot.

    A field that has its default value is omitted, so adding a field to `Robot` or `Topology` leaves the
    hashes of existing robots unchanged. The name is omitted, and so are the poses of frames that are fixed to
    the world, which a reset may move to mark a target.

    Args:
        robot: The description.
        ignored_fields: Names of tensors to omit, such as those that are randomized in each episode.

    Returns:
        Digests by `robot.topology` and `robot.<tensor name>`.
    """
    topology = robot.topology
    structure = {
        field.name: getattr(topology, field.name)
        for field in fields(topology)
        if getattr(topology, field.name) != field.default
    }
    hashes = {"robot.topology": hash_text(repr(sorted(structure.items())))}
    defaults = make_default_parameters(topology)
    omitted = set(ignored_fields)
    # An actuator on a fixed tendon has the tendon's weights in its gear, so a reset randomizes both.
    if "gear" in omitted:
        omitted.add("coupling_weights")
    for name, tensor in robot.tensors().items():
        digest = _hash_field(name, tensor, topology)
        if name not in omitted and digest != _hash_field(name, defaults[name], topology):
            hashes[f"robot.{name}"] = digest
    return hashes


def _hash_field(name: str, tensor: Tensor, topology: Topology) -> str:
    values = tensor.numpy(force=True)
    if name == "frame_pose":
        values = values[..., np.not_equal(topology.frame_body, WORLD), :, :]
    if name in SCALE_FREE_FIELDS:
        return hash_numbers(values, SCALE_FREE_RESOLUTION)
    return hash_numbers(values)


def hash_fixed_frames(robot: Robot) -> str:
    """Return the digest of the poses of the frames that are fixed to the world."""
    is_fixed = np.equal(robot.topology.frame_body, WORLD)
    return hash_numbers(robot.frame_pose.numpy(force=True)[..., is_fixed, :, :])


def describe_robot_changes(saved: Robot, current: Robot, ignored_fields: Iterable[str] = ()) -> list[str]:
    """Return a clause that names the fields in which two robots differ, or an empty list if there is none."""
    ignored = tuple(ignored_fields)
    return describe_changes(hash_robot(saved, ignored), hash_robot(current, ignored))
