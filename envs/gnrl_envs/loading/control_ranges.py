"""Control ranges for actuators that have none. Actions in [-1, 1] are mapped onto them."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import mujoco
import numpy as np

from gnrl_envs.description.source import BALL, HINGE, SLIDE
from gnrl_envs.loading.loads import MAX_JOINT_SPEEDS, estimate_actuator_forces, round_to_two_digits
from gnrl_envs.loading.model_queries import get_position_servo_mask, sample_random_poses

# How far a position servo moves an unlimited slide to each side, in meters.
SLIDE_TRAVEL = 1.0
# Number of random poses over which the lengths of an unlimited tendon are measured.
POSE_COUNT = 64


def add_control_ranges(model: mujoco.MjModel, path: Path, notes: list[str]) -> None:
    """Give a `ctrlrange` to each actuator of `model` that has none.

    Raises:
        ValueError: If none can be derived or estimated. The message names the robot file `path`.
    """
    if model.nactuator != model.nu:
        return  # Such actuators are rejected by `robot_from_mujoco`.
    get_forces = cache(lambda: estimate_actuator_forces(model))
    for actuator in np.flatnonzero(model.actuator_ctrllimited == 0).tolist():
        name = model.actuator(actuator).name or actuator
        result = derive_range(model, actuator) or estimate_range(model, actuator, get_forces)
        if result is None or not np.ptp(result[0]) > 0:
            raise ValueError(
                f"{path}: the actuator {name!r} has no ctrlrange, and none can be derived from the model. "
                'Give it the controls that it may take, as in ctrlrange="-1 1".'
            )
        (low, high) = np.sort(result[0])
        source = result[1]
        model.actuator_ctrlrange[actuator] = (low, high)
        model.actuator_ctrllimited[actuator] = True
        notes.append(f"Gave the actuator {name!r} the ctrlrange {low:.4g} to {high:.4g}, from {source}.")


def derive_range(model: mujoco.MjModel, actuator: int) -> tuple[np.ndarray, str] | None:
    """Return the control range [2] that a limit in the file implies and its source, or else None."""
    gain = model.actuator_gainprm[actuator, 0]
    bias = model.actuator_biasprm[actuator]
    gear = model.actuator_gear[actuator, 0]
    target = model.actuator_trnid[actuator, 0]
    transmission = int(model.actuator_trntype[actuator])
    on_joint = transmission == int(mujoco.mjtTrn.mjTRN_JOINT) and model.jnt_type[target] in (HINGE, SLIDE)
    on_tendon = transmission == int(mujoco.mjtTrn.mjTRN_TENDON)
    if not gain or not gear or model.actuator_dyntype[actuator] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR):
        return None
    if get_position_servo_mask(model)[actuator]:
        if on_joint and model.jnt_limited[target]:
            travel = model.jnt_range[target]
            source = "its joint's range"
        elif on_joint and model.jnt_type[target] == HINGE:
            travel = model.qpos0[model.jnt_qposadr[target]] + [-math.pi, math.pi]
            source = "one turn of its hinge"
        elif on_tendon and model.tendon_limited[target]:
            travel = model.tendon_range[target]
            source = "its tendon's range"
        else:
            return None
        return -(bias[0] + bias[1] * gear * travel) / gain, source
    # A velocity servo's force range says nothing about its speeds.
    if model.actuator_biastype[actuator] != int(mujoco.mjtBias.mjBIAS_NONE):
        return None
    if model.actuator_forcelimited[actuator]:
        return model.actuator_forcerange[actuator] / gain, "its force range"
    if on_joint and model.jnt_actfrclimited[target]:
        return model.jnt_actfrcrange[target] / (gain * gear), "its joint's force range"
    return None


def estimate_range(
    model: mujoco.MjModel, actuator: int, get_forces: Callable[[], np.ndarray]
) -> tuple[np.ndarray, str] | None:
    """Return a control range [2] and its source, for an actuator whose range no limit in the file implies."""
    gain = model.actuator_gainprm[actuator, 0]
    bias = model.actuator_biasprm[actuator]
    gear = np.linalg.norm(model.actuator_gear[actuator])
    target = model.actuator_trnid[actuator, 0]
    transmission = int(model.actuator_trntype[actuator])
    on_joint = transmission in (int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT))
    joint_type = int(model.jnt_type[target]) if on_joint else None
    signs = np.array([-1.0, 1.0])
    speed = MAX_JOINT_SPEEDS[HINGE if joint_type in (HINGE, BALL) else SLIDE]
    is_servo = get_position_servo_mask(model)[actuator]
    if not gain or not gear:
        return None
    if model.actuator_dyntype[actuator] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR):
        # The control is the rate of change of the servo's target.
        return (signs * speed * gear * bias[1] / gain, "a default speed") if is_servo else None
    if is_servo:
        if joint_type == SLIDE:
            home = model.key_qpos[0] if model.nkey else model.qpos0
            positions = home[model.jnt_qposadr[target]] + signs * SLIDE_TRAVEL
            lengths = model.actuator_gear[actuator, 0] * positions
            source = f"{SLIDE_TRAVEL:g} m to each side of its slide's home position"
        elif joint_type == BALL:
            lengths = signs * gear * math.pi
            source = "one turn of its ball joint"
        else:
            lengths = measure_length_range(model, actuator)
            source = "its lengths over the joints' ranges"
        return -(bias[0] + bias[1] * lengths) / gain, source
    if model.actuator_biastype[actuator] != int(mujoco.mjtBias.mjBIAS_NONE) and bias[2] < 0:
        return -(bias[0] + bias[2] * gear * signs * speed) / gain, "a default speed"
    return signs * round_to_two_digits(get_forces()[actuator] / gain), "the load on its joints"


def measure_length_range(model: mujoco.MjModel, actuator: int) -> np.ndarray:
    """Return the minimum and maximum length of the actuator's transmission over random poses."""
    data = mujoco.MjData(model)
    lengths = []
    for pose in sample_random_poses(model, POSE_COUNT):
        data.qpos = pose
        mujoco.mj_fwdPosition(model, data)
        lengths.append(data.actuator_length[actuator])
    return np.array([min(lengths), max(lengths)])
