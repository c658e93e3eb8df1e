"""Actuators: their transmissions, force laws and activation dynamics."""

import mujoco
import numpy as np

from gnrl.robot import WORLD
from gnrl_envs.description.couplings import compute_tendon_weights, is_fixed_tendon
from gnrl_envs.description.force_limits import read_force_limits
from gnrl_envs.description.source import BALL, RobotFields, SourceModel, make_limit_ranges, matches_any_enum


def read_actuators(
    source: SourceModel, body_pose: np.ndarray, tendons: list[int], coupling_count: int
) -> RobotFields:
    """Read the actuator fields of a `Robot`.

    Args:
        source: The model.
        body_pose: [body, 3, 4], the principal frames of inertia.
        tendons: The MuJoCo indices of the active tendons, which are the first couplings.
        coupling_count: The number of couplings.
    """
    model = source.model
    gear = np.zeros((model.nu, model.nv))
    coupling_gear = np.zeros((model.nu, coupling_count))
    body_gear = np.zeros((model.nu, len(body_pose), 6))
    length_per_turn = np.zeros(model.nu)
    for actuator, (target, factors) in enumerate(
        zip(model.actuator_trnid[:, 0], model.actuator_gear, strict=True)
    ):
        kind = model.actuator_trntype[actuator]
        if matches_any_enum(kind, mujoco.mjtTrn.mjTRN_SITE):
            body = source.body_owner[model.site_bodyid[target]]
            if body != WORLD:
                body_gear[actuator, body] = compute_site_wrench(source, target, factors, body_pose[body])
        elif matches_any_enum(kind, mujoco.mjtTrn.mjTRN_TENDON):
            gear[actuator] = factors[0] * compute_tendon_weights(model, target)
            coupling_gear[actuator, tendons.index(target)] = (
                0 if is_fixed_tendon(model, target) else factors[0]
            )
        else:
            dofs = np.flatnonzero(model.dof_jntid == target)
            gear[actuator, dofs] = factors[: len(dofs)]
            if model.jnt_type[target] == BALL:
                length_per_turn[actuator] = 2 * np.pi * np.linalg.norm(factors[:3])
    has_bias = matches_any_enum(model.actuator_biastype, mujoco.mjtBias.mjBIAS_AFFINE)
    force_law = np.column_stack(
        [model.actuator_gainprm[:, 0], model.actuator_biasprm[:, :3] * has_bias[:, None]]
    )
    stateful = np.flatnonzero(model.actuator_actnum)
    is_enabled = source.is_enabled("ACTUATION")
    # MuJoCo wraps the error only where the force is a gain times the signal's difference from the length.
    is_position_servo = has_bias & (force_law[:, 0] == -force_law[:, 2]) & is_enabled
    act_laws = np.array([read_activation_law(model, int(actuator)) for actuator in stateful])
    act_range = make_limit_ranges(model.actuator_actlimited & is_enabled, model.actuator_actrange)
    return RobotFields(
        {
            "actuators": tuple(source.get_name("actuator", index) for index in range(model.nu)),
            "stateful": tuple(stateful.tolist()),
        },
        {
            "gear": gear,
            "body_gear": body_gear,
            "coupling_gear": coupling_gear,
            "force_law": force_law * is_enabled,
            "servo_period": length_per_turn * is_position_servo,
            "control_range": model.actuator_ctrlrange,
            "act_law": act_laws * is_enabled,
            "act_range": act_range[stateful],
            "act_lead_time": np.array([compute_lead_time(model, int(actuator)) for actuator in stateful]),
            **read_force_limits(source, gear),
        },
    )


def compute_site_wrench(
    source: SourceModel, site: int, factors: np.ndarray, body_pose: np.ndarray
) -> np.ndarray:
    """Return a site's gear `factors` [6] as torque and force [6] in the frame `body_pose` [3, 4]."""
    force, torque = factors.reshape(2, 3) @ source.data.site_xmat[site].reshape(3, 3).T
    torque = torque + np.cross(source.data.site_xpos[site] - body_pose[:, 3], force)
    return (np.stack([torque, force]) @ body_pose[:, :3]).flatten()


def read_activation_law(model: mujoco.MjModel, actuator: int) -> tuple[float, float]:
    """Return (gain, decay rate) in 1/s, where d(act)/dt = gain * control - decay rate * act."""
    if matches_any_enum(model.actuator_dyntype[actuator], mujoco.mjtDyn.mjDYN_INTEGRATOR):
        return 1.0, 0.0
    is_rk4 = matches_any_enum(model.opt.integrator, mujoco.mjtIntegrator.mjINT_RK4)
    rate = compute_filter_rate(model, actuator, euler=not is_rk4)
    return rate, rate


def compute_filter_rate(model: mujoco.MjModel, actuator: int, *, euler: bool) -> float:
    """Return a filter's decay rate in 1/s. With `euler`, its exact decay matches MuJoCo's Euler steps."""
    rate = 1 / max(model.actuator_dynprm[actuator, 0], mujoco.mjMINVAL)
    if euler and matches_any_enum(model.actuator_dyntype[actuator], mujoco.mjtDyn.mjDYN_FILTER):
        return -np.log(max(1 - model.opt.timestep * rate, 1e-9)) / model.opt.timestep
    return rate


def compute_lead_time(model: mujoco.MjModel, actuator: int) -> float:
    """Return the seconds of activation dynamics that equal `actearly`, an Euler step even under RK4."""
    if not model.actuator_actearly[actuator]:
        return 0.0
    _, decay_rate = read_activation_law(model, actuator)
    if not decay_rate:
        return model.opt.timestep
    return model.opt.timestep * compute_filter_rate(model, actuator, euler=True) / decay_rate
