"""Simulation of episodes under random actions, on a thread pool."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import mujoco
import numpy as np
import torch

from gnrl.robot.servos import compute_holding_action, convert_moves_to_actions
from gnrl_envs.base import Action, Array, RobotEnv
from gnrl_envs.collection.action_scaling import ActionScale
from gnrl_envs.collection.open_loop import OpenLoopSimulator, disable_sensors, pin_mocap
from gnrl_envs.collection.random_actions import sample_spline_actions
from gnrl_envs.physics_error import PhysicsError

# The memory limit for pending episodes, each of which may have its own copy of the MuJoCo model.
MAX_PENDING_BYTES = 1 << 28


@dataclass(frozen=True)
class Episode:
    """One simulated episode."""

    actions: Action
    """[time, actuator]: the actions that were simulated."""
    states: dict[str, Array] = field(default_factory=dict)
    """`qpos`, `qvel` and any `act`, each [time + 1, n]. Empty if the simulation diverged."""
    terminated: bool = False
    rewards: tuple[float, ...] = ()
    """The reward of each action, if rewards are recorded."""
    params: dict[str, Array] = field(default_factory=dict)
    """The task parameters."""
    hidden: dict[str, Array] = field(default_factory=dict)
    """The value of `RobotEnv.hidden`."""


class EpisodeGenerator:
    """Generates random episodes on a private copy of an env.

    Args:
        env: The env to copy.
        seed: The seed of the initial states and the actions.
        repeat: The control steps for which each action is held.
        action_scale: The map that is applied to the random actions, if any.
        past_termination: Whether episodes continue after the task terminates.
        record_rewards: Whether rewards are computed.
    """

    def __init__(
        self,
        env: RobotEnv,
        seed: int,
        repeat: int,
        action_scale: ActionScale | None,
        *,
        past_termination: bool = False,
        record_rewards: bool = False,
    ) -> None:
        self.env = copy.deepcopy(env)
        self.env.np_random = np.random.default_rng(seed)
        self._repeat = repeat
        self._action_scale = action_scale
        self._past_termination = past_termination
        self._record_rewards = record_rewards
        self._rollout_model: mujoco.MjModel | None = None

    def generate_episodes(self, action_count: int, max_length: int, thread_count: int) -> Iterator[Episode]:
        """Yield episodes of at most `max_length` actions, until `action_count` actions are used.

        Resets are sequential, so the episodes do not depend on `thread_count`. Rollouts are parallel.
        """
        (rng,) = self.env.np_random.spawn(1)
        max_pending = min(2 * thread_count, MAX_PENDING_BYTES // self.env.model.nbuffer)
        pending: deque[Future[Episode]] = deque()
        remaining_count = action_count
        with ThreadPoolExecutor(thread_count) as pool:
            while remaining_count:
                moves = sample_spline_actions(
                    rng, min(max_length, remaining_count), self.env.robot.topology.nu
                )
                used_count, finish_episode = self._start_episode(moves)
                remaining_count -= used_count
                pending.append(pool.submit(finish_episode))
                while len(pending) > (max_pending if remaining_count else 0):
                    yield pending.popleft().result()

    def _start_episode(self, moves: Action) -> tuple[int, Callable[[], Episode]]:
        """Reset the env, and return the episode's action count and a thread-safe function that ends it."""
        env = self.env
        try:
            env.reset()
        except PhysicsError:
            # Some resets, such as the cheetah's, simulate, so they can diverge too.
            return len(moves), lambda: Episode(moves)
        actions = self._convert_moves(moves)
        params = copy.deepcopy(env.get_task_params())
        hidden = dict(env.hidden)
        can_terminate = not self._past_termination and env.task.terminated is not None
        if env.supports_open_loop and not self._record_rewards and not can_terminate:
            run_rollout = self._prepare_rollout(actions)
            return len(actions), lambda: replace(run_rollout(), params=params, hidden=hidden)
        episode = replace(self._step_episode(actions), params=params, hidden=hidden)
        return len(episode.actions), lambda: episode

    def _convert_moves(self, moves: Action) -> Action:
        """Scale `moves` [time, actuator] and, if the task is gradual, integrate them into servo targets."""
        env = self.env
        if self._action_scale is not None:
            moves = self._action_scale.apply(moves)
        if not env.task.gradual:
            return moves
        initial_action = compute_holding_action(env.robot, env.state().qpos[None])[0]
        dt = env.step_seconds * self._repeat
        actions = convert_moves_to_actions(env.robot, dt, initial_action, torch.from_numpy(moves).double())
        return actions.float().numpy()

    def _prepare_rollout(self, actions: Action) -> Callable[[], Episode]:
        """Return a function that simulates `actions` from the env's current state with `mujoco.rollout`."""
        env = self.env
        # A copy takes longer than a short episode, so it is reused unless resets change the physics.
        if self._rollout_model is None or env.varies or env.randomizes_physics:
            self._rollout_model = copy.copy(env.model)
            pin_mocap(self._rollout_model, env.data)
            disable_sensors(self._rollout_model)
        model = self._rollout_model
        initial_state = {key: values[None].copy() for key, values in env.get_state_arrays().items()}
        controls = env.controls(actions)
        # With the constraint solver's warm start, the rollout equals `env.step` bit for bit.
        warmstart = env.data.qacc_warmstart.copy()

        def run_rollout() -> Episode:
            simulator = OpenLoopSimulator(model, env.substeps * self._repeat, delay=env.substeps * env.delay)
            states, diverged = simulator.run(initial_state, controls[None], warmstart)
            if diverged[0]:
                return Episode(actions)
            return Episode(actions, {key: np.vstack([initial_state[key], states[key][0]]) for key in states})

        return run_rollout

    def _step_episode(self, actions: Action) -> Episode:
        """Simulate `actions` one control step at a time, until the task terminates."""
        env = self.env
        rows = [env.copy_state_arrays()]
        rewards = []
        terminated = False
        for action in actions:
            try:
                reward, terminated = self._hold_action(action)
            except PhysicsError:
                return Episode(actions[: len(rows)])
            rewards.append(reward)
            rows.append(env.copy_state_arrays())
            if terminated:
                break
        states = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
        return Episode(actions[: len(rows) - 1], states, terminated, tuple(rewards))

    def _hold_action(self, action: Action) -> tuple[float, bool]:
        """Return the summed reward and the termination flag of `repeat` control steps under `action`."""
        total_reward = 0.0
        terminated = False
        # All steps are simulated even after a termination, since states must be evenly spaced in time.
        for _ in range(self._repeat):
            if self._record_rewards and not terminated:
                total_reward += self.env.advance_control_step(action)
            else:
                self.env.simulate(action)
            terminated |= not self._past_termination and self.env.is_terminated()
        return total_reward, terminated
