"""Asynchronous MPC, for a plant that does not wait."""

import logging
import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gnrl_agents.mpc.controller import MPC
from gnrl_agents.realtime.executor import ControlOutput, PlanExecutor
from gnrl_agents.realtime.planner import serve_plans
from gnrl_agents.realtime.process import ChildProcess

EXIT_MESSAGE = "The planner's process has exited. See its output above, and create another AsyncMPC."
"""The error after a crash or a kill of the planner."""

logger = logging.getLogger("gnrl_agents")


class AsyncMPC:
    """Plans continuously in another process, and computes each action at once from the latest plan.

    Use it as a context manager. The process also exits when this one does, even after SIGKILL.

    Args:
        agent: The controller, which is copied to the process. Without a `deadline` of its own, a search
            is limited to a fifth of the lookahead.
        timeout: The seconds by which an observation or a plan may be late before the fallback is used.

    Raises:
        ValueError: If `timeout` is not positive, or `agent` uses `probe` or `replan_every`.
    """

    def __init__(self, agent: MPC, timeout: float = 0.1) -> None:
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout}.")
        if agent.probe or agent.replan_every != 1:
            raise ValueError("Real-time control plans continuously. Leave out probe and replan_every.")
        self.agent = agent
        self.planner_process = ChildProcess(partial(serve_plans, agent, timeout))
        self._executor = PlanExecutor(agent, timeout, self.planner_process.send)
        self._is_running = False
        self._error: str | None = None

    @property
    def plan_count(self) -> int:
        """The number of plans received in this episode."""
        return self._executor.plan_count

    def reset(self, observation: Mapping[str, ArrayLike], timeout: float = 600) -> np.ndarray:
        """Start an episode, and wait for its first plan. The robot must be at rest meanwhile.

        Args:
            observation: As for `compute_action`.
            timeout: The time limit in seconds. The first call may have to build kernels.

        Returns:
            The [action] that the plan assumes so far: motors off, and servos at the observed pose.

        Raises:
            ValueError: If `observation` is invalid.
            ChildProcessError: If the planner raises, finds no valid plan, or has exited.
            TimeoutError: If there is no plan after `timeout` seconds.
        """
        executor = self._executor
        self._is_running = False
        initial_action = executor.start_episode(observation, time.monotonic())
        end_time = time.monotonic() + timeout
        while not executor.plan_count:
            if not self._receive_result(end_time - time.monotonic()) and executor.failure is None:
                raise TimeoutError(f"The planner gave no first plan within timeout={timeout:g} s.")
            if executor.failure is not None:
                raise ChildProcessError(executor.failure)
        self._is_running = True
        self._error = None
        return initial_action

    def compute_action(self, observation: Mapping[str, ArrayLike]) -> ControlOutput:
        """Return the action for one control step, without waiting for the planner.

        If the observation is invalid or stale, or no plan is up to date, the action is the fallback and
        `error` names the cause, which is also logged. Control resumes with the next plan after that.

        Args:
            observation: `qpos`, `qvel`, any `act` and the task's parameters, without a batch axis, and
                `time`: the [1] seconds at which they were measured, by the plant's clock.

        Raises:
            ValueError: If `reset` has not succeeded.
        """
        if not self._is_running:
            raise ValueError("No episode is running. Call reset(observation) before compute_action().")
        while self._receive_result(0):
            pass
        output = self._executor.compute_action(observation, time.monotonic())
        if output.error not in (None, self._error):
            logger.error("Using the fallback action. %s", output.error)
        self._error = output.error
        return output

    def close(self) -> None:
        """Stop the planner's process."""
        self.planner_process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _receive_result(self, timeout: float) -> bool:
        """Pass one message from the planner to the executor, and return whether there was one."""
        try:
            result = self.planner_process.receive(timeout)
        except EOFError:
            self._executor.set_failure(EXIT_MESSAGE)
            return False
        if result is not None:
            self._executor.add_result(result)
        return result is not None
