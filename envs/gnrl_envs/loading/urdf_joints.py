"""Rewrites URDF joints that MuJoCo's parser misreads or rejects: position limits and floating joints."""

import math

import numpy as np
from lxml import etree
from scipy.spatial.transform import RigidTransform, Rotation

# The numeric attributes of <limit>.
LIMIT_ATTRIBUTES = ("lower", "upper", "effort", "velocity")


def read_vector(element: etree._Element | None, attribute: str, default: str) -> np.ndarray:
    """Return the numbers in `attribute`. `default` sets their count, and replaces a missing value."""
    if element is None:
        return np.array(default.split(), float)
    text = element.get(attribute, "").strip() or default
    count = len(default.split())
    try:
        return np.array(text.split(), float).reshape(count)
    except ValueError as error:
        raise ValueError(
            f'<{element.tag}> at line {element.sourceline} has {attribute}="{text}", '
            f"but needs {count} decimal number(s)"
        ) from error


def read_number(element: etree._Element | None, attribute: str, default: str = "0") -> float:
    """Return the number in `attribute`, or `default` if the element or the attribute is missing."""
    return read_vector(element, attribute, default).item()


def get_link_name(joint: etree._Element, role: str) -> str:
    """Return the name of the joint's "parent" or "child" link."""
    return joint.xpath(f"string({role}/@link)")


def read_origin(joint: etree._Element) -> RigidTransform:
    """Return the transform in the joint's <origin>, which is the identity if there is none."""
    origin = joint.find("origin")
    rotation = Rotation.from_euler("xyz", read_vector(origin, "rpy", "0 0 0"))
    return RigidTransform.from_components(read_vector(origin, "xyz", "0 0 0"), rotation)


def write_origin(joint: etree._Element, transform: RigidTransform) -> None:
    """Replace the joint's <origin> with `transform`."""
    etree.strip_elements(joint, "origin")
    angles = transform.rotation.as_euler("xyz", suppress_warnings=True)
    etree.SubElement(
        joint, "origin", xyz=" ".join(map(str, transform.translation)), rpy=" ".join(map(str, angles))
    )


def apply_limits(root: etree._Element, notes: list[str]) -> None:
    """Give position limits their URDF meaning: an omitted bound is 0, and equal bounds lock the joint.

    Raises:
        ValueError: If a joint's limits are contradictory, or if every joint is locked.
    """
    placeholder_names = []
    locked_positions = {}
    for joint in root.xpath("joint[@type='revolute' or @type='prismatic'][limit]"):
        name = joint.get("name")
        limit = joint.find("limit")
        lower, upper, effort, velocity = (read_number(limit, key) for key in LIMIT_ATTRIBUTES)
        etree.strip_attributes(limit, "lower", "upper")
        if not any((lower, upper, effort, velocity)):
            placeholder_names.append(name)
        elif (lower, upper) == (-math.inf, math.inf):
            continue
        elif not -math.inf < lower <= upper < math.inf:
            raise ValueError(
                f"the joint {name!r} has lower={lower:g} and upper={upper:g} (an omitted limit is 0). "
                'Give it finite limits with lower <= upper, or lower="-inf" upper="inf" for none'
            )
        elif lower == upper:
            locked_positions[name] = lower
        else:
            limit.attrib.update({"lower": str(lower), "upper": str(upper)})
    if placeholder_names:
        notes.append(
            f"Left these joints unlimited, since their lower, upper, effort and velocity are all 0, which "
            f"is an exporter's placeholder: {', '.join(placeholder_names)}. Fill in each <limit>, or set "
            'type="fixed" to lock the joint.'
        )
    if locked_positions:
        lock_joints(root, locked_positions, notes)


def lock_joints(root: etree._Element, positions: dict[str, float], notes: list[str]) -> None:
    """Fix the joints in `positions` (rad or m, by name), and every joint that mimics one of them."""
    pending = dict(positions)
    locked = {}
    joints = {joint.get("name"): joint for joint in root.findall("joint")}
    while pending:
        name, position = pending.popitem()
        locked[name] = position
        fix_joint(joints[name], position)
        for mimic in root.xpath("joint/mimic[@joint=$name]", name=name):
            follower = mimic.getparent()
            follower.remove(mimic)
            if (follower_name := follower.get("name")) not in positions:
                multiplier = read_number(mimic, "multiplier", "1")
                pending[follower_name] = multiplier * position + read_number(mimic, "offset")
    remedy = 'For a joint that moves, set lower below upper (an omitted limit is 0), or use type="continuous"'
    for name in locked:
        if (mimic := joints[name].find("mimic")) is not None:
            raise ValueError(
                f"the joint {name!r} is locked by lower == upper, but mimics {mimic.get('joint')!r}, "
                f"which moves. {remedy}"
            )
    summary = ", ".join(f"{name} at {locked[name]:g}" for name in joints if name in locked)
    if all(joint.get("type") == "fixed" for joint in joints.values()):
        raise ValueError(f"no joint can move, since lower == upper locks {summary}. {remedy}")
    notes.append(f"Locked joints with lower == upper, and any that mimic them: {summary}. {remedy}.")


def fix_joint(joint: etree._Element, position: float) -> None:
    """Turn a joint into a fixed joint at `position`, in rad or m."""
    axis = read_vector(joint.find("axis"), "xyz", "1 0 0")
    displacement = position * axis / (np.linalg.norm(axis) or 1)
    if joint.get("type") == "prismatic":
        motion = RigidTransform.from_translation(displacement)
    else:
        motion = RigidTransform.from_rotation(Rotation.from_rotvec(displacement))
    write_origin(joint, read_origin(joint) * motion)
    joint.set("type", "fixed")


def reparent_floating_joints(root: etree._Element) -> None:
    """Attach floating joints to the link `world` at the same pose, since MuJoCo allows them only there.

    Raises:
        ValueError: If the parent of a floating joint moves.
    """
    for joint in root.findall("joint[@type='floating']"):
        joints_by_child = {get_link_name(other, "child"): other for other in root.findall("joint")}
        link_name = get_link_name(joint, "parent")
        if link_name in ("world", ""):
            continue
        transform = read_origin(joint)
        while (ancestor := joints_by_child.pop(link_name, None)) is not None:
            if ancestor.get("type") != "fixed":
                raise ValueError(
                    f"the floating joint {joint.get('name')!r} is below the moving joint "
                    f"{ancestor.get('name')!r}. Make the root link its parent"
                )
            transform = read_origin(ancestor) * transform
            link_name = get_link_name(ancestor, "parent")
        if link_name != "world":
            root.insert(0, etree.Element("link", name="world"))
            weld = etree.SubElement(root, "joint", name=f"world_to_{link_name}_weld", type="fixed")
            etree.SubElement(weld, "parent", link="world")
            etree.SubElement(weld, "child", link=link_name)
        joint.find("parent").set("link", "world")
        write_origin(joint, transform)
