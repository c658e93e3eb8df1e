"""The feedback gains of a plan: an LQR that tracks its predicted states."""

import numpy as np
import torch
from jaxtyping import Float
from scipy.linalg import block_diag
from torch import Tensor

from gnrl import State
from gnrl.objectives.rollout import RolloutObjective
from gnrl.robot.cache import KinematicTree
from gnrl.robot.rigid import RigidBodies
from gnrl.robot.servos import PositionServos
from gnrl_agents.feedback.linearization import linearize_steps
from gnrl_agents.feedback.lqr import compute_lqr_gains
from gnrl_agents.feedback.plan import FeedbackPlan, LinearStep, convert_state_to_arrays

TRACKING_SECONDS = 0.1
"""A position error costs as much as the velocity error that accumulates to it in this time."""
ACTION_COST = 0.3
"""The cost of a correction, as a fraction of the cost of the state change that it causes in one step."""
MAX_CORRECTION = 0.5
"""The limit on the correction of an action, whose range is 2."""


@torch.no_grad()
def make_feedback_plans(
    objective: RolloutObjective, moves: Float[Tensor, "env time action"], gain_count: int
) -> list[FeedbackPlan]:
    """Roll out each environment's plan, and compute the feedback gains of its first steps.

    Args:
        objective: Holds the model and the initial states.
        moves: The steps of the planner's result that may be executed.
        gain_count: The maximum number of steps with feedback.
    """
    robot = objective.robot
    path = objective.unroll(moves[:, None])[0]
    actions = path.previous_action[:, 1:]
    states = path.state[:, :-1]
    steps: list[list[LinearStep]] = [[] for _ in moves]
    if gain_count:
        steps = _compute_linear_steps(objective, states[:, :gain_count], actions[:, :gain_count])
    max_correction = torch.full_like(actions[0, 0], MAX_CORRECTION)
    if objective.task.gradual:
        servos = PositionServos.get_or_build(robot, actions)
        max_correction = servos.get_max_step(objective.model.dt).where(servos.is_servo[0], max_correction)
    tree = KinematicTree.get_or_build(robot, actions)
    constants = [each.cpu().numpy() for each in (max_correction, tree.dof_qpos, tree.ball_dofs[:, 0])]
    return [
        FeedbackPlan(actions[env].cpu().numpy(), convert_state_to_arrays(states[env]), steps[env], *constants)
        for env in range(len(moves))
    ]


def _compute_linear_steps(
    objective: RolloutObjective, states: State, actions: Tensor
) -> list[list[LinearStep]]:
    """Return the gains along the [env, time] `states`, or none where a Jacobian is not finite."""
    context = objective.context
    jacobians = linearize_steps(
        objective.model,
        objective.robot,
        states.map(lambda values: values.flatten(0, 1)),
        actions.flatten(0, 1),
        None if context is None else context.repeat_interleave(actions.shape[1]),
    )
    arrays = [each.unflatten(0, actions.shape[:2]).cpu().double().numpy() for each in jacobians]
    mass_matrices = RigidBodies(objective.robot, states.qpos[:, 0]).compute_mass_matrix().cpu().numpy()
    steps: list[list[LinearStep]] = []
    for state_jacobians, action_jacobians, mass_matrix in zip(*arrays, mass_matrices, strict=True):
        if not (np.isfinite(state_jacobians).all() and np.isfinite(action_jacobians).all()):
            steps.append([])
            continue
        state_cost = compute_state_cost(mass_matrix, objective.robot.topology.na)
        action_cost = compute_action_cost(state_cost, action_jacobians)
        gains = compute_lqr_gains(state_jacobians, action_jacobians, state_cost, action_cost)
        steps.append(list(map(LinearStep, gains, state_jacobians, action_jacobians, strict=True)))
    return steps


def compute_state_cost(
    mass_matrix: Float[np.ndarray, "dof dof"], activation_count: int
) -> Float[np.ndarray, "state state"]:
    """Return the cost matrix of a tangent vector. Its metric is the mass matrix, so units do not matter."""
    activation_cost = np.zeros((activation_count, activation_count))
    return block_diag(mass_matrix / TRACKING_SECONDS**2, mass_matrix, activation_cost)


def compute_action_cost(
    state_cost: Float[np.ndarray, "state state"], action_jacobians: Float[np.ndarray, "time state action"]
) -> Float[np.ndarray, "action action"]:
    """Return a diagonal cost matrix that is proportional to each actuator's largest one-step effect."""
    effects = (action_jacobians * (state_cost @ action_jacobians)).sum(1).max(0)
    # An actuator at its force limit has no effect, and the matrix must stay positive definite.
    return ACTION_COST * np.diag(effects + 1e-3 * effects.mean() + 1e-12)
