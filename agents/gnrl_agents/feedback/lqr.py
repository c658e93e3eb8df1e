"""The finite-horizon, discrete-time linear-quadratic regulator."""

import numpy as np
from jaxtyping import Float


def compute_lqr_gains(
    state_jacobians: Float[np.ndarray, "time state state"],
    action_jacobians: Float[np.ndarray, "time state action"],
    state_cost: Float[np.ndarray, "state state"],
    action_cost: Float[np.ndarray, "action action"],
) -> Float[np.ndarray, "time action state"]:
    """Return the gains K of the policy u[t] = K[t] x[t] that minimizes Σ x[t+1]ᵀ Q x[t+1] + u[t]ᵀ R u[t].

    Args:
        state_jacobians: A, in x[t+1] = A[t] x[t] + B[t] u[t].
        action_jacobians: B.
        state_cost: Q, which is positive semidefinite.
        action_cost: R, which is positive definite.
    """
    gains = np.zeros_like(action_jacobians.mT)
    cost_to_go = state_cost
    for step in reversed(range(len(gains))):
        a = state_jacobians[step]
        b = action_jacobians[step]
        gain = -np.linalg.solve(action_cost + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)
        closed_loop = a + b @ gain
        # Joseph's form stays positive semidefinite under rounding.
        cost_to_go = state_cost + gain.T @ action_cost @ gain + closed_loop.T @ cost_to_go @ closed_loop
        gains[step] = gain
    return gains
