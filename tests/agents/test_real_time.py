"""Asynchronous MPC: latency compensation and faults on a simulated clock, and the planner's process."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import gnrl
from gnrl.planning import MPPI
from gnrl_agents import MPC, AsyncMPC, play_real_time
from gnrl_agents.realtime import process
from gnrl_agents.realtime.executor import PlanExecutor
from gnrl_agents.realtime.planner import BackgroundPlanner
from gnrl_envs import Simulator, make

FALLBACK = [0.25, -0.5]
PARENT_SCRIPT = """
import os, runpy, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def hang(channel):
    channel.send(os.getpid())
    while True:
        pass
child = runpy.run_path(sys.argv[1])["ChildProcess"](hang)
print(child.receive(), flush=True)
# One long sleep would miss a signal that arrives just before it, or in another thread.
for _ in range(2000):
    time.sleep(0.1)
"""


def make_agent(env, reward=None, **options):
    def reward_rotation(before, action, after, params, time):
        return -(after.qvel - 2).square().sum(-1)

    task = gnrl.Task("rotate", reward or reward_rotation, lookahead=0.4)
    return MPC(Simulator(env), env.robot, task, MPPI(samples=8, rounds=1), fallback=FALLBACK, **options)


class SimulatedLoop:
    """An executor, a planner and a plant on a simulated clock, on which a search lasts `latency` seconds."""

    def __init__(self, reward=None, repeat=1, **options):
        self.env = make("reacher-easy", seed=0)
        agent = make_agent(make("reacher-easy", seed=0, repeat=repeat), reward, **options)
        self.latency = 0.05
        self.now = 0.0
        self.planner_time = 0.0
        self.measurements = []
        self.results = []
        self.pending = None
        self.executor = PlanExecutor(agent, 0.1, self.measurements.append)
        self.planner = BackgroundPlanner(agent, 0.1, lambda: self.planner_time)
        search = agent.planner

        class TimedPlanner(type(search)):
            def explore(_, *arguments):
                search.explore(*arguments)
                self.planner_time += self.latency

        agent.planner = TimedPlanner()
        self.observation, _ = self.env.reset()
        self.executor.start_episode(self.observation, 0.0)
        self.executor.add_result(self.planner.process_measurements([self.measurements.pop()]))

    def step(self, observation=None):
        """Run one control period. With `observation`, the executor reads that instead of the plant's."""
        if self.pending is not None and self.planner_time <= self.now:
            self.executor.add_result(self.pending)
            self.results.append(self.pending)
            self.pending = None
        output = self.executor.compute_action(observation or self.observation, self.now)
        if self.pending is None and self.measurements:
            self.planner_time = self.now
            self.pending = self.planner.process_measurements(self.measurements)
            self.measurements.clear()
        self.observation, *_ = self.env.step(output.action)
        self.now += self.env.step_seconds
        return output

    def run(self, step_count):
        return [self.step() for _ in range(step_count)]


def assert_fallback(outputs, message):
    assert outputs
    for output in outputs:
        assert output.action.tolist() == FALLBACK
        assert message in output.error


@pytest.mark.parametrize(("repeat", "feedback"), [(1, True), (2, False)])
def test_plans_start_from_the_state_that_the_plant_reaches(repeat, feedback):
    loop = SimulatedLoop(repeat=repeat, feedback=feedback)
    velocities = []
    for _ in range(40):
        velocities.append(loop.observation["qvel"])
        output = loop.step()
        assert output.error is None
        assert not output.is_overdue
    plans = [each for each in loop.results if each.start_step * repeat < 40]
    assert len(plans) >= 8
    for each in plans:
        np.testing.assert_allclose(
            each.plan.states["qvel"][0], velocities[each.start_step * repeat], atol=1e-3
        )
    assert np.mean(velocities[10:], 0)[0] == pytest.approx(2, abs=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"qvel": [np.nan, 0]}, "qvel is NaN"), ({"qpos": [0]}, "of shape"), ({"time": [0]}, "time decreased")],
)
def test_invalid_observation_gives_the_fallback_until_a_new_plan(changes, message):
    loop = SimulatedLoop()
    loop.run(6)
    assert_fallback([loop.step(loop.observation | changes)], message)
    assert_fallback(loop.run(3), "No plan is up to date")
    assert loop.run(6)[-1].error is None


def test_stalled_plant_gives_the_fallback():
    loop = SimulatedLoop()
    loop.run(6)
    frozen = loop.observation
    assert_fallback([loop.step(frozen) for _ in range(12)][6:], "plant has stalled")
    assert_fallback([loop.step()], "No plan is up to date")
    assert loop.run(8)[-1].error is None
    # A driver that blocks, and then delivers the old measurements in order.
    loop.now += 5
    assert_fallback(loop.run(10), "plant has stalled")


def test_hung_planner_gives_overdue_actions_and_then_the_fallback():
    loop = SimulatedLoop()
    loop.run(6)
    loop.latency = 1000
    outputs = loop.run(20)
    assert sum(output.is_overdue for output in outputs) == 5
    assert_fallback(outputs[-7:], "No plan is up to date")


def test_non_finite_reward_gives_the_fallback_within_the_rate_limit():
    loop = SimulatedLoop(
        lambda _, action, after, params, time: (0.6 - time).log() + action[..., 0], max_rate=5
    )
    outputs = loop.run(30)
    assert outputs[0].error is None
    assert_fallback(outputs[-3:], "finite predicted return")
    assert np.abs(np.diff([output.action for output in outputs], axis=0)).max() == pytest.approx(5 * 0.02)


def test_planner_process_reports_an_exception_and_its_exit(caplog):
    def reward(before, action, after, params, time):
        print("Output must not corrupt the messages.")
        if (time > 100).any():
            raise KeyError("goal")
        return action.sum(-1)

    env = make("reacher-easy", seed=0)
    observation, _ = env.reset()
    with AsyncMPC(make_agent(env, reward), timeout=1000) as controller:
        with pytest.raises(ValueError, match="Call reset"):
            controller.compute_action(observation)
        with pytest.raises(ChildProcessError, match="The planner raised KeyError: 'goal'"):
            controller.reset(observation | {"time": [200]})
        controller.reset(observation)
        assert controller.compute_action(observation).error is None

        later = observation | {"time": [200]}
        while "raised" not in (output := controller.compute_action(later)).error:
            time.sleep(0.01)
        assert_fallback([output], "KeyError: 'goal'")

        controller.planner_process.process.kill()
        with pytest.raises(EOFError):
            controller.planner_process.receive()
        assert_fallback([controller.compute_action(later)], "process has exited")
        assert "process has exited" in caplog.text
        with pytest.raises(ChildProcessError, match="process has exited"):
            controller.reset(observation)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_busy_child_exits_with_its_parent(signal_number):
    command = [sys.executable, "-c", PARENT_SCRIPT, process.__file__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.send_signal(signal_number)
        # The child shares the parent's stderr, so the stream ends only when both have exited.
        parent.communicate(timeout=120)
    assert parent.returncode == -signal_number


@pytest.mark.parametrize(
    ("options", "timeout", "message"), [({"replan_every": 2}, 0.1, "Leave out"), ({}, 0, "positive number")]
)
def test_invalid_option_raises(options, timeout, message):
    with pytest.raises(ValueError, match=message):
        AsyncMPC(make_agent(make("reacher-easy"), **options), timeout)


def test_real_time_episodes_count_the_steps_without_a_planned_action():
    def make_short_env():
        env = make("reacher-easy", seed=0, reward=lambda frames, action, params, time: 1 + 0 * time)
        env.episode_steps = 30
        return env

    envs = [make_short_env(), make_short_env()]
    # Only the first plan is finite, and it ends before step 20.
    agent = make_agent(envs[0], lambda before, action, after, params, time: (0.41 - time).log())
    summary = play_real_time(agent, envs).summarize()
    assert summary["returns"] == [30, 30]
    assert summary["control_hz"] == pytest.approx(50)
    assert summary["late_fraction"] >= max(summary["fallback_fraction"], 1 / 3)
