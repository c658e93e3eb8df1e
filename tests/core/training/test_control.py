from dataclasses import replace

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl.data import Windows
from gnrl.models import RigidModel
from gnrl.models.base import StepTiming
from gnrl.objectives.rollout import RolloutObjective
from gnrl.policy.egocentric import rotate_heading
from gnrl.robot import Frames
from gnrl.robot.symmetry import is_free_floating
from gnrl.task_state import TaskState, compute_step_rewards
from gnrl.training.control import (
    PolicyTraining,
    calibrate_policy,
    fit_input_normalizer,
    fit_reward,
    train_policy,
)
from gnrl.training.control.calibration import unmask_inputs, widen_reward_scale
from gnrl.training.control.config import UpdateSettings
from gnrl.training.control.on_policy import (
    MAX_GRADIENT_RATIO,
    compute_lambda_returns,
    normalize_gradients,
    sample_labeled_steps,
)
from gnrl.training.control.policy_rollouts import PolicyRollouts, sample_recorded_paths
from gnrl.training.control.replay_buffer import ReplayBuffer
from gnrl.training.control.rollout_sampler import ModelRolloutSampler
from gnrl.training.control.start_states import StatePerturbation

CLOCK_TASK = gnrl.Task(
    "clock",
    lambda before, action, after, params, time: time,
    terminated=lambda state, params: state.qvel[..., 0] > 0,
)
"""The reward is the time, and a positive velocity terminates the episode."""


def make_calibrated_policy(task, data, **options):
    policy = gnrl.Policy.from_task(data.robot, task, StepTiming(data.step_seconds, data.repeat), **options)
    fit_input_normalizer(policy, data)
    calibrate_policy(policy, task, data)
    return policy


def make_state_task(reward, terminated=None):
    return gnrl.Task(
        "custom", lambda before, action, after, params, time: reward(after), terminated=terminated
    )


def make_cruise_task():
    return gnrl.Task("cruise", lambda before, action, after, params, time: -(after.qvel[..., 0] - 0.5).abs())


@pytest.mark.parametrize(("imagined", "model_steps"), [(True, 3), (True, 0), (False, 1), (False, 0)])
def test_each_method_learns_to_track_a_velocity(episodes, imagined, model_steps):
    data = episodes("cartpole-balance", 3000, 5)
    task = make_cruise_task()
    config = PolicyTraining(imagined, model_steps, fresh_steps=48, learning_rate=0.01, searched_fraction=0)
    policy = make_calibrated_policy(
        task, data, width=32, value_horizon=0.25, has_action_critic=not config.is_on_policy
    )
    train_policy(policy, [RigidModel(data.step_seconds, 5)], task, data, 120, config)
    task_state = sample_recorded_paths(data, 256)[:, 0]
    error = 0.5 - task_state.state.qvel[:, 0]
    assert (policy(task_state)[:, 0] * error > 0)[error.abs() > 0.3].float().mean() > 0.9


def test_off_policy_training_refuses_a_state_critic(episodes):
    data = episodes("cartpole-balance", 3000, 5)
    policy = make_calibrated_policy(make_cruise_task(), data)
    with pytest.raises(ValueError, match="has_action_critic"):
        train_policy(policy, [], make_cruise_task(), data, 1, PolicyTraining(imagined=False))


@pytest.mark.parametrize("decay", [0, 0.7, 1])
def test_lambda_returns_follow_their_recursion(decay):
    rewards, next_values = torch.randn(2, 3, 5)
    returns = compute_lambda_returns(rewards, next_values, 0.9, decay)
    later_returns = torch.cat([returns[:, 1:], next_values[:, -1:]], 1)
    assert_close(returns, 0.1 * rewards + 0.9 * next_values.lerp(later_returns, decay))


def test_normalized_gradients_keep_their_directions_and_have_bounded_outliers():
    gradients = torch.randn(101, 4)
    gradients[0] *= 1e30
    normalized = normalize_gradients(gradients)
    sizes = normalized.square().mean(1).sqrt()
    assert_close(torch.cosine_similarity(normalized.double(), gradients.double()).float(), torch.ones(101))
    assert sizes.median() == pytest.approx(1)
    assert sizes[0] == pytest.approx(MAX_GRADIENT_RATIO)
    assert not normalize_gradients(torch.zeros(3, 4)).any()


def test_labeled_steps_end_at_a_termination_and_have_each_steps_own_gradient(episodes):
    data = episodes("pendulum-swingup")
    task = gnrl.Task(
        "push",
        lambda before, action, after, params, time: action[..., 0],
        terminated=lambda state, params: state.qpos[..., 0] > 100,
    )
    policy = gnrl.Policy.from_task(data.robot, task, StepTiming(data.step_seconds, 1))
    for parameter in [*policy.actor.parameters(), *policy.critic.parameters()]:
        parameter.detach().zero_()
    rollouts = PolicyRollouts([RigidModel(data.step_seconds, 1)], policy, task, data)
    rollouts.start_episodes(3)
    rollouts.sampler.task_state.state.qpos[0] = 200
    steps = sample_labeled_steps(rollouts, 4, UpdateSettings(0, 0, 0), 0.9)
    assert_close(steps.gradients, torch.full((1 + 2 * 4, 1), 1 - 0.9))


def test_plan_value_includes_a_termination_beyond_its_horizon(episodes):
    data = episodes("cartpole-balance", 3000, 5)
    task = gnrl.Task(
        "survive",
        lambda before, action, after, params, time: torch.ones_like(time),
        terminated=lambda state, params: state.qpos[..., 0] > 4.5 * data.step_seconds,
    )
    policy = gnrl.Policy.from_task(data.robot, task, StepTiming(data.step_seconds, 1))
    policy.level.fill_(1)
    state = gnrl.State(torch.zeros(1, 2), torch.tensor([[1.0, 0]]))
    start = TaskState(state, {}, torch.zeros(1), torch.zeros(1, 1))
    objective = RolloutObjective(RigidModel(data.step_seconds, 1), data.robot, task, start, None, policy)
    expected = sum(policy.config.discount**step for step in range(5))
    assert objective(torch.zeros(1, 1, 2, 1)).item() == pytest.approx(expected)


@pytest.fixture(scope="module")
def sparse_search(episodes):
    """The rollouts of cartpole-swingup_sparse after a search, with a policy that does nothing."""
    data = episodes("cartpole-swingup_sparse", 1500, 4)
    task = replace(gnrl_envs.make(data.task).task, smooth_reward=None)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        policy = make_calibrated_policy(task, data)
        rollouts = PolicyRollouts([RigidModel(data.step_seconds, 4)], policy, task, data)
        return rollouts, rollouts.search_starts(0.4, 100_000)


def test_search_finds_a_sparse_reward_that_the_data_lacks_within_the_joint_limits(sparse_search):
    rollouts, rewards = sparse_search
    assert not compute_step_rewards(rollouts.task.reward, sample_recorded_paths(rollouts.data, 512), 4).any()
    qpos = rollouts.searched_starts.state.qpos[rewards == 1]
    assert len(qpos)
    assert (qpos[:, 1].cos() > 0.9).all()
    assert (qpos[:, 0].abs() <= rollouts.data.robot.limits[0, 1]).all()


def test_bonus_rises_towards_a_sparse_reward_where_that_is_zero(sparse_search):
    rollouts, _ = sparse_search
    angles = torch.tensor([3.0, 1.5, 0.7, -0.7, -1.5, -3.0])
    state = gnrl.State(torch.stack([0 * angles, angles], 1), torch.zeros(6, 2))
    bonus = rollouts.bonus(rollouts.policy.inputs(TaskState(state, {}, 0 * angles, torch.zeros(6, 1))))
    assert bonus.diff().sign()[[0, 1, 3, 4]].tolist() == [1, 1, -1, -1]


def test_perturbations_of_a_mobile_robot_reach_its_targets(episodes):
    data = episodes("swimmer-swimmer6")
    starts = sample_recorded_paths(data, 512)[:, 0]
    positions = StatePerturbation(data, starts.time).apply(starts).state.qpos[:, :2]
    assert abs(data.qpos[:, :2]).max() < abs(data.params["target"]).max() <= positions.abs().max()


def compute_floor_distances(task_name, qpos):
    """Return MuJoCo's smallest distance between the robot and the floor in each pose."""
    env = gnrl_envs.make(task_name)
    distances = []
    for pose in qpos:
        env.data.qpos = pose
        mujoco.mj_kinematics(env.model, env.data)
        geoms = range(1, env.model.ngeom)
        distances.append(min(mujoco.mj_geomDistance(env.model, env.data, 0, geom, 9, None) for geom in geoms))
    return np.array(distances)


def test_perturbed_floating_robot_is_above_the_floor_and_its_reference_pose_stands_on_it(episodes):
    data = episodes("humanoid-walk")
    starts = sample_recorded_paths(data, 64)[:, 0]
    perturbation = StatePerturbation(data, starts.time)
    distances = compute_floor_distances(data.task, perturbation.apply(starts).state.qpos)
    assert distances.min() > -1e-5
    assert distances.max() > 0.1
    state = perturbation.approach_reference(starts).state
    assert abs(compute_floor_distances(data.task, state.qpos)).max() < 1e-5
    assert Frames(data.robot, state).position("body", "head")[:, 2].max() > 1.4


@pytest.mark.parametrize("task_name", ["humanoid-walk", "fish-swim"])
def test_inputs_of_a_floating_robot_are_invariant_to_its_heading(episodes, task_name):
    data = episodes(task_name)
    policy = make_calibrated_policy(replace(gnrl_envs.make(task_name).task, smooth_reward=None), data)
    starts = sample_recorded_paths(data, 16)[:, 0]
    rotated = rotate_heading(starts, 2, policy.inputs.point_names)
    assert not torch.allclose(rotated.state.qpos, starts.state.qpos)
    assert_close(policy.inputs(rotated), policy.inputs(starts), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("task", "expected_mask"),
    [
        (make_cruise_task(), [0, 0, 0, 1]),
        (make_state_task(lambda state: -state.qpos[..., :3].norm(dim=-1)), [1, 1, 0, 1]),
        (
            make_state_task(lambda state: state.qpos[..., 2], lambda state, _: state.qvel[..., 0] > 0),
            [0, 0, 0, 1],
        ),
    ],
    ids=["velocity", "position", "termination"],
)
def test_heading_is_an_input_if_the_task_needs_it(episodes, task, expected_mask):
    data = episodes("humanoid-walk")
    inputs = make_calibrated_policy(task, data).inputs
    starts = sample_recorded_paths(data, 16)[:, 0]
    assert inputs.reads.tolist() == expected_mask
    assert (inputs(rotate_heading(starts, 2, [])) - inputs(starts)).abs().amax(1).min() > 0.5


def test_a_dependence_that_only_later_data_shows_is_unmasked(episodes):
    data = episodes("humanoid-walk")
    task = make_state_task(lambda state: (state.qvel[..., 0] - 10).relu())
    policy = make_calibrated_policy(task, data)
    assert not policy.inputs.reads.any()
    unmask_inputs(policy, task, replace(data, qvel=30 * data.qvel))
    unmask_inputs(policy, task, data)
    assert policy.inputs.reads.tolist() == [0, 0, 0, 1]


def test_a_slope_or_tilted_gravity_breaks_the_heading_symmetry(episodes):
    robot = episodes("humanoid-walk").robot
    tilted_poses = robot.geom_pose.clone()
    tilted_poses[0, :, :3] = torch.tensor([[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]])
    assert is_free_floating(robot)
    assert not is_free_floating(robot.replace(geom_pose=tilted_poses))
    assert not is_free_floating(robot.replace(gravity=torch.tensor([3.0, 0, -9])))


def test_wider_reward_scale_keeps_the_values(episodes):
    data = episodes("pendulum-swingup")
    policy = make_calibrated_policy(CLOCK_TASK, data)
    starts = sample_recorded_paths(data, 8)[:, 0]
    expected = policy.value(starts)
    initial_spread = policy.spread.item()
    widen_reward_scale(policy, torch.tensor([200, -torch.inf]))
    assert policy.spread > 10 * initial_spread
    assert_close(policy.value(starts), expected)


def test_td_targets_stop_at_a_termination(episodes):
    policy = gnrl.Policy.from_task(episodes("pendulum-swingup").robot, CLOCK_TASK, StepTiming(0.02, 1))
    discount = policy.config.discount
    state = gnrl.State(torch.zeros(1, 5, 1), torch.tensor([0.0, 0, 0, 1, 0]).view(1, 5, 1))
    buffer = ReplayBuffer(policy, CLOCK_TASK, 2, discount)
    buffer.add(TaskState(state, {}, torch.arange(5.0)[None], torch.zeros(1, 5, 1)), torch.zeros(1, 4, 1))
    returns, discounts = buffer.rows[: buffer.added_count, -2:].T
    assert_close(returns / (1 - discount), torch.tensor([1 + 2 * discount, 2 + 3 * discount, 3]))
    assert_close(discounts, torch.tensor([discount**2, 0, 0]))


@pytest.mark.parametrize(("resample", "expected_qpos"), [(False, [0, 11, 2, 3]), (True, [11, 4, 6, 7])])
def test_sampler_resets_terminated_timed_out_and_diverged_episodes(resample, expected_qpos):
    start_positions = iter(torch.arange(8.0).view(2, 4, 1))
    zeros = torch.zeros(4, 1)

    def sample_starts():
        return TaskState(gnrl.State(next(start_positions), zeros), {}, zeros[:, 0], zeros)

    sampler = ModelRolloutSampler(CLOCK_TASK, sample_starts, resample=resample)
    start = sampler.task_state
    end = gnrl.State(start.state.qpos + 10, torch.tensor([[1], [0], [0], [torch.inf]]))
    paths = start.extend_path(end[:, None], zeros[:, None], 0.02)
    ends = sampler.advance(paths, timed_out=torch.tensor([True, False, True, False]))
    assert ends.terminated.tolist() == [True, False, False, False]
    assert ends.truncated.tolist() == [False, False, True, True]
    assert sampler.task_state.state.qpos[:, 0].tolist() == expected_qpos


@pytest.mark.parametrize(
    ("reward", "expected_mask"),
    [
        (
            lambda before, after, time: after.qpos[..., 0] - before.qpos[..., 0] + after.qpos[..., 2].cos(),
            [0, 0, 0],
        ),
        (lambda before, after, time: -after.qpos[..., 0].abs(), [1, 0, 0]),
        (lambda before, after, time: after.qpos[..., 2] - time, [0, 1, 1]),
    ],
)
def test_position_angle_and_time_are_inputs_only_if_the_reward_uses_them(episodes, reward, expected_mask):
    task = gnrl.Task("custom", lambda before, action, after, params, time: reward(before, after, time))
    assert make_calibrated_policy(task, episodes("cheetah-run")).inputs.reads.tolist() == expected_mask


class CustomRewardEnv(InvertedPendulumEnv):
    """An env whose reward and termination functions are unknown to gnrl."""

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, np.sin(observation[2]) - 0.1 * action[0] ** 2, terminated, truncated, info


def test_fit_reward_learns_the_reward_and_the_termination():
    env = gnrl_envs.wrap(gymnasium.wrappers.TimeLimit(CustomRewardEnv(), 20), seed=0)
    train_data = gnrl_envs.collect(env, 1500, rewards=True)
    test_data = gnrl_envs.collect(env, 300, rewards=True)
    policy = gnrl.Policy.from_task(env.robot, env.task, StepTiming(env.step_seconds, 1), 32, True)
    fit_input_normalizer(policy, train_data)
    fit_reward(policy.reward, train_data, 200)
    task = policy.make_planning_task(env.task)
    paths = TaskState.from_episodes(test_data, *Windows(test_data, 1).locate(np.arange(300)), 1)
    errors = compute_step_rewards(task.reward, paths, 1)[:, 0].detach().numpy() - test_data.rewards
    assert errors.std() < 0.2 * test_data.rewards.std()
    terminated = paths.state.qpos[:, 1, 1].abs() > 0.2
    assert (task.terminated(paths.state[:, 1], {}) != terminated).sum() < 0.3 * terminated.sum()
