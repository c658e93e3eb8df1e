"""The per-robot scales and parameters of the default model."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gnrl.data import Trajectory
from gnrl.models.force.layout import FREE_OUTPUTS
from gnrl.robot import RigidBodies, Robot
from gnrl.robot.pairs import compute_mean_pair_distance

TOP_SPEED_FACTOR = 5
"""The speed cap as a multiple of the highest speed in the data. A lower cap would restrict planners."""


class Calibration(nn.Module):
    """One robot's scales and learned scalars. The attribute names are keys of saved models."""

    speed: Float[Tensor, " 2"]
    """The mean angular and linear speed of the bodies, in rad/s and m/s."""
    change: Float[Tensor, " 2"]
    """The mean change of those velocities in one substep."""
    top_speed: Float[Tensor, " 2"]
    """The angular and linear speed cap."""
    distance: Float[Tensor, " 1"]
    """The mean distance between two bodies, in meters."""

    def __init__(self) -> None:
        super().__init__()
        self.timing = nn.Parameter(torch.tensor([0.35, 0.65]))
        """`lead` and `lag` of `SubstepTiming`. (0.5, 0.5) is midpoint, and (0, 1) semi-implicit Euler."""
        self.gains = nn.Parameter(torch.zeros(2 * FREE_OUTPUTS))
        """Log multipliers of the free outputs, for bodies and then joints. They can disable a law."""
        self.firmness = nn.Parameter(torch.zeros(1))
        """The unconstrained parameter of `min_gain`."""
        self.lateness = nn.Parameter(torch.tensor([1e-3]))
        """The unconstrained parameter of `delay`."""
        self.rest = nn.Parameter(torch.zeros(1))
        """The parameter of `rest_length`."""
        for name in ("speed", "change", "top_speed"):
            self.register_buffer(name, torch.ones(2))
        self.register_buffer("distance", torch.ones(1))
        self.register_load_state_dict_pre_hook(_set_default_rest_length)

    @property
    def delay(self) -> Tensor:
        """The actuation delay, in model steps."""
        return self.lateness.abs()

    @property
    def rest_length(self) -> Tensor:
        """The rest length of inferred springs, in units of `distance`. It has no gradient until it is set."""
        return self.rest * (self.rest != 0)

    @property
    def min_gain(self) -> Tensor:
        """The lower bound on a stop's gain. It adapts slowly, since a stop with no gain has no gradient."""
        return (0.4 * self.firmness).exp()

    def fit(self, robots: Sequence[Robot], samples: Sequence[Trajectory], substep_count: int) -> None:
        """Set the scales from data.

        Args:
            robots: The robots that share this calibration.
            samples: For each robot, a batch of trajectories of one step.
            substep_count: The number of substeps in that step.
        """
        twists = [_compute_twists(robot, sample) for robot, sample in zip(robots, samples, strict=True)]
        start_twists, end_twists = torch.cat(twists, 1)
        speeds = start_twists.norm(dim=-1).clamp(min=1e-3)
        self.speed.copy_(speeds.mean(0))
        self.change.copy_((end_twists - start_twists).norm(dim=-1).mean(0).clamp(min=1e-4) / substep_count)
        self.top_speed.copy_(TOP_SPEED_FACTOR * speeds.amax(0))
        self.distance.fill_(max(map(compute_mean_pair_distance, robots)))


def _compute_twists(robot: Robot, sample: Trajectory) -> Float[Tensor, "time batch_body 2 3"]:
    """Return the angular and linear body velocities at each time, with the Jacobian of the first pose."""
    bodies = RigidBodies(sample.robot(robot), sample.states.qpos[:, 0])
    return torch.stack([bodies.compute_twists(qvel).view(-1, 2, 3) for qvel in sample.states.qvel.unbind(1)])


def _set_default_rest_length(module: nn.Module, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """The key `rest` is optional in a model file."""
    state_dict.setdefault(f"{prefix}rest", torch.zeros(1))
