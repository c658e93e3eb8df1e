"""Workloads for envs, data, models and control."""

from functools import partial
from pathlib import Path

import gnrl
import gnrl_envs
from gnrl import plot
from gnrl.data import Windows
from gnrl.exporting import export_onnx
from gnrl.planning import PLANNERS
from gnrl_agents import MPC, LearnConfig, Reflex, diagnose, learn, play
from gnrl_experiments.harness.workloads import TimedCalls
from gnrl_experiments.harness.workloads.inputs import write_chain_urdf, write_log_file

TASK = "fish-swim"
"""The task of most workloads."""


def envs(scale: int, directory: Path) -> TimedCalls:
    """Yield calls that load robots, step envs, and collect, save and import data."""
    chain_path = write_chain_urdf(directory, 4 * scale)
    yield "load_robot", partial(gnrl_envs.load_robot, chain_path)
    yield "make-file", lambda: gnrl_envs.make(chain_path).reset()
    yield "make-task", lambda: gnrl_envs.make(f"swimmer-swimmer{7 * scale}").reset()
    yield (
        "plot.robot_graph",
        lambda: plot.save(plot.robot_graph(gnrl_envs.load_robot(chain_path)), directory / "a.png"),
    )
    for name, env in {
        "env.step": gnrl_envs.make(TASK, 0),
        "env.step-gymnasium": gnrl_envs.make("Swimmer-v5", 0),
        "GraphObservation": gnrl_envs.GraphObservation(gnrl_envs.make(TASK, 0)),
        "FlatGraphObservation": gnrl_envs.FlatGraphObservation(gnrl_envs.make(TASK, 0)),
    }.items():
        env.reset()
        yield name, partial(list, map(env.step, [env.action_space.sample() for _ in range(100 * scale)]))
    env = gnrl_envs.make(TASK, 0)
    yield "collect", partial(gnrl_envs.collect, env, 3000 * scale)
    yield "collect-rewards", partial(gnrl_envs.collect, env, 300 * scale, rewards=True)
    yield "collect-terminating", partial(gnrl_envs.collect, gnrl_envs.make("Walker2d-v5", 0), 500 * scale)
    yield (
        "collect-file",
        partial(gnrl_envs.collect, gnrl_envs.make(write_chain_urdf(directory, 5), 0), 3000 * scale),
    )
    randomized_env = gnrl_envs.make(TASK, 0, variation=gnrl_envs.Variation(mass=2, springs=2))
    yield "collect-varied", partial(gnrl_envs.collect, randomized_env, 3000 * scale)
    data = gnrl_envs.collect(env, 10_000 * scale)
    yield "save_data", partial(gnrl.save_data, directory / "data.npz", data)
    yield "load_data", partial(gnrl.load_data, directory / "data.npz")
    log_path = write_log_file(directory, 50_000 * scale)
    yield (
        "import_logs",
        partial(gnrl.import_logs, log_path, time="t", positions=["q1", "q2"], controls=["u1", "u2"]),
    )
    windows = Windows(data, 20).spread(50 * scale)
    yield "Frames", lambda: gnrl.Frames(env.robot, windows.states).centres()
    yield "robot_graph", partial(gnrl_envs.robot_graph, env.robot, windows.states)
    yield (
        "Simulator",
        partial(gnrl_envs.Simulator(env).rollout, env.robot, windows.states[:, 0], windows.actions),
    )
    states = Windows(data, 14 * scale).spread(1).states[0]
    yield "plot.animate", partial(plot.animate, env.robot, {TASK: states}, data.dt, path=directory / "a.gif")


def models(scale: int, directory: Path) -> TimedCalls:
    """Yield calls that train, evaluate, save and export models."""
    env = gnrl_envs.make(TASK, 0, variation=gnrl_envs.Variation(mass=2))
    data = gnrl_envs.collect(env, 1500 * scale)
    for kind in ("gn", "paper", "mlp", "mlp-rigid"):
        yield (
            f"train-{kind}",
            partial(gnrl.train, data, kind, updates=10 * scale, validations=2, compile=False),
        )
    model = gnrl.train(data, updates=40, validations=10)
    yield "rollout_errors", partial(gnrl.rollout_errors, model, data)
    yield "find_relations", partial(gnrl.find_relations, model, data)
    errors = gnrl.rollout_errors(model, data)
    relations = gnrl.find_relations(model, data)
    yield "plot.error_curves", lambda: plot.save(plot.error_curves({"gnrl": errors}), directory / "a.png")
    yield "plot.relations", lambda: plot.save(plot.relations(relations), directory / "a.png")
    yield "model.save", partial(model.save, directory / "model")
    yield "load", partial(gnrl.load, directory / "model")
    windows = Windows(data, 40).spread(8 * scale)
    yield "model.observe", partial(model.observe, env.robot, windows)
    yield "model.rollout", partial(model.rollout, env.robot, windows.states[:, 0], windows.actions)
    yield "export_onnx", partial(export_onnx, model, directory / "step.onnx", batch=4 * scale)


def control(scale: int, directory: Path) -> TimedCalls:
    """Yield calls of the planners, of `learn` and of a learned policy."""

    def make_envs(env_count: int) -> list[gnrl_envs.RobotEnv]:
        short_envs = [gnrl_envs.make(TASK, seed) for seed in range(env_count)]
        for env in short_envs:
            env.episode_steps = 2
        return short_envs

    env = gnrl_envs.make(TASK, 0)
    model = gnrl.train(gnrl_envs.collect(env, 3000), updates=20, validations=1)
    for planner in PLANNERS:
        agent = MPC(model, env.robot, env.task, planner, lookahead=0.08)
        yield f"play-{planner}", partial(play, agent, make_envs(scale))
    yield "diagnose", partial(diagnose, model, partial(make_envs, scale), lookahead=0.08)
    env.episode_steps = 20
    config = LearnConfig(100 * scale, 100, model_updates=5, policy_updates=20, lookahead=0.08, episodes=1)
    yield "learn", lambda: learn(env, config, compile=False).save(directory / "learned")
    yield "load_policy", partial(gnrl.load_policy, directory / "learned")
    policy_agent = Reflex(gnrl.load_policy(directory / "learned"), env.task)
    yield (
        "Reflex",
        partial(
            play, policy_agent, [gnrl_envs.make(TASK, 0, policy_agent.step_timing.repeat)], steps=25 * scale
        ),
    )
