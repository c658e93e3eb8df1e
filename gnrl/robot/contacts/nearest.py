"""The nearest of all possible contacts, with their Jacobians."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.linalg import cross

from gnrl.robot.cache import RobotCache
from gnrl.robot.contacts.capsules import CapsulePairs
from gnrl.robot.contacts.ground import GroundPairs
from gnrl.robot.contacts.solids import SolidPairs
from gnrl.robot.coordinates import compute_safe_norm
from gnrl.robot.rigid import RigidBodies
from gnrl.robot.robot import Robot


@dataclass(frozen=True)
class Contacts:
    """The nearest contacts of each sample, in order of increasing gap."""

    gap: Float[Tensor, "batch contact"]
    """The distance between the surfaces in meters, negative for penetration."""
    jacobian: Float[Tensor, "batch contact 3 dof"]
    """Rows: the separation velocity, then the slip along two tangents."""
    bodies: Int[Tensor, "batch contact 2"]
    """The two bodies in contact. The world's index is the number of bodies."""


class ContactCache(RobotCache):
    """The collision routines that have at least one geom pair."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        colliders = (GroundPairs(robot, like), CapsulePairs(robot, like), SolidPairs(robot, like))
        self.colliders = [collider for collider in colliders if collider.bodies.numel()]
        self.y_axis, self.z_axis = self.make_float_tensor([[0, 1, 0], [0, 0, 1]])


def find_nearest_contacts(robot: Robot, bodies: RigidBodies, count: int) -> Contacts | None:
    """Return the `count` contacts with the smallest gaps, or None for a robot with no collision pairs."""
    if not robot.topology.geom_pairs:
        return None
    cache = ContactCache.get_or_build(robot, bodies.qpos)
    results = [collider.find_candidates(bodies.transforms, count) for collider in cache.colliders]
    table = torch.cat([values for values, _ in results], 1).permute(2, 1, 0)
    pairs = torch.cat([pairs.expand(len(table), -1, -1) for _, pairs in results], 1)
    nearest = table[..., 0].topk(min(count, table.shape[1]), largest=False).indices[..., None]
    gap, point, normal = table.take_along_dim(nearest, 1).split([1, 3, 3], -1)
    pairs = pairs.take_along_dim(nearest, 1)

    tangent = cross(normal, torch.where(normal[..., 1:2].abs() < 0.5, cache.y_axis, cache.z_axis))
    tangent = tangent / compute_safe_norm(tangent)
    directions = torch.stack([normal, tangent, cross(normal, tangent)], 2)
    return Contacts(
        gap[..., 0],
        bodies.compute_relative_jacobian(point, directions, bodies.tree.get_relative_dof_signs(pairs)),
        pairs,
    )
