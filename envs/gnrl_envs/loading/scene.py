"""Changes to a robot's scene: a floating or fixed base, a floor and contact exclusions."""

from collections import Counter

import mujoco
import numpy as np

from gnrl_envs.description.source import FREE
from gnrl_envs.loading.loader import RobotFile
from gnrl_envs.loading.model_queries import sample_random_poses

# The radius of the spheres that are added to a robot with no collision geoms, as a fraction of its size.
FOOT_RADIUS = 0.02
# The number of random poses in which links are tested for overlap.
POSE_COUNT = 20
# The `contype` and `conaffinity` that match every geom.
ALL_COLLISION_BITS = 2**31 - 1


def add_floating_base(file: RobotFile) -> None:
    """Add a free joint to the base of `file` and to its keyframes, unless it has one.

    Raises:
        ValueError: If there is not exactly one base that is welded to the world.
    """
    roots = [body for body in file.spec.worldbody.bodies if body.find_all("joint")]
    if any(int(joint.type) == FREE for body in roots for joint in body.joints):
        return
    if len(roots) != 1 or roots[0].joints:
        raise ValueError(
            f"{file.path} needs one base that is welded to the world for that base to float, but its "
            f"jointed bodies hang from {', '.join(repr(body.name) for body in roots) or 'nothing'}. "
            "Leave out the floating base, or put a free joint into the file."
        )
    (base,) = roots
    model = file.compile()
    # A compiled spec would try to carry its keyframes over to the new joint by itself.
    keys = model.key_qpos.copy(), model.key_qvel.copy()
    body = model.body(base.id)
    first_joint = np.flatnonzero(model.body_rootid[model.jnt_bodyid] == base.id)[0]
    base.add_freejoint(name="floating_base")
    for key, qpos, qvel in zip(file.spec.keys, *keys, strict=True):
        key.qpos = np.insert(qpos, model.jnt_qposadr[first_joint], [*body.pos, *body.quat])
        key.qvel = np.insert(qvel, model.jnt_dofadr[first_joint], np.zeros(6))
    file.notes.append(f"Added a free joint to {base.name!r}.")


def remove_floating_base(file: RobotFile) -> None:
    """Remove the free joint of the base of `file` and its keyframe entries, if it has one.

    Raises:
        ValueError: If several bodies have a free joint, and not exactly one of them carries other joints.
    """
    free_joints = [joint for joint in file.spec.joints if int(joint.type) == FREE]
    if not free_joints:
        return
    base_joints = [joint for joint in free_joints if len(joint.parent.find_all("joint")) > 1] or free_joints
    if len(base_joints) > 1:
        names = ", ".join(repr(joint.parent.name) for joint in base_joints)
        raise ValueError(
            f"{file.path} has several floating bases: {names}. Remove the free joint in the file."
        )
    (joint,) = base_joints
    base_name = joint.parent.name
    model = file.compile()
    key_qpos = np.delete(model.key_qpos, model.jnt_qposadr[joint.id] + np.arange(7), 1)
    key_qvel = np.delete(model.key_qvel, model.jnt_dofadr[joint.id] + np.arange(6), 1)
    file.spec.delete(joint)
    for key, qpos, qvel in zip(file.spec.keys, key_qpos, key_qvel, strict=True):
        key.qpos = qpos
        key.qvel = qvel
    file.notes.append(f"Removed the free joint of {base_name!r}.")


def add_floor(file: RobotFile) -> None:
    """Give `file` a plane that collides, unless it has one, and spheres if no link can collide."""
    planes = get_planes(file)
    paired_geom_names = {name for pair in file.spec.pairs for name in (pair.geomname1, pair.geomname2)}
    if any(plane.contype or plane.conaffinity or plane.name in paired_geom_names for plane in planes):
        return
    model = file.compile()
    is_collidable = (model.geom_contype | model.geom_conaffinity) != 0
    if not (is_collidable & (model.body_weldid[model.geom_bodyid] != 0)).any():
        radius = float(f"{FOOT_RADIUS * model.stat.extent:.2g}")
        for body in file.spec.bodies[1:]:
            body.add_geom(size=[radius, 0, 0], contype=1, conaffinity=0, mass=0, group=0)
        file.notes.append(f"Added a sphere of radius {radius:g} m to each link, since none could collide.")
    if not planes:
        name = "floor" if file.spec.geom("floor") is None else ""
        planes = [file.spec.worldbody.add_geom(name=name, type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])]
        file.notes.append("Added a floor at height 0.")
    else:
        file.notes.append("Made the floor solid. In the file, nothing can touch it.")
    planes[0].contype = ALL_COLLISION_BITS
    planes[0].conaffinity = ALL_COLLISION_BITS
    planes[0].condim = 3


def stands_on_floor(file: RobotFile) -> bool:
    """Return whether `file` has a plane and a free joint, in which case the plane must collide."""
    return bool(get_planes(file)) and any(int(joint.type) == FREE for joint in file.spec.joints)


def get_planes(file: RobotFile) -> list[mujoco.MjsGeom]:
    """Return the plane geoms of `file`."""
    return [geom for geom in file.spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE]


def exclude_overlaps(file: RobotFile) -> None:
    """Exclude contacts between links that overlap by design, which URDF cannot declare.

    These are a fixed base and its child links, and links that overlap in nearly every pose.
    """
    model = file.compile()
    data = mujoco.MjData(model)
    overlaps = Counter[tuple[int, int]]()
    for pose in sample_random_poses(model, POSE_COUNT):
        data.qpos = pose
        mujoco.mj_fwdPosition(model, data)
        overlaps.update({(min(pair), max(pair)) for pair in model.geom_bodyid[data.contact.geom].tolist()})
    excluded = []
    for (first, second), count in sorted(overlaps.items()):
        on_base = not model.body_weldid[[first, model.body_parentid[model.body_weldid[second]]]].any()
        if on_base or count >= 0.9 * POSE_COUNT:
            names = model.body(first).name, model.body(second).name
            file.spec.add_exclude(bodyname1=names[0], bodyname2=names[1])
            excluded.append(" and ".join(names))
    if excluded:
        file.notes.append(f"Turned off contact between links that overlap by design: {'; '.join(excluded)}.")
