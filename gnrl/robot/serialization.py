"""A robot as a JSON header and flat tensors, for data and model files."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from pydantic import TypeAdapter

from gnrl.robot.robot import Robot, get_parameter_shapes, make_blank_parameter
from gnrl.robot.source import RobotSource
from gnrl.robot.topology import WORLD, Topology

OPTIONAL_PARAMETERS = (
    "gravcomp_offset",
    "joint_force_range",
    "actuator_gravcomp",
    "servo_period",
    "act_lead_time",
    "pair_margin",
)
"""Files of release 0.1.0 lack these tensors. Their default values have no effect on the dynamics."""


def make_robot_header(robot: Robot) -> dict[str, Any]:
    """Return the JSON-serializable part of `robot`: its name, topology and source."""
    header = {"name": robot.name, "topology": asdict(robot.topology)}
    if robot.source:
        header["source"] = asdict(robot.source)
    return header


def restore_robot(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Robot:
    """Rebuild a robot from the results of `make_robot_header` and `Robot.tensors`.

    Raises:
        ValueError: If the topology is inconsistent, or a tensor has the wrong shape or contains NaN.
        KeyError: If a required entry is missing.
    """
    topology = TypeAdapter(Topology).validate_python(header["topology"])
    if not _is_consistent(topology):
        raise ValueError("its robot's bodies, joints and geoms do not form a tree")
    tensors = {}
    for name, shape in get_parameter_shapes(topology).items():
        if name in OPTIONAL_PARAMETERS and name not in arrays:
            tensors[name] = make_blank_parameter(name, shape)
            continue
        tensor = torch.as_tensor(arrays[name])
        if tensor.shape[-len(shape) :] != shape or tensor.isnan().any():
            raise ValueError(f"its robot's {name} is not {list(shape)} numbers")
        tensors[name] = tensor
    source = TypeAdapter(RobotSource).validate_python(header["source"]) if "source" in header else None
    return Robot(str(header["name"]), topology, **tensors, source=source)


def _is_consistent(topology: Topology) -> bool:
    """Return whether the bodies form a tree, parallel fields have equal lengths and indices are in range."""
    bodies = range(len(topology.bodies))
    geoms = range(len(topology.geom_body))
    endpoints = topology.coupling_bodies + topology.span_bodies
    return (
        len(topology.body_parent) == len(bodies)
        and all(WORLD <= parent < body for body, parent in enumerate(topology.body_parent))
        and len(topology.joints) == len(topology.joint_kind) == len(topology.joint_body)
        and list(topology.joint_body) == sorted(topology.joint_body)
        and set(topology.joint_body) == set(bodies)
        and {*topology.geom_body, *topology.frame_body}.union(*endpoints) <= {WORLD, *bodies}
        and len(topology.geom_shape) == len(geoms)
        and set(topology.vertex_geom).union(*topology.geom_pairs) <= set(geoms)
        and len(topology.coupling_kind) == len(topology.coupling_bodies) == len(topology.couplings)
        and len(topology.span_bodies) == len(topology.span_coupling)
        and set(topology.span_coupling) <= set(range(len(topology.couplings)))
        and set(topology.stateful) <= set(range(topology.nu))
    )
