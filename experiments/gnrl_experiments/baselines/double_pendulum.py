"""The model that DFKI identified for its double pendulum (Wiebe et al., 2024), from its parameter file."""

from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl import Context, Model, Robot, State

SUBSTEP_SECONDS = 5e-4
"""The integration step, which is short because the friction law is stiff near zero velocity."""
JointValues = Float[Tensor, "batch 2"]
"""A value for the shoulder and one for the elbow."""


class IdentifiedPendulum(Model):
    """Two rigid links with geared rotors, and viscous and smoothed Coulomb friction in each joint.

    Args:
        parameter_path: The authors' file of `name: value` lines, in SI units.
        step_seconds: The duration of one step.
    """

    def __init__(self, parameter_path: Path, step_seconds: float) -> None:
        super().__init__(step_seconds, 1)
        lines = parameter_path.read_text("utf-8").splitlines()
        fields = (line.partition(":") for line in lines if line.strip())
        self.constants = {name: float(value) for name, _, value in fields}

    def compute_acceleration(self, qpos: JointValues, qvel: JointValues, torque: JointValues) -> JointValues:
        """Solve the equations of motion for the joint accelerations, in rad/s²."""
        constants = self.constants
        shoulder_angle, elbow_angle = qpos.unbind(1)
        shoulder_speed, elbow_speed = qvel.unbind(1)

        # The entries of the symmetric mass matrix.
        coupling = constants["m2"] * constants["l1"] * constants["r2"]
        geared_rotor_inertia = constants["Ir"] * constants["gr"]
        mass_22 = constants["I2"] + geared_rotor_inertia * constants["gr"]
        mass_11 = (
            constants["I1"]
            + mass_22
            + constants["m2"] * constants["l1"] ** 2
            + constants["Ir"]
            + 2 * coupling * elbow_angle.cos()
        )
        mass_12 = constants["I2"] - geared_rotor_inertia + coupling * elbow_angle.cos()

        elbow_gravity = (
            constants["g"] * constants["m2"] * constants["r2"] * (shoulder_angle + elbow_angle).sin()
        )
        first_moment = constants["m1"] * constants["r1"] + constants["m2"] * constants["l1"]
        shoulder_gravity = constants["g"] * first_moment * shoulder_angle.sin() + elbow_gravity
        coriolis = coupling * elbow_angle.sin()
        damping = qvel.new_tensor([constants["b1"], constants["b2"]])
        coulomb_friction = qvel.new_tensor([constants["cf1"], constants["cf2"]])
        net_torque = torque - damping * qvel - coulomb_friction * (100 * qvel).atan()
        force_1 = (
            net_torque[:, 0] - shoulder_gravity + coriolis * elbow_speed * (2 * shoulder_speed + elbow_speed)
        )
        force_2 = net_torque[:, 1] - elbow_gravity - coriolis * shoulder_speed**2

        # Cramer's rule.
        numerators = [mass_22 * force_1 - mass_12 * force_2, mass_11 * force_2 - mass_12 * force_1]
        return torch.stack(numerators, 1) / (mass_11 * mass_22 - mass_12**2)[:, None]

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        """Integrate one step with the explicit midpoint method."""
        qpos = state.qpos
        qvel = state.qvel
        torque = robot.controls(action)
        substep_count = round(self.dt / SUBSTEP_SECONDS)
        dt = self.dt / substep_count
        for _ in range(substep_count):
            midpoint_qvel = qvel + dt / 2 * self.compute_acceleration(qpos, qvel, torque)
            qvel = qvel + dt * self.compute_acceleration(qpos + dt / 2 * qvel, midpoint_qvel, torque)
            qpos = qpos + dt * midpoint_qvel
        return State(qpos, qvel)
