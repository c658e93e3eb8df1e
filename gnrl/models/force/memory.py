"""The model's recurrent state: a GRU state for each dof, and the most recent actions."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from gnrl.models.force.features import squash
from gnrl.models.force.hardware import HardwareLaws
from gnrl.models.force.layout import GraphLayout
from gnrl.robot import Robot
from gnrl.robot.jacobian import DofVector

MEMORY_WIDTH = 8
"""The size of each dof's GRU state."""

PackedMemory = Float[Tensor, "batch memory"]
"""Optionally each dof's disturbance, then its GRU state, then the past actions from the most recent."""


class Memory(nn.Module):
    """A GRU that all dofs share. Its inputs are velocities and actions, so a warm-up needs no kinematics.

    Args:
        steps: The longest actuation delay, in model steps.
        width: The size of each dof's GRU state. With 0 there is no GRU.

    Attributes:
        has_disturbance: Whether the memory starts with the force that `observer.py` estimates on each dof.
    """

    def __init__(self, steps: int, width: int = MEMORY_WIDTH) -> None:
        super().__init__()
        self.steps = steps
        self.width = width
        self.has_disturbance = False
        self.cell = nn.GRUCell(3, width) if width else None

    def make_initial(self, qvel: DofVector, action: Float[Tensor, "batch actuator"]) -> PackedMemory:
        """Return the memory without a history: zero GRU states, and `action` as every past action."""
        hidden = qvel.new_zeros(len(qvel), (self.has_disturbance + self.width) * qvel.shape[1])
        return torch.cat([hidden, action.repeat(1, self.steps + 1)], 1)

    def split(
        self, memory: PackedMemory, dof_count: int
    ) -> tuple[Float[Tensor, "batch dof width"], Float[Tensor, "batch age actuator"]]:
        """Unpack `memory` into the GRU states and the past actions."""
        if self.has_disturbance:
            memory = memory[:, dof_count:]
        hidden, actions = memory.tensor_split([self.width * dof_count], 1)
        actuator_count = actions.shape[1] // (self.steps + 1)
        return (
            hidden.unflatten(1, (dof_count, self.width)),
            actions.unflatten(1, (self.steps + 1, actuator_count)),
        )

    def forward(
        self,
        robot: Robot,
        velocity_scale: Float[Tensor, " 2"],
        qvel: DofVector,
        action: Float[Tensor, "batch actuator"],
        memory: PackedMemory,
        hardware: HardwareLaws | None,
        dt: Tensor | None,
    ) -> PackedMemory:
        """Advance `memory` by `dt` seconds from `qvel`. `velocity_scale` is `Calibration.speed`.

        With `hardware`, the past actions are the results of its `filter_action`.
        """
        hidden, actions = self.split(memory, qvel.shape[1])
        parts = [memory[:, : qvel.shape[1]]] if self.has_disturbance else []
        if self.cell is not None:
            inputs = _compute_gru_inputs(robot, velocity_scale, qvel[:, None], action[:, None])
            parts.append(self.cell(inputs.flatten(0, 2), hidden.flatten(0, 1)).view(len(qvel), -1))
        if hardware is not None and dt is not None:
            action = hardware.filter_action(action, actions[:, 0], dt)
            parts[0] = parts[0] * (hardware.observer_time / (hardware.observer_time + dt))
        return torch.cat([*parts, action, actions[:, :-1].flatten(1)], 1)

    def replace_actions(
        self, memory: PackedMemory, actions: Float[Tensor, "batch time actuator"]
    ) -> PackedMemory:
        """Return `memory` with `actions` as its past actions, padded with the first of them."""
        indices = (actions.shape[1] - 1 - torch.arange(self.steps + 1, device=actions.device)).clamp(min=0)
        past_actions = actions[:, indices].flatten(1)
        return torch.cat([memory[:, : memory.shape[1] - past_actions.shape[1]], past_actions], 1)

    def get_delayed_action(
        self, actions: Float[Tensor, "batch age actuator"], delay: Tensor, interval: Float[Tensor, " 2"]
    ) -> Float[Tensor, "batch actuator"]:
        """Average `actions`, delayed by `delay` model steps, over a fractional `interval` of the step."""
        ages = torch.arange(self.steps + 1, device=actions.device)
        start, end = (interval[:, None] - delay.clamp(max=self.steps) + ages).clamp(0, 1)
        return (actions * ((end - start) / (interval[1] - interval[0]))[:, None]).sum(1)

    def get_delayed_actions(
        self,
        actions: Float[Tensor, "batch age actuator"],
        delays: Float[Tensor, "batch actuator"],
        interval: Float[Tensor, " 2"],
    ) -> Float[Tensor, "batch actuator"]:
        """Like `get_delayed_action`, with a delay for each sample and actuator."""
        offsets = torch.arange(self.steps + 1, device=actions.device)[:, None] - delays[:, None]
        overlap = (interval[1] + offsets).clamp(0, 1) - (interval[0] + offsets).clamp(0, 1)
        return (actions * overlap).sum(1) / (interval[1] - interval[0])


def _compute_gru_inputs(
    robot: Robot, velocity_scale: Tensor, qvel: Tensor, actions: Tensor
) -> Float[Tensor, "batch time dof 3"]:
    layout = GraphLayout.get_or_build(robot, qvel)
    velocity = qvel * layout.is_joint[: layout.dof_count] / velocity_scale[layout.kind[: layout.dof_count]]
    drive = (actions[..., None] * layout.drive_fractions[:, None]).sum(2)
    # Dry friction and backlash depend on the sign of small velocities.
    return torch.stack([squash(velocity), functional.softsign(20 * velocity), drive], -1)
