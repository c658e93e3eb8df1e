"""A plan with feedback gains, which is executed in NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float, Int

from gnrl import State

type StateArrays = Mapping[str, np.ndarray]
"""`qpos`, `qvel` and any `act`."""


class LinearStep(NamedTuple):
    """The feedback gain and the model's Jacobians at one step of a plan, on tangent vectors."""

    gain: Float[np.ndarray, "action state"]
    state_jacobian: Float[np.ndarray, "state state"]
    action_jacobian: Float[np.ndarray, "state action"]


@dataclass(frozen=True)
class FeedbackPlan:
    """The control law `actions[t] + gain[t] · (state ⊖ states[t])`.

    Attributes:
        actions: The planned actions, in [-1, 1].
        states: The [time, n] predicted states in which they are applied.
        linear_steps: The gains of the first steps. Later steps are open-loop.
        max_correction: The limit on each actuator's deviation from `actions`.
        dof_qpos: The index in `qpos` of each dof.
        ball_dofs: The first dof of each ball joint.
    """

    actions: Float[np.ndarray, "time action"]
    states: StateArrays
    linear_steps: list[LinearStep]
    max_correction: Float[np.ndarray, " action"]
    dof_qpos: Int[np.ndarray, " dof"]
    ball_dofs: Int[np.ndarray, " ball"]

    def compute_action(self, step: int, state: StateArrays) -> Float[np.ndarray, " action"]:
        """Return the action in [-1, 1] for the unbatched `state`, at index `step` of the plan."""
        return self.predict_actions(step, state, 1)[0]

    def predict_actions(
        self, first_step: int, state: StateArrays, step_count: int
    ) -> Float[np.ndarray, "time action"]:
        """Return up to `step_count` actions from `state` at index `first_step`, under the linear dynamics."""
        actions = self.actions[first_step : first_step + step_count].copy()
        error = self.compute_error(first_step, state)
        for action, step in zip(actions, self.linear_steps[first_step:], strict=False):
            correction = (step.gain @ error).clip(-self.max_correction, self.max_correction)
            correction = correction.clip(-1 - action, 1 - action)
            action += correction
            error = step.state_jacobian @ error + step.action_jacobian @ correction
        return actions.clip(-1, 1)

    def compute_error(self, step: int, state: StateArrays) -> Float[np.ndarray, " state"]:
        """Return the tangent vector from the state predicted for index `step` to `state`."""
        qpos = np.asarray(state["qpos"], float)
        predicted_qpos = self.states["qpos"][step]
        displacement = (qpos - predicted_qpos)[self.dof_qpos]
        for dof in self.ball_dofs:
            quaternion = slice(self.dof_qpos[dof] - 1, self.dof_qpos[dof] + 3)
            mujoco.mju_subQuat(displacement[dof : dof + 3], qpos[quaternion], predicted_qpos[quaternion])
        changes = [state[name] - values[step] for name, values in self.states.items() if name != "qpos"]
        return np.concatenate([displacement, *changes])


def convert_state_to_arrays(state: State) -> dict[str, np.ndarray]:
    """Return `qpos`, `qvel` and any `act` of `state` in float64."""
    tensors = {"qpos": state.qpos, "qvel": state.qvel, "act": state.act}
    return {name: values.cpu().double().numpy() for name, values in tensors.items() if values is not None}
