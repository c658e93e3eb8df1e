"""A decoder for particles, in which each relation type is a central force that depends only on distance."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from gnrl.nn import TypedMessages
from gnrl.tracks.inference import RegressionTerms

KNOT_COUNT = 256
"""Entries in the lookup table of each force law."""
MIN_LOG_DISTANCE = -4.5
"""Lower end of the table, as the logarithm of distance over the typical distance."""
MAX_LOG_DISTANCE = 4.0
"""Upper end of the table, in the same unit."""
SUBSTEP_COUNT = 24
"""Leapfrog substeps per frame."""
FORCE_SCALE = 0.3
"""Scale of the force laws, relative to the typical acceleration."""
MAX_RELATIVE_DISPLACEMENT = 0.8
"""Displacement of a pair in one step, over its distance, above which the frames do not resolve it."""

Motion = Float[Tensor, "row frame feature"]


class CentralForces(nn.Module):
    """Learned pairwise central forces, plus a uniform gravity, a linear drag and reflecting walls.

    Args:
        features: Features per object: positions, then velocities.
        types: Number of force laws.
        width: Hidden layer size of each law's MLP.
        dt: Time between frames, in the time unit of the velocities.
    """

    scales: Tensor
    """[4]: the typical distance, acceleration and speed, and the maximum acceleration."""
    walls: Float[Tensor, "2 axis"]
    """Lower and upper bound of each coordinate, infinite where there is no wall."""
    history_length = 1
    """Frames that one prediction reads."""
    input_noise_std = 0.0
    """Unused: part of the interface shared with `GeneralDecoder`."""

    def __init__(self, features: int, types: int, width: int, dt: float) -> None:
        super().__init__()
        self.axis_count = features // 2
        self.dt = dt
        self.messages = TypedMessages(1, width, 1, types + 1, init_scale=0.3)
        self.gravity = nn.Parameter(torch.zeros(self.axis_count))
        self.drag = nn.Parameter(torch.zeros(()))
        self.register_buffer("scales", torch.ones(4))
        self.register_buffer("walls", torch.tensor([[-math.inf], [math.inf]]).repeat(1, self.axis_count))

    def calibrate(self, motion: Motion, senders: Int[Tensor, "row slot"]) -> None:
        """Set `scales` from `motion`. Distances are measured to each row's first sender."""
        position, velocity = motion.chunk(2, -1)
        distances = (position[senders[:, 0]] - position).norm(dim=-1)
        accelerations = (velocity.diff(dim=1) / self.dt).norm(dim=-1)
        speeds = velocity.norm(dim=-1)
        for index, magnitudes in enumerate((distances, accelerations, speeds)):
            self.scales[index] = magnitudes[magnitudes > 0].median().nan_to_num(1)
        self.scales[3] = accelerations.max()

    def compute_terms(self, motion: Motion, rows: slice, senders: Tensor) -> RegressionTerms:
        """Return the mean acceleration of `rows` in each step, and each type's contribution to it.

        Contributions are integrated by Simpson's rule along the observed trajectory. Steps with an unresolved
        encounter are zeroed. A pair that is unresolved in many steps must be bound, so its prior favors the
        types that attract.

        Args:
            motion: The trajectories of all rows.
            rows: The receivers.
            senders: `[row, slot]` candidate senders of `rows`.
        """
        position, velocity = motion.chunk(2, -1)
        frame_count = motion.shape[1]
        table = self._tabulate_forces()
        # Cubic Hermite interpolation at the middle of each step.
        midpoints = (position[:, 1:] + position[:, :-1]) / 2 - self.dt / 8 * velocity.diff(dim=1)
        points = torch.cat([position, midpoints], 1).mT.contiguous()
        offsets = points[senders] - points[rows, None]
        receiver_velocity = velocity[rows]

        relative_speeds = (velocity[senders] - receiver_velocity[:, None]).norm(dim=-1)
        distances = offsets[..., :frame_count].square().sum(2).sqrt()
        is_too_fast = self.dt * relative_speeds > MAX_RELATIVE_DISPLACEMENT * distances
        is_unresolved = is_too_fast[..., 1:] | is_too_fast[..., :-1]
        is_valid = ~is_unresolved.any(1)[..., None]

        at_frames, at_midpoints = self._compute_forces(table, offsets).tensor_split([frame_count], -1)
        acceleration = receiver_velocity.diff(dim=1) / (self.dt * self.scales[1])
        mean_velocity = (receiver_velocity[:, 1:] + receiver_velocity[:, :-1]) / 2
        target = acceleration - self._compute_external_force(mean_velocity)
        simpson_sum = (at_frames[..., 1:] + at_frames[..., :-1]).add(at_midpoints, alpha=4)
        messages = simpson_sum.mT * (is_valid / 6)[:, None, None]

        bound_evidence = (is_unresolved.sum(2, keepdim=True) - max(frame_count / 3, 12)).clamp(min=0)
        prior = bound_evidence * self.compute_attraction(0.3).sign()
        return RegressionTerms(target * is_valid, messages, prior)

    @torch.no_grad()
    def compute_attraction(self, relative_distance: float = 1.0) -> Float[Tensor, " type"]:
        """Return each type's force at `relative_distance` times the typical distance. Positive attracts."""
        offset = relative_distance * self.scales[0].view(1, 1, 1, 1)
        return self._compute_forces(self._tabulate_forces(), offset).flatten()

    def rollout(
        self, past: Motion, senders: Tensor, weights: Float[Tensor, "row slot type"], steps: int
    ) -> Motion:
        """Integrate `steps` frames from the last of `past`, with each edge's types mixed by `weights`."""
        position, velocity = past[:, -1].chunk(2, -1)
        dt = self.dt / SUBSTEP_COUNT
        table = self._tabulate_forces()
        frames = []
        for _ in range(steps):
            for _ in range(SUBSTEP_COUNT):
                position = position + dt / 2 * velocity
                # Gradients through the positions are dominated by noise in close encounters.
                offsets = (position[senders] - position[:, None]).detach()
                pair_forces = self._compute_forces(table, offsets[..., None])[..., 0]
                velocity = velocity + dt * self.scales[1] * (
                    (weights[..., None] * pair_forces).sum((1, 2)) + self._compute_external_force(velocity)
                )
                position = position + dt / 2 * velocity
                penetration = position - position.clamp(*self.walls)
                position = position - 2 * penetration
                velocity = torch.where(penetration * velocity > 0, -velocity, velocity)
            frames.append(torch.cat([position, velocity], -1))
        return torch.stack(frames, 1)

    def _tabulate_forces(self) -> Float[Tensor, "type knot"]:
        """Evaluate each law at the knots: interpolating is much faster than running the MLP on every pair."""
        knots = torch.linspace(MIN_LOG_DISTANCE, MAX_LOG_DISTANCE, KNOT_COUNT)[:, None]
        # With a log-distance input and a sinh output, any power law is nearly linear for the MLP.
        table = FORCE_SCALE * self.messages.compute_per_type(knots)[..., 0].T.clamp(-12, 12).sinh()
        max_force = 2 * self.scales[3] / self.scales[1]
        return table.clamp(-max_force, max_force)

    def _compute_forces(
        self, table: Tensor, offsets: Float[Tensor, "row slot axis frame"]
    ) -> Float[Tensor, "row slot type axis frame"]:
        """Interpolate `table` at the receiver-to-sender `offsets`, in units of the typical acceleration."""
        distance = (offsets.square().sum(2) + (1e-4 * self.scales[0]) ** 2).sqrt()
        knot_density = (KNOT_COUNT - 1) / (MAX_LOG_DISTANCE - MIN_LOG_DISTANCE)
        log_distance = (distance / self.scales[0]).log()
        knot = ((log_distance - MIN_LOG_DISTANCE) * knot_density).clamp(0, KNOT_COUNT - 1.001)
        indices = knot.long().flatten()
        lower = table.index_select(1, indices).view(-1, *knot.shape)
        upper = table[:, 1:].index_select(1, indices).view(-1, *knot.shape)
        stiffness = lower.lerp(upper, knot.frac()) / distance
        return stiffness.movedim(0, 2)[:, :, :, None] * offsets[:, :, None]

    def _compute_external_force(self, velocity: Tensor) -> Tensor:
        """Return gravity plus drag, in units of the typical acceleration."""
        return 0.1 * (self.gravity - self.drag * velocity / self.scales[2])
