"""Properties of every built-in task, and its registration with Gymnasium."""

from collections import defaultdict
from functools import cache

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from dm_control.rl.control import PhysicsError
from gymnasium.utils.env_checker import check_env, data_equivalence
from scipy.linalg import solve_discrete_are
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3
from stable_baselines3.common.env_util import make_vec_env

from gnrl_envs import make, names
from gnrl_envs.backends.suite import LQR_FORCE, suite
from gnrl_envs.description import robot_from_mujoco
from gnrl_envs.registry import get_gymnasium_id

SUITE_NAMES = [f"{domain}-{task}" for domain, task in suite.ALL_TASKS]


@cache
def get_registered_env(name):
    return gymnasium.make(f"gnrl_envs:{get_gymnasium_id(name)}", seed=names().index(name)).unwrapped


def test_names_cover_the_suite_and_gymnasium():
    gymnasium_names = {
        name for name, spec in gymnasium.registry.items() if "mujoco." in str(spec.entry_point)
    }
    gymnasium_names = {name for name in gymnasium_names if name.endswith("-v5")}
    assert (len(SUITE_NAMES), len(gymnasium_names)) == (51, 11)
    assert {*SUITE_NAMES, *gymnasium_names} <= set(names())


@pytest.mark.filterwarnings("ignore:.*(infinity|unconventional shape|image)")
@pytest.mark.parametrize("name", names())
def test_env_passes_gymnasium_and_sb3_checkers(name):
    check_env(get_registered_env(name), skip_render_check=True, skip_close_check=True)
    check_env_for_sb3(get_registered_env(name))


def test_robots_with_one_name_differ_only_in_varying_tensors():
    robots = defaultdict(list)
    for name in SUITE_NAMES:
        env = get_registered_env(name)
        env.reset(seed=100)
        robots[env.robot.name] += [(env, env.robot), (env, robot_from_mujoco(env.model, env.robot.name))]
    for (_, first), *others in robots.values():
        for env, robot in others:
            assert robot.topology == first.topology, env.task.name
            # The dog's floor size depends on the task, but a plane's size affects only rendering.
            is_plane = torch.tensor([shape == "plane" for shape in robot.topology.geom_shape])
            robot = robot.replace(geom_size=first.geom_size.where(is_plane[:, None], robot.geom_size))
            # A tendon with no spring, damper or limit acts only through its actuator's gear.
            if not (
                robot.coupling_stiffness.any()
                or robot.coupling_damping.any()
                or robot.coupling_limits.isfinite().any()
            ):
                robot = robot.replace(coupling_weights=first.coupling_weights)
            changed = {
                key for key, values in robot.tensors().items() if not torch.equal(values, getattr(first, key))
            }
            # Frames include the markers of targets, which do not collide.
            assert changed - {"frame_pose"} == set(env.varies), env.task.name


def test_reset_observes_the_randomized_gear():
    env = get_registered_env("point_mass-hard")
    for seed in (0, 1):
        gear = env.reset(seed=seed)[0]["robot_gear"]
        env.step([1, 0])
        np.testing.assert_allclose(gear[0], env.data.qfrc_actuator, rtol=1e-6)


def test_actuator_state_is_observed():
    env = get_registered_env("dog-stand")
    act = env.reset(seed=0)[0]["act"]
    assert act.any()
    assert np.array_equal(act, env.data.act.astype(np.float32))
    assert "act" not in get_registered_env("cheetah-run").observation_space.spaces


@pytest.mark.parametrize("name", ["lqr-lqr_2_1", "lqr-lqr_6_2"])
def test_lqr_is_seed_independent_and_its_optimal_control_is_in_range(name):
    env = make(name, seed=1)
    assert env.robot.equals(make(name, seed=2).robot)
    nv = env.model.nv
    nu = env.model.nu
    transition = np.zeros((2 * nv, 2 * nv))
    gain = np.zeros((2 * nv, nu))
    mujoco.mjd_transitionFD(env.model, env.data, 1e-6, True, transition, gain, None, None)
    control_cost = 0.1 * np.eye(nu)
    value = solve_discrete_are(transition, gain, np.diag([1.0] * nv + [0.0] * nv), control_cost)
    policy = -np.linalg.solve(control_cost + gain.T @ value @ gain, gain.T @ value @ transition)
    max_control = 0.0
    for _ in range(3):
        env.reset()
        ended = (False, False)
        while not any(ended):
            control = policy @ env.physics.get_state()
            max_control = max(max_control, np.abs(control).max())
            ended = env.step(control / LQR_FORCE)[2:4]
    env.reset()
    assert env.step(np.zeros(nu))[2:4] == (False, False)
    env.data.qpos = 0
    env.data.qvel = 0
    env.physics.forward()
    assert env.step(np.zeros(nu))[2:4] == (True, False)
    assert LQR_FORCE / 4 < max_control < LQR_FORCE


def test_registered_ids_match_make():
    env = gymnasium.make("gnrl_envs:gnrl/cheetah-run-v0", repeat=500, render_mode=None)
    assert data_equivalence(env.reset(seed=0), make("cheetah-run").reset(seed=0), exact=True)
    assert [env.step(np.zeros(6))[3] for _ in range(2)] == [False, True]
    assert make_vec_env("gnrl/Hopper-v5", 2).reset()["qpos"].shape == (2, 6)
    with pytest.raises(ValueError, match="state, graph, flat_graph"):
        gymnasium.make("gnrl/Hopper-v5", observation="pixels")


def test_a_suite_task_that_diverges_raises_and_logs_nothing(caplog):
    env = make("pendulum-swingup")
    env.reset()
    env.data.qvel[0] = 1e12
    with pytest.raises(PhysicsError):
        env.step([0])
    assert not caplog.records
