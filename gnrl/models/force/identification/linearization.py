"""The model's one-step residuals, and their Jacobian with respect to the factors and relation strengths."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.compiler import Values
from gnrl.data import Trajectory
from gnrl.data.windows import limit_batch_size
from gnrl.models.base import Context
from gnrl.robot import Robot, State
from gnrl.tensor_tree import TensorTree

BODY_FEATURES = 2
"""Number of encoder inputs for each body: its angular and its linear speed."""
MAX_BATCH_STEPS = 512
"""Maximum number of steps that are predicted at once."""


@dataclass(frozen=True)
class Linearization(TensorTree):
    """One-step velocity predictions, linearized at an estimate. A step with a non-finite value is zeroed."""

    residuals: Float[Tensor, "batch time dof"]
    """Observed minus predicted velocity, divided by `scale`."""
    jacobian: Float[Tensor, "batch time dof unknown"]
    """Derivative of the predicted velocity by the log factors and then the strengths, divided by `scale`."""
    body_features: Float[Tensor, "batch time body feature"]
    """Inputs of the relation encoder."""
    scale: Float[Tensor, "batch time dof"]
    """Mean absolute velocity change of each dof in one step of its window, in m/s or rad/s."""

    @classmethod
    def from_history(
        cls,
        robot: Robot,
        history: Trajectory,
        start_states: State,
        context: Context,
        predict: Callable[[State, Tensor, Context], Values],
    ) -> Linearization:
        """Predict each step of `history` from its observed start state.

        Args:
            robot: Nominal description.
            history: [batch, time] windows.
            start_states: [batch, time] state before each step, with the model's memory.
            context: [batch] context to linearize at.
            predict: Maps (state, action, context) to the next `qvel` and the outputs of the sensitivity hook.
        """
        window_count, step_count, _ = history.actions.shape
        chunk_size = max(limit_batch_size(MAX_BATCH_STEPS, robot) // step_count, 1)
        outputs = []
        for first in range(0, window_count, chunk_size):
            chunk = slice(first, first + chunk_size)
            state = start_states[chunk].map(lambda values: values.flatten(0, 1))
            action = history.actions[chunk].flatten(0, 1)
            results = predict(state, action, context[chunk].repeat_interleave(step_count))
            outputs.append((results["qvel"], results["jacobian"], results["body_features"]))
        qvel = history.states.qvel
        predicted_qvel, jacobian, body_features = (
            torch.cat(chunks).unflatten(0, (window_count, step_count)).to(qvel)
            for chunks in zip(*outputs, strict=True)
        )
        # Each window has its own scale, so that its result does not depend on the rest of the batch.
        scale = qvel.diff(dim=1).abs().mean(1, keepdim=True)
        scale = scale.maximum(1e-2 * scale.amax(2, keepdim=True)) + 1e-6
        residuals = (qvel[:, 1:] - predicted_qvel) / scale
        jacobian = jacobian / scale[..., None]
        is_finite = (residuals.isfinite() & jacobian.isfinite().all(-1)).all(-1, keepdim=True)
        return cls(
            residuals.where(is_finite, 0),
            jacobian.where(is_finite[..., None], 0),
            body_features.nan_to_num(0),
            scale.expand_as(residuals),
        )

    def predict_effect(
        self, factors: Float[Tensor, "batch factor"], strengths: Float[Tensor, "batch pair type"]
    ) -> Float[Tensor, "batch time dof"]:
        """Return the first-order change of the prediction for these changes of log factors and strengths."""
        unknowns = torch.cat([factors, strengths.flatten(1)], 1)
        return (self.jacobian @ unknowns[:, None, :, None])[..., 0]

    def pool_windows(self) -> Linearization:
        """Return all windows concatenated in time, as a batch of one."""
        return self.map(lambda values: values.flatten(0, 1)[None])
