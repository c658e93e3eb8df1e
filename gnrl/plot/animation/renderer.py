"""Rendering of the frames of a robot animation."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from gnrl.plot.animation.background import draw_text, render_background
from gnrl.plot.animation.camera import (
    FOOTER_HEIGHT,
    HEADER_HEIGHT,
    HEIGHT,
    VIEWPORT_CENTER,
    WIDTH,
    choose_view,
    fit_camera,
)
from gnrl.plot.animation.geometry import RobotGeometry, find_root_bodies, get_actuated_tree_mask
from gnrl.plot.animation.outlines import UNIT_CIRCLE
from gnrl.plot.animation.static_geometry import Marker, Terrain, get_markers, get_obstacles, get_rails
from gnrl.plot.style import ACCENT, ACCENT_LIGHT, FAINT, FOREGROUND, HIGHLIGHT, LIGHT, MUTED
from gnrl.robot import Robot, State
from gnrl.robot.robot import extract_robot_overrides

SUPERSAMPLING = 4
"""Upscaling factor at which polygons are drawn, for antialiasing."""
OUTLINE_PIXELS = 1.25
"""Line width of a polygon's outline."""
MIN_MARKER_RADIUS_PIXELS = 4
"""Radius of a marker that is smaller, or has no size."""
TERRAIN_GRID_PIXELS = 30
"""Approximate spacing of the terrain's wireframe."""
MAX_OBJECT_ARROWS = 3
"""Maximum number of passive objects that get an arrow when they are out of view."""


class PolygonStyle(NamedTuple):
    """Fill color, outline color and opacity."""

    fill: str
    outline: str
    opacity: float = 1.0


SINGLE_STYLE = PolygonStyle(ACCENT_LIGHT, ACCENT)
"""The robot in an animation of one motion."""
REFERENCE_STYLE = PolygonStyle(LIGHT, MUTED)
"""The first of two motions."""
OVERLAY_STYLE = PolygonStyle(ACCENT_LIGHT, ACCENT, 0.7)
"""The second of two motions."""
SHADOW_STYLE = PolygonStyle(FAINT, FAINT)
"""The robot's shadow in the oblique view."""
GOAL_STYLE = PolygonStyle(HIGHLIGHT, HIGHLIGHT, 0.7)
"""Markers of goals."""
MARKER_STYLE = PolygonStyle(LIGHT, MUTED, 0.6)
"""Other markers."""
OBSTACLE_STYLE = PolygonStyle(FAINT, MUTED, 0.8)
"""Static geoms."""


class Renderer:
    """Renders one motion, or two with the second overlaid on the first. The camera frames the first.

    The arguments are as in `animate`.

    Raises:
        ValueError: If the first motion has no finite state.
    """

    def __init__(self, robot: Robot, motions: Mapping[str, State], params: Mapping[str, ArrayLike]) -> None:
        overrides = {
            name: torch.tensor(np.asarray(value)).double()
            for name, value in extract_robot_overrides(params).items()
        }
        robot = robot.replace(**overrides)
        topology = robot.topology
        styles = [SINGLE_STYLE] if len(motions) == 1 else [REFERENCE_STYLE, OVERLAY_STYLE]
        self.styles = dict(zip(motions, styles, strict=True))
        self.geometries = {name: RobotGeometry.from_motion(robot, motion) for name, motion in motions.items()}
        self.markers = get_markers(params)
        self.terrain = Terrain.from_robot(robot)
        self.rails = get_rails(robot)

        reference = next(iter(self.geometries.values()))
        view, plane = choose_view(reference.solids.poses)
        is_actuated = get_actuated_tree_mask(robot)[list(reference.bodies)]
        roots = np.array(find_root_bodies(topology))[list(reference.bodies)]
        actuated_solids = reference.solids.select(is_actuated)
        self.robot_centers = np.nan_to_num(actuated_solids.poses[..., 3].mean(1))
        self.object_positions = {
            topology.bodies[root]: reference.solids.select(roots == root).poses[..., 3].mean(1)
            for root in np.unique(roots[~is_actuated])[:MAX_OBJECT_ARROWS]
        }
        """[time, 3] positions of passive objects, such as a ball, by name."""

        has_floor = bool(topology.floor_geoms) and self.terrain is None
        self.floor_height = robot.floor_height
        if not has_floor:
            # The grid is then only a depth cue, so keep it below the robot.
            self.floor_height = min(self.floor_height, actuated_solids.compute_bounding_points()[:, 2].min())

        self.toward_camera = np.cross(*plane)
        obstacles = get_obstacles(robot, self.toward_camera)
        point_groups = [
            reference.solids.select(~is_actuated).compute_bounding_points(),
            *(marker.compute_bounding_points() for marker in self.markers),
            obstacles.select(np.array(obstacles.shapes) != "plane").compute_bounding_points(),
        ]
        landmarks = [points for points in point_groups if len(points)]
        floor_height = self.floor_height if has_floor else None
        self.camera = fit_camera(actuated_solids, view, plane, floor_height, landmarks)

        self.outlines = {
            name: geometry.solids.compute_outlines(plane) for name, geometry in self.geometries.items()
        }
        back_to_front = (obstacles.poses[0, ..., 3] @ self.toward_camera).argsort()
        self.obstacle_outlines = obstacles.compute_outlines(plane)[0, back_to_front]
        self.shadows = None
        if view == "oblique":
            # A shadow distinguishes height from depth.
            self.shadows = self._project_onto_ground(reference.solids.compute_outlines(np.eye(3)[:2]))

    def render_frame(self, frame: int, time_label: str) -> Image.Image:
        """Return the image of time index `frame`, with `time_label` in its top right corner."""
        image = self._render_static_geometry(frame)
        legend_x = 16
        legend_y = HEADER_HEIGHT / 2
        for name, style in self.styles.items():
            geometry = self.geometries[name]
            self._draw_lines(image, frame, geometry.segments[frame], style.outline, 2)
            z_order = geometry.solids.poses[frame, :, :, 3] @ self.toward_camera + geometry.solids.thickness
            # Rounding keeps geoms at the same depth in the same order in every frame.
            back_to_front = z_order.round(4).argsort(kind="stable")
            polygons = self.camera.to_pixels(self.outlines[name][frame, back_to_front], frame)
            is_visible = draw_polygons(image, polygons, style)
            if len(self.styles) > 1:
                draw_polygons(image, UNIT_CIRCLE[None] * 5 + [legend_x + 5, legend_y], style)
                legend_x += 17
            label = name
            if not is_visible:
                label += " (out of view)" if np.isfinite(z_order).all() else " (diverged)"
            legend_x += draw_text(image, (legend_x, legend_y), label, FOREGROUND) + 16
        for marker in self.markers:
            self._draw_marker(image, frame, marker)
        for name, positions in self.object_positions.items():
            self._draw_offscreen_arrow(image, frame, Marker(name, positions[frame], 0.0), SINGLE_STYLE)
        draw_text(image, (WIDTH - 16, legend_y), time_label, MUTED, align=1)
        return image

    def _project_onto_ground(self, xy: np.ndarray) -> np.ndarray:
        """Return the ground points at world coordinates `xy`, in meters in the image plane."""
        heights = (
            np.full(xy.shape[:-1], self.floor_height) if self.terrain is None else self.terrain.get_height(xy)
        )
        return np.concatenate([xy, heights[..., None]], -1) @ self.camera.plane.T

    def _render_static_geometry(self, frame: int) -> Image.Image:
        camera = self.camera
        image = render_background(camera, frame, self.floor_height if self.terrain is None else None)
        if self.shadows is not None:
            draw_polygons(image, camera.to_pixels(self.shadows[frame], frame), SHADOW_STYLE)
        if self.terrain is not None:
            center = self.robot_centers[frame]
            radius = WIDTH / camera.scale
            if camera.view == "side":
                profile = self.terrain.sample_profile(center, camera.plane[0], radius)
                self._draw_lines(image, frame, [profile], MUTED, 2)
            else:
                lines = self.terrain.get_grid_lines(center, radius, TERRAIN_GRID_PIXELS / camera.scale)
                self._draw_lines(image, frame, lines, LIGHT, 1)
        self._draw_lines(image, frame, self.rails, LIGHT, 4)
        draw_polygons(image, camera.to_pixels(self.obstacle_outlines, frame), OBSTACLE_STYLE)
        return image

    def _draw_lines(
        self, image: Image.Image, frame: int, lines: Iterable[np.ndarray], color: str, width: int
    ) -> None:
        """Draw polylines, each `[point, 3]` in world coordinates."""
        draw = ImageDraw.Draw(image)
        for line in lines:
            pixels = self.camera.to_pixels(line @ self.camera.plane.T, frame)
            # The lines of a diverged motion are not finite, or so long that drawing would take minutes.
            if len(pixels) > 1 and (np.abs(pixels) < 1e5).all():
                draw.line(pixels.ravel().tolist(), color, width)

    def _draw_marker(self, image: Image.Image, frame: int, marker: Marker) -> None:
        style = GOAL_STYLE if marker.is_goal else MARKER_STYLE
        if self._draw_offscreen_arrow(image, frame, marker, style):
            return
        center = self.camera.to_pixels(self.camera.plane @ marker.point, frame)
        radius = max(marker.radius * self.camera.scale, MIN_MARKER_RADIUS_PIXELS)
        if self.camera.view == "oblique":
            # A vertical line to the ground shows the marker's depth.
            ground_point = self._project_onto_ground(marker.point[None, :2])[0]
            ground_pixel = self.camera.to_pixels(ground_point, frame).clip(-WIDTH, 2 * WIDTH)
            ImageDraw.Draw(image).line([*center, *ground_pixel], LIGHT)
        draw_polygons(image, UNIT_CIRCLE[None] * radius + center, style)
        if not marker.is_goal:
            draw_text(image, (center[0] + radius + 4, center[1]), marker.name, MUTED)

    def _draw_offscreen_arrow(
        self, image: Image.Image, frame: int, marker: Marker, style: PolygonStyle
    ) -> bool:
        """If `marker` is outside the image, draw an arrowhead toward it at the border and return True."""
        offset = self.camera.to_pixels(self.camera.plane @ marker.point, frame) - VIEWPORT_CENTER
        if not (np.abs(offset) > np.array([WIDTH, HEIGHT]) / 2 + marker.radius * self.camera.scale).any():
            return False
        half_extent = np.array([WIDTH - 24, HEIGHT - HEADER_HEIGHT - FOOTER_HEIGHT - 16]) / 2
        tip = VIEWPORT_CENTER + offset / (np.abs(offset) / half_extent).max()
        direction = offset / np.linalg.norm(offset)
        normal = np.array([-direction[1], direction[0]])
        base = tip - 13 * direction
        draw_polygons(image, np.array([[tip, base + 6 * normal, base - 6 * normal]]), style)
        label = f"{marker.name} {np.linalg.norm(marker.point - self.robot_centers[frame]):.1f} m"
        draw_text(image, tuple(tip - 28 * direction), label, MUTED, align=(1 + direction[0]) / 2)
        return True


def draw_polygons(image: Image.Image, polygons: np.ndarray, style: PolygonStyle) -> bool:
    """Draw antialiased `polygons` `[polygon, vertex, 2]` in pixels, and return whether any is visible."""
    # NaN fails both comparisons.
    polygons = polygons[((polygons.max(1) > 0) & (polygons.min(1) < image.size)).all(1)]
    if not len(polygons):
        return False
    # Supersampling dominates the rendering time, so restrict it to the bounding box.
    left, top = np.maximum(polygons.min((0, 1)) - 2, 0).astype(int).tolist()
    right, bottom = np.minimum(polygons.max((0, 1)) + 3, image.size).astype(int).tolist()
    background = image.crop((left, top, right, bottom))
    size = (background.width * SUPERSAMPLING, background.height * SUPERSAMPLING)
    supersampled = background.resize(size, Image.Resampling.NEAREST)
    draw = ImageDraw.Draw(supersampled)
    closed = np.concatenate([polygons, polygons[:, :1]], 1)
    for vertices in ((closed - [left, top]) * SUPERSAMPLING).reshape(len(closed), -1).tolist():
        draw.polygon(vertices, style.fill)
        draw.line(vertices, style.outline, round(OUTLINE_PIXELS * SUPERSAMPLING))
    image.paste(Image.blend(background, supersampled.reduce(SUPERSAMPLING), style.opacity), (left, top))
    return True
