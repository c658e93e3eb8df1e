"""Graph features of a robot's state, for user-defined policies and models."""

import torch
from torch import Tensor
from torch.nn import functional

from gnrl.graph import Graph
from gnrl.robot import WORLD, RigidBodies, Robot, State, Topology
from gnrl.robot.couplings import compute_couplings

KINDS = ("hinge", "slide", "ball", "tendon", "equality")
"""The edge kinds, in the order of the one-hot feature "kind"."""
NODE_FEATURES = {
    "position": 3,
    "rotation": 9,
    "velocity": 3,
    "angular_velocity": 3,
    "act": 6,
    "mass": 1,
    "inertia": 3,
    "is_world": 1,
}
"""The width of each node feature, in column order."""
EDGE_FEATURES = {
    "direction": 1,
    "kind": len(KINDS),
    "position": 1,
    "sine_cosine": 2,
    "velocity": 1,
    "axis": 3,
    "act": 1,
    "limits": 2,
    "is_limited": 1,
    "stiffness": 1,
    "damping": 1,
    "gear": 1,
}
"""The width of each edge feature, in column order."""


def robot_graph(robot: Robot, state: State) -> Graph:
    """Build the differentiable graph of a robot in a state, with vectors in world coordinates.

    Args:
        robot: The description, with no batch axis.
        state: The state, with any leading axes.

    Returns:
        A graph with `NODE_FEATURES` for each body and, last, the world, and with `EDGE_FEATURES` in both
            directions for each dof and coupling. The dofs of each tree's root connect it to the world node.
    """
    topology = robot.topology
    batch_shape = state.qpos.shape[:-1]
    state = state.map(lambda values: values.reshape(batch_shape.numel(), values.shape[-1]))
    bodies = RigidBodies(robot, state.qpos)
    # [batch, actuator]: the force due to each actuator's activation, for the feature "act".
    activation_forces = state.qpos.new_zeros(batch_shape.numel(), topology.nu)
    if state.act is not None:
        stateful = torch.tensor(topology.stateful, device=activation_forces.device)
        activation_forces = (
            activation_forces.index_copy(1, stateful, state.act) * bodies.tree.robot.force_law[..., 0]
        )
    nodes = _concatenate_features(_compute_node_features(bodies, state, activation_forces), NODE_FEATURES)
    edges = _concatenate_features(
        _compute_edge_features(robot, bodies, state, activation_forces), EDGE_FEATURES
    )
    reverse_edges = torch.cat([-edges[..., :1], edges[..., 1:]], -1)
    senders, receivers = edge_links(topology).to(nodes.device).T
    return Graph(
        nodes.reshape(*batch_shape, *nodes.shape[1:]),
        torch.cat([edges, reverse_edges], 1).reshape(*batch_shape, len(senders), edges.shape[-1]),
        senders,
        receivers,
    )


def edge_links(topology: Topology) -> Tensor:
    """Return senders and receivers [edge, 2]: parent to child for dofs, couplings, then both reversed."""
    pairs = [(topology.body_parent[body], body) for body in topology.dof_body] + list(
        topology.coupling_bodies
    )
    links = torch.tensor(pairs)
    links = links.where(links != WORLD, len(topology.bodies))
    return torch.cat([links, links.flip(1)])


def _compute_node_features(bodies: RigidBodies, state: State, activation_forces: Tensor) -> dict[str, Tensor]:
    robot = bodies.tree.robot

    def rotate_to_world(local: Tensor) -> Tensor:
        return local.unflatten(-1, (2, 3)) @ bodies.axes

    angular_velocity, velocity = rotate_to_world(bodies.compute_twists(state.qvel)).unbind(2)
    features = {
        "position": bodies.centres[:, :, 0],
        "rotation": bodies.axes.mT.flatten(2),
        "velocity": velocity,
        "angular_velocity": angular_velocity,
        "act": rotate_to_world((activation_forces @ robot.body_gear[0]).unflatten(1, (-1, 6))).flatten(2),
        "mass": robot.mass[..., None],
        "inertia": robot.inertia,
    }
    is_world = functional.pad(torch.zeros_like(robot.mass), (0, 1), value=1)
    return {name: functional.pad(values, (0, 0, 0, 1)) for name, values in features.items()} | {
        "is_world": is_world[..., None]
    }


def _compute_edge_features(
    unbatched_robot: Robot, bodies: RigidBodies, state: State, activation_forces: Tensor
) -> dict[str, Tensor]:
    robot = bodies.tree.robot
    topology = unbatched_robot.topology
    lengths, jacobian = compute_couplings(unbatched_robot, bodies)
    position = torch.cat([bodies.angles, lengths], 1)
    kinds = [KINDS.index(kind) for kind in topology.dof_kind + topology.coupling_kind]
    kind = torch.eye(len(KINDS)).to(position)[None, kinds]
    limits = torch.cat([robot.limits, robot.coupling_limits], 1)
    is_limited = limits.isfinite().any(-1)
    gear = torch.cat([robot.gear, robot.coupling_gear], -1)[0]
    gain, _, length_gain, _ = robot.force_law[0].unbind(-1)
    stiffness = torch.cat([robot.stiffness, robot.coupling_stiffness], 1) - length_gain @ gear.square()
    # A hinge with no limit, spring or coupling is periodic, so its unbounded angle is masked out.
    is_coupled = functional.pad(robot.coupling_weights.any(1), (0, len(topology.couplings)))
    is_aperiodic = (kind[..., 0] == 0) | is_limited | (stiffness != 0) | is_coupled
    axes = bodies.screws[..., :3] + kind[:, : topology.nv, 1:2] * bodies.screws[..., 3:]
    features = {
        "direction": torch.ones_like(position),
        "position": position * is_aperiodic,
        "velocity": torch.cat([state.qvel, (jacobian * state.qvel[:, None]).sum(-1)], 1),
        "act": activation_forces @ gear,
        "is_limited": is_limited.to(position),
        "stiffness": stiffness,
        "damping": torch.cat([robot.damping, robot.coupling_damping], 1),
        "gear": (gain.abs() * robot.control_range.diff()[..., 0] / 2) @ gear.abs(),
    }
    return {name: values[..., None] for name, values in features.items()} | {
        "kind": kind,
        "sine_cosine": torch.stack([position.sin(), position.cos()], -1) * kind[..., :1],
        "axis": functional.pad(axes, (0, 0, 0, len(topology.couplings))),
        "limits": limits.nan_to_num(posinf=0, neginf=0),
    }


def _concatenate_features(features: dict[str, Tensor], widths: dict[str, int]) -> Tensor:
    batch_size = len(features["position"])
    return torch.cat([features[name].expand(batch_size, -1, width) for name, width in widths.items()], -1)
