"""Projected outlines of convex geoms, sampled from their support functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

ANGLES = (np.arange(32) + 0.5) * np.pi / 16
"""Sample angles. None lies on an axis, where the support point of a box is not unique."""
UNIT_CIRCLE = np.stack([np.cos(ANGLES), np.sin(ANGLES)], -1)
"""[vertex, 2] unit vectors at those angles."""


@dataclass(frozen=True)
class Solids:
    """Convex geoms over time, with MuJoCo's shape names and sizes (m)."""

    shapes: tuple[str, ...]
    sizes: Float[np.ndarray, "geom 3"]
    poses: Float[np.ndarray, "time geom 3 4"]
    """World poses. NaN throughout a frame whose state is not finite."""

    def select(self, mask: Sequence[bool] | np.ndarray) -> Solids:
        """Return the geoms where `mask` is True."""
        indices = np.flatnonzero(mask)
        return Solids(
            tuple(self.shapes[geom] for geom in indices), self.sizes[indices], self.poses[:, indices]
        )

    @cached_property
    def thickness(self) -> Float[np.ndarray, " geom"]:
        """Each geom's smallest positive size. In depth sorting, it lets a thick geom hide one inside it."""
        return np.where(self.sizes > 0, self.sizes, self.sizes.max()).min(1)

    def compute_outlines(self, plane: Float[np.ndarray, "2 3"]) -> Float[np.ndarray, "time geom vertex 2"]:
        """Return the outline polygons in meters, projected onto the two rows of `plane`."""
        projected_poses = plane @ self.poses
        directions = UNIT_CIRCLE @ projected_poses[..., :3]
        points = np.zeros_like(directions)
        shapes = np.array(self.shapes)
        for shape in set(self.shapes):
            has_shape = shapes == shape
            points[:, has_shape] = _compute_support_points(
                shape, self.sizes[has_shape, None], directions[:, has_shape]
            )
        return points @ projected_poses[..., :3].mT + projected_poses[..., None, :, 3]

    def compute_bounding_points(self) -> Float[np.ndarray, "point 3"]:
        """Return two opposite corners of each geom's bounding box, in every finite frame."""
        xy = self.compute_outlines(np.eye(3)[:2])
        yz = self.compute_outlines(np.eye(3)[1:])
        points = np.concatenate([xy, yz[..., 1:]], -1)
        corners = np.concatenate([points.min(2), points.max(2)]).reshape(-1, 3)
        return corners[np.isfinite(corners).all(1)]


def _compute_support_points(shape: str, size: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the farthest point of `shape` along each of the unit `directions`, in the geom's frame."""
    radius = size[..., :1]
    half_axis = size[..., 1:2] * [0, 0, 1]
    match shape:
        case "sphere":
            return radius * directions
        case "capsule":
            return radius * directions + np.sign(directions) * half_axis
        case "cylinder":
            return radius * _normalize(directions * [1, 1, 0]) + np.sign(directions) * half_axis
        case "ellipsoid":
            return size * _normalize(size * directions)
        case "mesh":
            # Only the bounding box is known. Draw its inscribed 4-norm ball, which is a rounded box.
            root = np.cbrt(size * directions)
            return size * root / (np.linalg.norm(root, 4, axis=-1, keepdims=True) + 1e-12)
        case _:
            return size * np.sign(directions)


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
