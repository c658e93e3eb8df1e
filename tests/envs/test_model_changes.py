"""Changes to an env's MuJoCo model, by its own resets and by a user, reach the description."""

import mujoco
import numpy as np
import pytest
import torch
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.spaces import Box

from gnrl import State
from gnrl.models.rigid import compute_free_velocity_change
from gnrl_envs import Simulator, Variation, collect, make, wrap

SLED = """
<mujoco><option gravity="0 0 0" timestep=".01"/>
<default><geom size=".05" contype="0" conaffinity="0"/></default>
<worldbody>
  <body name="sled"><joint type="slide" axis="0 1 0"/><geom mass="2"/><site name="hitch"/></body>
  <body name="beacon" mocap="true" pos="0 1 0"><site name="lamp" pos=".1 0 0"/></body>
  <body name="post" pos="0 -1 0"/>
</worldbody>
<equality><connect name="latch" body1="sled" anchor="0 0 0" active="false"/></equality>
<actuator><motor site="hitch" gear="0 3 0 0 0 0" ctrlrange="-1 1"/></actuator></mujoco>
"""


class SledEnv(MujocoEnv):
    """`on_reset(env)` and `on_step(env)` may write to the model. The reward is MuJoCo's own distances."""

    def __init__(self, path, on_reset=None, on_step=None):
        self.on_reset = on_reset
        self.on_step = on_step
        self.metadata = {"render_modes": []}
        super().__init__(str(path), 1, Box(-np.inf, np.inf, (1,), float))

    def reset_model(self):
        if self.on_reset:
            self.on_reset(self)
        return self.data.qpos.copy()

    def step(self, action):
        if self.on_step:
            self.on_step(self)
        self.do_simulation(action, self.frame_skip)
        mujoco.mj_forward(self.model, self.data)
        goals = np.stack([self.data.site("lamp").xpos, self.data.body("post").xpos])
        reward = -np.linalg.norm(goals - self.data.body("sled").xpos, axis=1).sum()
        return self.data.qpos.copy(), reward, False, False, {}


def compute_reward(frames, action, params, time):
    goals = torch.stack([frames.position("site", "lamp"), frames.position("body", "post")])
    return -(goals - frames.position("body", "sled")).norm(dim=-1).sum(0)


def move_beacon(env):
    env.data.mocap_pos[0] = env.np_random.normal(size=3)
    env.data.mocap_quat[0] = env.np_random.normal(size=4)


def move_post(env):
    env.model.body("post").pos = env.np_random.normal(size=3)


def move_sled(env):
    env.model.body("sled").pos = env.np_random.normal(size=3)


def compute_planner_reward(env, observation):
    tensors = {name: torch.tensor(values) for name, values in observation.items()}
    state = State(tensors["qpos"], tensors["qvel"])
    params = {name: tensors[name] for name in env.task.params}
    return env.task.reward(
        state, torch.zeros(env.action_space.shape), state, params, tensors["time"][0]
    ).item()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "sled.xml").write_text(SLED)
    return tmp_path / "sled.xml"


@pytest.mark.parametrize("hook", ["on_reset", "on_step"])
@pytest.mark.parametrize("move", [move_beacon, move_post, move_sled])
def test_planner_reward_uses_poses_that_the_env_changes(path, hook, move):
    env = wrap(SledEnv(path, **{hook: move}), compute_reward, seed=0)
    for seed in (1, 2):
        env.reset(seed=seed)
        observation, expected, *_ = env.step([0.5])
        assert observation in env.observation_space
        assert compute_planner_reward(env, observation) == pytest.approx(expected, abs=1e-5)


def test_termination_uses_a_moved_body(path):
    def is_beacon_high(frames, params):
        return frames.position("body", "beacon")[..., 2] > 0

    env = wrap(SledEnv(path, move_beacon), terminated=is_beacon_high, seed=0)
    data = collect(env, 16, episode_length=2, seed=0)
    beacon = env.robot.topology.frames.index(("body", "beacon"))
    poses = torch.tensor(data.params["robot_frame_pose"])
    states = State(torch.zeros(len(poses), 1), torch.zeros(len(poses), 1))
    terminated = env.task.terminated(states, {"robot_frame_pose": poses})
    assert terminated.tolist() == (poses[:, beacon, 2, 3] > 0).tolist()
    assert 0 < terminated.sum() < len(poses)
    assert Simulator(env).step(env.robot, states, torch.ones(len(poses), 1)).qvel.min() > 0


@pytest.mark.parametrize("variation", [None, Variation(mass=1.5)])
def test_user_reward_on_a_suite_task_uses_the_current_target(variation):
    def get_target_height(frames, action, params, time):
        return frames.position("site", "target")[:, 2] + action.sum(-1)

    env = make("finger-turn_easy", reward=get_target_height, seed=0, variation=variation)
    for seed in (1, 2):
        env.reset(seed=seed)
        reward = env.step([0, 0])[1]
        assert reward == pytest.approx(env.data.site("target").xpos[2], abs=1e-6)


def test_an_env_that_moves_nothing_keeps_its_observations(path):
    assert set(wrap(SledEnv(path), compute_reward).observation_space) == {"qpos", "qvel", "time"}


def test_undeclared_pose_change_raises_with_the_body_name(path):
    env = wrap(SledEnv(path), compute_reward)
    env.source.on_reset = move_post
    with pytest.raises(ValueError, match=r"'post'.*varies=\('frame_pose',\)"):
        env.reset()


def test_reset_that_toggles_an_equality_raises(path):
    def switch_latch(env):
        env.data.eq_active[0] = env.np_random.integers(2)

    with pytest.raises(ValueError, match="latch"):
        wrap(SledEnv(path, switch_latch), seed=0)


@pytest.mark.parametrize("kind", ["file", "gymnasium"])
def test_model_edits_update_robot_task_and_data(path, kind):
    env = make(path, reward=compute_reward) if kind == "file" else wrap(SledEnv(path), compute_reward)
    original = env.robot
    env.model.body("sled").mass = 5
    env.model.body("post").pos[2] = 3
    env.model.opt.gravity[1] = -2
    env.model.opt.timestep = 0.005
    env.reset(seed=0)
    before = env.state()[None]
    observation = env.step([1.0])[0]
    predicted = before.qvel + compute_free_velocity_change(
        env.robot, before, torch.ones(1, 1).double(), env.step_seconds
    )
    assert predicted.item() == pytest.approx(env.data.qvel[0])
    assert env.data.qacc[0] == pytest.approx(3 / 5 - 2)
    position = env.data.qpos[0]
    expected = -np.hypot(0.1, 1 - position) - np.hypot(3, 1 + position)
    assert compute_planner_reward(env, observation) == pytest.approx(expected)
    data = collect(env, 4, seed=0)
    assert (data.robot.mass.item(), data.step_seconds) == (5, 0.005 * env.substeps)
    assert original.mass.item() == 2


def test_unsupported_edits_raise_until_reverted(path):
    env = wrap(SledEnv(path))
    env.model.actuator_ctrlrange[0, 1] = 2
    for _ in range(2):
        with pytest.raises(ValueError, match="actuator_ctrlrange"):
            env.reset()
    env.model.actuator_ctrlrange[0, 1] = 1
    assert env.robot.control_range.tolist() == [[-1, 1]]
    varied = make(path, variation=Variation(mass=2))
    varied.model.body("sled").mass = 5
    with pytest.raises(ValueError, match="variation overwrites"):
        varied.reset()


def test_an_edit_during_a_varied_episode_is_hidden_and_lasts_until_its_end(path):
    env = make(path, variation=Variation(gear=2, system=0))
    env.reset()
    env.model.body("sled").mass = 5
    env.step([1.0])
    assert (env.model.body("sled").mass, env.robot.mass) == (5, 2)
    env.reset()
    assert (env.model.body("sled").mass, env.robot.mass) == (2, 2)
