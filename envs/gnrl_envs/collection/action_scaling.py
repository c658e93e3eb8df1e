"""Scaling of random actions, so that a robot file's joint speeds stay bounded during collection."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from gnrl_envs.backends.robot_file import RobotFileEnv
from gnrl_envs.base import Action, Array
from gnrl_envs.loading.loads import estimate_actuator_forces
from gnrl_envs.loading.model_queries import compute_actuator_moments

# The limit on the fastest joint's speed, in rad/s or m/s.
MAX_JOINT_SPEED = 15.0
# The quantile over steps at which that limit applies.
SPEED_QUANTILE = 0.9
# The limit is at least this multiple of the speed that the robot reaches with no random actions.
PASSIVE_SPEED_MARGIN = 1.5
# The fractions of the maximum scale that are tried, in order, if the maximum exceeds the limit.
SCALE_FRACTIONS = (1 / 2, 1 / 4, 1 / 8, 1 / 16)
# Random forces on a limb stay within this multiple of its load when it is off the ground.
MAX_LOAD_RATIO = 4


class ActionScale(NamedTuple):
    """An affine map of actions. `center` and `scale` are scalars or [actuator]."""

    center: Array | float
    scale: Array | float

    def apply(self, actions: Action) -> Action:
        """Return `center + scale * actions` [time, actuator], clipped to [-1, 1]."""
        return (self.center + self.scale * actions).clip(-1, 1).astype(np.float32)


def calibrate_action_scale(env: RobotFileEnv, run_trial: Callable[[ActionScale], Array]) -> ActionScale:
    """Return the largest candidate scale that meets the speed limit, or else the smallest.

    Args:
        env: The env whose random actions are scaled.
        run_trial: Simulates random actions with a scale, and returns the joint velocities [step, dof].
    """

    def measure_speed(action_scale: ActionScale) -> float:
        return float(np.quantile(np.abs(run_trial(action_scale)).max(1), SPEED_QUANTILE))

    center: Array | float = 0.0
    max_scale: Array | float = 1.0
    if env.has_added_motors:
        # Centered on zero, since a constant torque accelerates an undamped hinge without bound.
        max_scale = compute_max_scales(env.model)
    else:
        center = compute_gravity_compensation_action(env.model, env.initial_state_sampler.home_qpos)

    full_scale = ActionScale(0.0, max_scale)
    if measure_speed(full_scale) <= MAX_JOINT_SPEED:
        return full_scale
    # Smaller actions cannot reduce the speed that is due to gravity alone.
    speed_limit = max(MAX_JOINT_SPEED, PASSIVE_SPEED_MARGIN * measure_speed(ActionScale(center, 0.0)))
    *candidates, smallest = (ActionScale(center, fraction * max_scale) for fraction in SCALE_FRACTIONS)
    return next((candidate for candidate in candidates if measure_speed(candidate) <= speed_limit), smallest)


def compute_max_scales(model: mujoco.MjModel) -> Array:
    """Return the largest random action [actuator] of each added motor, whose effort may exceed its load."""
    forces = np.minimum(
        estimate_actuator_forces(model), MAX_LOAD_RATIO * estimate_actuator_forces(model, standing=False)
    )
    return np.minimum(2 * forces / np.ptp(model.actuator_ctrlrange, axis=1), 1.0)


def compute_gravity_compensation_action(model: mujoco.MjModel, qpos: Array) -> Array:
    """Return the least-squares action [actuator] that holds `qpos` against gravity, with 0 for servos."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_fwdPosition(model, data)
    mujoco.mj_fwdVelocity(model, data)
    is_motor = model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_NONE)
    forces = compute_actuator_moments(model, data).T * model.actuator_gainprm[:, 0] * is_motor
    controls = np.linalg.lstsq(forces, data.qfrc_bias, rcond=1e-6)[0]
    low, high = model.actuator_ctrlrange.T
    return np.where(is_motor, (2 * controls - high - low) / (high - low), 0).clip(-1, 1)
