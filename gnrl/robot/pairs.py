"""Pairs of bodies, and the distances between their centers of mass."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.robot.coordinates import compute_safe_norm
from gnrl.robot.rigid import RigidBodies
from gnrl.robot.robot import Robot

MAX_CANDIDATE_PAIRS = 256
"""The limit on candidate pairs, which bounds the cost of inference. It covers all pairs of 23 bodies."""


def select_candidate_pairs(robot: Robot) -> Int[Tensor, "pair 2"]:
    """Return all unordered body pairs, up to the `MAX_CANDIDATE_PAIRS` nearest in the reference pose."""
    pairs = torch.combinations(torch.arange(len(robot.topology.bodies)))
    nearest = _compute_reference_distances(robot).argsort(stable=True)[:MAX_CANDIDATE_PAIRS]
    return pairs[nearest.sort().values]


def compute_mean_pair_distance(robot: Robot) -> float:
    """Return the mean distance of the candidate pairs in the reference pose, in meters, and at least 0.01."""
    distances = _compute_reference_distances(robot).sort().values[:MAX_CANDIDATE_PAIRS]
    return max(0.01, float(distances.mean().nan_to_num()))


def _compute_reference_distances(robot: Robot) -> Tensor:
    return torch.pdist(robot.body_pose[..., 3].detach().cpu().flatten(0, -2)[: len(robot.topology.bodies)])


def compute_pair_distances(
    bodies: RigidBodies, pairs: Int[Tensor, "batch pair 2"]
) -> tuple[Float[Tensor, "batch pair"], Float[Tensor, "batch pair dof"]]:
    """Return the distance in meters between the centers of mass of each pair, and its Jacobian."""
    start, end = (
        bodies.centres[:, :, 0].take_along_dim(indices[..., None], 1) for indices in pairs.unbind(2)
    )
    distance = compute_safe_norm(end - start)
    direction = ((end - start) / distance)[:, :, None]
    jacobian = bodies.compute_relative_jacobian(end, direction, bodies.tree.get_relative_dof_signs(pairs))
    return distance[..., 0], jacobian[:, :, 0]
