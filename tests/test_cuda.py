"""CUDA against the CPU, and captured graphs against eager execution."""

import copy
import json
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gnrl
import gnrl_envs
from gnrl.compiler import KernelMonitor, Stage, get_weights, scan, solve_positive_definite
from gnrl.compiler.progress import warn_once
from gnrl.data import Windows
from gnrl.graph import Graph, batch_graphs
from gnrl.models.base import Context
from gnrl.nn import CompiledGN, GNBlock, Widths
from gnrl.objectives.rollout import RolloutObjective
from gnrl.planning import PLANNERS
from gnrl.task_state import TaskState
from gnrl.training import trainer
from gnrl.training.control import calibrate_policy, train_policy
from gnrl.training.control.policy_rollouts import sample_recorded_paths
from gnrl_agents import MPC, LearnConfig, play
from gnrl_agents.learning.policy_fitting import make_policy
from gnrl_envs import Variation, make
from gnrl_experiments.cli.main import main

GPU = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TASKS = (
    "cartpole-swingup",
    "hopper-hop",
    "ball_in_cup-catch",
    "humanoid-walk",
    "fish-swim",
    "quadruped-walk",
    "swimmer-swimmer20",
    "manipulator-bring_ball",
)


def reload_on_gpu(model, directory):
    model.save(directory)
    return gnrl.load(directory, GPU)


@contextmanager
def expect_replays(scan_count):
    """Require `scan_count` scans that replay existing graphs, and no synchronization with the host."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        with KernelMonitor() as monitor:
            yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (monitor.call_count, monitor.build_seconds) == (scan_count, 0)


def differentiate_rollout(model, robot, windows, context=None, *, compile):
    """Return the predicted positions, and the gradient of their sum with respect to the actions."""
    actions = windows.actions.clone().requires_grad_()
    with model.tuned(compile=compile):
        qpos = model.rollout(robot, windows.states[:, 0], actions, context).qpos
    return qpos, *torch.autograd.grad(qpos.sum(), actions)


@pytest.mark.parametrize(
    ("task", "kind"),
    [*((task, "gn") for task in TASKS), *(("walker-walk", kind) for kind in ("paper", "mlp", "mlp-rigid"))],
)
def test_eager_rollouts_and_gradients_match_cpu(task, kind, episodes, tmp_path):
    data = episodes(task, 600)
    model = gnrl.train(data, kind, updates=3, validations=1)
    windows = Windows(data, 2).spread(16)
    expected = differentiate_rollout(model, data.robot, windows, compile=False)
    actual = differentiate_rollout(reload_on_gpu(model, tmp_path), data.robot, windows.to(GPU), compile=False)
    assert_close(actual, expected, atol=1e-2, rtol=1e-2, check_device=False)


@pytest.mark.parametrize("task", TASKS)
def test_captured_rollouts_and_gradients_match_eager(task, episodes, tmp_path, forbid_fallback):
    data = episodes(task, 600)
    model = reload_on_gpu(gnrl.train(data, updates=3, validations=1), tmp_path)
    rng = np.random.default_rng(0)
    first, second = (Windows(data, 2).sample(100, rng).to(GPU) for _ in range(2))
    differentiate_rollout(model, data.robot, first, compile=True)
    with expect_replays(1):
        actual = differentiate_rollout(model, data.robot, second, compile=True)
    expected = differentiate_rollout(model, data.robot, second, compile=False)
    assert_close(actual, expected, atol=1e-2, rtol=1e-2)


@pytest.fixture(scope="module")
def reacher(episodes):
    """Episodes, and a model on the GPU that tests must not modify."""
    data = episodes("reacher-easy", 600, 2)
    return data, gnrl.train(data, updates=3, validations=1, device=GPU, compile=False)


def test_compiled_rollout_reads_per_sample_robots(reacher):
    data, model = reacher
    windows = Windows(data, 2).sample(20, np.random.default_rng(0)).to(GPU)
    for _ in range(2):
        mass = data.robot.mass * (1 + torch.rand(20, len(data.robot.mass)))
        arguments = (model, data.robot, windows, Context(data.robot.replace(mass=mass)))
        expected = differentiate_rollout(*arguments, compile=False)
        assert_close(differentiate_rollout(*arguments, compile=True), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("has_policy", [False, True])
def test_planner_pass_is_one_graph_and_matches_eager(reacher, has_policy, forbid_fallback):
    data, model = reacher
    task = replace(make("reacher-easy").task, terminated=lambda state, params: state.qvel[..., 0] > 1)
    start = TaskState.from_episodes(data, np.arange(2), np.zeros(2, int), 1)[:, 0].to(GPU)
    objective = RolloutObjective(model, data.robot, task, start)
    if has_policy:
        policy = gnrl.Policy.from_task(data.robot, task, model.step_timing, 16)
        objective = replace(objective, policy=policy.requires_grad_(False).to(GPU), max_rate=10)

    def evaluate_candidates(candidates, compile):
        with model.tuned(compile=compile):
            values = objective(candidates.requires_grad_())
        return values, *torch.autograd.grad(values.sum(), candidates)

    first, second = (2 * torch.rand(2, 100, 6, 2, device=GPU) - 1 for _ in range(2))
    evaluate_candidates(first, True)
    with expect_replays(1):
        actual = evaluate_candidates(second, True)
    assert_close(actual, evaluate_candidates(second, False), atol=1e-4, rtol=1e-3)


def test_training_rollouts_share_a_graph_and_read_new_weights(reacher, tmp_path, forbid_fallback):
    data = reacher[0]
    model = reload_on_gpu(reacher[1], tmp_path).requires_grad_()
    weights = list(model.network.parameters())
    rng = np.random.default_rng(0)
    batches = [Windows(data, 3).sample(100, rng).to(GPU) for _ in range(2)]

    def compute_gradients(compile):
        # Both forward passes precede the backward pass.
        with model.tuned("all", compile=compile):
            futures = [model.rollout(data.robot, batch.states[:, 0], batch.actions) for batch in batches]
        loss = futures[0].qvel.square().mean() + futures[1].qvel.sin().mean()
        return loss, *torch.autograd.grad(loss, weights, materialize_grads=True)

    previous = compute_gradients(True)
    with torch.no_grad():
        for weight in weights:
            weight.add_(0.05 * torch.randn_like(weight))
    with expect_replays(2):
        actual = compute_gradients(True)
    assert_close(actual, compute_gradients(False), atol=1e-4, rtol=1e-3)
    assert not torch.allclose(actual[0], previous[0], atol=1e-4, rtol=1e-3)


def test_captured_solve_matches_eager_and_isolates_a_singular_sample(forbid_fallback):
    def solve_system(values):
        return {"solution": solve_positive_definite(values["matrix"], values["right"])}

    factor = torch.randn(50, 1, 20, 20, device=GPU)
    matrix = factor @ factor.mT + torch.eye(20, device=GPU)
    matrix[0] = 0
    inputs = {"matrix": matrix.requires_grad_(), "right": torch.randn_like(factor[..., :2]).requires_grad_()}
    results = []
    for compile in (True, False):
        solution = scan([Stage(solve_system, [*inputs])], {}, inputs, ["solution"], compile=compile)[
            "solution"
        ]
        assert not solution[0].isfinite().any()
        gradients = torch.autograd.grad(solution.sum(), [*inputs.values()])
        results.append([tensor[1:] for tensor in (solution, *gradients)])
    assert_close(*results, atol=1e-4, rtol=1e-3)


def test_stage_that_synchronizes_runs_eagerly(caplog):
    warn_once.cache_clear()
    layer = torch.nn.Linear(2, 2).to(GPU)

    def update_state(values):
        return {"state": layer(values["state"]) * values["action"].max().item()}

    stage = Stage(update_state, ["state", "action"], get_weights(layer))
    for _ in range(2):
        initial = {"state": torch.randn(4, 2, device=GPU)}
        arguments = ([stage], initial, {"action": torch.randn(4, 3, 1, device=GPU)}, ["state"])
        assert_close(scan(*arguments), scan(*arguments, compile=False))
    assert "synchronizes with the host" in caplog.text


@pytest.mark.parametrize(
    ("kind", "compile"), [("gn", True), *((kind, False) for kind in ("gn", "paper", "mlp", "mlp-rigid"))]
)
def test_training_reaches_the_cpu_error(kind, compile, episodes, forbid_fallback):
    data = episodes("reacher-easy", 3000, 2)
    settings = {"updates": 30, "validations": 2}
    cpu_model = gnrl.train(data, kind, **settings)
    with KernelMonitor() as monitor:
        gpu_model = gnrl.train(data, kind, device=GPU, compile=compile, **settings)
    assert (monitor.call_count >= settings["updates"]) == compile
    expected = gnrl.rollout_errors(cpu_model, data, 10).relative[-1]
    assert gnrl.rollout_errors(gpu_model, data, 10).relative[-1] == pytest.approx(expected, rel=0.3)


def test_training_resumes_and_fine_tunes_on_several_robots(episodes, tmp_path, monkeypatch):
    data = [episodes("pendulum-swingup"), episodes("reacher-easy")]
    save_checkpoint = trainer.save_checkpoint
    parent = gnrl.train(data[0], updates=4, validations=1, device=GPU)
    settings = {"updates": 4, "validations": 2, "device": GPU}
    uninterrupted = gnrl.train(data, parent, **settings)

    def save_and_interrupt(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "save_checkpoint", save_and_interrupt)
        gnrl.train(data, parent, checkpoint=tmp_path / "state", **settings)
    resumed = gnrl.train(data, parent, checkpoint=tmp_path / "state", **settings)
    assert_close(resumed.state_dict(), uninterrupted.state_dict(), atol=1e-3, rtol=1e-3)


def test_hidden_springs_are_inferred_and_used_in_planning(tmp_path):
    env = make("swimmer-swimmer4", 0, variation=Variation(springs=2))
    train_data, test_data = (gnrl_envs.collect(env, steps, episode_length=75) for steps in (3000, 1500))
    model = gnrl.train(train_data, updates=400, validations=10, device=GPU)
    relations = gnrl.find_relations(model, test_data)
    predicted = relations.types > 0
    expected = test_data.hidden["springs"][:, *relations.pairs.T] > 0
    f1_score = 2 * (predicted & expected).sum() / (predicted.sum() + expected.sum())
    assert f1_score > 0.6, "predicting every pair scores 0.25"
    model.save(tmp_path)
    assert (gnrl.find_relations(gnrl.load(tmp_path), test_data).types == relations.types).mean() > 0.95
    agent = MPC(model, env.robot, env.task, "quick", lookahead=0.1, probe=10)
    assert play(agent, [env], steps=12).statuses["invalid"] == 0


@pytest.mark.parametrize("planner", PLANNERS)
def test_each_planner_reaches_the_target(planner, trained, tmp_path, forbid_fallback):
    model = reload_on_gpu(trained("reacher-easy", steps=3000, repeat=2), tmp_path)
    env = make("reacher-easy", seed=1, repeat=2)
    agent = MPC(model, env.robot, env.task, planner, compile=True)
    assert play(agent, [env], steps=40).rewards.max() == 2


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("is_batched", [False, True])
def test_block_matches_cpu(compile, is_batched):
    widths = Widths(4, 3, 2)
    graph = Graph(torch.randn(5, 4), torch.randn(7, 3), *torch.randint(5, (2, 7)), torch.randn(2))
    if is_batched:
        graph = batch_graphs([graph, graph])
    cpu_block = GNBlock(widths, widths, [8])
    gpu_block = copy.deepcopy(cpu_block).to(GPU)
    if compile:
        gpu_block = CompiledGN(gpu_block, False)

    def differentiate_block(block, inputs):
        outputs = block(inputs)
        total = outputs.nodes.sum() + outputs.globals.sum()
        return outputs.nodes, outputs.edges, *torch.autograd.grad(total, list(block.parameters()))

    actual = differentiate_block(gpu_block, graph.to(GPU))
    assert_close(actual, differentiate_block(cpu_block, graph), atol=1e-4, rtol=1e-3, check_device=False)


ARM_ARGUMENTS = "examples/arm.xml --reward examples/control_arm.py --episode-seconds 0.4 --episodes 1"
AGENT_ARGUMENTS = "pendulum-swingup --repeat 20 --steps 4000 --model-updates 2 --episodes 1"
# Each command line, in which {0} is the output directory, and a key of its JSON output.
COMMANDS = {
    "run": [
        (f"run {ARM_ARGUMENTS} --steps 600 --updates 5 --baselines mlp --out {{0}}", "return_mean"),
        ("eval {0} {0}/data.npz", "episodes_scored"),
        ("relations {0} {0}/data.npz", "windows"),
        (
            f"plan {{0}} {ARM_ARGUMENTS} --ensemble {{0}} --max-rate 20 --fallback 0 --gif {{0}}/plan.gif",
            "return_mean",
        ),
        (f"plan {{0}} {ARM_ARGUMENTS} --diagnose --lookahead 0.1", "return_mean"),
    ],
    "learn": [
        (
            f"learn {ARM_ARGUMENTS} --steps 400 --model-updates 2 --policy-updates 3 --members 2 --infer "
            "--learn-reward --out {0}",
            "return_mean",
        ),
        (f"plan {{0}} {ARM_ARGUMENTS}", "return_mean"),
        (f"plan {{0}} {ARM_ARGUMENTS} --planner policy", "return_mean"),
    ],
    "sac": [(f"agent {AGENT_ARGUMENTS} --compare --out {{0}}", "return_mean")],
    "ppo": [(f"agent {AGENT_ARGUMENTS} --algo ppo --out {{0}}", "return_mean")],
}


@pytest.mark.parametrize("workflow", COMMANDS)
def test_commands_run_on_the_device(workflow, tmp_path, capsys):
    for command, key in COMMANDS[workflow]:
        assert main([*command.format(tmp_path).split(), "--device", GPU, "--json"]) == 0
        assert np.isfinite(json.loads(capsys.readouterr().out)[key])


@pytest.mark.parametrize("compile", [False, True])
def test_policy_learns_on_the_device(episodes, compile):
    data = episodes("cartpole-balance", 3000, 5)
    task = gnrl.Task("cruise", lambda before, action, after, params, time: -(after.qvel[..., 0] - 0.5).abs())
    model = gnrl.train(data, updates=30, validations=1, device=GPU)
    policy = make_policy(task, data, LearnConfig(value_horizon=0.25), 0).to(GPU)
    calibrate_policy(policy, task, data)
    train_policy(policy, [model], task, data, 120, compile=compile)
    starts = sample_recorded_paths(data, 256)[:, 0].to(policy.level.device)
    error = 0.5 - starts.state.qvel[:, 0]
    assert (policy(starts)[:, 0] * error > 0)[error.abs() > 0.3].float().mean() > 0.9
