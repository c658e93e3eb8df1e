"""The three systems of Battaglia et al. (2016), and the pinned chain of the graph_nets demos."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.graph import all_pairs

Vectors = Float[Tensor, "scene object 2"]

MAX_RESAMPLING_ROUNDS = 30
"""How many times `draw` resamples the positions of objects that overlap."""


def make_chain_links(object_count: int) -> Int[Tensor, "2 edge"]:
    """Return the senders and receivers of a path graph: all forward edges, then all backward edges."""
    forward = torch.stack([torch.arange(object_count - 1), torch.arange(1, object_count)])
    return torch.cat([forward, forward.flip(0)], 1)


def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
    """Sample a tensor of `shape` uniformly from [low, high), with torch's global generator."""
    return torch.empty(shape).uniform_(low, high)


@dataclass(frozen=True)
class Scenes:
    """An immutable batch of planar particle systems, all with the same number of objects, in SI units."""

    position: Vectors
    velocity: Vectors
    inverse_mass: Float[Tensor, "scene object 1"]
    """Zero for a fixed object."""
    radius: Float[Tensor, "scene object 1"]
    constants: Float[Tensor, "scene 1 constant"]
    """Physical parameters of each scene, which the subclass defines."""
    dt: ClassVar[float] = 0.001
    """The duration of one step."""

    @classmethod
    def draw(cls, count: int, size: int) -> Self:
        """Sample `count` initial states of `size` objects each, with torch's global generator."""
        raise NotImplementedError

    @property
    def links(self) -> Int[Tensor, "2 edge"]:
        """The senders and receivers of the pairs that may interact."""
        return all_pairs(self.position.shape[1])

    def compute_impulses(self) -> Float[Tensor, "scene edge 2"]:
        """Return the impulse on each edge's receiver during one step."""
        raise NotImplementedError

    def get_gravity(self) -> Float[Tensor, "scene 1 1"]:
        """Return the gravitational acceleration along y."""
        return torch.zeros(len(self.position), 1, 1)

    def compute_next_velocity(self) -> Vectors:
        """Return the velocity after one step of impulses and gravity."""
        net_impulse = torch.zeros_like(self.velocity).index_add_(1, self.links[1], self.compute_impulses())
        gravity_term = self.dt * self.get_gravity() * (self.inverse_mass > 0) * torch.tensor([0.0, 1.0])
        return self.velocity + self.inverse_mass * net_impulse + gravity_term

    def integrate(self, velocity: Vectors) -> Self:
        """Return the scenes after one semi-implicit Euler step that ends at `velocity`."""
        return replace(self, position=self.position + self.dt * velocity, velocity=velocity)

    def step(self) -> Self:
        """Return the scenes after one step of `dt`."""
        return self.integrate(self.compute_next_velocity())

    def gather_endpoints(self, values: Float[Tensor, "scene object feature"]) -> tuple[Tensor, Tensor]:
        """Return the [scene, edge, feature] values of each edge's sender and of its receiver."""
        senders, receivers = self.links
        return values.index_select(1, senders), values.index_select(1, receivers)

    def compute_differences(self, values: Float[Tensor, "scene object feature"]) -> Tensor:
        """Return the [scene, edge, feature] value of each edge's sender minus that of its receiver."""
        return torch.sub(*self.gather_endpoints(values))

    def compute_edge_geometry(self) -> tuple[Float[Tensor, "scene edge 1"], Float[Tensor, "scene edge 2"]]:
        """Return each edge's length, and the unit vector from its receiver to its sender."""
        offsets = self.compute_differences(self.position)
        lengths = offsets.norm(dim=-1, keepdim=True)
        return lengths, offsets / lengths.clamp(min=1e-9)

    def compute_collision_impulses(
        self, penetration: Tensor, normals: Tensor, restitution: Tensor
    ) -> Float[Tensor, "scene edge 2"]:
        """Return the impulse on the receiver of each pair that overlaps and is approaching.

        Args:
            penetration: [scene, edge, 1] depths, positive where the objects overlap.
            normals: [scene, edge, 2] unit vectors from receiver to sender.
            restitution: The coefficient of restitution, broadcastable to `penetration`.
        """
        normal_velocity = (self.compute_differences(self.velocity) * normals).sum(-1, keepdim=True)
        approach_velocity = normal_velocity.clamp(max=0) * (penetration > 0)
        inverse_reduced_mass = torch.add(*self.gather_endpoints(self.inverse_mass)).clamp(min=1e-9)
        return (1 + restitution) * approach_velocity * normals / inverse_reduced_mass

    def __getitem__(self, index: object) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """Concatenate `batches` along the scene axis."""
        return cls(*map(torch.cat, zip(*(vars(batch).values() for batch in batches), strict=True)))


class Bodies(Scenes):
    """N-body gravitation. In scenes of even index, object 0 is a star that the others orbit."""

    GRAVITATIONAL_CONSTANT = 1e5
    """In N m^2 / kg^2."""
    CORE_RADIUS = 1.0
    """Below this distance in m, the force falls linearly to zero, as it does inside a uniform sphere."""
    STAR_MASS = 100
    """In kg."""

    @classmethod
    def draw(cls, count: int, size: int) -> Self:
        """Sample `count` scenes of `size` bodies each."""
        mass = sample_uniform(0.02, 9, count, size, 1)
        distance = sample_uniform(10, 100, count, size, 1)
        angle = sample_uniform(0, 2 * math.pi, count, size, 1)
        has_star = torch.arange(count)[:, None, None] % 2 == 0
        is_star = has_star & (torch.arange(size)[:, None] == 0)
        tangent = torch.cat([-angle.sin(), angle.cos()], -1) * sample_uniform(-1, 1, count, size, 1).sign()
        orbital_speed = (cls.GRAVITATIONAL_CONSTANT * cls.STAR_MASS / distance).sqrt()
        velocity = torch.where(has_star, tangent * orbital_speed, sample_uniform(-3, 3, count, size, 2))
        position = distance * torch.cat([angle.cos(), angle.sin()], -1)
        mass = mass.masked_fill(is_star, cls.STAR_MASS)
        radius = 2 * mass ** (1 / 3)
        return cls(position * ~is_star, velocity * ~is_star, 1 / mass, radius, torch.zeros(count, 1, 0))

    def compute_impulses(self) -> Tensor:
        """Return the [scene, edge, 2] gravitational impulses on the receivers."""
        offsets = self.compute_differences(self.position)
        distance = self.compute_edge_geometry()[0].clamp(min=self.CORE_RADIUS)
        return self.dt * self._compute_coupling() * offsets / distance**3

    def compute_potential_energy(self) -> Float[Tensor, " scene"]:
        """Return the gravitational potential energy, in J."""
        distance = self.compute_edge_geometry()[0] / self.CORE_RADIUS
        depth = torch.where(distance > 1, 1 / distance, 1.5 - distance.square() / 2) / self.CORE_RADIUS
        return -(self._compute_coupling() * depth).sum((1, 2)) / 2

    def _compute_coupling(self) -> Float[Tensor, "scene edge 1"]:
        """Return G times the product of the two masses."""
        return self.GRAVITATIONAL_CONSTANT / torch.mul(*self.gather_endpoints(self.inverse_mass))


class Balls(Scenes):
    """Colliding balls in a box around the origin. The last four objects are the walls.

    `constants` holds the coefficient of restitution.
    """

    WALL_NORMALS = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    """The outward normal of each wall."""

    @classmethod
    def draw(cls, count: int, size: int) -> Self:
        """Sample `count` scenes of `size` balls and four walls each."""
        half_extent = sample_uniform(0.5, 1.5, count, 1, 2)
        radius = sample_uniform(0.1, 0.3, count, size, 1)
        position = sample_uniform(-1, 1, count, size, 2) * (half_extent - radius)
        # In a crowded box a few balls still overlap afterwards, and soon separate.
        for _ in range(MAX_RESAMPLING_ROUNDS):
            overlaps = (torch.cdist(position, position) < radius + radius.mT).tril(-1).any(-1, keepdim=True)
            resampled = sample_uniform(-1, 1, count, size, 2) * (half_extent - radius)
            position = torch.where(overlaps, resampled, position)
        wall_zeros = torch.zeros(count, 4, 1)
        return cls(
            position=torch.cat([position, half_extent * cls.WALL_NORMALS], 1),
            velocity=torch.cat([sample_uniform(-5, 5, count, size, 2), wall_zeros.expand(-1, -1, 2)], 1),
            inverse_mass=torch.cat([1 / sample_uniform(0.75, 1.25, count, size, 1), wall_zeros], 1),
            radius=torch.cat([radius, wall_zeros], 1),
            constants=sample_uniform(0.4, 1, count, 1, 1),
        )

    @property
    def links(self) -> Tensor:
        """The [2, edge] senders and receivers of all pairs whose receiver is a ball."""
        pairs = super().links
        return pairs[:, pairs[1] < self.position.shape[1] - 4]

    def compute_edge_geometry(self) -> tuple[Tensor, Tensor]:
        """Return each edge's length and direction. An edge from a wall lies along the wall's normal."""
        lengths, directions = super().compute_edge_geometry()
        wall_indices = self.links[0] - (self.position.shape[1] - 4)
        is_wall = (wall_indices >= 0)[:, None]
        normals = self.WALL_NORMALS[wall_indices.clamp(min=0)]
        wall_distances = (self.compute_differences(self.position) * normals).sum(-1, keepdim=True)
        return torch.where(is_wall, wall_distances, lengths), torch.where(is_wall, normals, directions)

    def compute_impulses(self) -> Tensor:
        """Return the [scene, edge, 2] collision impulses on the receivers."""
        lengths, normals = self.compute_edge_geometry()
        penetration = torch.add(*self.gather_endpoints(self.radius)) - lengths
        impulses = self.compute_collision_impulses(penetration, normals, self.constants)
        is_colliding = impulses.any(-1, keepdim=True).float()
        collision_counts = torch.zeros_like(self.radius).index_add_(1, self.links[1], is_colliding)
        # Full impulses from simultaneous collisions would add energy.
        return impulses / torch.maximum(*self.gather_endpoints(collision_counts)).clamp(min=1)


class String(Scenes):
    """Point masses joined by springs, falling onto a fixed disc, which is the last object.

    `constants` holds the coefficient of restitution and the gravitational acceleration.
    """

    STIFFNESS = 100
    """In N/m."""
    REST_LENGTH = 0.2
    """In m."""
    DAMPING = 0.001
    """In N s/m."""

    @classmethod
    def draw(cls, count: int, size: int, pinned: int = 1) -> Self:
        """Sample `count` horizontal strings of `size` masses each, with `pinned` (0 to 2) ends fixed."""
        x = cls.REST_LENGTH * (torch.arange(size + 1.0) - (size - 1) / 2)
        position = torch.stack([x, 0 * x], -1).repeat(count, 1, 1)
        position[:, -1] = torch.stack([sample_uniform(-0.5, 0.5, count), sample_uniform(-1, -0.5, count)], -1)
        inverse_mass = 1 / sample_uniform(0.05, 0.15, count, size + 1, 1)
        pinned_indices = (torch.arange(count)[:, None] + torch.arange(pinned)) % 2 * (size - 1)
        inverse_mass[torch.arange(count)[:, None], pinned_indices] = 0
        inverse_mass[:, -1] = 0
        radius = torch.zeros(count, size + 1, 1)
        radius[:, -1] = sample_uniform(0.2, 0.4, count, 1)
        constants = torch.stack([sample_uniform(0.4, 1, count, 1), sample_uniform(-30, -5, count, 1)], -1)
        return cls(position, torch.zeros_like(position), inverse_mass, radius, constants)

    @property
    def links(self) -> Tensor:
        """The [2, edge] senders and receivers of the springs, then of an edge from the disc to each mass."""
        mass_count = self.position.shape[1] - 1
        disc_links = torch.stack([torch.full([mass_count], mass_count), torch.arange(mass_count)])
        return torch.cat([make_chain_links(mass_count), disc_links], 1)

    def get_gravity(self) -> Tensor:
        """Return the [scene, 1, 1] gravitational acceleration along y."""
        return self.constants[..., 1:]

    def compute_impulses(self) -> Tensor:
        """Return the [scene, edge, 2] spring and collision impulses on the receivers."""
        lengths, directions = self.compute_edge_geometry()
        sender_radius = self.gather_endpoints(self.radius)[0]
        elastic_force = self.STIFFNESS * (lengths - self.REST_LENGTH) * directions
        damping_force = self.DAMPING * self.compute_differences(self.velocity)
        restitution = self.constants[..., :1]
        collision_impulses = self.compute_collision_impulses(sender_radius - lengths, directions, restitution)
        return torch.where(sender_radius > 0, collision_impulses, self.dt * (elastic_force + damping_force))

    def compute_potential_energy(self) -> Float[Tensor, " scene"]:
        """Return the elastic plus the gravitational potential energy, in J."""
        is_spring = self.gather_endpoints(self.radius)[0] == 0
        extensions = (self.compute_edge_geometry()[0] - self.REST_LENGTH) * is_spring
        weights = torch.where(self.inverse_mass > 0, -self.get_gravity() / self.inverse_mass, 0)
        # Each spring has two edges.
        elastic_energy = self.STIFFNESS / 4 * extensions.square().sum((1, 2))
        return elastic_energy + (weights * self.position[..., 1:]).sum((1, 2))


class Chain(Scenes):
    """Unit masses joined by springs, with both ends fixed.

    `constants` holds the gravitational acceleration, then each spring's stiffness, then each rest length.
    """

    dt = 0.1

    @classmethod
    def draw(cls, count: int, size: int, spacing: float | None = None) -> Self:
        """Sample `count` chains of `size` masses, about `spacing` m apart (by default 0.2 to 1 at random)."""
        spacings = sample_uniform(0.2, 1, count, 1) if spacing is None else torch.full((count, 1), spacing)
        x = spacings * (torch.arange(size) - (size - 1) / 2)
        position = torch.stack([x, 0 * x], -1) + sample_uniform(-0.04, 0.04, count, size, 2)
        inverse_mass = torch.ones(count, size, 1).index_fill(1, torch.tensor([0, size - 1]), 0)
        gravity = sample_uniform(-11, -9, count, 1)
        stiffness = sample_uniform(45, 55, count, size - 1)
        rest_length = position.diff(dim=1).norm(dim=-1)
        constants = torch.cat([gravity, stiffness, rest_length], 1)[:, None]
        return cls(position, torch.zeros_like(position), inverse_mass, 0 * inverse_mass, constants)

    @property
    def links(self) -> Tensor:
        """The [2, edge] senders and receivers of the springs."""
        return make_chain_links(self.position.shape[1])

    def get_gravity(self) -> Tensor:
        """Return the [scene, 1, 1] gravitational acceleration along y."""
        return self.constants[..., :1]

    def get_spring_parameters(self) -> Float[Tensor, "scene edge 2"]:
        """Return each edge's stiffness (N/m) and rest length (m)."""
        return self.constants[:, 0, 1:].unflatten(1, (2, -1)).mT.repeat(1, 2, 1)

    def compute_impulses(self) -> Tensor:
        """Return the [scene, edge, 2] spring impulses on the receivers."""
        lengths, directions = self.compute_edge_geometry()
        stiffness, rest_length = self.get_spring_parameters().split(1, -1)
        return self.dt * stiffness * (lengths - rest_length) * directions
