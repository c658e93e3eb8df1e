"""Limits on the force of each actuator, and on the sum of the actuators' forces on each joint."""

import mujoco
import numpy as np

from gnrl_envs.description.couplings import get_tendon_path, is_fixed_tendon
from gnrl_envs.description.source import SourceModel, make_limit_ranges, matches_any_enum


def read_force_limits(source: SourceModel, gear: np.ndarray) -> dict[str, np.ndarray]:
    """Read `forcerange`, `actuatorfrcrange` and `actuatorgravcomp`.

    The limit of a joint that one joint actuator drives alone becomes part of that actuator's own range,
    which adds no computation to a model.

    Args:
        source: The model.
        gear: [actuator, dof], the constant part of the actuators' moment arms.

    Returns:
        The tensors `force_range`, `joint_force_range` and `actuator_gravcomp` of a `Robot`.
    """
    model = source.model
    joint = model.dof_jntid
    is_enabled = source.is_enabled("ACTUATION")
    force_range = make_limit_ranges(model.actuator_forcelimited & is_enabled, model.actuator_forcerange)
    has_gravcomp = model.jnt_actgravcomp[joint] & find_supporting_dofs(model, model.body_gravcomp != 0)
    if is_enabled:
        is_limited = model.jnt_actfrclimited[joint]
        bounds = model.jnt_actfrcrange[joint]
    else:
        # Without actuation, the gravity compensation that goes through the actuators is lost too.
        is_limited = has_gravcomp.copy()
        bounds = np.zeros((model.nv, 2))
    has_varying_force = has_gravcomp | find_supporting_dofs(model, find_actuated_site_bodies(model))
    is_on_tendon = matches_any_enum(model.actuator_trntype, mujoco.mjtTrn.mjTRN_TENDON)
    for dof in np.flatnonzero(is_limited & ~has_varying_force):
        actuators = np.flatnonzero(gear[:, dof])
        if len(actuators) == 0:
            is_limited[dof] = not bounds[dof, 0] <= 0 <= bounds[dof, 1]
        elif len(actuators) == 1 and not is_on_tendon[actuators[0]]:
            force_range[actuators] = force_range[actuators].clip(*np.sort(bounds[dof] / gear[actuators, dof]))
            is_limited[dof] = False
    return {
        "force_range": force_range,
        "joint_force_range": make_limit_ranges(is_limited, bounds),
        "actuator_gravcomp": has_gravcomp & is_limited,
    }


def find_actuated_site_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask [MuJoCo body] of the bodies with a site actuator or an actuated spatial tendon."""
    targets = model.actuator_trnid[:, 0]
    sites = targets[matches_any_enum(model.actuator_trntype, mujoco.mjtTrn.mjTRN_SITE)].tolist()
    for tendon in targets[matches_any_enum(model.actuator_trntype, mujoco.mjtTrn.mjTRN_TENDON)]:
        if not is_fixed_tendon(model, tendon):
            sites += model.wrap_objid[get_tendon_path(model, tendon)].tolist()
    return np.isin(range(model.nbody), model.site_bodyid[sites])


def find_supporting_dofs(model: mujoco.MjModel, body_mask: np.ndarray) -> np.ndarray:
    """Return a mask [dof] of the dofs that move one of the bodies that `body_mask` [body] selects."""
    subtree_mask = body_mask.copy()
    for body in range(model.nbody - 1, 0, -1):
        subtree_mask[model.body_parentid[body]] |= subtree_mask[body]
    return subtree_mask[model.dof_bodyid]
