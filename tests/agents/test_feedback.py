"""Feedback between plans: the LQR, the Jacobians and the tangent error, against SciPy and MuJoCo."""

import mujoco
import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_are

import gnrl
from gnrl.objectives.rollout import RolloutObjective
from gnrl.planning import MPPI
from gnrl_agents import MPC
from gnrl_agents.feedback import make_feedback_plans
from gnrl_agents.feedback.linearization import linearize_steps
from gnrl_agents.feedback.lqr import compute_lqr_gains
from gnrl_agents.observations import read_task_state
from gnrl_envs import Simulator, make

FLOATING_ROBOT = """<mujoco><option timestep="0.02" gravity="0 0 0"/><worldbody><body><freejoint/>
<geom type="box" size=".1 .2 .3" contype="0"/><body pos=".3 0 0"><joint name="hinge" axis="0 1 0"/>
<geom size=".1" pos=".2 0 0" contype="0"/></body></body></worldbody>
<actuator><general joint="hinge" ctrlrange="-1 1" dyntype="filter" dynprm=".1"/></actuator></mujoco>"""


@pytest.fixture
def floating_env(tmp_path):
    path = tmp_path / "floating.xml"
    path.write_text(FLOATING_ROBOT)
    env = make(path, seed=0)
    env.reset()
    env.data.qpos[3:7] = [0.5, -0.5, 0.5, 0.5]
    env.data.qvel = np.linspace(-0.5, 0.5, 7)
    return env


def test_long_horizon_gain_is_the_riccati_solution():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(4, 4))
    b = rng.normal(size=(4, 2))
    q = np.diag([1.0, 2, 3, 4])
    r = np.diag([0.5, 2])
    p = solve_discrete_are(a, b, q, r)
    gains = compute_lqr_gains(np.tile(a, (100, 1, 1)), np.tile(b, (100, 1, 1)), q, r)
    np.testing.assert_allclose(gains[0], -np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a))


def test_time_varying_gain_is_the_least_squares_solution():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(2, 3, 3))
    b = rng.normal(size=(2, 3, 1))
    by_actions = np.block([[b[0], np.zeros((3, 1))], [a[1] @ b[0], b[1]], [np.eye(2)]])
    by_state = np.vstack([a[0], a[1] @ a[0], np.zeros((2, 3))])
    expected = np.linalg.lstsq(by_actions, -by_state)[0]
    np.testing.assert_allclose(compute_lqr_gains(a, b, np.eye(3), np.eye(1))[0], expected[:1])


@pytest.mark.parametrize("action", [-1.0, 1.0])
def test_jacobians_match_mujoco_at_the_action_limits(floating_env, action):
    env = floating_env
    actions = torch.tensor([[action]], dtype=torch.float64)
    a, b = linearize_steps(Simulator(env), env.robot, env.state()[None], actions, None)
    expected_a = np.zeros((15, 15))
    expected_b = np.zeros((15, 1))
    env.data.ctrl = action
    mujoco.mjd_transitionFD(env.model, env.data, 1e-6, True, expected_a, expected_b, None, None)
    np.testing.assert_allclose(a[0], expected_a, atol=2e-3)
    np.testing.assert_allclose(b[0], expected_b, atol=1e-6)


def test_error_inverts_mujoco_integration_for_either_quaternion_sign(floating_env):
    env = floating_env
    observation = env.set_params()
    start = read_task_state(env.robot, env.task, observation, torch.device("cpu"))
    objective = RolloutObjective(Simulator(env), env.robot, env.task, start)
    (plan,) = make_feedback_plans(objective, torch.zeros(1, 2, 1), 2)
    expected = np.linspace(-0.3, 0.3, 15)
    qpos = env.data.qpos.copy()
    mujoco.mj_integratePos(env.model, qpos, expected[:7], 1)
    qpos[3:7] *= -1
    state = {"qpos": qpos, "qvel": env.data.qvel + expected[7:14], "act": env.data.act + expected[14:]}
    np.testing.assert_allclose(plan.compute_error(0, state), expected, atol=1e-6)


def test_predicted_actions_match_those_of_the_closed_loop(floating_env):
    env = floating_env
    start = read_task_state(env.robot, env.task, env.set_params(), torch.device("cpu"))
    objective = RolloutObjective(Simulator(env), env.robot, env.task, start)
    (plan,) = make_feedback_plans(objective, torch.zeros(1, 6, 1), 5)
    env.data.qvel[-1] += 0.002
    predicted = plan.predict_actions(0, env.get_state_arrays(), 6)
    assert np.abs(predicted).max() > 1e-3
    for step in range(6):
        action = plan.compute_action(step, env.get_state_arrays())
        np.testing.assert_allclose(predicted[step], action, atol=0.05 * np.abs(predicted).max())
        env.step(action)


def test_feedback_rejects_a_disturbance_between_searches():
    def measure_deviation(feedback, torque):
        env = make("reacher-easy", seed=0)
        task = gnrl.Task("rest", lambda before, action, after, params, time: -after.qvel.square().sum(-1))
        agent = MPC(Simulator(env), env.robot, task, MPPI(samples=1), replan_every=20, feedback=feedback)
        observation, _ = env.reset()
        initial_qpos = observation["qpos"]
        env.data.qfrc_applied = torque
        for _ in range(20):
            observation, *_ = env.step(agent.predict(observation)[0])
        return np.linalg.norm(observation["qpos"] - initial_qpos)

    assert measure_deviation(True, 0.005) < 0.5 * measure_deviation(False, 0.005)
    assert measure_deviation(True, 0) == pytest.approx(0, abs=1e-6)
