"""Validation that a MuJoCo model uses only features that a `Robot` can represent."""

from collections.abc import Iterator

import mujoco
import numpy as np
from mujoco import mjtBias, mjtDyn, mjtEq, mjtGain, mjtGeom, mjtTrn, mjtWrap

from gnrl_envs.description.couplings import get_tendon_path, is_fixed_tendon
from gnrl_envs.description.source import BALL, FREE, SourceModel, matches_any_enum

Problems = Iterator[tuple[np.ndarray, str]]
"""Pairs of a mask over the elements of one kind, and the reason for rejecting those elements."""
# The reason for rejecting a joint or tendon whose two limits would act at once.
OVERLAPPING_MARGINS = "its margin is over half its range; lower the margin"


def validate_supported_features(source: SourceModel, tendons: list[int], name: str) -> None:
    """Raise a `ValueError` that names the first unsupported element of a model, if there is one.

    Args:
        source: The model.
        tendons: The indices of the active tendons. The others are ignored.
        name: The robot's name, for the message.
    """
    model = source.model
    if not model.nv:
        raise ValueError(f"{name} has no joints, so there is no motion to learn.")
    if model.nactuator != model.nu:
        raise ValueError(f"{name} has an actuator with several controls. Use one actuator for each control.")
    for kind, count in (("flex", model.nflex), ("plugin", model.nplugin)):
        if count:
            raise ValueError(f"{name} has a {kind}, which is not modeled. Use rigid bodies and joints.")
    if model.opt.wind.any() and (model.opt.density or model.opt.viscosity):
        raise ValueError(f"{name} has wind, but only still fluids are modeled. Remove it from the options.")
    checks = {
        "actuator": find_actuator_problems(model),
        "joint": find_joint_problems(model),
        "body": find_body_problems(source),
        "tendon": (
            (mask & np.isin(range(model.ntendon), tendons), reason)
            for mask, reason in find_tendon_problems(model)
        ),
        "equality": (
            (mask & source.data.eq_active, reason) for mask, reason in find_equality_problems(model)
        ),
        "geom": find_geom_problems(model),
    }
    for kind, problems in checks.items():
        for affected, reason in problems:
            if affected.any():
                element_name = source.get_name(kind, int(np.flatnonzero(affected)[0]))
                raise ValueError(f"{name}: cannot make a graph with the {kind} {element_name!r}: {reason}.")


def find_actuator_problems(model: mujoco.MjModel) -> Problems:
    """Yield the checks on actuators."""
    transmission = model.actuator_trntype
    (target, reference) = model.actuator_trnid.T
    on_site = matches_any_enum(transmission, mjtTrn.mjTRN_SITE)
    on_joint = get_joint_actuator_mask(model)
    filters = (mjtDyn.mjDYN_INTEGRATOR, mjtDyn.mjDYN_FILTER, mjtDyn.mjDYN_FILTEREXACT)
    yield (
        ~(on_joint | on_site | matches_any_enum(transmission, mjtTrn.mjTRN_TENDON)),
        "it must drive a joint, tendon or site",
    )
    yield on_site & (reference >= 0), "a refsite is not modeled"
    yield (
        ~matches_any_enum(model.actuator_dyntype, mjtDyn.mjDYN_NONE, *filters),
        "its state must be a filter or an integrator",
    )
    yield model.actuator_actnum > 1, "it may have at most one activation variable"
    yield ~matches_any_enum(model.actuator_gaintype, mjtGain.mjGAIN_FIXED), "its gain must be fixed"
    yield (
        ~matches_any_enum(model.actuator_biastype, mjtBias.mjBIAS_NONE, mjtBias.mjBIAS_AFFINE),
        "its bias must be affine",
    )
    on_free = on_joint & np.isin(target, np.flatnonzero(model.jnt_type == FREE))
    yield on_free & (model.actuator_biasprm[:, 1] != 0), "a free joint has no length for a servo to hold"
    yield model.actuator_ctrllimited == 0, "it needs a ctrlrange, onto which actions are mapped"
    yield model.actuator_history[:, 0], "delays are not modeled"
    yield model.actuator_armature, "put its armature on the joint"
    yield model.actuator_damping, "put its damping on the joint"
    yield model.actuator_dampingpoly.any(1), "only linear dampers are modeled"
    yield model.opt.disableactuator >> model.actuator_group & 1, "its group is off; remove it"


def get_joint_actuator_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask [actuator] of joint transmissions, including `jointinparent` on a hinge or slide."""
    is_scalar_joint = np.isin(model.actuator_trnid[:, 0], np.flatnonzero(model.jnt_type > BALL))
    in_parent = matches_any_enum(model.actuator_trntype, mjtTrn.mjTRN_JOINTINPARENT)
    return matches_any_enum(model.actuator_trntype, mjtTrn.mjTRN_JOINT) | (in_parent & is_scalar_joint)


def find_joint_problems(model: mujoco.MjModel) -> Problems:
    """Yield the checks on joints."""
    yield model.jnt_limited & (2 * model.jnt_margin > np.ptp(model.jnt_range, axis=1)), OVERLAPPING_MARGINS
    yield model.jnt_stiffnesspoly.any(1), "only linear springs are modeled"
    yield model.jnt_springyield, "springs that yield are not modeled"
    yield model.dof_dampingpoly.any(1)[model.jnt_dofadr], "only linear dampers are modeled"
    yield (model.jnt_type == BALL) & (model.jnt_limited != 0), "limits on ball joints are not modeled"
    yield (model.jnt_type == FREE) & (model.jnt_stiffness != 0), "springs on free joints are not modeled"


def find_body_problems(source: SourceModel) -> Problems:
    """Yield the checks on bodies."""
    model = source.model
    carried_mass = np.bincount(model.body_weldid, model.body_mass, model.nbody)
    yield (model.body_jntnum > 0) & (carried_mass == 0), "a body with a joint needs a mass"
    asleep = np.flatnonzero(matches_any_enum(model.tree_sleep_policy, mujoco.mjtSleepPolicy.mjSLEEP_INIT))
    yield np.isin(model.body_treeid, asleep) & source.has_enable_flag("SLEEP"), "it must start awake"


def find_tendon_problems(model: mujoco.MjModel) -> Problems:
    """Yield the checks on tendons."""
    wraps = ~matches_any_enum(model.wrap_type, mjtWrap.mjWRAP_JOINT, mjtWrap.mjWRAP_SITE)
    wrapped = np.array([wraps[get_tendon_path(model, tendon)].any() for tendon in range(model.ntendon)], bool)
    yield wrapped, "pulleys and wrapping geoms are not modeled; route it through sites"
    yield model.tendon_capnum != 0, "capstan friction is not modeled"
    yield model.tendon_stiffnesspoly.any(1), "only linear springs are modeled"
    yield model.tendon_dampingpoly.any(1), "only linear dampers are modeled"
    yield model.tendon_springyield != 0, "springs that yield are not modeled"
    yield model.tendon_armature != 0, "put its armature on the joints"
    yield model.tendon_actfrclimited != 0, "put its force limit on the actuator"
    is_overlapping = 2 * model.tendon_margin > np.ptp(model.tendon_range, axis=1)
    yield model.tendon_limited & is_overlapping, OVERLAPPING_MARGINS


def find_equality_problems(model: mujoco.MjModel) -> Problems:
    """Yield the checks on equalities."""
    is_tendon_equality = matches_any_enum(model.eq_type, mjtEq.mjEQ_TENDON)
    is_length_equality = is_tendon_equality | matches_any_enum(model.eq_type, mjtEq.mjEQ_JOINT)
    yield (
        ~(is_length_equality | matches_any_enum(model.eq_type, mjtEq.mjEQ_CONNECT, mjtEq.mjEQ_WELD)),
        "its type is not modeled",
    )
    yield (
        is_length_equality & (model.eq_obj2id >= 0) & model.eq_data[:, 2:5].any(1),
        "its polycoef must be linear",
    )
    spatial = [tendon for tendon in range(model.ntendon) if not is_fixed_tendon(model, tendon)]
    through_sites = np.isin(model.eq_obj1id, spatial) | np.isin(model.eq_obj2id, spatial)
    yield is_tendon_equality & through_sites, "only fixed tendons can be tied; give the tendon a narrow range"


def find_geom_problems(model: mujoco.MjModel) -> Problems:
    """Yield the checks on geoms."""
    is_collidable = (model.geom_contype | model.geom_conaffinity) != 0
    is_collidable[model.pair_geom1] = True
    is_collidable[model.pair_geom2] = True
    yield (
        is_collidable & matches_any_enum(model.geom_type, mjtGeom.mjGEOM_SDF),
        "signed distance fields are not modeled",
    )
    yield is_collidable & model.geom_surfacevel.any(1), "moving surfaces are not modeled"
    has_pair_adhesion = np.isin(range(model.ngeom), model.pair_geom1[model.pair_adhesion != 0])
    yield has_pair_adhesion | (is_collidable & (model.geom_adhesion != 0)), "adhesion is not modeled"
    is_terrain = is_collidable & matches_any_enum(model.geom_type, mjtGeom.mjGEOM_HFIELD)
    yield is_terrain & (is_terrain.cumsum() > 1), "only one height field is modeled"
