"""Contacts between spheres and capsules, which are segments with a radius."""

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.robot.contacts.geoms import ROUND_SHAPES, ContactCandidates, GeomCache, gather_per_sample
from gnrl.robot.coordinates import compute_safe_norm
from gnrl.robot.kinematics import apply_transforms
from gnrl.robot.robot import Robot

Segments = Float[Tensor, "3 2 candidate batch"]
"""Columns: the center, and the vector from there to one end."""
BROAD_PHASE_RATIO = 4
"""With more pairs per contact than this, it is faster to select the nearest pairs without gradients first."""
PAIR_CHUNK_SIZE = 256
"""The number of pairs whose gaps are computed at once. In a kernel, their intermediates fit the L2 cache."""


class CapsulePairs(GeomCache):
    """The collision pairs in which both geoms are spheres or capsules."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        pairs = [
            pair
            for pair in self.topology.geom_pairs
            if all(self.shape[geom] in ROUND_SHAPES for geom in pair)
        ]
        self.bodies = self.get_pair_bodies(pairs)
        self.first, self.second = self.make_index_tensor(pairs).view(-1, 2).T
        self.segments = torch.stack(
            torch.broadcast_tensors(self.pose[:, 3], self.pose[:, 2] * self.core[2]), 1
        )
        radius = self.radius + self.margin
        self.radii = torch.stack([radius[self.first], radius[self.second]]) + self.get_pair_margins(pairs) / 2

    def find_candidates(self, transforms: Tensor, count: int) -> ContactCandidates:
        """Return contacts that include the `count` nearest, given the dofs' `transforms`."""
        segments = apply_transforms(transforms, self.geom_transform_indices, self.segments)
        if len(self.first) <= BROAD_PHASE_RATIO * count:
            first = segments.index_select(2, self.first)
            second = segments.index_select(2, self.second)
            return _collide_capsules(first, second, self.radii), self.bodies
        nearest = select_nearest_pairs(segments, self.first, self.second, self.radii.sum(0), count)
        first = gather_per_sample(segments, self.first[nearest])
        second = gather_per_sample(segments, self.second[nearest])
        return _collide_capsules(first, second, gather_per_sample(self.radii, nearest)), self.bodies[
            0, nearest.T
        ]


@torch.no_grad()
def select_nearest_pairs(
    segments: Segments, first: Tensor, second: Tensor, radii: Tensor, count: int
) -> Tensor:
    """Return the [count, batch] indices of the pairs with the smallest gaps. `radii` is each pair's sum."""
    distances = []
    for start in range(0, len(first), PAIR_CHUNK_SIZE):
        chunk = slice(start, start + PAIR_CHUNK_SIZE)
        _, offset = _find_closest_points(
            segments.index_select(2, first[chunk]), segments.index_select(2, second[chunk])
        )
        distances.append(compute_safe_norm(offset, 0)[0])
    gaps = (torch.cat(distances) - radii).T.contiguous()
    return gaps.topk(min(count, len(first)), largest=False, sorted=False).indices.T


def _collide_capsules(first: Segments, second: Segments, radii: Float[Tensor, "2 candidate batch"]) -> Tensor:
    start, offset = _find_closest_points(first, second)
    distance = compute_safe_norm(offset, 0)
    normal = offset / distance
    gap = distance - radii.sum(0)
    return torch.cat([gap, torch.addcmul(start, normal, radii[0] + gap / 2), normal])


def _find_closest_points(first: Segments, second: Segments) -> tuple[Tensor, Tensor]:
    """Return the point of `first` that is nearest to `second`, and the vector from there to `second`."""
    first_center, first_axis = first.unbind(1)
    second_center, second_axis = second.unbind(1)
    offset = second_center - first_center
    # The small terms regularize spheres and parallel capsules, whose closest points are not unique.
    first_square = first_axis.square().sum(0) + 1e-12
    second_square = second_axis.square().sum(0) + 1e-12
    axis_dot = (first_axis * second_axis).sum(0)
    first_dot = (first_axis * offset).sum(0)
    second_dot = (second_axis * offset).sum(0)
    numerator = first_dot * second_square - second_dot * axis_dot
    first_fraction = numerator / (first_square * second_square * (1 + 1e-5) - axis_dot.square())
    second_fraction = ((first_fraction.clamp(-1, 1) * axis_dot - second_dot) / second_square).clamp(-1, 1)
    first_fraction = ((second_fraction * axis_dot + first_dot) / first_square).clamp(-1, 1)
    start = torch.addcmul(first_center, first_axis, first_fraction)
    return start, torch.addcmul(second_center, second_axis, second_fraction) - start
