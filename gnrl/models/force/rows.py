"""The rows `u = J v` on which learned impulses act, with their velocities and effective masses.

*Free* rows have smooth laws: six for each body, and then one for each coordinate. *Stop* rows have unilateral
laws: one for each edge of the graph, which is the separation velocity from a coordinate's nearer limit or
between a contact's surfaces.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.models.force.layout import concatenate_features
from gnrl.models.force.terms import InitialGuess, RigidTerms
from gnrl.robot import Robot
from gnrl.robot.contacts import Contacts, find_nearest_contacts
from gnrl.robot.jacobian import DenseJacobian, Jacobian, RowVector, TreeJacobian


@dataclass(frozen=True)
class FreeRows:
    """The rows of the bodies, and then of the coordinates."""

    jacobian: DenseJacobian | TreeJacobian
    mass: RowVector
    """The unit of each row's learned coefficients."""
    velocity: RowVector
    guessed_change: RowVector
    """`J Δv` for the initial guess."""


@dataclass(frozen=True)
class StopRows:
    """The rows of the edges: the coordinates, and then the contacts."""

    endpoints: Int[Tensor, "batch edge 2"]
    """The sender and receiver bodies of each edge."""
    mass: RowVector
    """The effective mass `1 / (J M⁻¹ Jᵀ)`."""
    velocity: RowVector
    guessed_change: RowVector
    """`J Δv` for the initial guess."""
    clearance: RowVector
    """`gap / h`, with the gap at the start of the substep."""


@dataclass(frozen=True)
class ContactRows:
    """The nearest contacts and their tangential velocities."""

    geometry: Contacts
    slip: Float[Tensor, "batch 2 contact 2"]
    """The velocity and then its guessed change, along each of the two tangents."""


@dataclass(frozen=True)
class ImpulseRows:
    """All rows of one substep."""

    coordinate_mass: Float[Tensor, "batch coordinate"]
    """The effective mass of each coordinate."""
    limit_side: Float[Tensor, "batch coordinate"]
    """1 where the lower limit is nearer, and -1 where the upper limit is."""
    free: FreeRows
    stops: StopRows
    contacts: ContactRows | None
    """None for a robot with no collision pairs."""


def compute_impulse_rows(
    robot: Robot, terms: RigidTerms, guess: InitialGuess, max_contacts: int
) -> ImpulseRows:
    """Find the `max_contacts` nearest contacts, and project the velocity and `guess` onto every row."""
    layout = terms.layout
    joint_motion = torch.stack([terms.qvel, guess.velocity_change], 1)
    coordinate_mass = guess.inverse_mass_matrix.diagonal(dim1=1, dim2=2).reciprocal()
    if terms.forces.coupling_rows is not None:
        coupling_mass = _compute_effective_mass(terms, guess, terms.forces.coupling_rows)
        coordinate_mass = torch.cat([coordinate_mass, coupling_mass], 1)

    free_jacobian = terms.bodies.rows.with_coordinates(terms.coordinate_jacobian)
    free_mass = _compute_free_mass(terms, coordinate_mass)
    free_motion = free_jacobian.apply(joint_motion)
    free = FreeRows(free_jacobian, free_mass, *free_motion.unbind(1))

    lower_gap = terms.coordinate_positions - layout.lower
    upper_gap = layout.upper - terms.coordinate_positions
    limit_side = 1 - 2 * (upper_gap < lower_gap).to(lower_gap)
    gap = torch.minimum(lower_gap, upper_gap)
    stop_motion = free_motion[..., 6 * layout.body_count :] * limit_side[:, None]
    stop_mass = coordinate_mass
    endpoints = layout.joint_endpoints.expand(len(joint_motion), -1, -1)

    contacts = None
    geometry = find_nearest_contacts(robot, terms.bodies, max_contacts)
    if geometry is not None:
        columns = geometry.jacobian.transpose(1, 3).flatten(2)
        contact_motion = torch.bmm(joint_motion, columns).unflatten(2, (3, -1)).mT
        contacts = ContactRows(geometry, contact_motion[..., 1:])
        gap = torch.cat([gap, geometry.gap], 1)
        stop_motion = torch.cat([stop_motion, contact_motion[..., 0]], 2)
        contact_mass = _compute_effective_mass(terms, guess, geometry.jacobian[:, :, 0])
        stop_mass = torch.cat([stop_mass, contact_mass], 1)
        endpoints = torch.cat([endpoints, geometry.bodies], 1)

    stop_velocity, stop_change = stop_motion.unbind(1)
    clearance = gap / terms.timing.dt - terms.timing.lead * stop_velocity
    stops = StopRows(endpoints, stop_mass, stop_velocity, stop_change, clearance)
    return ImpulseRows(coordinate_mass, limit_side, free, stops, contacts)


def _compute_effective_mass(terms: RigidTerms, guess: InitialGuess, jacobian: Jacobian) -> RowVector:
    inverse_mass = (guess.inverse_mass_matrix @ jacobian.mT * jacobian.mT).sum(1)
    return (inverse_mass + terms.layout.min_inverse_mass).reciprocal()


def _compute_free_mass(terms: RigidTerms, coordinate_mass: Tensor) -> RowVector:
    layout = terms.layout
    tree = terms.bodies.tree
    if not terms.factors:
        return concatenate_features(tree.row_inertia, coordinate_mass * layout.is_joint)
    # Learned forces scale with the total mass. Otherwise a fit would increase it to hide their errors.
    body_mass = tree.robot.mass * terms.factors["mass"]
    row_inertia = tree.row_inertia * body_mass.sum(1, keepdim=True) / layout.total_mass
    return terms.factors["drag"] * concatenate_features(row_inertia, coordinate_mass * layout.is_joint)
