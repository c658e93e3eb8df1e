"""Attribute edits that make an MJCF document compile to a given model, and leave the rest of it as it is."""

import mujoco
import numpy as np
from lxml import etree
from numpy.typing import ArrayLike

from gnrl_envs.description.source import HINGE, SLIDE

JOINT_ATTRIBUTES = {
    "armature": "dof_armature",
    "damping": "dof_damping",
    "frictionloss": "dof_frictionloss",
    "stiffness": "jnt_stiffness",
    "solreffriction": "dof_solref",
    "solimpfriction": "dof_solimp",
    "ref": "qpos0",
    "springref": "qpos_spring",
    "range": "jnt_range",
}
"""The array of `MjModel` that each attribute of a hinge or slide sets."""
ANGLE_ATTRIBUTES = ("ref", "springref", "range")
"""The attributes of a hinge that are in the compiler's angle unit."""
INERTIAL_ATTRIBUTES = {
    "pos": "body_ipos",
    "quat": "body_iquat",
    "mass": "body_mass",
    "diaginertia": "body_inertia",
}
"""The same for an <inertial>."""
FORCE_LAW_ARRAYS = (
    "actuator_gainprm",
    "actuator_biasprm",
    "actuator_biastype",
    "actuator_dyntype",
    "actuator_dynprm",
)
"""The arrays that depend on an actuator's tag."""
SHORTCUT_ATTRIBUTES = ("kp", "kv", "dampratio", "timeconst", "inheritrange")
"""The attributes of <position>, <velocity> and <intvelocity> that <general> lacks."""
COMPARED_ARRAYS = (
    *JOINT_ATTRIBUTES.values(),
    *FORCE_LAW_ARRAYS,
    *(
        "body_ipos",
        "body_mass",
        "body_inertia",
        "jnt_limited",
        "geom_contype",
        "geom_conaffinity",
        "geom_friction",
    ),
    *(
        "actuator_gear",
        "actuator_trnid",
        "actuator_ctrlrange",
        "actuator_forcerange",
        "actuator_forcelimited",
    ),
    *("actuator_delay", "actuator_history"),
)
"""The arrays in which an edited document must agree with the target model."""
RELATIVE_TOLERANCE = 1e-6
"""Values that are closer than this are equal, and are not rewritten."""


def patch_document(
    root: etree._Element, source: mujoco.MjModel, target: mujoco.MjModel, is_degrees: bool
) -> None:
    """Edit the integrator, joints, inertials, actuators and floor of `root`, which has no includes.

    Args:
        root: The document, which is modified in place.
        source: The model that it compiles to.
        target: The model that it should compile to.
        is_degrees: Whether the document's angles are in degrees.

    Raises:
        ValueError: If the document generates bodies, or the models differ in their joints.
    """
    bodies = root.xpath("worldbody//body")
    if len(bodies) != target.nbody - 1 or source.njnt != target.njnt:
        raise ValueError("its elements do not correspond one to one to the bodies and joints")
    if source.opt.integrator != target.opt.integrator:
        # A later <option> overrides an earlier one.
        options = root.findall("option") or [append_element(root, "option")]
        integrator = mujoco.mjtIntegrator(target.opt.integrator)
        options[-1].set("integrator", integrator.name.removeprefix("mjINT_").lower())
    overrides_inertials = remove_inertial_overrides(root)
    for body_index, body in enumerate(bodies, 1):
        if overrides_inertials or differ(source, target, body_index, *INERTIAL_ATTRIBUTES.values()):
            write_inertial(body, target, body_index)
        for joint_index, joint in enumerate(body.xpath("joint | freejoint"), target.body_jntadr[body_index]):
            if target.jnt_type[joint_index] in (HINGE, SLIDE):
                patch_joint(joint, source, target, joint_index, is_degrees)
    if not source.nu and target.nu:
        add_actuator_elements(root, target)
    for index, actuator in enumerate(root.xpath("actuator/*")):
        patch_actuator(actuator, source, target, index)
    if target.body_geomnum[0] == source.body_geomnum[0] + 1:
        floor = target.geom(target.body_geomnum[0] - 1)
        values = {
            name: format_values(getattr(floor, name)) for name in ("size", "contype", "conaffinity", "condim")
        }
        append_element(root.findall("worldbody")[-1], "geom", name=floor.name, type="plane", **values)


def is_equivalent(first: mujoco.MjModel, second: mujoco.MjModel) -> bool:
    """Return whether two models agree in `COMPARED_ARRAYS`."""
    pairs = ((getattr(first, name), getattr(second, name)) for name in COMPARED_ARRAYS)
    return all(a.shape == b.shape and np.allclose(a, b, 10 * RELATIVE_TOLERANCE, 1e-12) for a, b in pairs)


def differ(source: mujoco.MjModel, target: mujoco.MjModel, index: int, *array_names: str) -> bool:
    """Return whether row `index` of one of the arrays differs between the models, or `source` lacks it."""
    return any(
        index >= len(getattr(source, name))
        or not np.allclose(getattr(source, name)[index], getattr(target, name)[index], RELATIVE_TOLERANCE, 0)
        for name in array_names
    )


def format_values(values: ArrayLike) -> str:
    """Return numbers as an MJCF attribute: integers in full, and others with 7 significant digits."""
    array = np.atleast_1d(values)
    return " ".join(f"{value + 0:.7g}" if array.dtype.kind == "f" else str(value) for value in array)


def append_element(parent: etree._Element, tag: str, **attributes: str) -> etree._Element:
    """Add a last child to `parent`, on its own line, and return it."""
    indentation = "\n" + "  " * len(list(parent.iterancestors()))
    if len(parent):
        parent[-1].tail = parent.text
    else:
        parent.text = indentation + "  "
    element = etree.SubElement(parent, tag, attributes)
    element.tail = indentation
    return element


def remove_inertial_overrides(root: etree._Element) -> bool:
    """Remove the compiler options that override <inertial> elements, and return whether there were any."""
    attributes = root.xpath("compiler/@settotalmass | compiler/@inertiafromgeom[. = 'true']")
    for attribute in attributes:
        del attribute.getparent().attrib[attribute.attrname]
    return bool(attributes)


def write_inertial(body: etree._Element, target: mujoco.MjModel, index: int) -> None:
    """Give `body` the <inertial> of body `index` of `target`."""
    inertial = body.find("inertial")
    if inertial is None:
        inertial = etree.Element("inertial")
        inertial.tail = body.text
        body.insert(0, inertial)
    inertial.attrib.clear()
    for attribute, array_name in INERTIAL_ATTRIBUTES.items():
        inertial.set(attribute, format_values(getattr(target, array_name)[index]))


def patch_joint(
    joint: etree._Element, source: mujoco.MjModel, target: mujoco.MjModel, index: int, is_degrees: bool
) -> None:
    """Write the attributes of hinge or slide `index` that differ between the models."""
    rows = {"dof": target.jnt_dofadr[index], "jnt": index, "qpo": target.jnt_qposadr[index]}
    for attribute, array_name in JOINT_ATTRIBUTES.items():
        row = rows[array_name[:3]]
        if differ(source, target, row, array_name):
            values = getattr(target, array_name)[row]
            is_converted = is_degrees and attribute in ANGLE_ATTRIBUTES and target.jnt_type[index] == HINGE
            joint.set(attribute, format_values(np.degrees(values) if is_converted else values))
    if differ(source, target, index, "jnt_limited"):
        joint.set("limited", "false")


def add_actuator_elements(root: etree._Element, target: mujoco.MjModel) -> None:
    """Add a <motor> for each actuator of `target`, all of which drive named joints."""
    section = append_element(root, "actuator")
    for index in range(target.nu):
        actuator = target.actuator(index)
        joint_name = target.joint(actuator.trnid[0]).name
        append_element(section, "motor", name=actuator.name, joint=joint_name)


def patch_actuator(
    element: etree._Element, source: mujoco.MjModel, target: mujoco.MjModel, index: int
) -> None:
    """Write the attributes of actuator `index` that differ between the models."""
    changes_force_law = differ(source, target, index, *FORCE_LAW_ARRAYS)
    inherits_range = element.get("inheritrange") is not None
    if changes_force_law:
        for attribute in (*SHORTCUT_ATTRIBUTES, "gainprm", "biasprm", "biastype", "dyntype", "dynprm"):
            element.attrib.pop(attribute, None)
        element.tag, attributes = describe_force_law(target, index)
        element.attrib.update(attributes)
    for prefix in ("ctrl", "force"):
        array_names = (f"actuator_{prefix}range", f"actuator_{prefix}limited")
        if differ(source, target, index, *array_names) or (changes_force_law and inherits_range):
            bounds, is_limited = (getattr(target, name)[index] for name in array_names)
            element.attrib.pop("inheritrange", None)
            element.set(f"{prefix}range", format_values(bounds))
            element.set(f"{prefix}limited", "true" if is_limited else "false")
    if differ(source, target, index, "actuator_gear"):
        element.set("gear", format_values(np.trim_zeros(target.actuator_gear[index], "b")))
    if target.actuator_delay[index]:
        element.set("delay", format_values(target.actuator_delay[index]))
        element.set("nsample", format_values(target.actuator_history[index, 0]))
        element.set("interp", "linear")


def describe_force_law(model: mujoco.MjModel, index: int) -> tuple[str, dict[str, str]]:
    """Return the simplest tag and attributes that give actuator `index` its gain, bias and dynamics."""
    gain = model.actuator_gainprm[index, 0]
    bias = model.actuator_biasprm[index, :3]
    dynamics = mujoco.mjtDyn(model.actuator_dyntype[index]).name.removeprefix("mjDYN_").lower()
    if dynamics == "none" and not bias.any() and gain == 1:
        return "motor", {}
    if dynamics == "none" and bias[0] == 0 and bias[1] == -gain and bias[2] <= 0:
        return "position", {"kp": format_values(gain), "kv": format_values(-bias[2])}
    attributes = {"gainprm": format_values(gain)}
    if model.actuator_biastype[index]:
        attributes |= {"biastype": "affine", "biasprm": format_values(bias)}
    if dynamics != "none":
        attributes |= {"dyntype": dynamics, "dynprm": format_values(model.actuator_dynprm[index, 0])}
    return "general", attributes
