"""A robot as rigid parts with triangle meshes, from a MuJoCo model or from a description."""

import math
from collections.abc import Hashable
from typing import Protocol

import mujoco
import numpy as np
import torch
import trimesh
from mjviser.conversions import group_geoms_by_visual_compat, merge_geoms

from gnrl import Robot, State
from gnrl.plot.animation.geometry import BONE_RELATIVE_RADIUS, RobotGeometry
from gnrl_envs.base import Array, RobotEnv

VISIBLE_GROUP_COUNT = 3
"""MuJoCo shows the geom groups below this number by default."""
ROBOT_COLOR = (200, 150, 90, 255)
"""The RGBA color of a part that has none of its own."""


class Geometry(Protocol):
    """The rigid parts of a robot and its scene.

    Attributes:
        part_count: The number of parts.
        moving_parts: The indices of the parts that joints move. The first one is the base.
        traced_parts: The indices of the parts whose predicted paths are drawn.
        is_mobile: Whether the base can translate without limit.
        base_travel: The largest displacement in m that a limited slide joint allows the base.
        floor_height: The height of the ground plane in m, or None if there is none.
    """

    part_count: int
    moving_parts: list[int]
    traced_parts: list[int]
    is_mobile: bool
    base_travel: float
    floor_height: float | None

    def get_mesh_key(self, part: int) -> Hashable:
        """Return a value that changes when the meshes of `part` do."""

    def build_meshes(self, part: int) -> list[trimesh.Trimesh]:
        """Return the meshes of `part`, in its own frame."""

    def compute_poses(self, qpos: Array) -> Array:
        """Return the [time, part, 3, 4] world rotations and positions for `qpos` [time, nq]."""

    def compute_tendon_segments(self, qpos: Array) -> Array:
        """Return the [segment, 2, 3] world end points of the lines to draw at `qpos` [nq]."""


class MujocoGeometry:
    """The `Geometry` of the current MuJoCo model of `env`. Each body is a part."""

    def __init__(self, env: RobotEnv) -> None:
        self._env = env
        model = env.model
        # Kinematics on the env's own data would change Gymnasium's rewards.
        self._data = mujoco.MjData(model)
        self.part_count = model.nbody
        self.moving_parts = [
            body for body in range(model.nbody) if model.body_dofnum[model.body_weldid[body]]
        ]
        self._geoms = [self._select_geoms(body) for body in range(model.nbody)]
        self._is_skeleton = not any(self._geoms[body] for body in self.moving_parts)
        drawn_bodies = [body for body in self.moving_parts if self._geoms[body] or self._is_skeleton]
        self.traced_parts = [body for body in drawn_bodies if body not in model.body_parentid[drawn_bodies]]
        is_translation = np.isin(
            model.jnt_type, [int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)]
        )
        is_on_base = model.jnt_bodyid == self.moving_parts[0]
        self.is_mobile = bool((is_translation & is_on_base & ~model.jnt_limited.astype(bool)).any())
        self.base_travel = float(np.abs(model.jnt_range[is_translation & is_on_base]).max(initial=0))
        mujoco.mj_kinematics(model, self._data)
        is_floor = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)) & (
            self._data.geom_xmat[:, 8] > 0.999
        )
        self.floor_height = float(self._data.geom_xpos[is_floor, 2].max()) if is_floor.any() else None

    def get_mesh_key(self, part: int) -> Hashable:
        """See `Geometry`. Resets may move or resize geoms, and replace a terrain."""
        model = self._env.model
        geoms = self._geoms[part]
        arrays = [model.geom_pos[geoms], model.geom_quat[geoms], model.geom_size[geoms]]
        if (model.geom_type[geoms] == int(mujoco.mjtGeom.mjGEOM_HFIELD)).any():
            arrays.append(model.hfield_data)
        return tuple(array.tobytes() for array in arrays)

    def build_meshes(self, part: int) -> list[trimesh.Trimesh]:
        """See `Geometry`. A robot without geoms gets a capsule from each body to each of its children."""
        model = self._env.model
        if self._is_skeleton and part in self.moving_parts:
            ends = model.body_pos[model.body_parentid == part]
            radius = BONE_RELATIVE_RADIUS * model.stat.extent
            return [_build_bone(end, radius) for end in (ends if len(ends) else [2 * model.body_ipos[part]])]
        return [merge_geoms(model, geoms) for geoms in group_geoms_by_visual_compat(model, self._geoms[part])]

    def compute_poses(self, qpos: Array) -> Array:
        """See `Geometry`."""
        poses = np.empty((len(qpos), self.part_count, 3, 4))
        for step_poses, step_qpos in zip(poses, qpos, strict=True):
            self._run_kinematics(step_qpos)
            step_poses[..., :3] = self._data.xmat.reshape(-1, 3, 3)
            step_poses[..., 3] = self._data.xpos
        return poses

    def compute_tendon_segments(self, qpos: Array) -> Array:
        """See `Geometry`."""
        model = self._env.model
        data = self._data
        self._run_kinematics(qpos)
        mujoco.mj_comPos(model, data)
        mujoco.mj_tendon(model, data)
        points = data.wrap_xpos.reshape(-1, 3)
        # MuJoCo marks the start of a pulley's branch with the object index -2.
        is_pulley = data.wrap_obj.ravel() == -2
        segments = [
            points[index : index + 2]
            for start, count, group in zip(
                data.ten_wrapadr, data.ten_wrapnum, model.tendon_group, strict=True
            )
            for index in range(start, start + count - 1)
            if group < VISIBLE_GROUP_COUNT and not is_pulley[index : index + 2].any()
        ]
        return np.reshape(segments, (-1, 2, 3))

    def _run_kinematics(self, qpos: Array) -> None:
        self._data.qpos = qpos
        self._data.mocap_pos = self._env.data.mocap_pos
        self._data.mocap_quat = self._env.data.mocap_quat
        mujoco.mj_kinematics(self._env.model, self._data)

    def _select_geoms(self, body: int) -> list[int]:
        """Return the visible geoms of `body`, except planes and a goal that the scene draws as a marker."""
        model = self._env.model
        has_marker = "target" in self._env.task.params
        geoms = []
        for index in np.flatnonzero(model.geom_bodyid == body).tolist():
            geom = model.geom(index)
            material = geom.matid[0]
            alpha = (geom.rgba if material < 0 else model.mat_rgba[material])[3]
            is_plane = geom.type[0] == int(mujoco.mjtGeom.mjGEOM_PLANE)
            if alpha > 0 and not is_plane and not (has_marker and geom.name == "target"):
                geoms.append(index)
        visible_geoms = [index for index in geoms if model.geom_group[index] < VISIBLE_GROUP_COUNT]
        return visible_geoms or (geoms if body in self.moving_parts else [])


class DescribedGeometry:
    """The `Geometry` of a description. Each moving geom is a part, and a mesh is drawn as an ellipsoid."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        topology = robot.topology
        # Shapes and sizes do not depend on the pose, but quaternions must not be zero.
        geometry = self._compute_geometry(np.ones((1, topology.nq)))
        self._solids = geometry.solids
        self.part_count = len(geometry.bodies)
        self.moving_parts = list(range(self.part_count))
        last_parts = {body: part for part, body in enumerate(geometry.bodies)}
        self.traced_parts = [part for body, part in last_parts.items() if body not in topology.body_parent]
        travel = float(robot.limits[0].abs().max()) if topology.joint_kind[0] == "slide" else 0.0
        self.is_mobile = math.isinf(travel)
        self.base_travel = 0.0 if self.is_mobile else travel
        heights = robot.geom_pose[[shape == "plane" for shape in topology.geom_shape], 2, 3].tolist()
        self.floor_height: float | None = heights[0] if heights else None

    def get_mesh_key(self, part: int) -> Hashable:
        """See `Geometry`. A description is immutable."""
        return part

    def build_meshes(self, part: int) -> list[trimesh.Trimesh]:
        """See `Geometry`."""
        size = self._solids.sizes[part]
        match self._solids.shapes[part]:
            case "box":
                mesh = trimesh.creation.box(2 * size)
            case "capsule":
                mesh = trimesh.creation.capsule(2 * size[1], size[0])
            case "cylinder":
                mesh = trimesh.creation.cylinder(size[0], 2 * size[1])
            case "sphere":
                mesh = trimesh.creation.icosphere(2, size[0])
            case _:
                mesh = trimesh.creation.icosphere(2).apply_scale(size)
        return [_apply_robot_color(mesh)]

    def compute_poses(self, qpos: Array) -> Array:
        """See `Geometry`."""
        return self._compute_geometry(qpos).solids.poses

    def compute_tendon_segments(self, qpos: Array) -> Array:
        """See `Geometry`. Lines also join consecutive joints."""
        return self._compute_geometry(qpos[None]).segments[0]

    def _compute_geometry(self, qpos: Array) -> RobotGeometry:
        state = State(torch.from_numpy(qpos), torch.zeros(len(qpos), self._robot.topology.nv))
        return RobotGeometry.from_motion(self._robot, state)


def _build_bone(end: Array, radius: float) -> trimesh.Trimesh:
    """Return a capsule from the origin to `end` [3]."""
    sphere = trimesh.creation.icosphere(2, radius).vertices
    return _apply_robot_color(trimesh.convex.convex_hull(np.concatenate([sphere, sphere + end])))


def _apply_robot_color(mesh: trimesh.Trimesh) -> trimesh.Trimesh:
    mesh.visual = trimesh.visual.ColorVisuals(mesh, vertex_colors=np.array(ROBOT_COLOR, np.uint8))
    return mesh
