"""A simulated plant that steps on the wall clock, whether or not an action has arrived."""

import gc
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gnrl_agents.realtime.executor import ControlOutput
from gnrl_agents.realtime.process import Channel
from gnrl_envs import RobotEnv
from gnrl_envs.physics_error import PhysicsError

ACTION_DEADLINE_FRACTION = 0.25
"""The fraction of the control period after a step's scheduled start by which its action must arrive."""


@dataclass
class EpisodeRecord:
    """The outcome of an episode, as the plant saw it.

    Attributes:
        total_reward: The return.
        step_count: The control steps.
        late_count: The steps whose own action did not arrive in time, or was the fallback.
        fallback_count: The steps that applied the fallback.
        overdue_count: The steps that applied a plan whose successor was late.
        errors: The distinct reasons for the fallback, and any divergence of the simulation.
    """

    total_reward: float = 0.0
    step_count: int = 0
    late_count: int = 0
    fallback_count: int = 0
    overdue_count: int = 0
    errors: dict[str, None] = field(default_factory=dict)


def serve_episodes(envs: Sequence[RobotEnv], channel: Channel) -> None:
    """Run an episode in each of `envs`, and send its record, or the exception that ended it."""
    try:
        for env in envs:
            observation, _ = env.reset()
            # A full garbage collection over torch's objects would last several control periods.
            gc.collect()
            gc.freeze()
            channel.send(observation)
            # Replies to the previous episode precede the signal that the controller is ready.
            while not isinstance(initial_action := channel.receive(), np.ndarray):
                pass
            channel.send(run_episode(env, observation, initial_action, channel))
    except Exception as error:
        channel.send(error)
    while True:
        channel.receive()


def run_episode(
    env: RobotEnv, observation: dict[str, np.ndarray], initial_action: np.ndarray, channel: Channel
) -> EpisodeRecord:
    """Send (step, observation) once per period, and apply the latest (step, output) that has arrived."""
    record = EpisodeRecord()
    period = env.step_seconds * env.repeat
    output = ControlOutput(initial_action)
    output_step = -1
    start_time = time.monotonic()
    is_done = False
    while not is_done:
        step = record.step_count
        time.sleep(max(start_time + step * period - time.monotonic(), 0))
        channel.send((step, observation))
        deadline = start_time + (step + ACTION_DEADLINE_FRACTION) * period
        while output_step < step and (reply := channel.receive(deadline - time.monotonic())):
            output_step, output = reply
        record.step_count += 1
        record.late_count += output_step < step or time.monotonic() > deadline or output.error is not None
        record.overdue_count += output.is_overdue
        if output.error is not None:
            record.fallback_count += 1
            record.errors[output.error] = None
        try:
            observation, reward, terminated, truncated, _ = env.step(output.action)
        except PhysicsError as error:
            record.errors[str(error)] = None
            break
        record.total_reward += reward
        is_done = terminated or truncated
    return record
