"""MuJoCo with an actuation delay, as a `Model`."""

from dataclasses import replace

import gymnasium
from torch import Tensor

from gnrl import Context, Model, Robot, State
from gnrl_envs import Simulator


class DelayedSimulator(Model):
    """Applies each action one model step late, and keeps it in `State.memory` until then.

    Args:
        env: Supplies the dynamics and the timing. It has no delay of its own.
    """

    differentiable = False

    def __init__(self, env: gymnasium.Env) -> None:
        simulator = Simulator(env)
        super().__init__(*simulator.step_timing)
        self.simulator = simulator

    @property
    def memory_steps(self) -> int:
        """The delay, in model steps."""
        return 1

    def initialize_memory(self, state: State, action: Tensor) -> State:
        """Return `state`, with `action` pending if none is: an episode's first action applies at once."""
        return state if state.memory is not None else replace(state, memory=action)

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        """Return the state after the pending action, with `action` [batch, actuator] as the next one."""
        pending_action = action if state.memory is None else state.memory
        return replace(self.simulator.step(robot, state, pending_action, context), memory=action)
