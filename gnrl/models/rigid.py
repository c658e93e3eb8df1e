"""The rigid-body terms alone: no contacts, limits, equalities or drag, and nothing learned."""

from torch import Tensor

from gnrl.models.base import Context, Model
from gnrl.robot import RigidBodies, Robot, State
from gnrl.robot.cache import KinematicTree
from gnrl.robot.coordinates import integrate_positions
from gnrl.robot.forces import AppliedForces, integrate_activations
from gnrl.robot.jacobian import compute_weighted_gram
from gnrl.robot.rigid import MAX_STEP_DISPLACEMENT, solve_mass_matrix


def compute_free_velocity_change(robot: Robot, state: State, action: Tensor, dt: float) -> Tensor:
    """Return the [batch, dof] velocity change over `dt` seconds, with implicit dampers and servos."""
    bodies = RigidBodies(robot, state.qpos)
    damping = bodies.tree.robot.damping
    forces = AppliedForces(robot, bodies, action, state.act)
    force = forces.compute_total(state.qvel) - damping * state.qvel - bodies.compute_bias_force(state.qvel)
    matrix = bodies.compute_mass_matrix() + dt * damping.diag_embed()
    servos = forces.servos
    if servos is not None:
        matrix = matrix + compute_weighted_gram(
            servos.rows, dt * (servos.damping + dt / 2 * servos.stiffness)
        )
    return solve_mass_matrix(matrix, dt * force[..., None])[..., 0]


class RigidModel(Model):
    """Baseline: unconstrained rigid-body dynamics, in one step and with no learned weights."""

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        change = compute_free_velocity_change(robot, state, action, self.dt)
        qpos = integrate_positions(
            KinematicTree.get_or_build(robot, action), state.qpos, self.dt * (state.qvel + change / 2)
        )
        speed_cap = state.qvel.abs().clamp(min=MAX_STEP_DISPLACEMENT / self.dt)
        qvel = (state.qvel + change).clamp(-speed_cap, speed_cap)
        return State(qpos, qvel, integrate_activations(robot, state.act, action, self.dt, state.qpos))
