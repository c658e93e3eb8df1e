"""Model predictive control: plan, execute the first action, and replan."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from gnrl import Model, Policy, Robot, Task
from gnrl.models.execution import GradientMode, freeze_weights
from gnrl.objectives.rollout import RolloutObjective, make_ensemble_objective
from gnrl.planning import DEFAULT_PLANNER, Deadline, Plan, Planner, get_planner
from gnrl.robot.servos import compute_holding_action
from gnrl.task_state import TaskState
from gnrl_agents.base import Agent, DecisionStatistics
from gnrl_agents.feedback import make_feedback_plans
from gnrl_agents.feedback.plan import convert_state_to_arrays
from gnrl_agents.history import HistoryTracker
from gnrl_agents.mpc.arguments import compute_horizon, parse_fallback_action, resolve_ensemble
from gnrl_agents.mpc.probing import plan_probe, validate_probe
from gnrl_agents.mpc.state import PlannerState

FIRST_PLAN_SEARCH_COUNT = 4
"""Searches for the first plan of an episode, which has no warm start."""
FORECAST_INTERVAL = 5
"""Searches between the reward forecasts that an evaluation records."""


class MPC(Agent):
    """Model predictive controller.

    Args:
        model: The forward model, or an ensemble of them.
        robot: The robot to control.
        task: The task whose planning reward is maximized.
        planner: A name from `gnrl.planning.PLANNERS`, or a planner.
        policy: A policy to plan around. Its critic supplies the terminal value of each plan.
        lookahead: The planning horizon in seconds. The default is the task's, or with a policy a ninth of
            its value horizon.
        replan_every: Decisions per search. The plan is followed in between.
        feedback: Whether to correct a plan that is being followed with LQR gains, or to follow it open-loop.
        probe: Steps at the start of each episode that ignore the reward and excite the robot for
            system identification.
        caution: Standard deviations of the ensemble's values that are subtracted from their mean.
        deadline: The time limit of a decision in seconds, or None for no limit.
        max_rate: The maximum change of an action per second, or None for no limit.
        fallback: The action when no plan is valid. By default motors are off and servos hold their position.
        seed: The seed of the planner's noise.
        transfer: Whether to allow a robot or a reward that the model or the policy was not trained for.
        compile: Whether to run the model as native kernels, which the first decision builds or loads.
            None does so on a CPU.

    Attributes:
        horizon: The length of a plan in model steps.
        decisions: The latest plan by environment index.
        tracker: Each environment's history and identified contexts.

    Raises:
        ValueError: If an argument is out of range, or the model or the policy does not match the robot,
            the task or the planner.
    """

    def __init__(
        self,
        model: Model | Sequence[Model],
        robot: Robot,
        task: Task,
        planner: str | Planner = DEFAULT_PLANNER,
        *,
        policy: Policy | None = None,
        lookahead: float | None = None,
        replan_every: int = 1,
        feedback: bool = False,
        probe: int = 0,
        caution: float = 0.5,
        deadline: float | None = None,
        max_rate: float | None = None,
        fallback: ArrayLike | None = None,
        seed: int = 0,
        transfer: bool = False,
        compile: bool | None = None,
    ) -> None:
        self.planner = get_planner(planner)
        self.models = resolve_ensemble(model, robot, self.planner, transfer)
        self.model = self.models[0]
        self.policy = policy
        if policy is not None:
            policy.validate_task(robot, task, transfer)
            self.model.validate_dt(policy.step_timing.dt)
            task = policy.make_planning_task(task)
        super().__init__(robot, task, self.model.step_timing, self.model.device, max_rate)
        self.horizon = compute_horizon(task, self.model.dt, lookahead, policy)
        if not 1 <= replan_every <= self.horizon:
            raise ValueError(
                f"replan_every must be from 1 to the plan's {self.horizon} steps, not {replan_every}."
            )
        validate_probe(self.model, probe)
        if not math.isfinite(caution):
            raise ValueError(f"caution must be a finite number of standard deviations, not {caution}.")
        self.replan_every = replan_every
        self.feedback = feedback
        self.probe = probe
        self.caution = caution
        self.deadline = Deadline(math.inf if deadline is None else deadline)
        self.fallback = None if fallback is None else parse_fallback_action(fallback, robot).to(self.device)
        self.generator = torch.Generator().manual_seed(seed)
        self.decisions: dict[int, PlannerState] = {}
        self.tracker = HistoryTracker(self.models, robot)
        self._compile = compile

    def predict(
        self,
        observation: Mapping[str, ArrayLike],
        state: object = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """Compute actions within the deadline. The arguments and the result are those of `Agent.predict`.

        Raises:
            ValueError: If the observation is invalid, or one pass through the model exceeds the deadline.
        """
        self.deadline.start()
        return super().predict(observation, state, episode_start, deterministic)

    def compute_actions(self, envs: list[int], task_state: TaskState, is_new: list[bool]) -> Tensor:
        """Update the plans of `envs` that are due, and return their [len(envs), action] first actions."""
        with self.set_execution_mode():
            for row, env in enumerate(envs):
                self._advance_env(env, task_state[row : row + 1], is_new[row])
            probing_envs = [env for env in envs if self.probe and self._get_step_index(env) == 0]
            searching_envs = [env for env in envs if self._should_search(env)]
            if probing_envs:
                self._store_plan(probing_envs, self._plan_probe(probing_envs))
            if searching_envs:
                objectives = self._make_current_objectives(searching_envs)
                self._store_plan(searching_envs, self._search(searching_envs, objectives))
                if self.feedback and self.replan_every > 1 and self.policy is None:
                    self._store_feedback(searching_envs, objectives[0])
        return self._compute_first_actions(envs, task_state)

    @torch.no_grad()
    def expected_rewards(self) -> np.ndarray:
        """Return the [env, horizon] true rewards that the model predicts for the latest plans."""
        envs = list(range(self.env_count))
        plans = self._stack_moves(envs)[:, None]
        with self.set_execution_mode():
            objectives = self._make_current_objectives(envs)
            rewards = [objective.compute_rewards(self.task.reward, plans)[:, 0] for objective in objectives]
        return torch.stack(rewards).mean(0).cpu().numpy()

    @torch.no_grad()
    def predict_path(self) -> TaskState:
        """Return the [env, horizon + 1] path that the first model predicts for the latest plans."""
        envs = list(range(self.env_count))
        with self.set_execution_mode():
            return self._make_current_objectives(envs)[0].unroll(self._stack_moves(envs)[:, None])[0]

    def select_envs(self, envs: list[int]) -> None:
        """Keep only the environments with indices `envs`, with their plans and histories."""
        super().select_envs(envs)
        self.decisions = {index: self.decisions[env] for index, env in enumerate(envs)}
        self.tracker.select_envs(envs)

    def set_max_replan_interval(self, step_count: int) -> None:
        """Search every `step_count` decisions, or whenever the plan ends if it is shorter than that."""
        self.replan_every = min(step_count, self.horizon)

    def get_statistics(self) -> DecisionStatistics:
        """Return the status and the rejected candidate count of each environment's plan."""
        decisions = [self.decisions[env] for env in range(self.env_count)]
        return DecisionStatistics(
            [decision.status for decision in decisions], [decision.rejected_count for decision in decisions]
        )

    def forecast_rewards(self, step: int) -> np.ndarray | None:
        """Return `expected_rewards()` once every `FORECAST_INTERVAL` searches, and otherwise None."""
        return self.expected_rewards() if step % (FORECAST_INTERVAL * self.replan_every) == 0 else None

    def get_search_steps(self, step_count: int) -> slice:
        """Return which of an episode's `step_count` decisions are scheduled to search."""
        return slice(min(self.probe, step_count - 1), None, self.replan_every)

    def _get_step_index(self, env: int) -> int:
        return self.tracker.histories[env].step_index

    def _advance_env(self, env: int, task_state: TaskState, is_new: bool) -> None:
        """Bring the plan, the history and the contexts of `env` up to `task_state`."""
        if is_new:
            self.decisions[env] = PlannerState.create_initial(task_state, self.horizon)
            self.tracker.reset(env, task_state)
        else:
            previous = self.decisions[env]
            elapsed_steps = round(float(task_state.time - previous.task_state.time) / self.model.dt)
            self.decisions[env] = previous.shift_plan(task_state, elapsed_steps, self.policy is None)
            self.tracker.advance(env, task_state, elapsed_steps)
        if self.tracker.should_identify(env) or self._get_step_index(env) == self.probe:
            self.tracker.update_contexts(env)

    def _should_search(self, env: int) -> bool:
        steps_since_probe = self._get_step_index(env) - self.probe
        if steps_since_probe < 0:
            return False
        return self.decisions[env].status == "invalid" or steps_since_probe % self.replan_every == 0

    def _plan_probe(self, envs: list[int]) -> Plan:
        task_state = self._concatenate_task_states(envs)
        plan = plan_probe(self.model, self.action_transform, task_state, self.probe, self.generator)
        return replace(plan, actions=functional.pad(plan.actions, (0, 0, 0, self.horizon)))

    def _search(self, envs: list[int], objectives: list[RolloutObjective]) -> Plan:
        objective = make_ensemble_objective(objectives, self.caution)
        step_indices = [self._get_step_index(env) for env in envs]
        is_first_plan = [step_index == self.probe for step_index in step_indices]
        # No deadline applies before any robot has started, when the kernel may have to be loaded.
        is_startup = len(envs) == self.env_count and not any(step_indices)
        if is_startup:
            self.deadline.suspend()
            if math.isfinite(self.deadline.seconds):
                self.load_history_kernels(envs, objectives[0].task_state)
        plan = Plan.from_guess(self._stack_moves(envs))
        if self.probe:
            plan.actions[is_first_plan] = 0
        search_count = FIRST_PLAN_SEARCH_COUNT if any(is_first_plan) and not self.deadline.is_active else 1
        for _ in range(search_count):
            refined = self.planner(objective, plan.actions, self.generator, self.deadline)
            plan = replace(refined, rejected_count=refined.rejected_count + plan.rejected_count)
        if is_startup and self.deadline.min_pass_seconds > self.deadline.seconds:
            raise ValueError(
                f"The deadline is {1000 * self.deadline.seconds:.3g} ms, but one pass through the model "
                f"takes {1000 * self.deadline.min_pass_seconds:.3g} ms. Compile, or use a shorter lookahead."
            )
        return plan

    def _store_plan(self, envs: list[int], plan: Plan) -> None:
        rows = zip(
            envs, plan.actions, plan.value.tolist(), plan.status, plan.rejected_count.tolist(), strict=True
        )
        for env, moves, value, status, rejected_count in rows:
            previous = self.decisions[env]
            total_rejected = previous.rejected_count + rejected_count
            self.decisions[env] = PlannerState(previous.task_state, moves, value, status, total_rejected)

    def _store_feedback(self, envs: list[int], objective: RolloutObjective) -> None:
        moves = self._stack_moves(envs)[:, : self.replan_every]
        for env, plan in zip(envs, make_feedback_plans(objective, moves, self.replan_every), strict=True):
            self.decisions[env] = replace(self.decisions[env], feedback_plan=plan)

    def _compute_first_actions(self, envs: list[int], task_state: TaskState) -> Tensor:
        """Convert each plan's first move to an action, or use the fallback where the plan is invalid."""
        moves = torch.stack([self.decisions[env].moves[0] for env in envs])
        if self.policy is not None:
            is_offset = [self._get_step_index(env) >= self.probe for env in envs]
            moves[is_offset] = (moves + self.policy(task_state)).clamp(-1, 1)[is_offset]
        actions = self.action_transform(task_state.previous_action, moves[:, None])[:, 0]
        for row, env in enumerate(envs):
            plan = self.decisions[env].feedback_plan
            plan_step = self.decisions[env].plan_step
            if plan is not None and 0 < plan_step < len(plan.actions):
                target = plan.compute_action(plan_step, convert_state_to_arrays(task_state.state[row]))
                previous_action = task_state.previous_action[row]
                actions[row] = self.action_transform.limit_rate(previous_action, actions.new_tensor(target))
        invalid_rows = [row for row, env in enumerate(envs) if self.decisions[env].status == "invalid"]
        if invalid_rows:
            invalid = task_state[invalid_rows]
            fallback = self.fallback
            if fallback is None:
                fallback = compute_holding_action(self.robot, invalid.state.qpos)
            actions[invalid_rows] = self.action_transform.limit_rate(invalid.previous_action, fallback)
        return actions

    def set_execution_mode(self) -> ExitStack:
        """Put every model into the gradient and compilation mode of planning, until the stack is closed."""
        stack = ExitStack()
        for model in self.models:
            gradients: GradientMode = "inputs" if self.planner.needs_gradients else "none"
            stack.enter_context(model.tuned(gradients, compile=self._compile))
        if self.policy is not None:
            stack.enter_context(freeze_weights(self.policy))
        return stack

    def load_history_kernels(self, envs: list[int], task_state: TaskState) -> None:
        """Run the memory and the identification once, so that no later decision waits for their kernels."""
        history = self.tracker.get_recent_steps(envs, 0)
        for model in self.models:
            states = history.states[:, [-1] * (model.window + 1)]
            actions = task_state.previous_action[:, None].expand(-1, model.window, -1)
            model.observe(self.robot, replace(history, states=states, actions=actions))

    def make_objectives(self, envs: list[int], task_state: TaskState) -> list[RolloutObjective]:
        """Return one objective per model, with that model's memory and context of `envs` at `task_state`."""
        max_rate = self.action_transform.max_rate
        objectives = []
        for model_index, model in enumerate(self.models):
            history = self.tracker.get_recent_steps(envs, model.memory_steps)
            context = self.tracker.get_context(envs, model_index)
            context = replace(context, robot=history.get_sample_robot(self.robot))
            start = replace(task_state, state=model.warm_up_memory(self.robot, history))
            objectives.append(
                RolloutObjective(model, self.robot, self.task, start, context, self.policy, max_rate)
            )
        return objectives

    def _make_current_objectives(self, envs: list[int]) -> list[RolloutObjective]:
        return self.make_objectives(envs, self._concatenate_task_states(envs))

    def _concatenate_task_states(self, envs: list[int]) -> TaskState:
        return TaskState.concatenate([self.decisions[env].task_state for env in envs])

    def _stack_moves(self, envs: list[int]) -> Tensor:
        return torch.stack([self.decisions[env].moves[: self.horizon] for env in envs])
