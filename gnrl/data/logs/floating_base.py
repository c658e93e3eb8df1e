"""Conversion of a floating base's signals to MuJoCo's conventions."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from gnrl.data.logs.recording import ColumnNames, Recording, Role, Signal
from gnrl.robot import WORLD, Robot
from gnrl.robot.topology import FREE_JOINT_KINDS

type QuaternionOrder = Literal["xyzw", "wxyz"]
type VelocityFrame = Literal["world", "body", "mixed"]
"""`mixed` is MuJoCo's convention: linear velocity in the world frame, and angular in the body frame."""

BASE_WIDTHS: dict[Role, int] = {
    "base_position": 3,
    "base_quaternion": 4,
    "base_linear_velocity": 3,
    "base_angular_velocity": 3,
}
"""The number of columns of each signal of the base."""
MAX_NORM_ERROR = 0.1
"""Limit on the deviation of a logged quaternion's norm from 1."""
COMPONENT_SUFFIX = re.compile(r"([wxyz])\]?$")
"""Matches the end of the name of a quaternion's component, as in `qw` and `orientation[w]`."""


def find_base_dof(robot: Robot) -> int | None:
    """Return the first dof of the robot's free joint, which is also its index in `qpos`, or None.

    Raises:
        ValueError: The robot has a ball joint, or more than one free joint.
    """
    topology = robot.topology
    base_dof = None
    for joint in np.flatnonzero(np.array(topology.joint_kind) == "ball").tolist():
        body = topology.joint_body[joint]
        kinds = tuple(
            kind for kind, b in zip(topology.joint_kind, topology.joint_body, strict=True) if b == body
        )
        if base_dof is not None or kinds != FREE_JOINT_KINDS or topology.body_parent[body] != WORLD:
            raise ValueError(
                f"{robot.name} has the ball or free joint {topology.joints[joint]!r}, "
                "but only logs of hinges, slides and one floating base can be imported."
            )
        base_dof = joint - 3
    return base_dof


def get_base_dofs(robot: Robot) -> list[int]:
    """Return the six dofs of the robot's free joint, or none."""
    base_dof = find_base_dof(robot)
    return [] if base_dof is None else list(range(base_dof, base_dof + 6))


def check_base_columns(robot: Robot, names: ColumnNames) -> None:
    """Raise ValueError unless the columns of the base are those that `robot` needs."""
    if find_base_dof(robot) is None:
        if any(names[role] for role in BASE_WIDTHS):
            raise ValueError(
                f"Columns of the base are named, but {robot.name} has no free joint. "
                "Give a robot file with the floating base option, or omit those columns."
            )
        return
    if not (names["base_position"] and names["base_quaternion"]):
        raise ValueError(
            f"{robot.name} has a free joint, so name the columns of the base position and the base "
            "quaternion. If the base was held in place, set the fixed base option."
        )
    for role, width in BASE_WIDTHS.items():
        if names[role] and len(names[role]) != width:
            raise ValueError(
                f"{role} needs {width} columns, got {len(names[role])}: {', '.join(names[role])}."
            )


def get_declared_order(names: Sequence[str], option: QuaternionOrder | None) -> QuaternionOrder | None:
    """Return the order that `option` or the four column `names` declare, if any.

    Raises:
        ValueError: The names declare another order than `option`, or an unsupported one.
    """
    suffixes = "".join(match[1] for name in names if (match := COMPONENT_SUFFIX.search(name.casefold())))
    orders: tuple[QuaternionOrder, ...] = ("xyzw", "wxyz")
    for order in orders:
        if suffixes == order or order in names[0].casefold():
            if option not in (None, order):
                raise ValueError(
                    f"The quaternion order is {option}, but the columns {', '.join(names)} declare {order}. "
                    "Omit the quaternion order."
                )
            return order
    if sorted(suffixes) == sorted("wxyz"):
        raise ValueError(f"List the quaternion's columns {', '.join(names)} in the order xyzw or wxyz.")
    return option


def make_quaternions_continuous(signals: Sequence[Signal]) -> None:
    """Normalize the quaternions in four `signals`, and negate those that are opposite to the previous one.

    Raises:
        ValueError: The signals have different timestamps, or a norm is not close to 1.
    """
    first_signal = signals[0]
    if any(signal.timeline is not first_signal.timeline for signal in signals):
        raise ValueError("The four columns of the base quaternion must be in one file or topic.")
    quaternions = np.stack([signal.values for signal in signals], 1)
    rows = np.flatnonzero(np.isfinite(quaternions).all(1))
    quaternions = quaternions[rows]
    norms = np.linalg.norm(quaternions, axis=1)
    is_invalid = abs(norms - 1) > MAX_NORM_ERROR
    if is_invalid.any():
        raise ValueError(
            f"{first_signal.format_location(rows[is_invalid.argmax()])}: the base quaternion has the norm "
            f"{norms[is_invalid.argmax()]:.3g}, not 1. Check its four columns, or remove the row."
        )
    is_flipped = np.append(False, (quaternions[1:] * quaternions[:-1]).sum(1) < 0).cumsum() % 2 == 1
    quaternions *= (np.where(is_flipped, -1, 1)[: len(rows)] / norms)[:, None]
    for signal, values in zip(signals, quaternions.T, strict=True):
        signal.values[:] = np.nan
        signal.values[rows] = values


def set_base_values(recording: Recording, role: Role, values: np.ndarray) -> None:
    """Replace the signals of `role` in the aligned `recording` with `values` [row, column]."""
    recording.signals[role] = [
        Signal(f"{role}[{index}]", recording.timeline, column) for index, column in enumerate(values.T)
    ]
