"""A compiled MuJoCo model as a `gnrl.Model`, for scoring a robot file on recorded data."""

import copy
import math
from dataclasses import replace

import mujoco
import mujoco.rollout
import numpy as np
import torch
from torch import Tensor

from gnrl import Context, Model, Robot, State
from gnrl.data import Trajectory
from gnrl_envs.collection.open_loop import FULL_STATE, disable_sensors
from gnrl_envs.output_suppression import suppress_mujoco_warnings


class MujocoModel(Model):
    """Plain MuJoCo, started from the last measured state, with past controls in its delay buffers.

    Args:
        model: A model with the joints and actuators of the robot. It is copied.
        dt: The seconds of one model step. The timestep is shortened, if necessary, to divide it.
    """

    differentiable = False

    def __init__(self, model: mujoco.MjModel, dt: float) -> None:
        super().__init__(dt, 1)
        self.model = copy.copy(model)
        self.substep_count = count_substeps(dt, model.opt.timestep)
        self.model.opt.timestep = dt / self.substep_count
        disable_sensors(self.model)

    @property
    def memory_steps(self) -> int:
        return math.ceil(self.model.actuator_history[:, 0].max(initial=0) / self.substep_count)

    def warm_up_memory(self, robot: Robot, history: Trajectory) -> State:
        return replace(history.states[:, -1], memory=history.actions)

    def rollout(self, robot: Robot, state: State, actions: Tensor, context: Context | None = None) -> State:
        state, actions = self.prepare_inputs(robot, state, actions)
        past_actions = actions[:, :0] if state.memory is None else state.memory
        controls = robot.controls(torch.cat([past_actions, actions], 1).double()).numpy()
        controls = controls.repeat(self.substep_count, 1)
        past_count = past_actions.shape[1] * self.substep_count
        initial_states = make_initial_states(self.model, state, controls[:, : max(past_count, 1)])
        with suppress_mujoco_warnings():
            rows, _ = mujoco.rollout.rollout(
                self.model, mujoco.MjData(self.model), initial_states, controls[:, past_count:]
            )
        rows = torch.from_numpy(rows[:, self.substep_count - 1 :: self.substep_count, 1:]).to(actions)
        sizes = [self.model.nq, self.model.nv, self.model.na]
        qpos, qvel, act = rows[..., : sum(sizes)].split(sizes, -1)
        return State(qpos, qvel, act if self.model.na else None)

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        next_state = self.rollout(robot, state, action[:, None])[:, 0]
        past_actions = (
            action[:, None] if state.memory is None else torch.cat([state.memory, action[:, None]], 1)
        )
        return replace(next_state, memory=past_actions[:, -max(self.memory_steps, 1) :])


def count_substeps(dt: float, max_timestep: float) -> int:
    """Return the number of equal physics steps of at most `max_timestep` that make up `dt` seconds."""
    return math.ceil(round(dt / max_timestep, 3))


def make_initial_states(model: mujoco.MjModel, state: State, past_controls: np.ndarray) -> np.ndarray:
    """Return the [batch, n] initial states of `mujoco.rollout`, at time 0.

    Args:
        model: The model.
        state: The [batch] joint states.
        past_controls: [batch, physics step, actuator], which fill the delay buffers. The first one also
            applies to all earlier steps.
    """
    data = mujoco.MjData(model)
    rows = np.zeros((len(past_controls), mujoco.mj_stateSize(model, FULL_STATE)))
    sample_counts = model.actuator_history[:, 0]
    for index, row in enumerate(rows):
        data.qpos = state.qpos[index].numpy()
        data.qvel = state.qvel[index].numpy()
        if state.act is not None:
            data.act = state.act[index].numpy()
        for actuator in np.flatnonzero(sample_counts):
            steps = np.arange(-sample_counts[actuator], 0)
            values = past_controls[index, steps.clip(-past_controls.shape[1]), actuator]
            mujoco.mj_initCtrlHistory(model, data, actuator, steps * model.opt.timestep, values[:, None])
        mujoco.mj_getState(model, data, row, FULL_STATE)
    return rows
