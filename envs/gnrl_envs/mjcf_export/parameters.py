"""Application of identified parameters to a MuJoCo spec."""

import math
from collections.abc import Mapping

import mujoco
import numpy as np

from gnrl.robot import Robot
from gnrl_envs.description.bodies import merge_welded_bodies
from gnrl_envs.description.source import HINGE, SourceModel
from gnrl_envs.loading.loader import RobotFile
from gnrl_envs.loading.logged_file import get_scalar_joints

CENTER_KINDS = ("com_x", "com_y", "com_z")
"""The shifts of a body's center of mass along its principal axes."""
MJCF_KINDS = (
    *("mass", "inertia", *CENTER_KINDS),
    *("armature", "damping", "stiffness", "friction", "encoder_offset"),
    *("gain", "servo_damping", "force_bias", "force_limit", "delay"),
)
"""The kinds of parameter that MJCF can hold."""
LINEAR_INTERPOLATION = 1
"""The value of an actuator's `interp` that makes its delay continuous."""

FRICTION_IMPEDANCE = 0.99
"""The impedance of a joint's dry friction. With MuJoCo's default of 0.9, a stuck joint creeps."""

ParameterValues = Mapping[tuple[str, str], float]
"""Values in SI units, by kind and by the name of a body, joint or actuator."""


def apply_parameter_values(file: RobotFile, robot: Robot, values: ParameterValues) -> None:
    """Write `values` into `file`, which describes `robot`. Parameters that `values` lacks keep the file's."""
    topology = robot.topology
    model = file.compile()
    apply_body_values(file.spec, model, robot, values)
    for dof, joint in get_scalar_joints(file, robot).items():
        name = topology.joints[topology.dof_joint[dof]]
        joint.armature = values.get(("armature", name), joint.armature)
        joint.damping[0] = values.get(("damping", name), joint.damping[0])
        joint.stiffness[0] = values.get(("stiffness", name), joint.stiffness[0])
        if ("friction", name) in values:
            joint.frictionloss = values["friction", name]
            joint.solimp_friction[:2] = FRICTION_IMPEDANCE
        offset = values.get(("encoder_offset", name), 0)
        joint.ref += math.degrees(offset) if joint.compiler.degree and int(joint.type) == HINGE else offset
    for name, actuator in zip(topology.actuators, file.spec.actuators, strict=True):
        own_values = {kind: value for (kind, target), value in values.items() if target == name}
        apply_actuator_values(actuator, model, own_values)
    has_servo_damping = any(kind == "servo_damping" for kind, _ in values)
    if has_servo_damping and file.spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER:
        file.spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        file.notes.append("The integrator is implicitfast, since Euler treats a servo's damping explicitly.")


def apply_body_values(
    spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, values: ParameterValues
) -> None:
    """Scale and shift the inertials of `spec`, which compiles to `model`.

    A body of `robot` includes the bodies that are welded to it. Their masses, inertias and offsets from the
    common center are scaled alike, which gives the whole its identified mass, inertia and center.
    """
    for body in spec.bodies[1:]:
        compiled_body = model.body(body.id)
        body.explicitinertial = True
        body.fullinertia = np.full(6, np.nan)
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        body.mass = compiled_body.mass[0]
        body.inertia = compiled_body.inertia
        body.ipos = compiled_body.ipos
        body.iquat = compiled_body.iquat
    spec.compiler.settotalmass = -1
    if spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    source = SourceModel(model)
    for owner_index, body_id in enumerate(source.jointed_bodies):
        name = source.get_name("body", int(body_id))
        if name not in robot.topology.bodies:
            continue
        part_ids = np.flatnonzero(source.body_owner == owner_index)
        mass, moments, pose, _, _ = merge_welded_bodies(source, part_ids)
        axes = source.data.xmat[body_id].reshape(3, 3) @ get_principal_axes(robot, name)
        shift = axes @ [values.get((kind, name), 0) for kind in CENTER_KINDS]
        mass_factor = values.get(("mass", name), mass) / mass
        inertia_factor = values.get(("inertia", name), moments.mean()) / moments.mean()
        for part_id in part_ids[model.body_mass[part_ids] > 0]:
            part = spec.bodies[part_id]
            offset = source.data.xipos[part_id] - pose[:, 3]
            displacement = shift + (math.sqrt(inertia_factor / mass_factor) - 1) * offset
            part.mass *= mass_factor
            part.inertia = inertia_factor * part.inertia
            part.ipos = part.ipos + displacement @ source.data.xmat[part_id].reshape(3, 3)


def get_principal_axes(robot: Robot, body_name: str) -> np.ndarray:
    """Return the [3, 3] principal axes of a body of `robot`, as columns in that body's frame."""
    topology = robot.topology
    body_rotation = robot.frame_pose[topology.frames.index(("body", body_name)), :, :3]
    return (body_rotation.T @ robot.body_pose[topology.bodies.index(body_name), :, :3]).numpy()


def apply_actuator_values(
    actuator: mujoco.MjsActuator, model: mujoco.MjModel, values: Mapping[str, float]
) -> None:
    """Write `values`, which are by kind, into `actuator` of the compiled `model`."""
    compiled_actuator = model.actuator(actuator.id)
    gain = compiled_actuator.gainprm[0]
    # The compiled bias has the damping that a `dampratio` implies.
    bias = compiled_actuator.biasprm[:3] * (
        compiled_actuator.biastype[0] == int(mujoco.mjtBias.mjBIAS_AFFINE)
    )
    gain_factor = values["gain"] / abs(gain) if "gain" in values and gain else 1
    actuator.gainprm[0] = gain_factor * gain
    bias[:2] *= gain_factor
    bias[0] += values.get("force_bias", 0)
    bias[2] = -values.get("servo_damping", -bias[2])
    if bias.any():
        actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        actuator.biasprm[:3] = bias
    if actuator.inheritrange:
        actuator.inheritrange = 0
        actuator.ctrlrange = compiled_actuator.ctrlrange
    if "force_limit" in values and compiled_actuator.forcelimited[0]:
        actuator.forcerange = actuator.forcerange * values["force_limit"] / np.abs(actuator.forcerange).max()
    # MuJoCo rounds a delay up to one timestep.
    if (delay_steps := values.get("delay", 0) / model.opt.timestep) >= 0.5:
        actuator.delay = values["delay"]
        actuator.interp = LINEAR_INTERPOLATION
        # The buffer still spans the delay at half the timestep.
        actuator.nsample = 2 * math.ceil(delay_steps) + 1
