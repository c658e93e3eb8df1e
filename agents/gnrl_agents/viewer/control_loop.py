"""The closed loop that the viewer shows, with a user's parameter changes and forces. It has no GUI."""

import time

import gymnasium
import numpy as np

from gnrl import Model
from gnrl.robot.robot import ROBOT_PARAM_PREFIX
from gnrl_agents.base import Agent
from gnrl_agents.mpc.controller import MPC
from gnrl_agents.policy_agent import Reflex
from gnrl_envs.base import Array, unwrap_robot_env
from gnrl_envs.tasks.user_reward import NoReward

PUSH_SECONDS = 0.1
"""The duration of a push, which is rounded to whole steps."""


class ControlLoop:
    """Steps an env under an agent, one decision at a time.

    Args:
        agent: The controller.
        env: An env without wrappers, whose step lasts as long as the agent's.
        model: Predicts the trajectory of a `Reflex`.
        compile: Whether to run `model` as native kernels. None does so on a CPU.

    Attributes:
        reward: The mean reward per control step, over the latest step.
        episode_return: The sum of the rewards so far in this episode.
        returns: The return of each completed episode.
        decision_seconds: The wall time of the latest decision.
        is_done: Whether the episode has ended.
        held_forces: [3] world forces in N by MuJoCo body index, which act until they are removed.

    Raises:
        ValueError: If `env` has a wrapper, or its step or its robot does not match `agent`.
    """

    def __init__(
        self, agent: Agent, env: gymnasium.Env, model: Model | None = None, compile: bool | None = None
    ) -> None:
        self.agent = agent
        self.env = unwrap_robot_env(env)
        if env is not self.env:
            raise ValueError(f"The viewer does not apply the wrappers of {env}. Pass env.unwrapped.")
        self.dt = self.env.step_seconds * self.env.repeat
        if not np.isclose(self.dt, agent.step_timing.dt):
            raise ValueError(
                f"The env's step is {1000 * self.dt:g} ms, but the agent's is "
                f"{1000 * agent.step_timing.dt:g} ms. Make the env with repeat={agent.step_timing.repeat}."
            )
        if model is not None:
            model.validate_dt(self.dt)
        agent.prepare_evaluation([self.env.robot])
        self.model = model
        self._compile = compile
        self.returns: list[float] = []
        self.decision_seconds = 0.0
        self.reset()

    def reset(self) -> None:
        """Start an episode. Parameter overrides stay, and forces end."""
        self._observation = self.env.reset()[0]
        self._action: np.ndarray | None = None
        self._is_episode_start = True
        self._push_forces: list[tuple[int, Array]] = []
        self.held_forces: dict[int, Array] = {}
        self.reward = 0.0
        self.episode_return = 0.0
        self.is_done = False

    def decide_action(self) -> np.ndarray:
        """Return the [action] for the current observation. The agent is called once per observation."""
        if self._action is None:
            start_time = time.perf_counter()
            self._action = self.agent.predict(self._observation, episode_start=[self._is_episode_start])[0]
            self.decision_seconds = time.perf_counter() - start_time
            self._is_episode_start = False
        return self._action

    def step(self) -> None:
        """Apply the agent's action and the external forces for one step.

        Raises:
            PhysicsError: If the simulation diverges. `reset` must follow.
        """
        action = self.decide_action()
        env = self.env
        wrenches = np.zeros_like(env.data.xfrc_applied)
        for body, force in self.get_forces():
            wrenches[body, :3] += force
        del self._push_forces[:1]
        start_step = env.elapsed_steps
        previous_wrenches = env.data.xfrc_applied.copy()
        env.data.xfrc_applied += wrenches
        try:
            self._observation, reward, terminated, truncated, _ = env.step(action)
        finally:
            is_pushed = wrenches.any(1)
            env.data.xfrc_applied[is_pushed] = previous_wrenches[is_pushed]
        self._action = None
        self.reward = reward / (env.elapsed_steps - start_step)
        self.episode_return += reward
        self.is_done = terminated or truncated
        if self.is_done:
            self.returns.append(self.episode_return)

    def predict_qpos(self) -> Array | None:
        """Return the predicted [time, nq] positions from now on, or None if there is no model."""
        self.decide_action()
        agent = self.agent
        if isinstance(agent, MPC):
            path = agent.predict_path()
        elif isinstance(agent, Reflex) and self.model is not None:
            path = agent.predict_path(self.model, self._compile)
        else:
            return None
        return path.state.qpos[0].double().numpy(force=True)

    def get_params(self) -> dict[str, Array]:
        """Return the current values of the reward's parameters."""
        if isinstance(self.env.task.reward, NoReward):
            return {}
        params = self.env.get_task_params()
        return {name: values for name, values in params.items() if not name.startswith(ROBOT_PARAM_PREFIX)}

    def set_param(self, name: str, index: tuple[int, ...], value: float) -> None:
        """Set one element of a parameter, for the agent and the reward. The whole parameter is then fixed."""
        values = self.get_params()[name].astype(np.float64)
        values[index] = value
        self._override_params({**self.env.param_overrides, name: values})

    def restore_params(self) -> None:
        """Return every parameter to the env's own value."""
        self._override_params({})

    def push_body(self, body: int, velocity_change: Array) -> None:
        """Apply an impulse at the center of mass of `body`, spread over `PUSH_SECONDS`.

        Args:
            body: The MuJoCo body index.
            velocity_change: [3] in m/s and the world frame. The impulse is this times `get_effective_mass`.
        """
        step_count = max(round(PUSH_SECONDS / self.dt), 1)
        force = self.get_effective_mass(body) * velocity_change / (step_count * self.dt)
        self._push_forces = [(body, force)] * step_count

    def get_effective_mass(self, body: int) -> float:
        """Return the mass in kg that a force on `body` accelerates, which is at most that of its tree."""
        model = self.env.model
        tree_mass = model.body_subtreemass[model.body_rootid[body]]
        return float(1 / max(model.body_invweight0[body, 0], 1 / tree_mass))

    def get_forces(self) -> list[tuple[int, Array]]:
        """Return the MuJoCo body index and the [3] force in N of each external force of the next step."""
        return [*self._push_forces[:1], *self.held_forces.items()]

    def close(self) -> None:
        """Remove the parameter overrides from the env."""
        self.restore_params()

    def _override_params(self, overrides: dict[str, Array]) -> None:
        self.env.param_overrides = overrides
        self._observation |= {name: values.astype(np.float32) for name, values in self.get_params().items()}
        self._action = None
