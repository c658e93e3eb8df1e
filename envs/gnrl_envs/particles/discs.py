"""Discs of unit mass in the walled unit square, and their renderer. The unit of time is one frame."""

from dataclasses import replace
from typing import ClassVar, Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from gnrl_envs.particles.scenes import MAX_RESAMPLING_ROUNDS, Scenes, Vectors, sample_uniform

SUBSTEPS = 5
"""Integration steps per frame."""


class Discs(Scenes):
    """Base class of the disc systems. The walls reflect discs elastically."""

    dt = 1 / SUBSTEPS
    RADIUS: ClassVar[float] = 0.06
    """The radius of each disc."""
    MAX_INITIAL_SPEED: ClassVar[float] = 0.02
    """The bound on each component of the initial velocity, per frame."""

    @classmethod
    def draw(cls, count: int, size: int) -> Self:
        """Sample `count` scenes of `size` discs each, resampling the positions of discs that overlap."""
        ones = torch.ones(count, size, 1)
        radius = cls.RADIUS
        position = sample_uniform(radius, 1 - radius, count, size, 2)
        for _ in range(MAX_RESAMPLING_ROUNDS):
            overlaps = (torch.cdist(position, position) < 2 * radius).tril(-1).any(-1, keepdim=True)
            position = torch.where(overlaps, sample_uniform(radius, 1 - radius, count, size, 2), position)
        velocity = sample_uniform(-cls.MAX_INITIAL_SPEED, cls.MAX_INITIAL_SPEED, count, size, 2)
        return cls(position, velocity, ones, radius * ones, torch.zeros(count, 1, 0))

    def integrate(self, velocity: Vectors) -> Self:
        """Advance the positions by one step at `velocity`, and reflect discs that cross a wall."""
        position = self.position + self.dt * velocity
        clamped = position.clamp(self.RADIUS, 1 - self.RADIUS)
        return replace(
            self, position=2 * clamped - position, velocity=velocity.where(clamped == position, -velocity)
        )

    def simulate_positions(self, frame_count: int) -> Float[Tensor, "scene frame object 2"]:
        """Return the positions in `frame_count` frames, of which the first is the current one."""
        scenes = self
        positions = [self.position]
        for _ in range(frame_count - 1):
            for _ in range(SUBSTEPS):
                scenes = scenes.step()
            positions.append(scenes.position)
        return torch.stack(positions, 1)


class SprungDiscs(Discs):
    """Discs with a linear spring between each pair."""

    STIFFNESS = 0.01
    """Force per unit of extension."""
    REST_LENGTH = 0.45
    """The length at which a spring exerts no force."""

    def compute_impulses(self) -> Tensor:
        """Return the [scene, edge, 2] spring impulses on the receivers."""
        lengths, directions = self.compute_edge_geometry()
        return self.dt * self.STIFFNESS * (lengths - self.REST_LENGTH) * directions


class AttractingDiscs(Discs):
    """Discs under Plummer-softened gravitation. They pass through each other."""

    GRAVITATIONAL_CONSTANT = 2e-4
    """The force between two discs at unit distance, without softening."""
    SOFTENING_LENGTH = 0.15
    """Bounds the force at short distances."""

    def compute_impulses(self) -> Tensor:
        """Return the [scene, edge, 2] gravitational impulses on the receivers."""
        offsets = self.compute_differences(self.position)
        cubed_distances = (offsets.square().sum(-1, keepdim=True) + self.SOFTENING_LENGTH**2) ** 1.5
        return self.dt * self.GRAVITATIONAL_CONSTANT * offsets / cubed_distances


class Billiards(Discs):
    """Discs that collide elastically."""

    RADIUS = 0.11
    MAX_INITIAL_SPEED = 0.03

    def compute_impulses(self) -> Tensor:
        """Return the [scene, edge, 2] collision impulses on the receivers."""
        lengths, normals = self.compute_edge_geometry()
        return self.compute_collision_impulses(2 * self.RADIUS - lengths, normals, torch.ones(()))


class LinkedDots(Discs):
    """Points driven by random forces. About half are linked to an earlier point by a spring or a rod.

    `constants` is [scene, 3, object]: each point's parent index, link stiffness and rest length.
    """

    RADIUS = 0.02
    SPRING_STIFFNESS = 1.0
    """The stiffness of a soft link."""
    ROD_STIFFNESS = 10.0
    """The stiffness of a rod, which is modeled as a stiff spring."""
    DAMPING = 0.2
    """A link's damping coefficient, divided by the square root of its stiffness."""
    DRAG = 0.1
    """The linear drag coefficient of each point."""
    FORCE_STD = 0.06
    """The standard deviation of the random force."""
    WARMUP_FRAMES = 20
    """Frames simulated by `draw`, in which the initially stretched links settle."""

    @classmethod
    def draw(cls, count: int, size: int) -> Self:
        """Sample `count` scenes of `size` points each, and simulate them until the links settle."""
        parents = (torch.rand(count, size) * torch.arange(size)).long()
        stiffness_choices = torch.tensor([0, 0, cls.SPRING_STIFFNESS, cls.ROD_STIFFNESS])
        stiffness = stiffness_choices[torch.randint(4, (count, size))]
        stiffness[:, 0] = 0
        constants = torch.stack([parents, stiffness, sample_uniform(0.15, 0.25, count, size)], 1)
        scenes = replace(super().draw(count, size), constants=constants)
        for _ in range(cls.WARMUP_FRAMES * SUBSTEPS):
            scenes = scenes.step()
        return scenes

    def compute_next_velocity(self) -> Vectors:
        """Return the velocity after one step of link forces, drag and a newly sampled random force."""
        parents, stiffness, rest_length = self.constants[..., None].unbind(1)
        parents = parents.long().expand(-1, -1, 2)
        offsets = self.position.gather(1, parents) - self.position
        relative_velocity = self.velocity.gather(1, parents) - self.velocity
        lengths = offsets.norm(dim=-1, keepdim=True)
        directions = offsets / lengths.clamp(min=1e-9)
        extension_rate = (relative_velocity * directions).sum(-1, keepdim=True)
        tension = stiffness * (lengths - rest_length) + self.DAMPING * stiffness.sqrt() * extension_rate
        link_force = tension * directions
        external_force = self.FORCE_STD * torch.randn_like(link_force) - self.DRAG * self.velocity
        return self.velocity + self.dt * (link_force.scatter_add(1, parents, -link_force) + external_force)

    def get_adjacency(self) -> Bool[Tensor, "scene object object"]:
        """Return the symmetric adjacency matrix of the links."""
        parents, stiffness, _ = self.constants.unbind(1)
        is_parent = functional.one_hot(parents.long(), parents.shape[1]).bool() & (stiffness > 0)[..., None]
        return is_parent | is_parent.mT


def render_discs(
    positions: Float[Tensor, "scene frame object 2"], radius: float, resolution: int = 32
) -> Float[Tensor, "scene frame row column 3"]:
    """Render the first three discs in red, green and blue, over a random smooth background per scene.

    Args:
        positions: Disc centers in the unit square.
        radius: The disc radius, in the same units.
        resolution: The image's width and height, in pixels.

    Returns:
        Antialiased RGB images with values in [0, 1].
    """
    noise = sample_uniform(0, 0.6, len(positions), 3, 6, 6)
    images = functional.interpolate(noise, resolution, mode="bilinear")[:, None]
    pixel_centers = (torch.arange(resolution) + 0.5) / resolution
    for color, position in zip(torch.eye(3)[..., None, None], positions.unbind(2), strict=False):
        dx_squared = (pixel_centers - position[..., 0, None]).square()
        dy_squared = (pixel_centers - position[..., 1, None]).square()
        distance = (dy_squared[..., None] + dx_squared[..., None, :]).sqrt()
        coverage = (resolution * (radius - distance) + 0.5).clamp(0, 1)
        images = images.lerp(color, coverage[:, :, None])
    return images.movedim(2, 4).contiguous()
