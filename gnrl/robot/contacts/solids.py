"""Contacts with boxes, cylinders, ellipsoids and meshes: capsules probe the solid's distance field.

The other geom gives the probes. A box has one on each edge, and any other shape the capsule inside it.
A mesh counts as the ellipsoid inside its bounding box. Both underestimate contact.
"""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from gnrl.robot.contacts.capsules import select_nearest_pairs
from gnrl.robot.contacts.geoms import ROUND_SHAPES, ContactCandidates, GeomCache, gather_per_sample
from gnrl.robot.coordinates import compute_safe_norm
from gnrl.robot.kinematics import apply_transforms, compose_transforms
from gnrl.robot.robot import Robot
from gnrl.robot.topology import GROUND_SHAPES

PROBE_PRIORITY = ("sphere", "capsule", "ellipsoid", "mesh", "cylinder", "box")
"""In a pair, the geom whose type is earlier gives the probes, and the other is the solid."""
LINE_SEARCH_SAMPLES = 9
"""The number of points on a probe in each of the two passes that find its deepest point."""
Probe = tuple[int, list[float], list[float]]
"""A geom, and the center and half axis of a segment in units of that geom's inner box."""


class SolidPairs(GeomCache):
    """The collision pairs that have a box, cylinder, ellipsoid or mesh, and no ground."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        # The radius of the largest capsule that fits inside, and the box in which its axis lies.
        rounding = self.core.amin(0) * ~self.has_shape("box")
        inner_box = self.core - rounding
        self.longest_axes = self.core[..., 0].argmax(0).tolist()
        probes, pairs, probe_indices = self._list_candidates()
        self.bodies = self.get_pair_bodies(pairs)
        self.solid = self.make_index_tensor([solid for solid, _ in pairs])
        self.probe = self.make_index_tensor(probe_indices)
        geom = self.make_index_tensor([geom for geom, _, _ in probes])
        unit_segments = self.make_float_tensor([probe[1:] for probe in probes]).view(-1, 2, 3)
        unit_segments = unit_segments.permute(2, 1, 0)[..., None]
        segments = compose_transforms(self.pose[:, :3, geom], unit_segments * inner_box[:, None, geom])
        segments = segments + functional.pad(self.pose[:, 3:, geom], (0, 0, 0, 0, 0, 1))
        self.radii = (self.radius + rounding + self.margin)[geom][self.probe] + self.margin[self.solid]
        self.radii = self.radii + self.get_pair_margins(pairs)
        self.sizes = self.core[:, self.solid].clamp(min=1e-6)
        is_ellipsoid = self.has_shape("ellipsoid", "mesh")
        self.kinds = torch.stack([self.has_shape("cylinder"), is_ellipsoid])[:, self.solid]

        # The broad phase uses a bounding capsule around each solid.
        axis_mask = functional.one_hot(self.make_index_tensor(self.longest_axes), 3).T[..., None]
        half_axis = (self.pose[:, :3] * (self.core * axis_mask)).sum(1)
        bounding_segments = torch.stack(torch.broadcast_tensors(self.pose[:, 3], half_axis), 1)
        batch_size = max(bounding_segments.shape[3], segments.shape[3])
        self.segments = torch.cat(
            [part.expand(-1, -1, -1, batch_size) for part in (bounding_segments, segments)], 2
        )
        self.segment_transform_indices = torch.cat(
            [self.geom_transform_indices, self.geom_transform_indices[geom]]
        )
        self.probe = self.probe + len(self.shape)
        cross_section = self.core * (1 - axis_mask)
        cross_section = torch.where(
            is_ellipsoid, cross_section.amax(0), compute_safe_norm(cross_section, 0)[0]
        )
        self.bounding_radii = self.radii + cross_section[self.solid]

    def _list_candidates(self) -> tuple[list[Probe], list[tuple[int, int]], list[int]]:
        """Return the probes, each candidate's (solid, probing geom) pair, and each one's probe index."""
        volume = self.core[..., 0].prod(0).tolist()
        probes: list[Probe] = []
        probe_ranges: dict[int, range] = {}
        pairs = []
        probe_indices: list[int] = []
        for pair in self.topology.geom_pairs:
            if self.shape[pair[0]] in GROUND_SHAPES or all(self.shape[geom] in ROUND_SHAPES for geom in pair):
                continue
            geom, solid = sorted(
                pair, key=lambda geom: (PROBE_PRIORITY.index(self.shape[geom]), volume[geom])
            )
            if geom not in probe_ranges:
                geom_probes = self._list_probes(geom)
                probe_ranges[geom] = range(len(probes), len(probes) + len(geom_probes))
                probes += geom_probes
            pairs += [(solid, geom)] * len(probe_ranges[geom])
            probe_indices += probe_ranges[geom]
        return probes, pairs, probe_indices

    def _list_probes(self, geom: int) -> list[Probe]:
        axes = torch.eye(3)
        if self.shape[geom] == "box":
            return [
                (geom, (u * axes[axis - 1] + v * axes[axis - 2]).tolist(), axes[axis].tolist())
                for axis, u, v in product(range(3), (-1, 1), (-1, 1))
            ]
        axis = axes[self.longest_axes[geom]]
        if self.shape[geom] == "capsule":
            # Two halves, so that a capsule can lie flat on a box.
            return [(geom, (side * axis / 2).tolist(), (axis / 2).tolist()) for side in (-1, 1)]
        return [(geom, [0, 0, 0], axis.tolist())]

    def find_candidates(self, transforms: Tensor, count: int) -> ContactCandidates:
        """Return the `2 * count` candidates that the broad phase selects, given the dofs' `transforms`."""
        segments = apply_transforms(transforms, self.segment_transform_indices, self.segments)
        nearest = select_nearest_pairs(segments, self.solid, self.probe, self.bounding_radii, 2 * count)
        pose = gather_per_sample(
            apply_transforms(transforms, self.geom_transform_indices, self.pose), self.solid[nearest]
        )
        axes = pose[:, :3]
        size = gather_per_sample(self.sizes, nearest)
        kinds = gather_per_sample(self.kinds, nearest)
        center, half_axis = gather_per_sample(segments, self.probe[nearest]).unbind(1)
        offset = center - pose[:, 3]
        local_center = (axes * offset[:, None]).sum(0)
        local_axis = (axes * half_axis[:, None]).sum(0)
        fraction = _find_deepest_fraction(local_center, local_axis, size, kinds)
        distance, gradient = _compute_signed_distance(local_center + local_axis * fraction, size, kinds)
        normal = (axes * (gradient / compute_safe_norm(gradient, 0))).sum(1)
        radius = gather_per_sample(self.radii, nearest)
        gap = (distance - radius)[None]
        point = center + half_axis * fraction - normal * (radius + gap / 2)
        return torch.cat([gap, point, normal]), self.bodies[0, nearest.T]


@torch.no_grad()
def _find_deepest_fraction(center: Tensor, half_axis: Tensor, size: Tensor, kinds: Tensor) -> Tensor:
    """Return the position in [-1, 1] of a segment's deepest point. The gap is stationary there."""
    grid = torch.linspace(-1, 1, LINE_SEARCH_SAMPLES, dtype=center.dtype, device=center.device)[:, None, None]
    fraction = torch.zeros_like(center[:1])
    for half_width in (1, 2 / (LINE_SEARCH_SAMPLES - 1)):
        fractions = (fraction + half_width * grid).clamp(-1, 1)
        points = center[:, None] + half_axis[:, None] * fractions
        distances = _compute_signed_distance(points, size[:, None], kinds[:, None])[0]
        fraction = fractions.gather(0, distances.min(0, keepdim=True).indices)
    return fraction


def _compute_signed_distance(points: Tensor, size: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
    """Return the signed distance of `points` [3, ...] from a centered solid, and its outward direction."""
    is_cylinder, is_ellipsoid = kinds
    # A cylinder is a box in the plane of its radius and its axis.
    radial = compute_safe_norm(points[:2], 0)
    folded = torch.cat([torch.where(is_cylinder, radial / 2**0.5, points[:2].abs()), points[2:].abs()])
    excess = folded - torch.cat([torch.where(is_cylinder, size[:2] / 2**0.5, size[:2]), size[2:]])
    face_distances = torch.cat([torch.where(is_cylinder, excess[:2] * 2**0.5, excess[:2]), excess[2:]])
    # The gradient of amax would compare values that a kernel computes twice, with different rounding.
    max_distance = face_distances.max(0).values
    outside = excess.clamp(min=0)
    box_distance = compute_safe_norm(outside, 0)[0] + max_distance.clamp(max=0)
    folded_direction = torch.where(max_distance > 0, outside, face_distances == max_distance)
    signs = torch.cat(
        [torch.where(is_cylinder, points[:2] * 2**0.5 / radial, points[:2].sign()), points[2:].sign()]
    )
    # For an ellipsoid, take one Newton step from the point to the surface.
    scaled_norm = compute_safe_norm(points / size, 0)[0]
    ellipsoid_direction = points / size.square()
    ellipsoid_distance = scaled_norm * (scaled_norm - 1) / compute_safe_norm(ellipsoid_direction, 0)[0]
    return (
        torch.where(is_ellipsoid, ellipsoid_distance, box_distance),
        torch.where(is_ellipsoid, ellipsoid_direction, folded_direction * signs),
    )
