"""Queries on a MuJoCo model that several loading steps share."""

import mujoco
import numpy as np

from gnrl_envs.description.source import HINGE, SLIDE


def get_position_servo_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask [actuator] of the position servos."""
    affine = model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE)
    return affine & (model.actuator_biasprm[:, 1] < 0) & (model.actuator_gainprm[:, 0] != 0)


def compute_mass_matrix(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return the dense mass matrix [dof, dof], after `mj_fwdPosition` on `data`."""
    dense = np.zeros((model.nv, model.nv))
    mujoco.mj_fullM(model, data, dense)
    return dense


def compute_actuator_moments(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return the joint forces [actuator, dof] per unit of actuator force, after `mj_fwdPosition`."""
    dense = np.zeros((model.nu, model.nv))
    mujoco.mju_sparse2dense(
        dense, data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind
    )
    return dense


def sample_random_poses(model: mujoco.MjModel, count: int) -> np.ndarray:
    """Return poses [count, nq] from a fixed seed, with hinges and slides uniform over their ranges."""
    rng = np.random.default_rng(0)
    poses = np.tile(model.qpos0, (count, 1))
    for joint, address in enumerate(model.jnt_qposadr):
        if model.jnt_type[joint] in (HINGE, SLIDE) and model.jnt_limited[joint]:
            low, high = model.jnt_range[joint]
            poses[:, address] = rng.uniform(low, high, count)
        elif model.jnt_type[joint] == HINGE:
            poses[:, address] = rng.uniform(-np.pi, np.pi, count)
    return poses
