"""Open-loop rollouts in one call to MuJoCo, with divergence detection."""

from collections.abc import Mapping
from typing import NamedTuple

import mujoco
import mujoco.rollout
import numpy as np
from numpy.typing import NDArray

from gnrl_envs.base import Array
from gnrl_envs.output_suppression import suppress_mujoco_warnings

# MuJoCo resets its time to 0 on divergence. A positive start time exposes that even in the first step.
START_TIME = 1.0
# The state specification of `mujoco.rollout`.
FULL_STATE = int(mujoco.mjtState.mjSTATE_FULLPHYSICS)


class Trajectories(NamedTuple):
    """A batch of simulated trajectories."""

    states: dict[str, Array]
    """`qpos`, `qvel` and any `act` after each control, each [batch, time, n]."""
    diverged: NDArray[np.bool_]
    """[batch]: whether the trajectory diverged, which invalidates all of its states."""


class OpenLoopSimulator:
    """Simulates control sequences with `mujoco.rollout`.

    Args:
        model: The model, which is not copied, so later changes to it take effect.
        steps_per_control: The physics steps for which each control is held.
        thread_count: The number of rollouts that run in parallel.
        delay: The physics steps before a control takes effect. The first control applies until then.
    """

    def __init__(
        self, model: mujoco.MjModel, steps_per_control: int, thread_count: int = 1, delay: int = 0
    ) -> None:
        self.model = model
        self.steps_per_control = steps_per_control
        self.delay = delay
        self._workspaces = [mujoco.MjData(model) for _ in range(thread_count)]
        # After `act`, MuJoCo's state may have fields that do not affect motion, such as sensor history.
        self._default_state = np.zeros(mujoco.mj_stateSize(model, FULL_STATE))
        mujoco.mj_getState(model, self._workspaces[0], self._default_state, FULL_STATE)

    def run(
        self, initial_state: Mapping[str, Array], controls: Array, warmstart: Array | None = None
    ) -> Trajectories:
        """Simulate a batch of trajectories.

        Args:
            initial_state: `qpos`, `qvel` and any `act`, in that order, each [batch, n].
            controls: [batch, time, actuator], in MuJoCo's units.
            warmstart: [dof], the constraint solver's initial acceleration.
        """
        field_ends = np.cumsum([values.shape[1] for values in initial_state.values()])
        initial_rows = np.tile(self._default_state, (len(controls), 1))
        initial_rows[:, 0] = START_TIME
        initial_rows[:, 1 : 1 + field_ends[-1]] = np.concatenate([*initial_state.values()], axis=1)
        control_indices = (np.arange(controls.shape[1] * self.steps_per_control) - self.delay).clip(
            0
        ) // self.steps_per_control
        saved_flags = self.model.opt.disableflags
        disable_sensors(self.model)
        try:
            with suppress_mujoco_warnings():
                rows, _ = mujoco.rollout.rollout(
                    self.model,
                    self._workspaces[: len(initial_rows)],
                    initial_rows,
                    controls[:, control_indices],
                    initial_warmstart=warmstart,
                )
        finally:
            self.model.opt.disableflags = saved_flags
        # A diverged rollout resets or stops, which shows only in its time. MuJoCo validates a state when it
        # steps from it, so the last state and the last control are validated here.
        is_time_increasing = (np.diff(rows[..., 0], prepend=START_TIME) > 0).all(axis=1)
        is_bounded = (np.abs(rows[:, -1, : 1 + field_ends[-1]]) < mujoco.mjMAXVAL).all(axis=1)
        is_control_finite = np.isfinite(controls[:, control_indices[-1]]).all(axis=1)
        # Copied, so that the rows of the substeps can be freed.
        states = rows[:, self.steps_per_control - 1 :: self.steps_per_control, 1 : 1 + field_ends[-1]].copy()
        fields = np.split(states, field_ends[:-1], axis=-1)
        return Trajectories(
            dict(zip(initial_state, fields, strict=True)),
            ~(is_time_increasing & is_bounded & is_control_finite),
        )


def disable_sensors(model: mujoco.MjModel) -> None:
    """Turn off the computation of sensors in `model`."""
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)


def pin_mocap(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Copy mocap poses and active equalities from `data` to `model`, where rollouts read them."""
    bodies = np.flatnonzero(model.body_mocapid >= 0)
    model.body_pos[bodies] = data.mocap_pos[model.body_mocapid[bodies]]
    model.body_quat[bodies] = data.mocap_quat[model.body_mocapid[bodies]]
    model.eq_active0[:] = data.eq_active
