"""`Frames`: velocities and centers of mass against MuJoCo."""

import mujoco
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from gnrl import Frames, State
from gnrl_envs.description import robot_from_mujoco

TWO_TREES = """
<mujoco><default><geom size=".1" contype="0" conaffinity="0"/></default><worldbody>
  <site name="post" pos="1 2 3"/>
  <body name="trunk" pos="0 0 1"><freejoint/><geom name="chest" pos=".1 0 0"/>
    <body name="neck" pos="0 .2 0" euler="10 20 30"><geom pos="0 .1 0"/>
      <body name="head" pos="0 .2 0"><joint type="ball" pos="0 0 .1"/><geom/><site name="eye" pos=".1 .1 0"/>
      </body>
    </body>
    <body name="arm" pos=".3 0 0"><joint axis="0 1 1" pos=".1 0 0" ref="20"/><joint type="slide"/><geom/>
      <body name="hand" pos=".3 0 0"><joint axis="1 0 0"/><geom name="palm" pos="0 .1 .1" size=".05"/></body>
    </body>
  </body>
  <body name="door" pos="2 0 0"><joint/><geom pos=".3 0 0"/></body>
</worldbody></mujoco>
"""
OBJECT_TYPES = {"body": "XBODY", "inertial": "BODY", "geom": "GEOM", "site": "SITE"}


@pytest.fixture(scope="module")
def moving_robot():
    model = mujoco.MjModel.from_xml_string(TWO_TREES)
    rng = np.random.default_rng(0)
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv), 1)
    data.qvel = rng.normal(0, 3, model.nv)
    mujoco.mj_forward(model, data)
    mujoco.mj_subtreeVel(model, data)
    state = State(torch.tensor(data.qpos), torch.tensor(data.qvel))
    return model, data, Frames(robot_from_mujoco(model, "pair"), state)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("body", "trunk"),
        ("body", "neck"),
        ("inertial", "hand"),
        ("geom", "palm"),
        ("site", "eye"),
        ("site", "post"),
    ],
)
def test_velocities_match_mujoco(moving_robot, kind, name):
    model, data, frames = moving_robot
    object_type = getattr(mujoco.mjtObj, f"mjOBJ_{OBJECT_TYPES[kind]}")
    twist = np.zeros(6)
    mujoco.mj_objectVelocity(model, data, object_type, mujoco.mj_name2id(model, object_type, name), twist, 0)
    assert_allclose(frames.angular_velocity(kind, name), twist[:3], atol=1e-12)
    assert_allclose(frames.velocity(kind, name), twist[3:], atol=1e-12)


@pytest.mark.parametrize("body", [None, "trunk", "arm", "head", "door"])
def test_centers_of_mass_match_mujoco(moving_robot, body):
    _, data, frames = moving_robot
    subtree = data.body(body or "world")
    assert_allclose(frames.com(body), subtree.subtree_com, atol=1e-12)
    assert_allclose(frames.com_velocity(body), subtree.subtree_linvel, atol=1e-12)


def test_velocities_keep_their_precision_far_from_the_origin(moving_robot):
    frames = moving_robot[2]
    distant_qpos = frames.state.qpos.clone()
    distant_qpos[:2] += 300
    float32_frames = Frames(frames.robot, State(distant_qpos.float(), frames.state.qvel.float()))
    assert_allclose(float32_frames.velocity("site", "eye"), frames.velocity("site", "eye"), atol=1e-3)


def test_gradients_are_exact_with_leading_axes(moving_robot):
    frames = moving_robot[2]

    def compute_outputs(qpos, qvel):
        batch = Frames(frames.robot, State(qpos, qvel))
        return batch.velocity("site", "eye") + batch.com_velocity("arm") + batch.com("trunk")

    inputs = [part.repeat(2, 1, 1).requires_grad_() for part in (frames.state.qpos, frames.state.qvel)]
    assert compute_outputs(*inputs).shape == (2, 1, 3)
    assert torch.autograd.gradcheck(compute_outputs, inputs, fast_mode=True)


def test_center_of_mass_uses_per_sample_masses(moving_robot):
    frames = moving_robot[2]
    masses = torch.stack([frames.robot.mass, frames.robot.mass.flip(0)])
    batched_frames = Frames(
        frames.robot.replace(mass=masses), frames.state.map(lambda part: part.repeat(2, 1))
    )
    for mass, actual in zip(masses, batched_frames.com("trunk"), strict=True):
        assert_allclose(actual, Frames(frames.robot.replace(mass=mass), frames.state).com("trunk"))


def test_unknown_name_error_lists_valid_names(moving_robot):
    frames = moving_robot[2]
    with pytest.raises(ValueError, match=r"no site 'ear'\. It has: post, eye"):
        frames.velocity("site", "ear")
    with pytest.raises(ValueError, match=r"no jointed body 'neck'\. It has: trunk, head"):
        frames.com("neck")
    with pytest.raises(ValueError, match="no kind 'link'"):
        frames.position("link", "arm")
