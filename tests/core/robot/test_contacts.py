"""Gaps and normals of every pair of shapes, against MuJoCo's."""

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from gnrl.robot import RigidBodies
from gnrl.robot.contacts import find_nearest_contacts
from gnrl_envs.description import robot_from_mujoco

SHAPES = {
    "sphere": 'size=".06"',
    "capsule": 'type="capsule" size=".04 .1"',
    "box": 'type="box" size=".05 .08 .12"',
    "cylinder": 'type="cylinder" size=".07 .1"',
    "ellipsoid": 'type="ellipsoid" size=".08 .1 .12"',
    "mesh": 'type="mesh" mesh="wedge"',
    "plane": 'type="plane" size="1 1 1"',
    "hfield": 'type="hfield" hfield="slope"',
}
SCENE = """
<mujoco><asset><mesh name="wedge" vertex="0 0 0  .2 0 0  0 .1 0  0 0 .15"/>
  <hfield name="slope" nrow="3" ncol="4" size="1 2 .3 1" elevation="0 1 2 3  2 3 4 5  4 5 6 7"/></asset>
<worldbody><geom {} euler="20 30 10" pos=".01 .02 .03"/>
  <body><freejoint/><geom {} euler="5 50 0" pos=".02 0 0" margin=".003"/></body></worldbody></mujoco>
"""


def sample_contact_state(model, rng):
    """Bisect along a random direction, at a random orientation, for a penetration of 1 mm in MuJoCo."""
    data = mujoco.MjData(model)
    data.qpos[3:] = rng.normal(size=4)
    direction = rng.normal(size=3)
    is_ground = model.geom_type[0] <= 1
    direction = direction / np.linalg.norm(direction) * (0.2 if is_ground else 1) + is_ground * np.array(
        [0.5, -0.3, 0.8]
    )
    low = 0.0
    high = 1.0
    for _ in range(20):
        data.qpos[:3] = direction * (low + high) / 2 - is_ground * 0.2 * direction
        mujoco.mj_forward(model, data)
        overlaps = data.ncon and (data.contact.dist - data.contact.includemargin).min() < -1e-3
        if overlaps:
            low = (low + high) / 2
        else:
            high = (low + high) / 2
    return data


def compute_errors(fixed, moving):
    """Return the gap errors and the norms of the normal errors, relative to MuJoCo, in 20 poses."""
    model = mujoco.MjModel.from_xml_string(SCENE.format(SHAPES[fixed], SHAPES[moving]))
    robot = robot_from_mujoco(model, "robot")
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(20):
        data = sample_contact_state(model, rng)
        contacts = find_nearest_contacts(robot, RigidBodies(robot, torch.tensor(data.qpos)[None]), 8)
        deepest = data.contact[int(data.contact.dist.argmin())]
        normal = deepest.frame[:3] * (1 if deepest.geom2 == 1 else -1)
        gap = deepest.dist - deepest.includemargin
        errors.append(
            (contacts.gap[0, 0] - gap, np.linalg.norm(contacts.jacobian[0, 0, 0, :3].numpy() - normal))
        )
    return np.array(errors).T


@pytest.mark.parametrize(
    ("fixed", "moving"),
    [("plane", shape) for shape in list(SHAPES)[:6]]
    + [("hfield", "sphere")]
    + [(solid, probe) for solid in ("box", "cylinder") for probe in ("sphere", "capsule")]
    + [("capsule", "box")],
)
def test_exact_pairs_match_mujoco_gap_and_normal(fixed, moving):
    gaps, normals = compute_errors(fixed, moving)
    assert_allclose(gaps, 0, atol=3e-4)
    assert np.median(normals) < 0.05


@pytest.mark.parametrize(
    ("fixed", "moving", "max_median_error"),
    [("ellipsoid", "capsule", 2e-3), ("box", "box", 1e-3), ("box", "cylinder", 0.03), ("box", "mesh", 0.06)],
)
def test_approximate_pairs_have_bounded_median_gap_error(fixed, moving, max_median_error):
    assert np.median(np.abs(compute_errors(fixed, moving)[0])) < max_median_error


def test_broad_phase_finds_same_nearest_contacts_as_exhaustive_search():
    from dm_control import suite

    model = mujoco.MjModel.from_xml_string(*suite.humanoid.get_model_and_assets())
    robot = robot_from_mujoco(model, "humanoid")
    qpos = torch.tensor(model.qpos0 + np.random.default_rng(0).normal(size=(5, model.nq)))
    nearest, exhaustive = (
        find_nearest_contacts(robot, RigidBodies(robot, qpos), count) for count in (4, 1000)
    )
    assert_allclose(nearest.gap, exhaustive.gap[:, :4])
    assert_allclose(nearest.jacobian[:, 0], exhaustive.jacobian[:, 0])
