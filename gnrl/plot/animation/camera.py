"""The camera of an animation: view direction, zoom and tracking."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

from gnrl.plot.animation.outlines import Solids

View = Literal["side", "top", "oblique"]

WIDTH = 640
"""Image width in pixels."""
HEIGHT = 320
"""Image height in pixels."""
HEADER_HEIGHT = 40
"""Pixels reserved for the legend and the time label."""
FOOTER_HEIGHT = 44
"""Pixels reserved for the floor and its ticks."""
MIN_GEOM_PIXELS = 3
"""Median geom thickness at which a robot is still legible."""
MIN_TICK_PIXELS = 80
"""Minimum distance between ticks."""
VIEWPORT_SIZE = np.array([WIDTH - 80, HEIGHT - HEADER_HEIGHT - FOOTER_HEIGHT])
"""Width and height, in pixels, of the region that the camera fits the robot into."""
VIEWPORT_CENTER = np.array([WIDTH / 2, HEADER_HEIGHT + VIEWPORT_SIZE[1] / 2])
"""The center of that region."""
AXIS_VIEWS: tuple[tuple[View, list[int]], ...] = (("side", [1, 2]), ("side", [0, 2]), ("top", [0, 1]))
"""The view, and the world axes that point right and up, when looking along x, y and z."""
OBLIQUE_PLANE = np.array([[0.866, 0.5, 0.0], [-0.191, 0.331, 0.924]])
"""Right and up vectors at an azimuth of 30 degrees from the side view and an elevation of 22.5 degrees."""


@dataclass(frozen=True)
class Camera:
    """An orthographic camera with a fixed orientation and zoom."""

    view: View
    plane: Float[np.ndarray, "2 3"]
    """The right and up vectors, in world coordinates."""
    scale: float
    """Pixels per meter."""
    origins: Float[np.ndarray, "time 2"]
    """Pixel coordinates of the world origin, rounded so that static geometry does not flicker."""

    def to_pixels(self, points: Float[np.ndarray, "*point 2"], frame: int) -> Float[np.ndarray, "*point 2"]:
        """Convert `points` from meters in the image plane to pixels, at time index `frame`."""
        return points * [self.scale, -self.scale] + self.origins[frame]

    def to_meters(self, pixels: Float[np.ndarray, "*point 2"], frame: int) -> Float[np.ndarray, "*point 2"]:
        """Convert `pixels` to meters in the image plane, at time index `frame`."""
        return (pixels - self.origins[frame]) / [self.scale, -self.scale]

    @property
    def tick_spacing(self) -> float:
        """The smallest round distance, in meters, that spans `MIN_TICK_PIXELS`."""
        decade = 10.0 ** math.floor(math.log10(MIN_TICK_PIXELS / self.scale))
        spacings = (factor * decade for factor in (1, 2, 5, 10, 20))
        return next(spacing for spacing in spacings if spacing * self.scale >= MIN_TICK_PIXELS)


def fit_camera(
    solids: Solids, view: View, plane: np.ndarray, floor_height: float | None, landmarks: Sequence[np.ndarray]
) -> Camera:
    """Return a static camera that shows the whole motion or, if the robot would be too small, a tracking one.

    Args:
        solids: The robot's geoms over time.
        view: The view from `choose_view`.
        plane: `[2, 3]` right and up vectors.
        floor_height: Height of the floor in meters, or None if there is none.
        landmarks: Groups of `[point, 3]` world points. A static camera includes each group that fits.
    """
    is_finite = np.isfinite(solids.poses).all((1, 2, 3))
    # Hold the camera's position while the motion is not finite.
    last_finite = np.maximum.accumulate(np.where(is_finite, np.arange(len(is_finite)), is_finite.argmax()))
    outlines = solids.compute_outlines(plane)[last_finite]
    low = outlines.min((1, 2))
    high = outlines.max((1, 2))
    shows_floor = floor_height is not None and view == "side"
    if shows_floor:
        low[:, 1] = floor_height
        high[:, 1] = high[:, 1].max()

    centers = gaussian_filter1d((low + high) / 2, 6, axis=0, mode="nearest")
    half_extent = np.maximum(high - centers, centers - low).max(0)
    tracking_scale = float((VIEWPORT_SIZE * [0.6, 0.94] / np.maximum(2 * half_extent, 1e-6)).min())
    # A simple robot, such as a puck, is legible even when it is far smaller than the image.
    min_scale = min(0.33 * tracking_scale, MIN_GEOM_PIXELS / float(np.median(solids.thickness)))
    visible_points = np.concatenate([low, high])
    scale = tracking_scale
    # The empty first group tests whether the motion alone fits a static camera.
    for group in (np.zeros((0, 3)), *landmarks):
        points = np.concatenate([visible_points, group @ plane.T])
        static_scale = float((0.94 * VIEWPORT_SIZE / np.maximum(np.ptp(points, axis=0), 1e-6)).min())
        if static_scale > (0.7 * tracking_scale if shows_floor and not len(group) else min_scale):
            visible_points = points
            scale = min(static_scale, tracking_scale)
            centers = np.broadcast_to((points.min(0) + points.max(0)) / 2, centers.shape)
        elif not len(group):
            break
    origins = VIEWPORT_CENTER - centers * [scale, -scale]
    if shows_floor:
        origins[:, 1] = HEIGHT - FOOTER_HEIGHT + low[:, 1] * scale
    return Camera(view, plane, scale, origins.round())


def choose_view(poses: Float[np.ndarray, "time geom 3 4"]) -> tuple[View, np.ndarray]:
    """Look along the thinnest world axis in which `poses` do not move, or obliquely if there is none.

    Returns:
        The view, and its `[2, 3]` right and up vectors.

    Raises:
        ValueError: If no frame of `poses` is finite.
    """
    poses = poses[np.isfinite(poses).all((1, 2, 3))]
    if not len(poses):
        raise ValueError("The first motion has no finite state to aim the camera at. Put the true one first.")
    is_static = np.ptp(poses, axis=0).max((0, 2)) < 1e-3
    if not is_static.any():
        return "oblique", OBLIQUE_PLANE
    extents = np.ptp(poses[..., 3], axis=(0, 1))
    static_axes = [axis for axis in (1, 2, 0) if is_static[axis]]
    view, axes = AXIS_VIEWS[min(static_axes, key=lambda axis: extents[axis])]
    return view, np.eye(3)[axes]
