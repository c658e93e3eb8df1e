"""The control loop's side of asynchronous MPC: it executes plans, and decides when to fall back."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from gnrl.robot.servos import compute_holding_action
from gnrl_agents.mpc.controller import MPC
from gnrl_agents.observations import get_observation_shapes, read_observation
from gnrl_agents.realtime.messages import Measurement, PlannerFailure, ScheduledPlan, find_active_plan

MAX_CLOCK_DRIFT = 0.01
"""The fraction by which the plant's clock may run slower than the computer's."""
JITTER_FRACTION = 0.25
"""The fraction of a control step by which an observation's time may precede the start of its step."""


class ControlOutput(NamedTuple):
    """The result of one control step.

    Attributes:
        action: The [action] array in [-1, 1], which is always safe to send.
        error: None, or why `action` is the fallback.
        is_overdue: Whether `action` is from a plan whose successor has not arrived on schedule.
    """

    action: np.ndarray
    error: str | None = None
    is_overdue: bool = False


class PlanExecutor:
    """Computes actions from scheduled plans. It never waits, and does no I/O except through `send`.

    Args:
        agent: Supplies the robot, the task, the step timing, the rate limit and the fallback action.
        timeout: The seconds by which an observation may be late.
        send: Passes a measurement to the planner.

    Attributes:
        plan_count: The plans accepted in this episode.
        failure: The planner's error message, until it delivers a plan again.
    """

    def __init__(self, agent: MPC, timeout: float, send: Callable[[Measurement], object]) -> None:
        self.agent = agent
        self.timeout = timeout
        self.send = send
        self.plan_count = 0
        self.failure: str | None = None
        self._dt = agent.step_timing.dt
        self._repeat = agent.step_timing.repeat
        self._max_rate = agent.action_transform.max_rate or math.inf
        self._shapes = get_observation_shapes(agent.robot, agent.task)
        self._epoch = 0
        self._plans: list[ScheduledPlan] = []

    def start_episode(self, observation: Mapping[str, ArrayLike], now: float) -> np.ndarray:
        """Discard all plans, request the first plan for `observation`, and return the holding action.

        Raises:
            ValueError: If `observation` is invalid.
        """
        self._observation = self._read_observation(observation)
        self._discard_plans()
        self.plan_count = 0
        self.failure = None
        self._start_time = float(self._observation["time"][0])
        self._step = 0
        self._action_step = -1
        self._clock_offset = math.inf
        self._call_time: float | None = None
        self._fallback: np.ndarray | None = None
        self._output = ControlOutput(self._compute_holding_action())
        self.send(Measurement(self._epoch, 0, self._observation, self._output.action, now, is_reset=True))
        return self._output.action.copy()

    def add_result(self, result: ScheduledPlan | PlannerFailure) -> None:
        """Accept a message from the planner, unless it is of an earlier epoch."""
        if result.epoch != self._epoch:
            return
        if isinstance(result, PlannerFailure):
            self.set_failure(result.message)
            return
        self._plans = [*self._plans[-2:], result]
        self.plan_count += 1

    def set_failure(self, message: str) -> None:
        """Fall back with the error `message` until a new plan starts."""
        self.failure = message
        self._discard_plans()

    def compute_action(self, observation: Mapping[str, ArrayLike], now: float) -> ControlOutput:
        """Return the output for `observation`, which was received at `now` seconds on the shared clock."""
        elapsed = self._dt if self._call_time is None else now - self._call_time
        self._call_time = now
        try:
            self._accept_observation(self._read_observation(observation), now, elapsed)
        except ValueError as error:
            self._discard_plans()
            return self._apply_fallback(str(error), elapsed)

        steps = (float(self._observation["time"][0]) - self._start_time) / self._dt
        step = math.floor(steps + JITTER_FRACTION / self._repeat)
        is_aligned = steps - step < 0.5 / self._repeat
        active = find_active_plan(self._plans, step)
        if active is None and self._output.error is None:
            self._discard_plans()
        if step > self._step and is_aligned:
            self.send(Measurement(self._epoch, step, self._observation, self._output.action, now))
            self._step = step
        if active is None:
            return self._apply_fallback(
                self.failure or "No plan is up to date. Set a shorter deadline, or free a CPU core.", elapsed
            )

        # The model assumes that an action is held for a whole model step.
        if step > self._action_step or self._output.error is not None:
            index = step - active.start_step
            target = active.plan.actions[index]
            if is_aligned:
                target = active.plan.compute_action(index, self._observation)
            seconds = self._dt if step > self._action_step and self._output.error is None else elapsed
            self._output = ControlOutput(self._limit_rate(target, seconds), None, step >= active.due_step)
            self._action_step = step
            self._fallback = None
            self.failure = None
        return self._output._replace(action=self._output.action.copy())

    def _read_observation(self, observation: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        return read_observation(observation, self._shapes, self.agent.task.name)

    def _accept_observation(self, observation: dict[str, np.ndarray], now: float, elapsed: float) -> None:
        """Store `observation`, or raise ValueError if its time is inconsistent with the clock."""
        plant_time = float(observation["time"][0])
        if plant_time < self._observation["time"][0]:
            raise ValueError("The observation's time decreased. Call reset() to start another episode.")
        self._observation = observation
        # The smallest offset between the clocks belongs to the observation with the least latency.
        self._clock_offset = min(now - plant_time, self._clock_offset + MAX_CLOCK_DRIFT * elapsed)
        if now - plant_time - self._clock_offset > self.timeout:
            raise ValueError(
                f"The plant has stalled: the observation's time is more than timeout={self.timeout:g} s "
                "behind the clock. Check the driver, and call reset() if the plant was paused."
            )

    def _discard_plans(self) -> None:
        """Drop the plans, including one in progress, whose initial state assumes that they are executed."""
        self._plans = []
        self._epoch += 1

    def _apply_fallback(self, error: str, elapsed: float) -> ControlOutput:
        # The pose is latched, because servos that follow the measured pose sag under gravity.
        if self._fallback is None:
            fallback = self.agent.fallback
            self._fallback = self._compute_holding_action() if fallback is None else fallback.cpu().numpy()
        self._output = ControlOutput(self._limit_rate(self._fallback, elapsed), error)
        return self._output._replace(action=self._output.action.copy())

    def _compute_holding_action(self) -> np.ndarray:
        qpos = torch.tensor(self._observation["qpos"], dtype=torch.float32)
        return compute_holding_action(self.agent.robot, qpos[None])[0].numpy()

    def _limit_rate(self, target: np.ndarray, seconds: float) -> np.ndarray:
        if math.isfinite(self._max_rate):
            max_change = self._max_rate * min(seconds, self._dt)
            target = target.clip(self._output.action - max_change, self._output.action + max_change)
        return target.astype(np.float32)
