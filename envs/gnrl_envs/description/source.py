"""The source model and the utilities that the readers of its elements share."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from gnrl.robot import WORLD

# The values of `mjtJoint`, as plain integers.
FREE, BALL, SLIDE, HINGE = range(4)
# The arrays of `MjData` that override the model's own values.
DATA_FIELDS = ("mocap_pos", "mocap_quat", "eq_active")


class RobotFields(NamedTuple):
    """Some of the fields of a `Topology`, and some of the tensors of a `Robot`."""

    topology: dict[str, Any]
    arrays: dict[str, np.ndarray]


class SourceModel:
    """A model in its reference pose, with the mocap poses and active equalities of `data` if it is given."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData | None = None) -> None:
        self.model = model
        self.data = mujoco.MjData(model)
        if data is not None:
            for name in DATA_FIELDS:
                getattr(self.data, name)[:] = getattr(data, name)
        # A free joint's `qpos` is its pose itself, so its reference is the origin and not `qpos0`.
        for start in model.jnt_qposadr[model.jnt_type == FREE]:
            self.data.qpos[start : start + 7] = [0, 0, 0, 1, 0, 0, 0]
        mujoco.mj_kinematics(model, self.data)
        self.jointed_bodies = np.flatnonzero(model.body_jntnum)
        # `body_weldid` is the nearest ancestor with a joint, or the world.
        is_moved = np.isin(model.body_weldid, self.jointed_bodies)
        self.body_owner = np.where(is_moved, np.searchsorted(self.jointed_bodies, model.body_weldid), WORLD)
        """For each MuJoCo body, the index of the `Robot` body that it is merged into, or `WORLD`."""

    def get_name(self, kind: str, index: int) -> str:
        """Return the name of element `index` of `kind`, such as "joint", or else "<kind><index>"."""
        return getattr(self.model, kind)(int(index)).name or f"{kind}{index}"

    def is_enabled(self, *features: str) -> bool:
        """Return whether none of the flags `mjDSBL_<feature>` is set."""
        flags = sum(int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{feature}")) for feature in features)
        return not self.model.opt.disableflags & flags

    def has_enable_flag(self, feature: str) -> bool:
        """Return whether the flag `mjENBL_<feature>` is set."""
        return bool(self.model.opt.enableflags & int(getattr(mujoco.mjtEnableBit, f"mjENBL_{feature}")))


def matches_any_enum(codes: np.ndarray, *kinds: Any) -> np.ndarray:
    """Return where `codes` equals one of `kinds`. MuJoCo's enums do not compare symmetrically with ints."""
    return np.isin(codes, [int(kind) for kind in kinds])


def make_poses(rotations: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return poses [n, 3, 4] from `rotations` [n, 9] and `positions` [n, 3]."""
    return np.concatenate([rotations.reshape(-1, 3, 3), positions[..., None]], -1)


def subtract_margins(bounds: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Return where the limit forces of the ranges `bounds` [n, 2] begin, given their `margins` [n]."""
    return bounds + margins[:, None] * [1, -1]


def make_limit_ranges(limited: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return `bounds` [n, 2] where `limited` [n] is true, and infinite ranges elsewhere."""
    return np.where(limited[:, None], bounds, [-np.inf, np.inf])
