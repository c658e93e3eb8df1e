from dataclasses import replace
from functools import cache

import mujoco
import pytest
import torch

import gnrl_envs
from gnrl import State
from gnrl_envs.description import robot_from_mujoco

ALL_SHAPES_XML = """
<mujoco><worldbody><body name="lump"><freejoint/>
  <geom type="sphere" size=".1"/>
  <geom type="capsule" size=".05 .2" pos=".3 0 0"/>
  <geom type="cylinder" size=".1 .15" pos="-.3 0 0"/>
  <geom type="ellipsoid" size=".1 .2 .05" pos="0 .3 0"/>
  <geom type="box" size=".1 .05 .15" pos="0 -.3 0"/>
</body></worldbody></mujoco>
"""


@pytest.fixture(scope="session")
def get_episodes():
    """A function from a task to two random episodes, and the states of the first."""

    @cache
    def record_task(task):
        episodes = gnrl_envs.collect(gnrl_envs.make(task, seed=0), 100, repeat=2, seed=0)
        rows = slice(episodes.lengths[0] + 1)
        return episodes, State(torch.tensor(episodes.qpos[rows]), torch.tensor(episodes.qvel[rows]))

    return record_task


@pytest.fixture(scope="session")
def free_body():
    """One free body with a geom of each shape, and a motion in three dimensions."""
    robot = robot_from_mujoco(mujoco.MjModel.from_xml_string(ALL_SHAPES_XML), "lump")
    time = torch.linspace(0, 1, 10)[:, None]
    quaternion = torch.cat([time.cos(), time.sin() * torch.tensor([0.6, 0.0, 0.8])], 1)
    return robot, State(torch.cat([time, time / 2, 0.5 + time / 4, quaternion], 1), torch.zeros(10, 6))


@pytest.fixture(scope="session")
def get_initial_state():
    """A function from a task to its robot, its initial state with a time axis, and its parameters."""

    @cache
    def reset_task(task):
        env = gnrl_envs.make(task, seed=0)
        observation, _ = env.reset(seed=1)
        state = State(*(torch.tensor(observation[key])[None] for key in ("qpos", "qvel")))
        return env.robot, state, env.get_task_params()

    return reset_task


@pytest.fixture(scope="session")
def markup_episodes(get_episodes):
    """Cartpole's episodes, with names that contain HTML and invalid mathtext."""
    episodes, _ = get_episodes("cartpole-swingup")
    names = ("<script>", "$x^$")
    topology = replace(episodes.robot.topology, bodies=names, joints=names)
    return replace(episodes, robot=episodes.robot.replace(topology=topology), task="<script>$x^$")
