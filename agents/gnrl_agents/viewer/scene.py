"""The 3D scene: the robot, its translucent prediction, predicted paths, targets and force arrows."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import mujoco
import numpy as np
import trimesh
import viser
from scipy.spatial.transform import Rotation

from gnrl_agents.viewer.geometry import Geometry
from gnrl_envs.base import Array

PREDICTION_COLOR = (30, 130, 255)
"""The RGB color of predicted poses and paths."""
TARGET_COLOR = (40, 180, 80)
"""The RGB color of target markers."""
FORCE_COLOR = (230, 40, 40)
"""The RGB color of force arrows."""
TENDON_COLOR = (90, 90, 90)
"""The RGB color of tendons."""
POINT_PARAM_NAMES = ("target", "targets", "goal", "target_centres")
"""The task parameters that are drawn as markers, if their last axis has 3 elements."""
CAMERA_OFFSET = np.array([0.4, -1.5, 0.5])
"""The initial position of the camera relative to the robot, in units of the robot's size."""
CAMERA_FIELD_OF_VIEW = 0.8
"""The vertical field of view, in rad."""


class Scene:
    """Draws a `Geometry`. Nodes are named by index, so that no name from a user's file is parsed as a path.

    Args:
        server: The viser server.
        geometry: The parts to draw.
        qpos: [nq] the pose at which the camera is aimed.
        on_mesh_added: Called with the part index and the handle of each mesh of the robot.

    Attributes:
        size: The diagonal of the robot's bounding box, in m.
        offset: [3] the translation from world to displayed coordinates.
        poses: [part, 3, 4] the world poses that were drawn last.
    """

    def __init__(
        self,
        server: viser.ViserServer,
        geometry: Geometry,
        qpos: Array,
        on_mesh_added: Callable[[int, viser.GlbHandle], None] | None = None,
    ) -> None:
        self._api = server.scene
        self._geometry = geometry
        self._on_mesh_added = on_mesh_added
        self._root = self._add_frame("/world")
        self._prediction = self._add_frame("/world/prediction")
        self._prediction.visible = False
        parts = range(geometry.part_count)
        self._frames = {part: self._add_frame(f"/world/robot/{part}") for part in parts}
        self._predicted_frames = {
            part: self._add_frame(f"/world/prediction/{part}") for part in geometry.moving_parts
        }
        self._mesh_keys: dict[int, Hashable] = {}
        self._tips = np.zeros((geometry.part_count, 3))
        self._corners = np.zeros((geometry.part_count, 8, 3))
        self._markers: list[viser.IcosphereHandle] = []
        self._paths = self._add_lines("/world/prediction/paths", PREDICTION_COLOR)
        self._tendons = self._add_lines("/world/tendons", TENDON_COLOR)
        self.update_meshes()
        self.offset = np.zeros(3)
        self.poses = geometry.compute_poses(qpos[None])[0]
        corners = _transform_points(self.poses[:, None], self._corners)[geometry.moving_parts].reshape(-1, 3)
        self.size = float(np.linalg.norm(np.ptp(corners, axis=0))) or 1.0
        self._aim_camera(server.initial_camera)
        self._add_floor(min(corners[:, 2].min(), 0.0))
        self._arrows = self._api.add_arrows(
            "/world/forces",
            np.zeros((0, 2, 3)),
            FORCE_COLOR,
            shaft_radius=0.012 * self.size,
            head_radius=0.035 * self.size,
            head_length=0.07 * self.size,
        )

    def update_meshes(self) -> None:
        """Send the meshes of the parts that are new or have changed."""
        for part in self._frames:
            key = self._geometry.get_mesh_key(part)
            if self._mesh_keys.get(part) != key:
                self._mesh_keys[part] = key
                self._add_meshes(part, self._geometry.build_meshes(part))

    def draw_robot(self, qpos: Array, is_following: bool) -> None:
        """Draw the robot at `qpos` [nq]. If `is_following`, the scene moves to keep its base centered."""
        self.poses = self._geometry.compute_poses(qpos[None])[0]
        base_position = self.poses[self._geometry.moving_parts[0], :, 3]
        if is_following:
            self.offset = base_position * [-1, -1, 0]
            self._root.position = self.offset
        _set_poses(self._frames, self.poses)
        _set_segments(self._tendons, self._geometry.compute_tendon_segments(qpos))

    def draw_prediction(self, qpos: Array | None, pose_index: int = -1) -> None:
        """Draw the paths along `qpos` [time, nq], and a translucent robot at the step `pose_index`.

        Nothing is drawn if `qpos` is None or has diverged at that step. Paths end where it diverges.
        """
        is_valid = None if qpos is None else (np.abs(qpos) < mujoco.mjMAXVAL).all(1).cumprod().astype(bool)
        if qpos is None or is_valid is None or not is_valid[pose_index]:
            self._prediction.visible = False
            return
        poses = self._geometry.compute_poses(qpos[is_valid])
        _set_poses(self._predicted_frames, poses[pose_index])
        points = _transform_points(poses, self._tips)[:, self._geometry.traced_parts]
        _set_segments(self._paths, np.stack([points[:-1], points[1:]], 2).reshape(-1, 2, 3))
        self._prediction.visible = True

    def draw_targets(self, params: Mapping[str, Array]) -> None:
        """Draw a sphere at each point of the `POINT_PARAM_NAMES` in `params`."""
        arrays = [params[name] for name in POINT_PARAM_NAMES if name in params]
        points = [point for array in arrays if array.shape[-1:] == (3,) for point in array.reshape(-1, 3)]
        radius = np.ravel(params.get("target_radius", 0.025 * self.size))[0]
        for index in range(len(self._markers), len(points)):
            self._markers.append(
                self._api.add_icosphere(f"/world/targets/{index}", color=TARGET_COLOR, opacity=0.7)
            )
        for index, marker in enumerate(self._markers):
            marker.visible = index < len(points)
            if marker.visible:
                marker.position = points[index]
                marker.scale = max(float(radius), 0.005 * self.size)

    def draw_arrows(self, segments: Sequence[tuple[Array, Array]]) -> None:
        """Draw an arrow for each pair of [3] world start and end points."""
        _set_segments(self._arrows, np.reshape(segments, (-1, 2, 3)))

    def _aim_camera(self, camera: viser.InitialCameraConfig) -> None:
        base_position = self.poses[self._geometry.moving_parts[0], :, 3]
        is_mobile = self._geometry.is_mobile
        center = base_position * [0, 0, 1] if is_mobile else base_position
        # A fixed robot may reach its full size to either side of its base.
        distance = self.size * (1.25 if is_mobile else 2) + self._geometry.base_travel
        camera.fov = CAMERA_FIELD_OF_VIEW
        camera.look_at = center
        camera.position = center + distance * CAMERA_OFFSET

    def _add_frame(self, name: str) -> viser.FrameHandle:
        return self._api.add_frame(name, show_axes=False)

    def _add_lines(self, name: str, color: tuple[int, int, int]) -> viser.LineSegmentsHandle:
        points = np.zeros((1, 2, 3))
        return self._api.add_line_segments(name, points, color, thickness=2.5, thickness_units="screen")

    def _add_floor(self, default_height: float) -> None:
        height = self._geometry.floor_height
        cell_size = 10.0 ** np.floor(np.log10(self.size / 1.5))
        self._api.add_grid(
            "/world/floor",
            infinite_grid=True,
            cell_size=cell_size,
            section_size=5 * cell_size,
            fade_distance=15 * self.size,
            position=(0, 0, default_height if height is None else height),
        )

    def _add_meshes(self, part: int, meshes: list[trimesh.Trimesh]) -> None:
        for index, mesh in enumerate(meshes):
            handle = self._api.add_mesh_trimesh(f"/world/robot/{part}/{index}", mesh)
            if part not in self._predicted_frames:
                continue
            if self._on_mesh_added is not None:
                self._on_mesh_added(part, handle)
            self._api.add_mesh_simple(
                f"/world/prediction/{part}/{index}",
                mesh.vertices,
                mesh.faces,
                color=PREDICTION_COLOR,
                opacity=0.3,
                cast_shadow=False,
                receive_shadow=False,
            )
        if meshes:
            vertices = np.concatenate([mesh.vertices for mesh in meshes])
            self._tips[part] = vertices[np.linalg.norm(vertices, axis=1).argmax()]
            self._corners[part] = trimesh.bounds.corners([vertices.min(0), vertices.max(0)])


def _transform_points(poses: Array, points: Array) -> Array:
    """Return the local `points` [..., 3] in the world frame, for `poses` [..., 3, 4]."""
    return np.matvec(poses[..., :3], points) + poses[..., 3]


def _set_poses(frames: Mapping[int, viser.FrameHandle], poses: Array) -> None:
    quaternions = Rotation.from_matrix(poses[..., :3]).as_quat(scalar_first=True)
    for part, frame in frames.items():
        frame.wxyz = quaternions[part]
        frame.position = poses[part, :, 3]


def _set_segments(handle: viser.LineSegmentsHandle | viser.ArrowsHandle, segments: Array) -> None:
    handle.visible = len(segments) > 0
    if len(segments):
        handle.points = segments.astype(np.float32)
