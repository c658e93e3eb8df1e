"""MuJoCo's own system identification toolbox, `mujoco.sysid`, fitted to windows of logs."""

import io
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import mujoco
import numpy as np
from mujoco import minimize, sysid

from gnrl import Episodes
from gnrl.data import Windows
from gnrl_envs.mujoco_model import count_substeps, make_initial_states
from gnrl_envs.output_suppression import suppress_mujoco_warnings

MAX_DELAY_SECONDS = 0.1
"""The upper bound of the command delay."""
MAX_ENCODER_OFFSET = 0.1
"""The bound of each joint's `ref`, in rad."""
MIN_INITIAL_VALUES = (0.002, 0.02, 0.05)
"""The initial armature, damping and dry friction, in SI units, where the file's are smaller."""
MAX_JOINT_FACTOR = 20
"""The upper bound of those three, as a multiple of the initial value."""
GAIN_FACTOR_RANGE = (0.005, 4)
"""The bounds of the factors on an actuator's gain and force limit."""
MAX_MASS_FACTOR = 2
"""The bound of the factor on each mass, and of its inverse."""
MAX_INERTIA_FACTOR = 50
"""The same for the further factor on each rotational inertia."""
MAX_CENTER_OFFSET = 0.1
"""The bound of the shift of each center of mass, in m."""
FINITE_DIFFERENCE_STEP = 1e-6
"""Larger than the toolbox's default, which is near the tolerance of MuJoCo's constraint solver."""
CONVERGENCE_TOLERANCE = 1e-3
"""The fit has converged when two successive iterations each lower the objective by a smaller fraction."""


@dataclass(frozen=True)
class SysidConfig:
    """The hyperparameters of a fit."""

    timestep: float = 0.005
    """The physics step in seconds, with the `implicitfast` integrator."""
    window_seconds: float = 0.5
    """The length of each rollout, which starts from a measured state."""
    max_window_count: int = 64
    """The limit on the number of rollouts, which are evenly spaced over the training data."""
    robust_scale: float = 0.005
    """The position error, in rad, above which the loss grows linearly."""
    inertial_parameter_count: Literal[0, 1, 2, 5] = 1
    """How many are fitted for each moving body, out of its mass, inertia scale and center of mass."""
    fits_delay: bool = True
    """Whether a delay is fitted, which all actuators share."""


@dataclass(frozen=True)
class SysidResult:
    """The outcome of `fit_with_sysid`."""

    model: mujoco.MjModel
    iteration_count: int
    has_converged: bool
    seconds_to_5_percent: float
    """The CPU time until the objective was within 5% of its final value."""


class StopOptimization(Exception):
    """Ends `sysid.optimize`, which has neither a time limit nor a tolerance on the objective."""


def fit_with_sysid(
    spec: mujoco.MjSpec, data: Episodes, config: SysidConfig, max_seconds: float
) -> SysidResult:
    """Fit the joint, actuator and inertial parameters of `spec` to the joint positions in `data`.

    Args:
        spec: The robot of `data`, with only hinges. It is modified in place.
        data: The training episodes.
        config: The hyperparameters.
        max_seconds: The CPU time after which no further iteration starts.

    Raises:
        ValueError: If the toolbox's dependencies are not installed.
    """
    # Without its dependencies, the toolbox imports as an empty module.
    if not hasattr(sysid, "optimize"):
        raise ValueError("mujoco.sysid needs the extra `bench`. Install it with: pip install 'gnrl[bench]'")
    start_time = time.process_time()
    substep_count = count_substeps(data.dt, config.timestep)
    spec.option.timestep = data.dt / substep_count
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # The logged robots touch nothing, and have explicit inertias, so geoms would only slow the fit.
    for element in (*spec.geoms, *spec.meshes):
        spec.delete(element)
    if config.fits_delay:
        for actuator in spec.actuators:
            actuator.nsample = round(MAX_DELAY_SECONDS / spec.option.timestep) + 1
            actuator.interp = 1
    parameters = sysid.ParameterDict()
    for parameter in make_parameters(spec, config):
        parameters.add(parameter)
    trajectories = list(make_trajectories(spec.compile(), data, config, substep_count))

    def compute_errors(_: Any, __: Any, measured: Any, model: Any, *___: Any, state: np.ndarray) -> Any:
        errors = state[substep_count - 1 :: substep_count, 1 : 1 + model.nq] - measured.data
        # The squares of these residuals are a pseudo-Huber loss.
        weights = np.sqrt(2 / (1 + np.hypot(1, errors / config.robust_scale)))
        return errors * weights, measured, measured

    def compute_residuals(vector: np.ndarray, candidate: sysid.ParameterDict) -> Any:
        # `sysid.residual` would compile each candidate again for every trajectory.
        residuals, _, _ = sysid.model_residual(
            vector,
            candidate,
            lambda values: sysid.apply_param_modifiers(values, spec),
            trajectories,
            compute_errors,
            n_threads=1,
            resample_true=False,
        )
        return [residuals], None, None

    iterations: list[minimize.IterLog] = []
    end_times: list[float] = []

    def has_converged() -> bool:
        return len(iterations) > 2 and all(
            log.reduction < CONVERGENCE_TOLERANCE * log.objective for log in iterations[-2:]
        )

    def check_progress(trace: list[minimize.IterLog]) -> None:
        iterations[:] = trace
        end_times.append(time.process_time() - start_time)
        if has_converged() or end_times[-1] > max_seconds:
            raise StopOptimization

    lower, upper = parameters.get_bounds()
    with suppress(StopOptimization), suppress_mujoco_warnings():
        sysid.optimize(
            parameters,
            compute_residuals,
            verbose=False,
            x_scale=upper - lower,
            eps=FINITE_DIFFERENCE_STEP,
            iter_callback=check_progress,
            output=io.StringIO(),
        )
    last = iterations[-1]
    # The optimizer logs the solution without a step when it stops by its own criteria.
    parameters.update_from_vector((last.candidate + (0 if last.step is None else last.step)).ravel())
    objectives = np.array([log.objective - log.reduction for log in iterations])
    return SysidResult(
        sysid.apply_param_modifiers(parameters, spec),
        len(iterations),
        has_converged() or last.step is None,
        end_times[np.argmax(objectives <= 1.05 * objectives[-1])],
    )


def make_parameters(spec: mujoco.MjSpec, config: SysidConfig) -> Iterator[sysid.Parameter]:
    """Yield the parameters of each joint, actuator and moving body, and the delay."""
    model = spec.compile()
    for joint in spec.joints:
        yield make_joint_parameter(joint)
    for actuator in spec.actuators:
        yield make_gain_parameter(actuator)
    if config.inertial_parameter_count:
        for body in np.unique(model.jnt_bodyid):
            yield make_inertial_parameter(spec.bodies[body], model, config.inertial_parameter_count)
    if config.fits_delay:

        def set_delay(_: mujoco.MjSpec, parameter: sysid.Parameter) -> None:
            for actuator in spec.actuators:
                actuator.delay = parameter.value[0]

        yield sysid.Parameter("delay", 1.5 * spec.option.timestep, 0, MAX_DELAY_SECONDS, modifier=set_delay)


def make_joint_parameter(joint: mujoco.MjsJoint) -> sysid.Parameter:
    """Return one parameter of four values: the armature, damping, dry friction and encoder offset."""

    def set_values(_: mujoco.MjSpec, parameter: sysid.Parameter) -> None:
        joint.armature, joint.damping[0], joint.frictionloss, joint.ref = parameter.value

    nominal = np.maximum([joint.armature, joint.damping[0], joint.frictionloss], MIN_INITIAL_VALUES)
    return sysid.Parameter(
        joint.name,
        np.append(nominal, joint.ref),
        np.append(1e-4 * nominal, joint.ref - MAX_ENCODER_OFFSET),
        np.append(MAX_JOINT_FACTOR * nominal, joint.ref + MAX_ENCODER_OFFSET),
        modifier=set_values,
    )


def make_inertial_parameter(body: mujoco.MjsBody, model: mujoco.MjModel, size: int) -> sysid.Parameter:
    """Return the first `size` of: the log factors on the mass and the inertia, and the center's shift.

    The toolbox's `body_inertia_param` compiles the model once more for each body, which is slower.
    """
    nominal = model.body(body.name)
    body.fullinertia = np.full(6, np.nan)
    body.iquat = nominal.iquat
    body.inertia = nominal.inertia

    def set_values(_: mujoco.MjSpec, parameter: sysid.Parameter) -> None:
        values = np.pad(parameter.value, (0, 5 - size))
        body.mass = nominal.mass[0] * np.exp(values[0])
        body.inertia = nominal.inertia * np.exp(values[:2].sum())
        body.ipos = nominal.ipos + values[2:]

    bounds = np.array([np.log(MAX_MASS_FACTOR), np.log(MAX_INERTIA_FACTOR), *[MAX_CENTER_OFFSET] * 3])[:size]
    return sysid.Parameter(f"{body.name} inertia", np.zeros(size), -bounds, bounds, modifier=set_values)


def make_gain_parameter(actuator: mujoco.MjsActuator) -> sysid.Parameter:
    """Return a factor on a motor's gain, or on a servo's gains, and one on its force limit if it has one."""
    gain = actuator.gainprm[0]
    bias = actuator.biasprm[:3].copy()
    force_range = actuator.forcerange.copy()

    def set_values(_: mujoco.MjSpec, parameter: sysid.Parameter) -> None:
        factors = np.exp(parameter.value)
        actuator.gainprm[0] = factors[0] * gain
        actuator.biasprm[:3] = factors[0] * bias
        actuator.forcerange = factors[-1] * force_range

    size = 2 if force_range.any() else 1
    lower, upper = np.log(GAIN_FACTOR_RANGE)
    return sysid.Parameter(
        f"{actuator.name} gain", np.zeros(size), [lower] * size, [upper] * size, modifier=set_values
    )


def make_trajectories(
    model: mujoco.MjModel, data: Episodes, config: SysidConfig, substep_count: int
) -> Iterator[sysid.SystemTrajectory]:
    """Yield evenly spaced windows of `data`, with controls at the physics step and positions at `data.dt`."""
    horizon = round(config.window_seconds / data.dt)
    history_steps = round(MAX_DELAY_SECONDS / data.dt)
    windows = Windows(data, horizon, history_steps)
    count = min(config.max_window_count, data.lengths.sum() // horizon)
    batch = windows.take(np.linspace(0, len(windows) - 1, count).astype(int))
    controls = data.robot.controls(batch.actions.double()).numpy().repeat(substep_count, 1)
    past_controls, controls = np.split(controls, [history_steps * substep_count], 1)
    initial_states = make_initial_states(model, batch.states[:, history_steps], past_controls)
    # The toolbox drops the last row of the controls.
    controls = np.concatenate([controls, controls[:, -1:]], 1)
    positions = batch.states.qpos[:, history_steps + 1 :].double().numpy()
    for index in range(count):
        yield sysid.SystemTrajectory(
            model,
            sysid.TimeSeries(model.opt.timestep * np.arange(controls.shape[1]), controls[index]),
            sysid.TimeSeries(data.dt * np.arange(1, horizon + 1), positions[index]),
            initial_states[index],
            None,
        )
