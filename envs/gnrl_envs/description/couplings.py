"""Tendons and equalities. An equality becomes one coupling for each direction that it constrains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import mujoco
import numpy as np

from gnrl.robot import WORLD
from gnrl.robot.topology import CouplingKind
from gnrl_envs.description.source import (
    RobotFields,
    SourceModel,
    make_limit_ranges,
    matches_any_enum,
    subtract_margins,
)

# A weld is constrained at its anchor, and at points this many meters from it along each axis.
WELD_ARM = 0.1


@dataclass(frozen=True)
class Span:
    """A segment between `points` [2, 3] on two bodies, measured along `axis` [3] unless that is zero."""

    bodies: tuple[int, int]
    points: np.ndarray
    axis: np.ndarray


@dataclass(frozen=True)
class Coupling:
    """A length with limits, a spring and a damper: `weights` [dof] times the joints, plus `spans`."""

    name: str
    kind: CouplingKind
    weights: np.ndarray
    spans: Sequence[Span] = ()
    limits: Sequence[float] = (0.0, 0.0)
    slack: Sequence[float] = (0.0, 0.0)
    stiffness: float = 0.0
    damping: float = 0.0


def find_active_tendons(model: mujoco.MjModel) -> list[int]:
    """Return the indices of the tendons that can exert a force."""
    is_active = (model.tendon_limited != 0) | (model.tendon_stiffness != 0) | (model.tendon_damping != 0)
    is_active |= (model.tendon_frictionloss != 0) | (model.tendon_armature != 0)
    is_active |= model.tendon_stiffnesspoly.any(1) | model.tendon_dampingpoly.any(1)
    is_active[
        model.actuator_trnid[matches_any_enum(model.actuator_trntype, mujoco.mjtTrn.mjTRN_TENDON), 0]
    ] = True
    return np.flatnonzero(is_active).tolist()


def get_tendon_path(model: mujoco.MjModel, tendon: int) -> np.ndarray:
    """Return the indices of a tendon's elements in MuJoCo's `wrap_*` arrays."""
    return model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])


def is_fixed_tendon(model: mujoco.MjModel, tendon: int) -> bool:
    """Return whether a tendon is a linear combination of joints, as opposed to a path through sites."""
    return bool(matches_any_enum(model.wrap_type[model.tendon_adr[tendon]], mujoco.mjtWrap.mjWRAP_JOINT))


def compute_tendon_weights(model: mujoco.MjModel, tendon: int) -> np.ndarray:
    """Return a fixed tendon's length per unit of each dof [dof], or zeros for a spatial tendon."""
    if not is_fixed_tendon(model, tendon):
        return np.zeros(model.nv)
    path = get_tendon_path(model, tendon)
    return np.bincount(model.jnt_dofadr[model.wrap_objid[path]], model.wrap_prm[path], model.nv)


def read_couplings(source: SourceModel, tendons: list[int]) -> RobotFields:
    """Read the coupling fields of a `Robot`: those of `tendons`, then of the active equalities."""
    couplings = [read_tendon(source, tendon) for tendon in tendons]
    if source.is_enabled("CONSTRAINT", "EQUALITY"):
        for equality in np.flatnonzero(source.data.eq_active).tolist():
            couplings += read_equality(source, equality)
    spans = [(index, span) for index, coupling in enumerate(couplings) for span in coupling.spans]
    field_names = ("weights", "limits", "slack", "stiffness", "damping")
    return RobotFields(
        {
            "couplings": tuple(coupling.name for coupling in couplings),
            "coupling_kind": tuple(coupling.kind for coupling in couplings),
            "coupling_bodies": tuple(get_end_bodies(source, coupling) for coupling in couplings),
            "span_coupling": tuple(index for index, _ in spans),
            "span_bodies": tuple(span.bodies for _, span in spans),
        },
        {
            f"coupling_{name}": np.array([getattr(coupling, name) for coupling in couplings])
            for name in field_names
        }
        | {
            f"span_{name}": np.array([getattr(span, name) for _, span in spans])
            for name in ("points", "axis")
        },
    )


def get_end_bodies(source: SourceModel, coupling: Coupling) -> tuple[int, int]:
    """Return the first and the last body that `coupling` acts on."""
    if coupling.spans:
        return coupling.spans[0].bodies[0], coupling.spans[-1].bodies[1]
    bodies = source.body_owner[source.model.dof_bodyid[coupling.weights != 0]].tolist() or [WORLD]
    return bodies[0], bodies[-1]


def read_tendon(source: SourceModel, tendon: int) -> Coupling:
    """Return the coupling of the tendon with index `tendon`."""
    model = source.model
    sites = [] if is_fixed_tendon(model, tendon) else model.wrap_objid[get_tendon_path(model, tendon)]
    spans = [
        make_span(source, model.site_bodyid[[*pair]], source.data.site_xpos[[*pair]])
        for pair in pairwise(sites)
    ]
    is_limited = model.tendon_limited.astype(bool) & source.is_enabled("CONSTRAINT", "LIMIT")
    return Coupling(
        source.get_name("tendon", tendon),
        "tendon",
        compute_tendon_weights(model, tendon),
        spans,
        make_limit_ranges(is_limited, subtract_margins(model.tendon_range, model.tendon_margin))[tendon],
        model.tendon_lengthspring[tendon],
        model.tendon_stiffness[tendon] * source.is_enabled("SPRING"),
        model.tendon_damping[tendon] * source.is_enabled("DAMPER"),
    )


def make_span(
    source: SourceModel, bodies: np.ndarray, points: np.ndarray, axis: np.ndarray | None = None
) -> Span:
    """Return the span between `points` [2, 3] on the MuJoCo bodies `bodies` [2]."""
    first, second = source.body_owner[bodies].tolist()
    return Span((first, second), points, np.zeros(3) if axis is None else axis)


def read_equality(source: SourceModel, equality: int) -> Iterator[Coupling]:
    """Yield one coupling for a joint or tendon equality, three for a connect, and up to six for a weld."""
    model = source.model
    name = source.get_name("equality", equality)
    kind = model.eq_type[equality]
    values = model.eq_data[equality]
    objects = np.array([model.eq_obj1id[equality], model.eq_obj2id[equality]])
    if matches_any_enum(kind, mujoco.mjtEq.mjEQ_JOINT, mujoco.mjtEq.mjEQ_TENDON):
        # Relative to their references, the first length is an affine function of the second.
        weights = np.zeros(model.nv)
        target_length = values[0]
        for index, factor in zip(objects[objects >= 0], (1, -values[1]), strict=False):
            if matches_any_enum(kind, mujoco.mjtEq.mjEQ_JOINT):
                weights[model.jnt_dofadr[index]] += factor
                target_length += factor * model.qpos0[model.jnt_qposadr[index]]
            else:
                weights += factor * compute_tendon_weights(model, index)
                target_length += factor * model.tendon_length0[index]
        yield Coupling(name, "equality", weights, limits=(target_length, target_length))
        return
    bodies, points, axes = compute_anchor_frames(source, equality, objects)
    # Each entry is an arm from the anchor, and a direction in which the two bodies agree at its end.
    constraints = {"x": (0, 0), "y": (0, 1), "z": (0, 2)}
    if matches_any_enum(kind, mujoco.mjtEq.mjEQ_WELD) and values[10]:
        constraints |= {"roll": (2, 2), "pitch": (3, 0), "yaw": (1, 1)}
    for suffix, (arm, direction) in constraints.items():
        arms = WELD_ARM * axes[:, :, arm - 1] * bool(arm)
        spans = [make_span(source, bodies, points + arms, axes[0, :, direction])]
        yield Coupling(f"{name}_{suffix}", "equality", np.zeros(model.nv), spans)


def compute_anchor_frames(
    source: SourceModel, equality: int, objects: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bodies [2], points [2, 3] and axes [2, 3, 3] that a connect or weld aligns."""
    model = source.model
    data = source.data
    values = source.model.eq_data[equality]
    if matches_any_enum(model.eq_objtype[equality], mujoco.mjtObj.mjOBJ_SITE):
        return model.site_bodyid[objects], data.site_xpos[objects], data.site_xmat[objects].reshape(2, 3, 3)
    axes = data.xmat[objects].reshape(2, 3, 3)
    anchors = values[:6].reshape(2, 3)
    relative_rotation = np.eye(3)
    if matches_any_enum(model.eq_type[equality], mujoco.mjtEq.mjEQ_WELD):
        anchors = anchors[::-1]
        mujoco.mju_quat2Mat(relative_rotation.reshape(9), values[6:10])
    points = data.xpos[objects] + (axes @ anchors[..., None])[..., 0]
    return objects, points, np.stack([axes[0] @ relative_rotation, axes[1]])
