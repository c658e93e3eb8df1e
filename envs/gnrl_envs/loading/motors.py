"""Generation of motors and PD servos, and stabilization of servos."""

from collections.abc import Sequence

import mujoco
import numpy as np

from gnrl_envs.description.source import HINGE, SLIDE
from gnrl_envs.loading.loader import RobotFile
from gnrl_envs.loading.loads import MAX_JOINT_SPEEDS, estimate_joint_loads, round_to_two_digits
from gnrl_envs.loading.urdf import JointRating

# The unit of a motor's control, by joint type.
UNITS = {HINGE: "N m", SLIDE: "N"}
# A declared effort above this multiple of the joint's load is reported as a likely placeholder.
IMPLAUSIBLE_EFFORT_RATIO = 100


def add_motors(file: RobotFile) -> None:
    """Add a motor to each hinge and slide of `file` that is neither passive nor coupled to another.

    Controls are in N m or N. Their range is the declared effort limit, or else the estimated load.

    Raises:
        ValueError: If no joint can take a motor.
    """
    model = file.compile()
    loads = estimate_joint_loads(model)
    is_coupling = model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)
    motors = []
    oversized = []
    passive = []
    for index, joint in enumerate(file.spec.joints):
        kind = int(joint.type)
        dof = model.jnt_dofadr[index]
        if kind not in (HINGE, SLIDE):
            continue
        joint.name = joint.name or f"joint{index}"
        rating = JointRating() if file.ratings is None else file.ratings.get(joint.name)
        if rating is None or index in model.eq_obj1id[is_coupling]:
            passive.append(joint.name)
            continue
        if model.jnt_actfrclimited[index]:
            low, high = model.jnt_actfrcrange[index]
        else:
            high = rating.effort or round_to_two_digits(loads[dof])
            low = -high
        file.spec.add_actuator(
            name=joint.name,
            target=joint.name,
            trntype=mujoco.mjtTrn.mjTRN_JOINT,
            ctrllimited=mujoco.mjtLimited.mjLIMITED_TRUE,
            ctrlrange=[low, high],
        )
        limits = f"±{high:g}" if low == -high else f"{low:g} to {high:g}"
        motors.append(f"{joint.name} {limits} {UNITS[kind]}")
        if high > IMPLAUSIBLE_EFFORT_RATIO * loads[dof]:
            oversized.append(joint.name)
    if not motors:
        raise ValueError(f"{file.path} has no actuator, and no hinge or slide to put a motor on. Add one.")
    file.notes.append(f"Added motors: {', '.join(motors)}.")
    file.has_added_motors = True
    if oversized:
        file.notes.append(
            f"The declared effort is over {IMPLAUSIBLE_EFFORT_RATIO} times the load, so large actions may "
            f"diverge: {', '.join(oversized)}. If it is a placeholder, set the real limit."
        )
    if passive:
        file.notes.append(f"Left without a motor, as passive or following another: {', '.join(passive)}.")


def convert_to_pd_servos(file: RobotFile, kp: Sequence[float], kd: Sequence[float]) -> None:
    """Give each actuator of `file` the joint force `kp * (control - position) - kd * velocity`.

    The force limit is kept. For a motor it includes the force at the ends of its control range.

    Raises:
        ValueError: If a gain is invalid, there is neither one gain nor one for each actuator, or an actuator
            is not a stateless one on a hinge or slide.
    """
    model = file.compile()
    actuators = file.spec.actuators
    if not {len(kp), len(kd)} <= {1, len(actuators)}:
        raise ValueError(
            f"Got {len(kp)} values of kp and {len(kd)} of kd. Give one of each, or one for each actuator in "
            f"this order: {', '.join(actuator.name for actuator in actuators)}."
        )
    if not (np.isfinite([*kp, *kd]).all() and min(kp) > 0 and min(kd) >= 0):
        raise ValueError(f"kp must be positive and kd must not be negative, got kp={kp} and kd={kd}.")
    for index, actuator in enumerate(actuators):
        is_on_joint = actuator.trntype == mujoco.mjtTrn.mjTRN_JOINT
        joint = model.actuator_trnid[index, 0]
        if not is_on_joint or int(model.jnt_type[joint]) not in UNITS or model.actuator_actnum[index]:
            raise ValueError(
                f"{file.path}: kp requires actuators without dynamics on hinges or slides, but "
                f"{actuator.name or index!r} is not one. Omit kp, and declare the servos in the file."
            )
        force_range = np.array(
            actuator.forcerange if model.actuator_forcelimited[index] else [-np.inf, np.inf]
        )
        if actuator.biastype == mujoco.mjtBias.mjBIAS_NONE and model.actuator_ctrllimited[index]:
            force_range = np.sort(actuator.gainprm[0] * model.actuator_ctrlrange[index]).clip(*force_range)
        is_limited = np.isfinite(force_range).all()
        actuator.forcerange = np.sort(actuator.gear[0] * force_range) if is_limited else [0, 0]
        actuator.forcelimited = int(is_limited)
        actuator.ctrlrange = [0, 0]
        actuator.ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE
        actuator.inheritrange = 0
        actuator.gear[0] = 1
        actuator.gaintype = mujoco.mjtGain.mjGAIN_FIXED
        actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        actuator.gainprm[0] = kp[index % len(kp)]
        actuator.biasprm[:3] = [0, -kp[index % len(kp)], -kd[index % len(kd)]]


def stabilize_servos(model: mujoco.MjModel, notes: list[str]) -> None:
    """Give armature to joints that declare none and are so light that their servos would chatter.

    At its force limit a servo's damping is integrated explicitly, which overshoots on such a joint.
    """
    timestep = model.opt.timestep
    added = []
    on_joint = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    for actuator in np.flatnonzero(on_joint & (model.actuator_forcelimited != 0)):
        joint = model.joint(model.actuator_trnid[actuator, 0])
        dof = joint.dofadr[0]
        gear = abs(model.actuator_gear[actuator, 0])
        inertia = 1 / model.dof_invweight0[dof] + timestep * model.dof_damping[dof]
        min_inertia = -model.actuator_biasprm[actuator, 2] * gear**2 * timestep / 2
        speed_change_per_step = np.abs(model.actuator_forcerange[actuator]).max() * gear * timestep / inertia
        is_declared = model.dof_armature[dof] > 0
        if (
            joint.type[0] == HINGE
            and not is_declared
            and inertia < min_inertia
            and speed_change_per_step > MAX_JOINT_SPEEDS[HINGE]
        ):
            model.dof_armature[dof] += round_to_two_digits(min_inertia)
            added.append(f"{joint.name} {round_to_two_digits(min_inertia):g}")
    if added:
        mujoco.mj_setConst(model, mujoco.MjData(model))
        notes.append(f"Added armature, since these joints' servos would chatter: {', '.join(added)}.")
