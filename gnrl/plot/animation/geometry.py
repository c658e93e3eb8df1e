"""Drawable geometry of a moving robot: its geoms, bones (capsules) for bodies without geoms, and tendons."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from gnrl.plot.animation.outlines import Solids
from gnrl.robot import WORLD, Frames, Robot, State, Topology

BONE_RELATIVE_RADIUS = 0.025
"""A bone's radius, as a fraction of the diagonal of the skeleton's bounding box."""


@dataclass(frozen=True)
class RobotGeometry:
    """The solids and line segments of a robot over time, in world coordinates."""

    solids: Solids
    bodies: tuple[int, ...]
    """The body index of each solid."""
    segments: Float[np.ndarray, "time segment end 3"]
    """Tendons, and lines between consecutive joints."""

    @staticmethod
    def from_motion(robot: Robot, motion: State) -> RobotGeometry:
        """Run forward kinematics on `motion`, which has a leading time axis."""
        topology = robot.topology
        geoms = _select_visible_geoms(topology)
        frames = Frames(robot, motion.map(lambda values: torch.as_tensor(values).detach().cpu().double()))
        geom_bodies = [topology.geom_body[geom] for geom in geoms]
        bone_bodies, bone_poses, bone_sizes = _build_bones(robot, set(geom_bodies))
        poses = np.concatenate([robot.geom_pose.numpy(force=True)[geoms], bone_poses])
        solids = Solids(
            (*(topology.geom_shape[geom] for geom in geoms), *("capsule" for _ in bone_bodies)),
            np.concatenate([robot.geom_size.numpy(force=True)[geoms], bone_sizes]),
            _transform_poses(frames, [*geom_bodies, *bone_bodies], poses),
        )
        return RobotGeometry(solids, (*geom_bodies, *bone_bodies), _compute_segments(frames))


def _select_visible_geoms(topology: Topology) -> list[int]:
    """Return the moving geoms. Visual-only meshes, drawn coarsely, are skipped on bodies with other geoms."""
    colliding = {geom for pair in topology.geom_pairs for geom in pair}
    is_visual_mesh = [
        shape == "mesh" and geom not in colliding for geom, shape in enumerate(topology.geom_shape)
    ]
    bodies_with_other_geoms = {
        body for body, skip in zip(topology.geom_body, is_visual_mesh, strict=True) if not skip
    }
    return [
        geom
        for geom, body in enumerate(topology.geom_body)
        if body != WORLD and not (is_visual_mesh[geom] and body in bodies_with_other_geoms)
    ]


def _build_bones(robot: Robot, bodies_with_geoms: set[int]) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Return bodies, poses and sizes of capsules that join each geomless body's joint to its children's."""
    topology = robot.topology
    joints = _get_joint_anchors(robot)
    bodies = range(len(topology.bodies))
    # A body with no children is drawn as a uniform rod, whose center of mass is its middle.
    tips = 2 * robot.body_pose[..., 3].numpy(force=True) - joints
    links = [(parent, joints[child]) for child, parent in enumerate(topology.body_parent) if parent != WORLD]
    links += [(body, tips[body]) for body in bodies if body not in topology.body_parent]
    link_bodies = np.array([body for body, _ in links])
    starts = joints[link_bodies]
    ends = np.array([end for _, end in links])
    radius = BONE_RELATIVE_RADIUS * (np.linalg.norm(np.ptp(np.concatenate([starts, ends]), axis=0)) or 1.0)
    x, y, z = (ends - starts).T
    rotations = Rotation.from_euler("yz", np.column_stack([np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)]))
    poses = np.concatenate([rotations.as_matrix(), (starts + ends)[..., None] / 2], -1)
    sizes = np.linalg.norm(ends - starts, axis=1, keepdims=True) * [0, 0.5, 0] + [radius, 0, 0]
    has_no_geom = ~np.isin(link_bodies, list(bodies_with_geoms))
    return link_bodies[has_no_geom].tolist(), poses[has_no_geom], sizes[has_no_geom]


def _compute_segments(frames: Frames) -> Float[np.ndarray, "time segment end 3"]:
    """Return the tendons, and a line from each joint to the next, which bridges gaps between geoms."""
    robot = frames.robot
    topology = robot.topology
    tendons = np.flatnonzero([topology.coupling_kind[index] == "tendon" for index in topology.span_coupling])
    tendon_bodies = [body for span in tendons for body in topology.span_bodies[span]]
    joint_bodies = [body for link in enumerate(topology.body_parent) if WORLD not in link for body in link]
    tendon_points = robot.span_points.numpy(force=True)[tendons].reshape(-1, 3)
    points = np.concatenate([tendon_points, _get_joint_anchors(robot)[joint_bodies]])
    ends = _transform_poses(frames, tendon_bodies + joint_bodies, points[..., None] * [0, 0, 0, 1])[..., 3]
    return ends.reshape(len(ends), len(points) // 2, 2, 3)


def _get_joint_anchors(robot: Robot) -> Float[np.ndarray, "body 3"]:
    last_dofs = [robot.topology.last_dof[body] for body in range(len(robot.topology.bodies))]
    return robot.anchor.numpy(force=True)[last_dofs]


def _transform_poses(
    frames: Frames, bodies: list[int], poses: np.ndarray
) -> Float[np.ndarray, "time entity 3 4"]:
    """Move `poses` with `bodies`. A frame in which any value has diverged is NaN throughout."""
    result = frames.compute_attached_poses(bodies, torch.from_numpy(poses).double()[None]).numpy(force=True)
    return np.where((np.abs(result) < 1e6).all((1, 2, 3), keepdims=True), result, np.nan)


def find_root_bodies(topology: Topology) -> list[int]:
    """Return the root of each body's kinematic tree."""
    roots: list[int] = []
    for body, parent in enumerate(topology.body_parent):
        roots.append(body if parent == WORLD else roots[parent])
    return roots


def get_thruster_bodies(robot: Robot) -> set[int]:
    """Return the bodies to which an actuator applies a wrench directly."""
    return set((robot.body_gear.nonzero()[:, -1] // 6).tolist())


def get_actuated_tree_mask(robot: Robot) -> Bool[np.ndarray, " body"]:
    """Return whether each body's tree has an actuator. All True for a robot with no actuator."""
    roots = np.array(find_root_bodies(robot.topology))
    actuated_bodies = get_thruster_bodies(robot) | {
        robot.topology.dof_body[dof] for dof in robot.gear.nonzero()[:, -1]
    }
    return np.isin(roots, roots[list(actuated_bodies)] if actuated_bodies else roots)
