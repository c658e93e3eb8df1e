"""The default model: learning, invariances, memory and numerical precision."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl.data import Windows
from gnrl.models import ForceConfig, MLPConfig, RigidModel
from gnrl.objectives.rollout import RolloutObjective
from gnrl.task_state import TaskState
from gnrl_envs.description import robot_from_mujoco

TUMBLER = """
<mujoco><option timestep="0.005"/><worldbody><geom type="plane" size="5 5 .1"/>
  <body pos="0 0 .3"><freejoint/><geom type="capsule" size=".05" fromto="-.2 0 0 0 0 0"/>
    <body><joint name="hip" type="ball" damping=".3" stiffness="1" armature=".01"/>
      <geom type="capsule" size=".04" fromto="0 0 0 .2 .1 0"/></body></body>
</worldbody><actuator><motor joint="hip" gear="0 2 1" ctrlrange="-1 1"/></actuator></mujoco>
"""


def sample_inputs(data, steps=5):
    window = Windows(data, steps).sample(8, np.random.default_rng(0))
    return window.states[:, 0], window.actions


def simulate_tumbler(seed):
    model = mujoco.MjModel.from_xml_string(TUMBLER)
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (10 * 20, 1)).repeat(5, 0).astype(np.float32)
    qpos = []
    qvel = []
    for episode in actions.reshape(10, 100):
        data = mujoco.MjData(model)
        data.qvel = rng.normal(size=model.nv)
        for control in [*episode, 0]:
            qpos.append(data.qpos.copy())
            qvel.append(data.qvel.copy())
            data.ctrl = control
            mujoco.mj_step(model, data, 2)
    robot = robot_from_mujoco(model, "tumbler")
    return gnrl.Episodes(robot, "tumble", 0.01, 1, np.array(qpos), np.array(qvel), actions, np.full(10, 100))


@pytest.mark.usefixtures("use_kernels")
def test_model_learns_robot_with_free_and_ball_joints():
    data = simulate_tumbler(0)
    test_data = simulate_tumbler(1)
    models = [RigidModel(0.01, 1), *(gnrl.train(data, updates=count, validations=1) for count in (1, 150))]
    rigid, untrained, learned = (gnrl.rollout_errors(model, test_data, 20).relative[-1] for model in models)
    assert learned < 0.7 * untrained
    assert learned < 0.1 * rigid


@pytest.mark.parametrize("kind", ["paper", "mlp-rigid"])
def test_baselines_predict_unit_quaternions(kind):
    data = simulate_tumbler(0)
    future = gnrl.train(data, kind, updates=5, validations=1).rollout(data.robot, *sample_inputs(data))
    assert_close(future.qpos[..., 3:].unflatten(-1, (2, 4)).norm(dim=-1), torch.ones(8, 5, 2))


def test_rollout_is_equivariant_to_horizontal_translation(trained, episodes):
    data = episodes("hopper-hop")
    state, actions = sample_inputs(data, 2)
    shift = torch.tensor([-30.0, 0, 0, 0, 0, 0, 0])
    original, translated = (
        trained("hopper-hop").rollout(data.robot, gnrl.State(state.qpos + offset, state.qvel), actions)
        for offset in (0, shift)
    )
    assert_close(translated.qpos - shift, original.qpos, atol=1e-3, rtol=0)


def test_rollout_is_equivariant_to_heading(trained, episodes):
    data = episodes("swimmer-swimmer4")
    state, actions = sample_inputs(data)

    def rotate_heading(states):
        qpos, qvel = (
            torch.cat([-x[..., 1:2], x[..., :1], x[..., 2:]], -1) for x in (states.qpos, states.qvel)
        )
        return gnrl.State(qpos + torch.tensor([0, 0, torch.pi / 2, 0, 0, 0]), qvel)

    model = trained("swimmer-swimmer4")
    expected = rotate_heading(model.rollout(data.robot, state, actions))
    assert_close(
        model.rollout(data.robot, rotate_heading(state), actions).qpos, expected.qpos, atol=1e-4, rtol=0
    )


@pytest.mark.usefixtures("use_kernels")
def test_model_trained_on_two_swimmers_transfers_to_third(episodes):
    model = gnrl.train([episodes(f"swimmer-swimmer{links}") for links in (3, 5)], updates=150, validations=2)
    test_data = episodes("swimmer-swimmer4", seed=1)
    with pytest.raises(ValueError, match="another robot"):
        gnrl.rollout_errors(model, test_data)
    assert gnrl.rollout_errors(model, test_data, 20, transfer=True).relative[-1] < 0.5


def test_context_replaces_robot_per_sample(trained, episodes):
    model = trained("hopper-hop")
    data = episodes("hopper-hop")
    state, actions = sample_inputs(data, 1)
    heavy = data.robot.replace(mass=3 * data.robot.mass)
    mixed = data.robot.replace(mass=torch.stack([data.robot.mass] * 4 + [heavy.mass] * 4))
    predicted = model.rollout(data.robot, state, actions, gnrl.Context(mixed)).qvel
    light_only, heavy_only = (model.rollout(robot, state, actions).qvel for robot in (data.robot, heavy))
    assert_close(predicted, torch.cat([light_only[:4], heavy_only[4:]]), atol=1e-3, rtol=0)
    assert (light_only - heavy_only).abs().max() > 0.1

    speed = gnrl.Task("speed", lambda before, action, after, params, time: after.qvel[..., 3])
    objective = RolloutObjective(
        model, data.robot, speed, TaskState(state, {}, torch.zeros(8), actions[:, 0]), gnrl.Context(mixed)
    )
    assert_close(
        objective(actions[:, None].expand(-1, 2, -1, -1))[:, 1], predicted[:, 0, 3], atol=1e-3, rtol=0
    )


def test_actions_are_clipped_and_in_place_robot_edits_take_effect(trained, episodes):
    model = trained("hopper-hop")
    data = episodes("hopper-hop")
    state, actions = sample_inputs(data, 1)
    robot = data.robot.replace(mass=data.robot.mass.clone())
    before = model.rollout(robot, state, actions.sign()).qvel
    assert torch.equal(model.rollout(robot, state, 9 * actions.sign()).qvel, before)
    robot.mass.mul_(3)
    assert not torch.allclose(model.rollout(robot, state, actions.sign()).qvel, before, atol=0.1)


@pytest.mark.usefixtures("use_kernels")
def test_memory_learns_actuation_delay():
    env = gnrl_envs.make("reacher-easy", 0, repeat=2, variation=gnrl_envs.Variation(delay=3))
    data = gnrl_envs.collect(env, 3000)
    test_data = gnrl_envs.collect(env, 900)
    models = [gnrl.train(data, ForceConfig(memory=steps), updates=250, validations=1) for steps in (0, 3)]
    memoryless_error, memory_error = (
        gnrl.rollout_errors(model, test_data, 5).relative[-1] for model in models
    )
    assert memory_error < 0.3 * memoryless_error
    # The true delay is 1.5 model steps. Seeds 0 to 3 give 1.28, 1.40, 1.29 and 1.34.
    assert models[1].get_calibration(data.robot).delay.item() == pytest.approx(1.5, abs=0.3)


@pytest.mark.parametrize("config", [ForceConfig(substeps=2), MLPConfig(memory=4)], ids=["gn", "mlp"])
def test_observed_memory_matches_stepped_memory(config, episodes):
    data = episodes("reacher-easy", 600)
    model = gnrl.train(data, config, updates=1)
    history = Windows(data, 4).spread(3)
    memory = None
    for time in range(4):
        memory = model.step(
            data.robot, replace(history.states[:, time], memory=memory), history.actions[:, time]
        ).memory
    assert_close(model.observe(data.robot, history)[0].memory, memory)


@pytest.mark.parametrize("task", ["quadruped-fetch", "ball_in_cup-catch"])
def test_tree_jacobian_matches_dense_jacobian(task, episodes, monkeypatch):
    data = episodes(task, 100)
    model = gnrl.train(data, updates=1, batch_size=2).double()
    start = Windows(data, 1).spread(4)

    def compute_qvel_and_gradient():
        actions = start.actions.double().requires_grad_()
        future = model.rollout(data.robot, start.states[:, 0], actions)
        return future.qvel, torch.autograd.grad(future.qpos.sum(), actions)

    dense = compute_qvel_and_gradient()
    monkeypatch.setattr("gnrl.robot.rigid.MAX_DENSE_DOFS", 0)
    assert_close(compute_qvel_and_gradient(), dense)


def test_long_chain_in_float32_matches_float64(episodes):
    data = episodes("swimmer-swimmer60", 20)
    model = gnrl.train(data, updates=1, batch_size=2)
    start = Windows(data, 1).spread(4)
    single = model.rollout(data.robot, start.states[:, 0], start.actions).qvel
    double = model.double().rollout(data.robot, start.states[:, 0], start.actions).qvel
    assert_close(single, double.float(), atol=1e-4, rtol=0)


def test_training_uses_all_steps_of_episodes_shorter_than_memory():
    data = gnrl_envs.collect(gnrl_envs.make("pendulum-swingup", 0), 300, episode_length=3)
    windows = Windows(data, 1, history_steps=4)
    first = windows.take(np.array([1]))
    assert len(windows) == 300
    assert first.states.qpos[0, :, 0].tolist() == pytest.approx(data.qpos[[0] * 4 + [1, 2], 0])
    assert gnrl.rollout_errors(gnrl.train(data, updates=30, validations=2), data, 3).relative[-1] < 0.2
