"""Rate-limited targets for position servos, since a large step in a target causes violent motion."""

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.robot.cache import RobotCache
from gnrl.robot.couplings import compute_couplings
from gnrl.robot.rigid import RigidBodies
from gnrl.robot.robot import Robot

SWEEP_SECONDS = 0.5
"""The minimum time in which a target crosses its whole range."""


class PositionServos(RobotCache):
    """Identifies the stateless position servos. The action `slope · length + intercept` gives zero force."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        robot = self.robot
        gain, offset, length_gain, _ = robot.force_law.unbind(-1)
        is_stateless = self.make_mask(
            [index not in self.topology.stateful for index in range(self.topology.nu)]
        )
        self.is_servo = (length_gain < 0) & (gain != 0) & is_stateless
        low, high = robot.control_range.unbind(-1)
        force_per_action = torch.where(self.is_servo, gain * (high - low) / 2, 1)
        self.slope = -length_gain / force_per_action
        self.intercept = -(offset + gain * (high + low) / 2) / force_per_action
        joint_limit = robot.joint_force_range.abs().amax(-1)[:, None] / robot.gear.abs()
        joint_limit = torch.where(robot.gear != 0, joint_limit, torch.inf).amin(-1)
        force_limit = robot.force_range.abs().amax(-1).minimum(joint_limit)
        self.saturation_step = force_limit / force_per_action.abs()
        """The change of the action at which a servo at rest reaches its force limit."""

    def get_max_step(self, dt: float) -> Float[Tensor, " actuator"]:
        """Return the largest change of each servo's action in a step of `dt` seconds."""
        return self.saturation_step[0].clamp(max=2 * dt / SWEEP_SECONDS)


def compute_holding_action(robot: Robot, qpos: Float[Tensor, "batch nq"]) -> Float[Tensor, "batch actuator"]:
    """Return the action that targets `qpos` for each position servo, and zero for other actuators."""
    servos = PositionServos.get_or_build(robot, qpos)
    bodies = RigidBodies(robot, qpos)
    lengths = servos.robot.gear @ bodies.angles[..., None]
    lengths = lengths + servos.robot.coupling_gear @ compute_couplings(robot, bodies)[0][..., None]
    return torch.where(servos.is_servo, servos.slope * lengths[..., 0] + servos.intercept, 0).clamp(-1, 1)


def convert_moves_to_actions(
    robot: Robot,
    dt: float,
    start: Float[Tensor, "*batch actuator"],
    moves: Float[Tensor, "*batch time actuator"],
) -> Float[Tensor, "*batch time actuator"]:
    """Integrate `moves` into the targets of position servos. For other actuators, the move is the action.

    Args:
        robot: The description.
        dt: The duration of a step, in seconds.
        start: The action before the first move.
        moves: In [-1, 1], in units of `PositionServos.get_max_step`.
    """
    servos = PositionServos.get_or_build(robot, moves)
    targets = start[..., None, :] + servos.get_max_step(dt) * moves.cumsum(-2)
    return torch.where(servos.is_servo[0], targets.clamp(-1, 1), moves)


def convert_actions_to_moves(robot: Robot, dt: float, previous: Tensor, actions: Tensor) -> Tensor:
    """Invert `convert_moves_to_actions`, given the `previous` action for each of `actions`."""
    servos = PositionServos.get_or_build(robot, actions)
    servo_moves = (actions - previous) / servos.get_max_step(dt)
    return torch.where(servos.is_servo[0], servo_moves, actions).clamp(-1, 1)
