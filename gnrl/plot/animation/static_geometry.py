"""Static geometry around a robot: terrain, walls, obstacles, rails, and markers for task parameters."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates

from gnrl.plot.animation.outlines import Solids
from gnrl.robot import WORLD, Robot
from gnrl.robot.robot import ROBOT_PARAM_PREFIX

INFINITE_PLANE_HALF_WIDTH = 50.0
"""Half-width, in meters, at which an infinite plane is drawn."""


def get_obstacles(robot: Robot, toward_camera: np.ndarray) -> Solids:
    """Return the static geoms other than the ground. A plane that is not level is drawn as a flat box."""
    topology = robot.topology
    shapes = np.array(topology.geom_shape, str)
    poses = robot.geom_pose.numpy(force=True)
    sizes = robot.geom_size.numpy(force=True)
    is_plane = shapes == "plane"
    sizes = np.where(
        is_plane[:, None], np.where(sizes > 0, sizes, INFINITE_PLANE_HALF_WIDTH) * [1, 1, 0], sizes
    )
    # A wall whose normal is along `toward_camera` would cover the whole image.
    faces_camera = is_plane & (np.abs(poses[:, :, 2] @ toward_camera) > 0.999)
    is_ground = (shapes == "hfield") | (is_plane & (poses[:, 2, 2] > 0.999))
    is_obstacle = (np.array(topology.geom_body) == WORLD) & ~is_ground & ~faces_camera
    return Solids(topology.geom_shape, sizes, poses[None]).select(is_obstacle)


@dataclass(frozen=True)
class Terrain:
    """A height field, as a regular grid of world points (m)."""

    points: Float[np.ndarray, "row column 3"]

    @staticmethod
    def from_robot(robot: Robot) -> Terrain | None:
        """Return the height field of `robot`, or None if it has none."""
        if "hfield" not in robot.topology.geom_shape or min(robot.terrain.shape) < 2:
            return None
        geom = robot.topology.geom_shape.index("hfield")
        heights = robot.terrain.numpy(force=True)
        pose = robot.geom_pose[geom].numpy(force=True)
        size = robot.geom_size[geom].numpy(force=True)
        x, y = np.meshgrid(*(np.linspace(-1, 1, count) for count in heights.shape[::-1]))
        return Terrain((np.stack([x, y, heights], -1) * size) @ pose[:, :3].T + pose[:, 3])

    @property
    def cell_vectors(self) -> Float[np.ndarray, "2 2"]:
        """The xy offsets to the next row and to the next column."""
        return self.points[[1, 0], [0, 1], :2] - self.points[0, 0, :2]

    def _to_grid_coordinates(self, xy: Float[np.ndarray, "*point 2"]) -> Float[np.ndarray, "*point 2"]:
        """Convert world coordinates to fractional row and column indices."""
        return np.nan_to_num(xy - self.points[0, 0, :2]) @ np.linalg.pinv(self.cell_vectors)

    def get_height(self, xy: Float[np.ndarray, "*point 2"]) -> Float[np.ndarray, "*point"]:
        """Interpolate the height at world coordinates `xy`, clamped to the grid."""
        coordinates = np.moveaxis(self._to_grid_coordinates(xy), -1, 0)
        return map_coordinates(self.points[..., 2], coordinates, order=1, mode="nearest")

    def get_grid_lines(
        self, center: np.ndarray, radius: float, spacing: float
    ) -> list[Float[np.ndarray, "point 3"]]:
        """Return grid lines about `spacing` meters apart, within `radius` meters of `center`."""
        cell_sizes = np.linalg.norm(self.cell_vectors, axis=1)
        grid_center = self._to_grid_coordinates(center[:2])
        stride = np.ceil(spacing / cell_sizes).astype(int)
        # Start at a multiple of the stride, so that every frame shows the same lines.
        first = (np.maximum(grid_center - radius / cell_sizes, 0) // stride * stride).astype(int)
        last = np.maximum(grid_center + radius / cell_sizes + 2, 0).astype(int)
        patch = self.points[first[0] : last[0], first[1] : last[1]]
        return [*patch[:: stride[0]], *patch.swapaxes(0, 1)[:: stride[1]]]

    def sample_profile(
        self, center: np.ndarray, direction: np.ndarray, radius: float
    ) -> Float[np.ndarray, "point 3"]:
        """Sample the surface along the horizontal `direction`, within `radius` meters of `center`."""
        xy = center[:2] + np.linspace(-radius, radius, 200)[:, None] * direction[:2]
        return np.column_stack([xy, self.get_height(xy)])


@dataclass(frozen=True)
class Marker:
    """A named world point with a radius, in meters."""

    name: str
    point: Float[np.ndarray, " 3"]
    radius: float

    @property
    def is_goal(self) -> bool:
        """Whether the name contains "target" or "goal"."""
        return any(word in self.name.lower() for word in ("target", "goal"))

    def compute_bounding_points(self) -> Float[np.ndarray, "point 3"]:
        """Return the six points of the sphere that are extreme along the world axes."""
        return self.point + self.radius * np.concatenate([np.eye(3), -np.eye(3)])


def get_markers(params: Mapping[str, ArrayLike]) -> list[Marker]:
    """Return a marker for each 3-vector, or row of 3-vectors, in `params`. `NAME_radius` is its radius."""
    values = {
        name: np.asarray(value) for name, value in params.items() if not name.startswith(ROBOT_PARAM_PREFIX)
    }
    return [
        Marker(name, point, float(values.get(f"{name}_radius", np.zeros(1)).max()))
        for name, value in values.items()
        if value.shape[-1:] == (3,) and np.isfinite(value).all() and not _is_rotation_matrix(value)
        for point in value.astype(float).reshape(-1, 3)
    ]


def _is_rotation_matrix(value: np.ndarray) -> bool:
    return value.shape[-2:] == (3, 3) and np.allclose(value @ value.mT, np.eye(3), atol=1e-3)


def get_rails(robot: Robot) -> Float[np.ndarray, "rail end 3"]:
    """Return the end points of each limited slide joint attached to the world, such as a cart's."""
    topology = robot.topology
    travel = (robot.limits - robot.reference[:, None])[..., None] * robot.axis[:, None]
    ends = (robot.anchor[:, None] + travel).numpy(force=True)
    is_slide = np.array(topology.dof_kind) == "slide"
    is_on_world = np.array(topology.dof_parent) == WORLD
    # A body with several slides moves over an area, which one line would misrepresent.
    is_only_slide = np.bincount(topology.dof_body, is_slide)[list(topology.dof_body)] == 1
    return ends[is_slide & is_on_world & is_only_slide & np.isfinite(ends).all((1, 2))]
