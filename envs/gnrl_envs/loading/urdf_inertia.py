"""Repairs URDF inertias that cannot be simulated. Every other link keeps the values that it declares."""

import mujoco
import numpy as np
from lxml import etree

from gnrl_envs.loading.urdf_joints import read_number

# Mass of a moving link that has none, in kg.
MIN_MASS = 1e-3
# Moments of inertia of a moving link that has none, in kg m^2.
MIN_INERTIA = 1e-6
# Violations of the triangle inequality up to this fraction of the largest moment are rounding errors.
ROUNDING_TOLERANCE = 0.02
# Smallest second moment of mass after a repair, as a fraction of the largest moment of inertia.
MIN_SECOND_MOMENT = 1e-6
# The attribute of <inertia> for each entry of the tensor.
TENSOR_ATTRIBUTES = np.array([["ixx", "ixy", "ixz"], ["ixy", "iyy", "iyz"], ["ixz", "iyz", "izz"]])


def repair_inertias(root: etree._Element, notes: list[str]) -> None:
    """Make each nonzero inertia tensor positive definite and satisfy the triangle inequality."""
    averaged_names = []
    adjusted_names = []
    for inertia in root.findall("link/inertial/inertia"):
        link_name = inertia.xpath("string(../../@name)")
        tensor = np.array([[read_number(inertia, key) for key in row] for row in TENSOR_ATTRIBUTES.tolist()])
        if not np.isfinite(tensor).all():
            raise ValueError(f"the inertia of the link {link_name!r} is not finite. Correct its <inertia>")
        if not 0 <= (mass := read_number(inertia.getparent().find("mass"), "value")) < np.inf:
            raise ValueError(f"the link {link_name!r} has a mass of {mass:g}. Give it a non-negative one")
        moments, axes = np.linalg.eigh(tensor)
        scale = float(np.abs(moments).max())
        # A tensor is physically possible if and only if these are non-negative.
        second_moments = moments.sum() / 2 - moments
        floor = MIN_SECOND_MOMENT * scale
        if not scale or (second_moments.min() > 0 and moments[0] > floor):
            continue
        if second_moments.min() < -ROUNDING_TOLERANCE * scale:
            tensor = np.abs(moments).mean() * np.eye(3)
            averaged_names.append(link_name)
        else:
            second_moments = second_moments.clip(floor)
            tensor = axes * (second_moments.sum() - second_moments) @ axes.T
            adjusted_names.append(link_name)
        inertia.attrib.update(zip(TENSOR_ATTRIBUTES.ravel().tolist(), map(str, tensor.ravel()), strict=True))
    if averaged_names:
        notes.append(f"Averaged impossible moments of inertia: {', '.join(averaged_names)}.")
    if adjusted_names:
        notes.append(f"Adjusted inertias that are singular up to rounding: {', '.join(adjusted_names)}.")


def fill_missing_inertial(body: mujoco.MjsBody) -> str | None:
    """Give a moving body the mass or inertia that it lacks.

    Returns:
        A note on what was added, or None if the body has both.
    """
    added = []
    if not body.explicitinertial:
        body.explicitinertial = True
        body.ipos = np.zeros(3)
    if body.mass < mujoco.mjMINVAL:
        body.mass = MIN_MASS
        added.append(f"a mass of {1000 * MIN_MASS:g} g")
    if max(*body.inertia, *np.nan_to_num(body.fullinertia)) < mujoco.mjMINVAL:
        body.fullinertia = [np.nan, 0, 0, 0, 0, 0]
        body.inertia = np.full(3, MIN_INERTIA)
        added.append(f"moments of inertia of {MIN_INERTIA:g} kg m^2")
    if not added:
        return None
    return f"Gave {' and '.join(added)} to {body.name!r}, since massless links cannot move."
