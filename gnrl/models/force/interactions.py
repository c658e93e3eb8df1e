"""The two effects of a context: factors on the described constants, and forces between pairs of bodies."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.models.force.features import squash
from gnrl.models.force.layout import LINEAR
from gnrl.nn.relations import TypedMessages
from gnrl.robot import RigidBodies, Topology
from gnrl.robot.jacobian import DofVector, apply_jacobian, apply_jacobian_transpose
from gnrl.robot.pairs import compute_pair_distances

INTERACTION_WIDTH = 16
"""The hidden width of each relation type's message function."""


def get_factor_names(topology: Topology) -> dict[str, tuple[str, ...]]:
    """Return the names of the bodies, actuators or joints for each kind of factor, in vector order."""
    dof_names = tuple(topology.joints[joint] for joint in topology.dof_joint)
    return {
        "mass": topology.bodies,
        "inertia": topology.bodies,
        "gear": topology.actuators,
        "damping": dof_names,
        "armature": dof_names,
        "friction": ("",),
        "drag": ("",),
    }


def split_factors(topology: Topology, factors: Float[Tensor, "*batch factor"]) -> dict[str, Tensor]:
    """Split `factors` by the kinds of `get_factor_names`.

    `mass` also scales a body's inertia, and `inertia` is an additional factor. `drag` scales all learned
    forces except those of contacts and limits, relative to the robot's total mass.
    """
    names_by_kind = get_factor_names(topology)
    sizes = [len(names) for names in names_by_kind.values()]
    return dict(zip(names_by_kind, factors.split(sizes, -1), strict=True))


@dataclass(frozen=True)
class InteractionForces:
    """The force law of each relation type at unit strength. Even types are springs and odd types are dampers.

    A type's message multiplies its spring or damper. With an additive message, an unused type would learn to
    duplicate another. The scales are those of `Calibration`.
    """

    messages: TypedMessages
    mean_mass: Float[Tensor, "batch 1 1"]
    distance_scale: Float[Tensor, " 1"]
    rest_length: Float[Tensor, " 1"]
    """In units of `distance_scale`."""
    velocity_scale: Float[Tensor, " 2"]
    change_scale: Float[Tensor, " 2"]

    def compute_pair_impulses(
        self, bodies: RigidBodies, qvel: DofVector, pairs: Int[Tensor, "batch pair 2"]
    ) -> tuple[Float[Tensor, "batch pair type"], Float[Tensor, "batch pair dof"]]:
        """Return each type's impulse in one substep, in N s, and the Jacobian of the distances of `pairs`."""
        distance, jacobian = compute_pair_distances(bodies, pairs)
        length = distance / self.distance_scale
        rate = apply_jacobian(jacobian, qvel) / self.velocity_scale[LINEAR]
        impulses = -self._compute_gains(length, rate) * self._stack_by_type(length - self.rest_length, rate)
        return impulses, jacobian

    def compute_impulse(
        self,
        pairs: Int[Tensor, "batch pair 2"],
        strengths: Float[Tensor, "batch pair type"],
        bodies: RigidBodies,
        qvel: DofVector,
    ) -> DofVector:
        """Return the joint impulse in one substep of the relations between `pairs`."""
        impulses, jacobian = self.compute_pair_impulses(bodies, qvel, pairs)
        return apply_jacobian_transpose(jacobian, (impulses * strengths).sum(-1))

    def compute_coefficients(
        self, distance: Float[Tensor, "batch pair"], dt: float
    ) -> Float[Tensor, "batch pair type"]:
        """Return the stiffness in N/m or damping in N s/m at rest, for a substep of `dt` seconds."""
        gains = self._compute_gains(distance / self.distance_scale, torch.zeros_like(distance))
        return gains / (dt * self._stack_by_type(self.distance_scale[0], self.velocity_scale[LINEAR]))

    def _compute_gains(self, length: Tensor, rate: Tensor) -> Float[Tensor, "batch pair type"]:
        messages = self.messages.compute_per_type(torch.stack([3 * length - 3, squash(rate)], -1))[..., 0]
        return (self.mean_mass * self.change_scale[LINEAR]) * (1 + messages)

    def _stack_by_type(self, spring_values: Tensor, damper_values: Tensor) -> Tensor:
        type_count = len(self.messages.output)
        return torch.stack([damper_values if index % 2 else spring_values for index in range(type_count)], -1)
