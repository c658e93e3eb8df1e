"""The ranges of a robot's controls: adaptation to the logs, and clipping of the logs to them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gnrl.data.logs.recording import Recording, Signal
from gnrl.robot import Robot
from gnrl.robot.robot import make_default_parameters

CONTROL_HEADROOM = 1.5
"""Ratio of a derived range to that of the logged controls, so that later logs also fit."""
RANGE_SEPARATOR = " ±"
"""Precedes a derived range in an actuator's name, so that a model rejects actions of another scale."""
RANGE_TOLERANCE = 1e-6
"""As a fraction of the range. Single precision rounds a saturated control to just outside its range."""
MAX_FAR_FRACTION = 0.5
"""Limit on the fraction of an actuator's controls that are outside its range by more than its width."""


def compute_bound(recordings: Sequence[Recording], actuator: int, center: float) -> float:
    """Return the half width of a range around `center` that holds the logged controls with headroom."""
    controls = (recording.signals["controls"][actuator].values for recording in recordings)
    peak = max(np.nanmax(abs(values - center)) for values in controls)
    return float(f"{CONTROL_HEADROOM * peak:.3g}") or 1.0


def add_motors(robot: Robot, recordings: Sequence[Recording], dofs: Sequence[int]) -> Robot:
    """Return `robot` with a motor for each control column, with unit gear on its entry of `dofs`."""
    bounds = [compute_bound(recordings, actuator, 0) for actuator in range(len(dofs))]
    names = tuple(
        f"{name}{RANGE_SEPARATOR}{bound:g}"
        for name, bound in zip(recordings[0].names["controls"], bounds, strict=True)
    )
    topology = replace(robot.topology, actuators=names)
    defaults = make_default_parameters(topology)
    return robot.replace(
        topology=topology,
        **{
            name: defaults[name]
            for name in ("body_gear", "coupling_gear", "force_law", "force_range", "servo_period")
        },
        gear=torch.eye(robot.topology.nv).to(robot.mass)[list(dofs)],
        control_range=robot.mass.new_tensor([[-bound, bound] for bound in bounds]),
    )


def widen_unlimited_ranges(robot: Robot, recordings: Sequence[Recording]) -> tuple[Robot, list[str]]:
    """Return `robot` with ranges that hold the controls of its unlimited actuators, and a note for each.

    Only the first import of a robot changes them, since a model requires one action scale.

    Raises:
        ValueError: Most controls of such an actuator are far outside its range.
    """
    source = robot.source
    if source is None or source.has_fixed_ranges:
        return robot, []
    names = list(robot.topology.actuators)
    ranges = robot.control_range.clone()
    notes = []
    for actuator in source.unlimited_actuators:
        lower, upper = ranges[actuator].tolist()
        signals = [recording.signals["controls"][actuator] for recording in recordings]
        if not any(mask_outside_range(signal, lower, upper).any() for signal in signals):
            continue
        if robot.force_law[actuator, 2]:
            # The range of a position servo is that of its joint, and so reveals a wrong unit.
            for signal in signals:
                check_control_unit(signal, names[actuator], lower, upper)
        center = (lower + upper) / 2
        bound = compute_bound(recordings, actuator, center)
        ranges[actuator] = ranges.new_tensor([center - bound, center + bound])
        notes.append(f"Widened the range of {names[actuator]} to {center:.3g} ± {bound:g}, to hold the logs.")
        names[actuator] += f"{RANGE_SEPARATOR}{bound:g}"
    topology = replace(robot.topology, actuators=tuple(names))
    source = replace(source, has_fixed_ranges=True)
    return robot.replace(topology=topology, control_range=ranges, source=source), notes


def clip_controls(robot: Robot, recording: Recording) -> np.ndarray:
    """Clip the controls to their actuators' ranges in place, and return the [actuator] counts.

    Raises:
        ValueError: A control is outside a range that only scales the actions, so that the actuator would not
            clip it, or most controls of an actuator are far outside its range.
    """
    unlimited_actuators = robot.source.unlimited_actuators if robot.source else ()
    counts = np.zeros(robot.topology.nu, int)
    for actuator, signal in enumerate(recording.signals["controls"]):
        name = robot.topology.actuators[actuator]
        lower, upper = robot.control_range[actuator].tolist()
        is_outside = mask_outside_range(signal, lower, upper)
        if not is_outside.any():
            continue
        if RANGE_SEPARATOR in name or actuator in unlimited_actuators:
            raise ValueError(
                f"{format_violation(signal, is_outside, name, lower, upper)} That range was set when other "
                "logs were imported. Check the order and units of the controls, or import all the logs "
                "together."
            )
        check_control_unit(signal, name, lower, upper)
        counts[actuator] = is_outside.sum()
        signal.values.clip(lower, upper, out=signal.values)
    return counts


def mask_outside_range(
    signal: Signal, lower: float, upper: float, margin: float = RANGE_TOLERANCE
) -> np.ndarray:
    """Return the [row] mask of the values that are outside the range by more than `margin` of its width."""
    distance = margin * (upper - lower)
    return (signal.values < lower - distance) | (signal.values > upper + distance)


def check_control_unit(signal: Signal, actuator_name: str, lower: float, upper: float) -> None:
    """Raise ValueError if so many controls are far outside the range that their unit must be wrong."""
    is_far = mask_outside_range(signal, lower, upper, margin=1)
    if is_far.sum() > MAX_FAR_FRACTION * np.isfinite(signal.values).sum():
        raise ValueError(
            f"{format_violation(signal, is_far, actuator_name, lower, upper)} Most of the column is far "
            "outside, so check the order and units of the controls, and set the degrees or scale option. "
            "For the targets of a PD controller, set kp and kd."
        )


def format_violation(signal: Signal, is_outside: np.ndarray, name: str, lower: float, upper: float) -> str:
    """Return a sentence on the first control in the mask `is_outside`, for the actuator `name`."""
    index = is_outside.argmax()
    return (
        f"{signal.format_location(index)}: {signal.values[index]:g} is outside the range of the actuator "
        f"{name!r}, {lower:g} to {upper:g}."
    )
