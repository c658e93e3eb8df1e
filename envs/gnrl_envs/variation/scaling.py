"""In-place scaling of the constants of a MuJoCo model."""

from collections.abc import Mapping

import mujoco
import numpy as np

from gnrl_envs.base import Array
from gnrl_envs.description.source import SourceModel, matches_any_enum


def scale_dynamics(model: mujoco.MjModel, factors: Mapping[str, Array]) -> None:
    """Scale the dynamic parameters of `model` in place.

    Args:
        model: The MuJoCo model.
        factors: "mass" [body of the `Robot`], "gear" [actuator], "damping" [dof] and "friction" [1].
    """
    mass = _expand_body_factors(model, factors["mass"])
    gear = factors["gear"][:, None]
    model.body_mass *= mass
    model.body_inertia *= mass[:, None]
    model.actuator_gainprm[:, :3] *= gear
    model.actuator_biasprm[:, :3] *= gear
    model.actuator_forcerange *= gear
    model.dof_damping *= factors["damping"]
    model.geom_friction[:, 0] *= factors["friction"]
    model.pair_friction[:, :2] *= factors["friction"]


def scale_lengths(model: mujoco.MjModel, factors: Array) -> None:
    """Scale each body of the `Robot` about its origin by `factors` [body], and move its children.

    Raises:
        ValueError: If a scaled body has a mesh.
    """
    body_factors = _expand_body_factors(model, factors)
    geom_factors = body_factors[model.geom_bodyid]
    if matches_any_enum(model.geom_type[geom_factors != 1], mujoco.mjtGeom.mjGEOM_MESH).any():
        raise ValueError("A body with a mesh cannot change its length. Leave out length, or use primitives.")
    model.body_pos *= body_factors[model.body_parentid, None]
    model.body_ipos *= body_factors[:, None]
    model.body_inertia *= body_factors[:, None] ** 2
    model.jnt_pos *= body_factors[model.jnt_bodyid, None]
    model.site_pos *= body_factors[model.site_bodyid, None]
    model.geom_rbound *= geom_factors
    for values in (model.geom_pos, model.geom_size, model.geom_aabb):
        values *= geom_factors[:, None]
    for body in np.flatnonzero(model.body_bvhnum):
        model.bvh_aabb[model.body_bvhadr[body] :][: model.body_bvhnum[body]] *= body_factors[body]


def _expand_body_factors(model: mujoco.MjModel, factors: Array) -> Array:
    """Map `factors` [body of the `Robot`] to MuJoCo's bodies, with 1 for static ones."""
    return np.append(factors, 1)[SourceModel(model).body_owner]
