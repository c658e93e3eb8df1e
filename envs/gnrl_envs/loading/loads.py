"""Estimates of the loads on a robot's joints, which size actuators and random actions."""

import mujoco
import numpy as np

from gnrl_envs.description.source import FREE, HINGE, SLIDE
from gnrl_envs.loading.model_queries import compute_actuator_moments, compute_mass_matrix, sample_random_poses

# The acceleration that an actuator must be able to produce, in rad/s^2 or m/s^2, by joint type.
JOINT_ACCELERATIONS = {HINGE: 20.0, SLIDE: 5.0}
# The assumed maximum speed, in rad/s or m/s, by joint type.
MAX_JOINT_SPEEDS = {HINGE: 8.0, SLIDE: 2.0}
# The safety factor on the gravity load.
GRAVITY_MARGIN = 1.25
# The fraction of a floating robot's weight that one fully extended limb must support.
WEIGHT_FRACTION = 1 / 3
# The number of random poses over which the load is maximized.
POSE_COUNT = 64


def estimate_actuator_forces(model: mujoco.MjModel, *, standing: bool = True) -> np.ndarray:
    """Return the force [actuator] that best matches `estimate_joint_loads` on each actuator's dofs."""
    data = mujoco.MjData(model)
    mujoco.mj_fwdPosition(model, data)
    moment_arms = np.abs(compute_actuator_moments(model, data))
    squared_norms = np.square(moment_arms).sum(1)
    return (
        moment_arms
        @ estimate_joint_loads(model, standing=standing)
        / np.where(squared_norms, squared_norms, 1)
    )


def estimate_joint_loads(model: mujoco.MjModel, *, standing: bool = True) -> np.ndarray:
    """Return the force [dof] in N m or N that overcomes gravity, friction, damping and inertia.

    The result is the maximum over random poses. With `standing`, a floating robot's limbs also carry its
    body.
    """
    data = mujoco.MjData(model)
    max_load = np.zeros(model.nv)
    acceleration = np.array(
        [JOINT_ACCELERATIONS.get(int(kind), 0.0) for kind in model.jnt_type[model.dof_jntid]]
    )
    for pose in sample_random_poses(model, POSE_COUNT):
        data.qpos = pose
        mujoco.mj_fwdPosition(model, data)
        mujoco.mj_fwdVelocity(model, data)
        load = (
            GRAVITY_MARGIN * np.abs(data.qfrc_bias)
            + acceleration * compute_mass_matrix(model, data).diagonal()
        )
        max_load = np.maximum(max_load, load)
    speed = np.array([MAX_JOINT_SPEEDS.get(int(kind), 0.0) for kind in model.jnt_type[model.dof_jntid]])
    max_load += 2 * model.dof_frictionloss + model.dof_damping * speed / 2
    if standing:
        max_load += estimate_standing_loads(model)
    for equality in np.flatnonzero(model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)):
        if model.eq_obj2id[equality] >= 0:
            follower, leader = model.jnt_dofadr[[model.eq_obj1id[equality], model.eq_obj2id[equality]]]
            max_load[leader] += abs(model.eq_data[equality, 1]) * max_load[follower]
    return max_load


def estimate_standing_loads(model: mujoco.MjModel) -> np.ndarray:
    """Return the force [dof] that supports a floating robot's weight, or 0 for a fixed base."""
    reach = np.linalg.norm(model.body_ipos, axis=1)
    np.maximum.at(reach, model.geom_bodyid, np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound)
    for body in range(model.nbody - 1, 0, -1):
        parent = model.body_parentid[body]
        reach[parent] = max(reach[parent], reach[body] + np.linalg.norm(model.body_pos[body]))
    roots = model.body_rootid[model.dof_bodyid]
    is_floating = np.isin(roots, model.jnt_bodyid[model.jnt_type == FREE])
    weight = model.body_subtreemass[roots] * np.linalg.norm(model.opt.gravity)
    lever = np.where(model.jnt_type[model.dof_jntid] == HINGE, reach[model.dof_bodyid], 1.0)
    return WEIGHT_FRACTION * is_floating * weight * lever


def round_to_two_digits(value: float) -> float:
    """Round `value` to two significant digits."""
    return float(f"{value:.2g}")
