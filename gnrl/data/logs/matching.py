"""Matching of a log's columns to a robot's joints and actuators, by name or else by order."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnrl.data.logs.control_ranges import RANGE_SEPARATOR
from gnrl.data.logs.floating_base import get_base_dofs
from gnrl.data.logs.mimic import determines_all_joints, find_independent_joints, get_mimic_joints
from gnrl.data.logs.recording import ColumnNames
from gnrl.data.logs.selectors import parse_selector
from gnrl.robot import Robot


@dataclass(frozen=True)
class ColumnMapping:
    """The assignment of columns to joints and actuators."""

    columns: ColumnNames
    """Positions and velocities in the order of `joints`, and controls in the order of the actuators."""
    joints: list[int]
    """The dofs of the logged joints, in ascending order. All others belong to mimic joints or the base."""
    driven_joints: list[int]
    """The dof of each control column if the robot has no actuators, and otherwise empty."""


def match_columns(robot: Robot, columns: ColumnNames, driven: Sequence[str]) -> ColumnMapping:
    """Assign `columns` to the joints and actuators of `robot`.

    Args:
        robot: Has only hinges, slides and a floating base.
        columns: In the order that the user listed them.
        driven: The joint of each control, for a robot without actuators. Empty infers them.

    Raises:
        ValueError: The column counts do not fit the robot, or the names contradict the order.
    """
    positions = remove_unknown_joints(robot, columns["positions"])
    joints = find_logged_joints(robot, positions, driven)
    joint_names = [get_dof_names(robot)[joint] for joint in joints]
    position_order = order_columns(robot, "position", positions, joint_names)
    columns = columns | {"positions": tuple(positions[index] for index in position_order)}
    if velocities := remove_unknown_joints(robot, columns["velocities"]):
        order = order_columns(robot, "velocity", velocities, joint_names, default_order=position_order)
        columns["velocities"] = tuple(velocities[index] for index in order)
    controls = remove_unknown_joints(robot, columns["controls"])
    if not robot.topology.nu:
        columns["controls"] = controls
        return ColumnMapping(columns, joints, find_driven_joints(robot, controls, driven, joints))
    order = order_columns(robot, "control", controls, get_control_targets(robot, controls))
    columns["controls"] = tuple(controls[index] for index in order)
    return ColumnMapping(columns, joints, [])


def describe_mapping(robot: Robot, columns: ColumnNames, mapping: ColumnMapping) -> list[str]:
    """Return notes on how `mapping` differs from a column for every joint in the order of `columns`."""
    joint_names = get_dof_names(robot)
    notes = []
    unused = [name for role, group in columns.items() for name in group if name not in mapping.columns[role]]
    if unused:
        notes.append(f"Ignored {', '.join(unused)}, since {robot.name} has no such joints.")
    if any(
        list(group) != [n for n in columns[role] if n in group] for role, group in mapping.columns.items()
    ):
        assignments = zip(
            (*mapping.columns["positions"], *mapping.columns["controls"]),
            (*(joint_names[joint] for joint in mapping.joints), *robot.topology.actuators),
            strict=False,
        )
        listing = ", ".join(f"{column!r} to {target}" for column, target in assignments)
        notes.append(f"Reordered the columns by name, and assigned {listing}.")
    mimic_names = [joint_names[joint] for joint in get_mimic_joints(robot, mapping.joints)]
    if mimic_names:
        notes.append(f"Computed the mimic joints {', '.join(mimic_names)} from the joints that they follow.")
    return notes


def get_dof_names(robot: Robot) -> list[str]:
    """Return the name of the joint of each dof."""
    return [robot.topology.joints[joint] for joint in robot.topology.dof_joint]


def get_scalar_joints(robot: Robot) -> dict[int, str]:
    """Return the name of each hinge and slide by dof, without those of a floating base."""
    base_dofs = get_base_dofs(robot)
    return {dof: name for dof, name in enumerate(get_dof_names(robot)) if dof not in base_dofs}


def remove_unknown_joints(robot: Robot, column_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return `column_names` without the surplus elements, if the labels of the others cover all joints."""
    labels = [parse_selector(name).subscript for name in column_names]
    dof_by_name = {name: dof for dof, name in get_scalar_joints(robot).items()}
    named_joints = {dof_by_name[label] for label in labels if label in dof_by_name}
    if not named_joints or not determines_all_joints(robot, named_joints):
        return column_names
    return tuple(name for name, label in zip(column_names, labels, strict=True) if label in dof_by_name)


def tokenize_name(name: str) -> tuple[str, ...]:
    """Return the lowercase words and numbers of `name`, so that `leftKnee_02` is (left, knee, 2)."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", name)).casefold()
    return tuple(token.lstrip("0") or "0" for token in re.findall(r"\d+|[^\W\d_]+", separated))


def match_names(column_names: Sequence[str], target_names: Sequence[str]) -> list[int | None]:
    """Return, for each column, the index of the longest target name in it, or None if not unique."""
    targets = []
    for name in target_names:
        tokens = tokenize_name(name)
        # `knee_joint` is logged as `knee_pos`. `joint1` is kept whole, since `q[1]` may count from 0.
        stem = tuple(token for token in tokens if token != "joint")
        targets.append({tokens, stem} if any(map(str.isalpha, stem)) else {tokens})
    matches: list[int | None] = []
    for name in column_names:
        tokens = tokenize_name(name)
        substrings = {tokens[start:stop] for stop in range(len(tokens) + 1) for start in range(stop)}
        lengths = [max(map(len, spellings & substrings), default=0) for spellings in targets]
        longest = max(lengths, default=0)
        exact_name = name if name in target_names else parse_selector(name).subscript or name
        if exact_name in target_names and (exact_name == name or not exact_name.isdecimal()):
            matches.append(target_names.index(exact_name))
        else:
            matches.append(lengths.index(longest) if longest and lengths.count(longest) == 1 else None)
    return [match if matches.count(match) == 1 else None for match in matches]


def is_numbered_sequence(names: Sequence[str]) -> bool:
    """Return whether `names` differ only in their numbers, and are in ascending order."""
    token_lists = [tokenize_name(name) for name in names]
    words = {tuple(token for token in tokens if not token.isdecimal()) for tokens in token_lists}
    numbers = [[int(token) for token in tokens if token.isdecimal()] for tokens in token_lists]
    return len(words) == 1 and numbers == sorted(numbers)


def order_columns(
    robot: Robot,
    role: str,
    column_names: Sequence[str],
    target_names: Sequence[str],
    default_order: Sequence[int] | None = None,
) -> list[int]:
    """Return the column index for each target: by name if every column has one, else `default_order`."""
    if len(column_names) != len(target_names):
        raise ValueError(format_count_error(robot, role, len(column_names), target_names))
    matches = match_names(column_names, target_names)
    if None not in matches:
        return [matches.index(target) for target in range(len(target_names))]
    order = list(range(len(column_names)) if default_order is None else default_order)
    # A log that counts from 0 partly matches a robot that counts from 1, with every match off by one.
    if is_numbered_sequence([column_names[index] for index in order]):
        return order
    for target, column in enumerate(order):
        match = matches[column]
        if match is not None and match != target:
            raise ValueError(
                f"The {role} column {column_names[column]!r} is named after {target_names[match]!r}, but its "
                f"index assigns it to {target_names[target]!r}. Name every column after its joint or "
                f"actuator, or list the columns in this order: {', '.join(target_names)}."
            )
    return order


def format_count_error(robot: Robot, role: str, column_count: int, target_names: Sequence[str]) -> str:
    """Return the error message for a wrong number of columns."""
    targets = "actuators" if role == "control" else "joints"
    return (
        f"Got {column_count} {role} columns, but {robot.name} needs one for each of its {targets}, "
        f"named after them or in this order: {', '.join(target_names)}."
    )


def find_logged_joints(robot: Robot, position_names: Sequence[str], driven: Sequence[str]) -> list[int]:
    """Return the sorted dofs of the joints that have a position column."""
    name_by_dof = get_scalar_joints(robot)
    dofs = list(name_by_dof)
    joint_names = list(name_by_dof.values())
    if len(position_names) == len(joint_names):
        return dofs
    named_joints = {dofs[match] for match in match_names(position_names, joint_names) if match is not None}
    if len(named_joints) == len(position_names) and determines_all_joints(robot, named_joints):
        return sorted(named_joints)
    leaders = named_joints | set(np.flatnonzero(robot.gear.numpy().any(0)).tolist())
    leaders |= {dof for dof, name in name_by_dof.items() if name in driven}
    joints = find_independent_joints(robot, leaders)
    if joints is None:
        raise ValueError(
            format_count_error(robot, "position", len(position_names), joint_names)
            + " To omit mimic joints, name the columns after their joints, or name the driven joints."
        )
    return joints


def get_control_targets(robot: Robot, control_names: Sequence[str]) -> list[str]:
    """Return the actuators' names, or the names of their joints if more of `control_names` match those."""
    topology = robot.topology
    actuator_names = [name.partition(RANGE_SEPARATOR)[0] for name in topology.actuators]
    joint_names = [
        get_dof_names(robot)[int(np.abs(gear).argmax())] if np.count_nonzero(gear) == 1 else name
        for name, gear in zip(actuator_names, robot.gear.numpy(), strict=True)
    ]
    return min(actuator_names, joint_names, key=lambda names: match_names(control_names, names).count(None))


def find_driven_joints(
    robot: Robot, control_names: Sequence[str], driven: Sequence[str], logged_joints: Sequence[int]
) -> list[int]:
    """Return the dof of each control column, for a robot without actuators."""
    name_by_dof = get_scalar_joints(robot)
    dofs = list(name_by_dof)
    joint_names = list(name_by_dof.values())
    if not driven:
        matches = match_names(control_names, joint_names)
        if None not in matches:
            return [dofs[match] for match in matches if match is not None]
        driven = joint_names
        if len(control_names) == len(logged_joints):
            driven = [name_by_dof[joint] for joint in logged_joints]
        if len(control_names) == len(driven):
            # Raises if the names of some columns contradict their order.
            order_columns(robot, "control", control_names, driven)
    if len(driven) != len(control_names) or not set(driven) <= set(joint_names):
        raise ValueError(
            f"{robot.name} has no actuators, so name the driven joint for each control "
            f"({', '.join(control_names)}). Its joints are {', '.join(joint_names)}."
        )
    return [dofs[joint_names.index(name)] for name in driven]
