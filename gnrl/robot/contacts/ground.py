"""Contacts with planes and a height field, at the support points of each shape."""

from itertools import product
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from gnrl.robot.cache import KinematicTree
from gnrl.robot.contacts.geoms import ContactCandidates, GeomCache
from gnrl.robot.coordinates import compute_safe_norm
from gnrl.robot.kinematics import apply_transforms, compose_transforms, compute_dof_transforms
from gnrl.robot.robot import Robot
from gnrl.robot.topology import GROUND_SHAPES

ZERO = (0, 0, 0)
"""A position at the geom's center, or no elliptic axes."""
DISC_AXES = (1, 1, 0)
"""The elliptic axes of a cylinder's cap."""
ELLIPSOID_AXES = (1, 1, 1)
"""The elliptic axes of an ellipsoid."""
RIM_POINTS = ((1, 0), (-0.5, 0.866), (-0.5, -0.866))
"""Three equally spaced points on the unit circle."""
NO_VERTEX = -1
"""The vertex index of a support point that is not a mesh vertex. It selects a padded zero."""


class SupportPoint(NamedTuple):
    """A point of a geom that can be its lowest."""

    position: tuple[float, ...]
    """In units of the geom's `core`."""
    elliptic_axes: tuple[int, ...] = ZERO
    """A mask of the axes that span an ellipse around `position`, whose lowest point is used."""
    vertex: int = NO_VERTEX
    """The mesh vertex that is added to `position`."""


SUPPORT_POINTS: dict[str, list[SupportPoint]] = {
    "sphere": [SupportPoint(ZERO)],
    "capsule": [SupportPoint((0, 0, end)) for end in (-1, 1)],
    "ellipsoid": [SupportPoint(ZERO, ELLIPSOID_AXES)],
    "box": [SupportPoint(corner) for corner in product((-1, 1), repeat=3)],
    # A cylinder rolls on the lowest point of each rim, and stands on three fixed points.
    "cylinder": [SupportPoint((0, 0, end), DISC_AXES) for end in (-1, 1)]
    + [SupportPoint((*xy, end)) for end in (-1, 1) for xy in RIM_POINTS],
    "mesh": [],
}
"""By geom type. A mesh has one for each of its vertices instead."""


class GroundPairs(GeomCache):
    """The collision pairs with a plane or a height field, with one candidate for each support point."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        pairs = []
        supports = []
        for pair in self.topology.geom_pairs:
            if self.shape[pair[0]] in GROUND_SHAPES:
                geom_supports = self._list_support_points(pair[1])
                supports += geom_supports
                pairs += [pair] * len(geom_supports)
        self.bodies = self.get_pair_bodies(pairs)
        ground, geom = self.make_index_tensor(pairs).view(-1, 2).T
        positions = self._stack_vectors([support.position for support in supports])
        axis_masks = self._stack_vectors([support.elliptic_axes for support in supports])
        vertices = functional.pad(self.robot.vertices.permute(2, 1, 0), (0, 0, 0, 1))
        vertices = vertices[:, self.make_index_tensor([support.vertex for support in supports])]
        pose = self.pose[:, :, geom]
        core = self.core[:, geom]
        self.transform_indices = self.geom_transform_indices[geom]
        self.points = compose_transforms(pose[:, :3], (positions * core + vertices)[:, None]) + pose[:, 3:]
        self.semi_axes = pose[:, :3] * (axis_masks * core) if axis_masks.any() else None
        self.clearance = self.radius[geom] + self.margin[geom] + self.margin[ground]
        self.clearance = self.clearance + self.get_pair_margins(pairs)
        self.ground = self.pose[:3, :, ground]
        self.on_terrain = self.has_shape("hfield")[ground]
        self.terrain_size = self.core[:, ground] if self.on_terrain.any() else None

    def find_candidates(self, transforms: Tensor, count: int) -> ContactCandidates:
        """Return every candidate, given the dofs' `transforms`. `count` is unused."""
        point = apply_transforms(transforms, self.transform_indices, self.points)[:, 0]
        normal = self.ground[:, 2].expand_as(point)
        base = self.ground[:, 3]
        if self.terrain_size is not None:
            normal, base = self._compute_tangent_plane(point, self.terrain_size)
        if self.semi_axes is not None:
            axes = apply_transforms(transforms, self.transform_indices, self.semi_axes)
            projections = (axes * normal[:, None]).sum(0)
            # The small term makes a level disc touch at its center, and not at an arbitrary point of its rim.
            point = point - (axes * projections).sum(1) / (projections.square().sum(0) + 1e-10).sqrt()
        gap = ((point - base) * normal).sum(0, keepdim=True) - self.clearance
        return torch.cat([gap, point - normal * (self.clearance + gap / 2), normal]), self.bodies

    def _list_support_points(self, geom: int) -> list[SupportPoint]:
        vertices = [vertex for vertex, owner in enumerate(self.topology.vertex_geom) if owner == geom]
        return SUPPORT_POINTS[self.shape[geom]] + [SupportPoint(ZERO, vertex=vertex) for vertex in vertices]

    def _stack_vectors(self, vectors: object) -> Tensor:
        """Return 3-vectors as [3, candidate, 1]."""
        return self.make_float_tensor(vectors).view(-1, 3).T[..., None]

    def _compute_tangent_plane(self, point: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normal and a point of the ground below `point`, by bilinear interpolation."""
        axes = self.ground[:, :3]
        origin = self.ground[:, 3]
        terrain = self.robot.terrain
        column_count = terrain.shape[2]
        local = (axes * (point - origin)[:, None]).sum(0)
        cell_counts = self.make_float_tensor(terrain.shape[:0:-1])[:, None, None] - 1
        cells_per_meter = cell_counts / (2 * size[:2].clamp(min=1e-9))
        grid_position = local[:2] * cells_per_meter + cell_counts / 2
        cell = grid_position.detach().nan_to_num().floor().clamp(min=0).minimum(cell_counts - 1)
        corner_offsets = self.make_index_tensor([0, 1, column_count, column_count + 1])[:, None, None]
        corners = (cell[1] * column_count + cell[0]).long() + corner_offsets
        samples = torch.arange(point.shape[2], device=self.device) % len(terrain)
        h00, h10, h01, h11 = terrain.flatten(1)[samples, corners] * (size[2] * self.on_terrain)
        x, y = (grid_position - cell).clamp(0, 1)
        cross_term = h11 - h10 - h01 + h00
        height = h00 + x * (h10 - h00) + y * (h01 - h00) + x * y * cross_term
        gradient = torch.stack([h10 - h00 + y * cross_term, h01 - h00 + x * cross_term]) * cells_per_meter
        normal = functional.pad(-gradient, (0, 0, 0, 0, 0, 1), value=1)
        base = torch.cat([local[:2], height[None]])
        return (axes * (normal / compute_safe_norm(normal, 0))).sum(1), origin + (axes * base).sum(1)


def compute_ground_clearance(robot: Robot, qpos: Float[Tensor, "batch nq"]) -> Float[Tensor, " batch"] | None:
    """Return the smallest gap in meters between `robot` and the ground, or None if they cannot collide."""
    pairs = GroundPairs.get_or_build(robot, qpos)
    if not pairs.bodies.numel():
        return None
    transforms = compute_dof_transforms(KinematicTree.get_or_build(robot, qpos), qpos)
    return pairs.find_candidates(transforms, 1)[0][0].amin(0)
