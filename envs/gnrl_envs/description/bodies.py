"""The kinematic tree: bodies, with welded ones merged into their parents, and joints."""

import numpy as np

from gnrl.robot.topology import FREE_JOINT_KINDS, JointKind
from gnrl_envs.description.source import (
    BALL,
    FREE,
    HINGE,
    SLIDE,
    RobotFields,
    SourceModel,
    make_limit_ranges,
    subtract_margins,
)

# The joints of a `Robot` that represent each MuJoCo joint type.
JOINT_KINDS: dict[int, tuple[JointKind, ...]] = {
    FREE: FREE_JOINT_KINDS,
    BALL: ("ball",),
    SLIDE: ("slide",),
    HINGE: ("hinge",),
}


def read_bodies(source: SourceModel) -> RobotFields:
    """Read the body fields of a `Robot`, and gravity."""
    model = source.model
    merged = [
        merge_welded_bodies(source, np.flatnonzero(source.body_owner == body))
        for body in range(len(source.jointed_bodies))
    ]
    names = ("mass", "inertia", "body_pose", "lift", "gravcomp_offset")
    return RobotFields(
        {
            "bodies": tuple(source.get_name("body", int(body)) for body in source.jointed_bodies),
            "body_parent": tuple(source.body_owner[model.body_parentid[source.jointed_bodies]].tolist()),
        },
        {name: np.array(values) for name, values in zip(names, zip(*merged, strict=True), strict=True)}
        | {"gravity": model.opt.gravity * source.is_enabled("GRAVITY")},
    )


def merge_welded_bodies(
    source: SourceModel, bodies: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, float, np.ndarray]:
    """Return the mass, principal moments, principal frame, lift and gravcomp offset of welded bodies."""
    model = source.model
    data = source.data
    mass = model.body_mass[bodies]
    axes = data.ximat[bodies].reshape(-1, 3, 3)
    center = mass @ data.xipos[bodies] / mass.sum()
    offsets = data.xipos[bodies] - center
    tensor = np.einsum("pik,pk,pjk->ij", axes, model.body_inertia[bodies], axes)
    tensor += np.eye(3) * (mass @ (offsets**2).sum(1)) - np.einsum("p,pi,pj->ij", mass, offsets, offsets)
    # Equal moments leave the axes undetermined, so MuJoCo's are kept if they diagonalize the tensor.
    rotation = axes[mass.argmax()]
    local = rotation.T @ tensor @ rotation
    if np.abs(local - np.diag(local.diagonal())).max() > 1e-12 * local.trace():
        rotation = np.linalg.eigh(tensor).eigenvectors[:, ::-1]
        rotation = rotation * np.linalg.det(rotation)
    # With both springs and dampers off, MuJoCo skips all passive forces.
    is_passive = source.is_enabled("SPRING") or source.is_enabled("DAMPER")
    lift = is_passive * mass @ model.body_gravcomp[bodies] / mass.sum()
    offset = np.zeros(3)
    if is_passive and np.ptp(model.body_gravcomp[bodies][mass > 0]):
        offset = (mass * model.body_gravcomp[bodies]) @ offsets @ rotation / mass.sum()
    moments = (rotation.T @ tensor @ rotation).diagonal()
    return mass.sum(), moments, np.column_stack([rotation, center]), lift, offset


def read_joints(source: SourceModel) -> RobotFields:
    """Read the joint fields of a `Robot`. A free joint becomes three slides and a ball."""
    model = source.model
    data = source.data
    joints = [
        (f"{source.get_name('joint', joint)}{suffix}", kind, int(source.body_owner[model.jnt_bodyid[joint]]))
        for joint, kinds in enumerate(JOINT_KINDS[int(code)] for code in model.jnt_type)
        for kind, suffix in zip(kinds, ("_x", "_y", "_z", "") if len(kinds) > 1 else ("",), strict=True)
    ]
    joint = model.dof_jntid
    is_scalar_joint = np.isin(model.jnt_type[joint], (SLIDE, HINGE))
    column = (np.arange(model.nv) - model.jnt_dofadr[joint]) % 3
    body_axes = data.xmat[model.dof_bodyid].reshape(-1, 3, 3)[np.arange(model.nv), :, column]
    is_limited = model.jnt_limited[joint].astype(bool) & source.is_enabled("CONSTRAINT", "LIMIT")
    return RobotFields(
        dict(zip(("joints", "joint_kind", "joint_body"), zip(*joints, strict=True), strict=True)),
        {
            "axis": np.where(is_scalar_joint[:, None], data.xaxis[joint], body_axes),
            "anchor": data.xanchor[joint],
            "reference": model.qpos0[model.jnt_qposadr[joint]] * is_scalar_joint,
            "limits": make_limit_ranges(
                is_limited, subtract_margins(model.jnt_range, model.jnt_margin)[joint]
            ),
            "armature": model.dof_armature,
            "damping": model.dof_damping * source.is_enabled("DAMPER"),
            "stiffness": model.jnt_stiffness[joint] * source.is_enabled("SPRING"),
            "spring_reference": model.qpos_spring[model.jnt_qposadr[joint]] * is_scalar_joint,
        },
    )
