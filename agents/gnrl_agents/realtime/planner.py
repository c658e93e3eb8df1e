"""The background planner, which searches from the state predicted for the time when its search will end."""

import gc
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from threading import RLock

import numpy as np
import torch
from tqdm import tqdm

from gnrl.objectives.rollout import RolloutObjective, make_ensemble_objective
from gnrl.planning import Deadline
from gnrl.task_state import TaskState
from gnrl_agents.feedback import make_feedback_plans
from gnrl_agents.feedback.plan import convert_state_to_arrays
from gnrl_agents.mpc.controller import FIRST_PLAN_SEARCH_COUNT, MPC
from gnrl_agents.mpc.state import PlannerState
from gnrl_agents.observations import read_task_state
from gnrl_agents.realtime.messages import Measurement, PlannerFailure, ScheduledPlan, find_active_plan
from gnrl_agents.realtime.process import Channel

DEADLINE_FRACTION = 0.2
"""The default time limit of a search, as a fraction of the lookahead."""
DURATION_COUNT = 10
"""The number of recent planning cycles from which the duration of the next is estimated."""
DURATION_QUANTILE = 0.8
"""The quantile of their durations that is the estimate."""


class BackgroundPlanner:
    """Turns measurements into scheduled plans.

    Args:
        agent: Supplies the models, the task, the planner and their settings.
        timeout: The seconds for which a plan stays valid after the next one is due.
        clock: The clock of the measurements' timestamps, in seconds.
    """

    def __init__(self, agent: MPC, timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.agent = agent
        self.clock = clock
        self.dt = agent.model.dt
        seconds = agent.deadline.seconds
        if math.isinf(seconds):
            seconds = DEADLINE_FRACTION * agent.horizon * self.dt
        self.deadline = Deadline(seconds, clock)
        self._rate_limiter = replace(agent.action_transform, gradual=False)
        self._timeout_steps = math.floor(timeout / self.dt + 1e-6)
        self._durations: deque[float] = deque([0.0], DURATION_COUNT)
        self._plans: list[ScheduledPlan] = []
        self._warm_start: PlannerState
        self._warm_start_step = 0
        self._recorded_step = 0

    def process_measurements(self, measurements: list[Measurement]) -> ScheduledPlan | PlannerFailure:
        """Add `measurements` to the history, and plan from the last one. An exception becomes a failure."""
        start_time = self.clock()
        latest = measurements[-1]
        try:
            with torch.no_grad(), self.agent.set_execution_mode():
                for measurement in measurements:
                    self._record_measurement(measurement)
                if latest.is_reset:
                    return self._plan_first(latest)
                return self._plan_ahead(latest, start_time)
        except Exception as error:
            return PlannerFailure(latest.epoch, f"The planner raised {type(error).__name__}: {error}")

    def _record_measurement(self, measurement: Measurement) -> None:
        agent = self.agent
        task_state = read_task_state(agent.robot, agent.task, measurement.observation, agent.device)
        previous_action = task_state.time.new_tensor(measurement.previous_action)[None]
        self._task_state = replace(task_state, previous_action=previous_action)
        if measurement.is_reset:
            agent.tracker.reset(0, self._task_state)
            self._warm_start = PlannerState.create_initial(self._task_state, agent.horizon)
            self._warm_start_step = 0
        else:
            agent.tracker.advance(0, self._task_state, measurement.step - self._recorded_step)
        self._recorded_step = measurement.step
        if measurement.is_reset or agent.tracker.should_identify(0):
            agent.tracker.update_contexts(0)

    def _plan_first(self, measurement: Measurement) -> ScheduledPlan | PlannerFailure:
        """Plan without a deadline, load every kernel, and measure the duration of a planning cycle."""
        agent = self.agent
        agent.load_history_kernels([0], self._task_state)
        self.deadline.suspend()
        objectives = agent.make_objectives([0], self._task_state)
        for _ in range(FIRST_PLAN_SEARCH_COUNT):
            self._search(objectives, 0)
        first_search = self._warm_start
        self._schedule_plan(objectives[0], measurement.epoch, 1)
        self._durations.append(self.deadline.seconds)
        self._plan_ahead(replace(measurement, timestamp=self.clock()), self.clock())
        self._durations = deque([self._durations[-1]], DURATION_COUNT)
        self._warm_start = first_search
        self._warm_start_step = 0
        self._plans = []
        # The second search starts only when the first step has been measured.
        return self._schedule_plan(
            objectives[0], measurement.epoch, self._count_steps(self._durations[0]) + 2
        )

    def _plan_ahead(self, measurement: Measurement, start_time: float) -> ScheduledPlan | PlannerFailure:
        self._plans = [each for each in self._plans[-2:] if each.epoch == measurement.epoch]
        duration = self._estimate_duration()
        delay_steps = self._count_steps(start_time - measurement.timestamp + duration)
        objectives = [
            self._predict_start(objective, measurement.step, delay_steps)
            for objective in self.agent.make_objectives([0], self._task_state)
        ]
        self.deadline.start()
        self._search(objectives, measurement.step + delay_steps)
        result = self._schedule_plan(objectives[0], measurement.epoch, self._count_steps(duration) + 1)
        self._durations.append(self.clock() - start_time)
        return result

    def _estimate_duration(self) -> float:
        return float(np.quantile(self._durations, DURATION_QUANTILE))

    def _count_steps(self, seconds: float) -> int:
        return min(max(math.ceil(seconds / self.dt), 1), self.agent.horizon)

    def _predict_start(self, objective: RolloutObjective, step: int, step_count: int) -> RolloutObjective:
        """Advance the initial state of `objective` by `step_count` steps of the control loop from `step`."""
        task_state = objective.task_state
        # One rollout per plan: a model call for each step would cost a large part of a control period.
        for active, group in groupby(range(step, step + step_count), partial(find_active_plan, self._plans)):
            steps = list(group)
            action = task_state.previous_action
            targets = action.expand(len(steps), -1)
            if active is not None:
                state = convert_state_to_arrays(task_state.state[0])
                index = steps[0] - active.start_step
                targets = action.new_tensor(active.plan.predict_actions(index, state, len(steps)))
            actions = self._rate_limiter(action, targets[None])
            states = objective.model.rollout(objective.robot, task_state.state, actions, objective.context)
            end_time = task_state.time + len(steps) * self.dt
            task_state = TaskState(states[:, -1], task_state.params, end_time, actions[:, -1])
        return replace(objective, task_state=task_state)

    def _search(self, objectives: list[RolloutObjective], start_step: int) -> None:
        """Move the warm start to the model step `start_step`, and replace it with a search's result."""
        agent = self.agent
        task_state = objectives[0].task_state
        elapsed_steps = min(max(start_step - self._warm_start_step, 0), agent.horizon)
        guess = self._warm_start.shift_plan(task_state, elapsed_steps, agent.policy is None).moves
        objective = make_ensemble_objective(objectives, agent.caution)
        plan = agent.planner(objective, guess[None], agent.generator, self.deadline)
        self._warm_start = PlannerState(task_state, plan.actions[0], plan.value.item(), plan.status[0])
        self._warm_start_step = start_step

    def _schedule_plan(
        self, objective: RolloutObjective, epoch: int, step_count: int
    ) -> ScheduledPlan | PlannerFailure:
        """Return the last search's result, which is expected to be executed for `step_count` steps."""
        if self._warm_start.status == "invalid":
            return PlannerFailure(epoch, "No plan has a finite predicted return. Check the reward for NaN.")
        moves = self._warm_start.moves[None, : step_count + self._timeout_steps]
        (plan,) = make_feedback_plans(objective, moves, step_count if self.agent.feedback else 0)
        start_step = self._warm_start_step
        self._plans.append(ScheduledPlan(epoch, start_step, start_step + step_count, plan))
        return self._plans[-1]


def serve_plans(agent: MPC, timeout: float, channel: Channel) -> None:
    """Answer the measurements on `channel` with plans, until the process is stopped."""
    # tqdm's default lock is a named semaphore, which a killed process would leak.
    tqdm.set_lock(RLock())
    planner = BackgroundPlanner(agent, timeout)
    while True:
        measurements = [channel.receive()]
        while (measurement := channel.receive(0)) is not None:
            measurements.append(measurement)
        result = planner.process_measurements(measurements)
        if measurements[-1].is_reset:
            # A full garbage collection over torch's objects would last several control periods.
            gc.collect()
            gc.freeze()
        channel.send(result)
