"""The impulse laws `p(Δu)`, and the decoding of their coefficients from the network's outputs.

Each law is a frozen dataclass with a `linearize` method. To add a joint law, define its class and decoder
here, add a field to `ImpulseLaws`, and add its tangent in `solver.solve_impulse_balance`. The output counts
are in `layout.py`.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from gnrl.models.force.features import FeatureScales
from gnrl.models.force.hardware import DryFriction, HardwareLaws
from gnrl.models.force.network import NetworkOutputs
from gnrl.models.force.rows import FreeRows, ImpulseRows, StopRows
from gnrl.models.force.stiffness import LinearImpulse
from gnrl.models.force.terms import RigidTerms
from gnrl.robot.jacobian import (
    DenseJacobian,
    DofVector,
    Jacobian,
    RowVector,
    TreeJacobian,
    apply_jacobian,
    stack_jacobians,
)

MAX_DRAG = 20
"""The bound on a drag coefficient, in units of the row's mass."""
MAX_STOP_GAIN = 100
"""The bound on the learned gain of a stop or an equality, in units of the row's mass."""
MAX_SOFTNESS = 0.04
"""The scale of a stop's softness, in units of the typical velocity change in a substep."""
MAX_FRICTION = 2
"""The bound on the friction coefficient."""
PUSH_SCALE = 0.05
"""The scale of `push` and `shift`, in units of the row's mass times its typical velocity change."""
MIN_SOFTPLUS_INPUT = -20
"""Below this a stop's impulse is negligible, and denormal numbers would slow down later products."""

StopOutputs = Float[Tensor, "batch stop_output edge"]


@dataclass(frozen=True)
class FreeImpulses:
    """`p = push - (linear + quadratic·|ū|) ū` on each free row, with `ū = u + lag·Δu`."""

    jacobian: DenseJacobian | TreeJacobian
    velocity: RowVector
    push: RowVector
    linear: RowVector
    quadratic: RowVector
    shift: RowVector
    """An impulse that changes the position but not the final velocity."""

    def linearize(self, velocity_change: DofVector | None, lag: Tensor) -> LinearImpulse:
        """Return the tangent at `velocity_change`, or at zero if it is None."""
        mean_velocity = self.velocity
        if velocity_change is not None:
            mean_velocity = mean_velocity + lag * self.jacobian.apply(velocity_change[:, None])[:, 0]
        quadratic_drag = self.quadratic * mean_velocity.abs()
        slope = self.linear.add(quadratic_drag, alpha=2)
        offset = self.push + quadratic_drag * mean_velocity - slope * self.velocity
        return LinearImpulse(
            self.jacobian.compute_weighted_gram(lag * slope), self.jacobian.apply_transpose(offset)
        )


@dataclass(frozen=True)
class StopImpulses:
    """`p = gain · softness · softplus((target - Δu) / softness)` on each limit and each contact face.

    A contact has the four faces of a friction pyramid: its normal, plus or minus the friction coefficient
    times each tangent.
    """

    jacobian: Jacobian
    target: RowVector
    gain: RowVector
    softness: RowVector
    """The width of the velocity range over which the impulse activates."""
    time_offset: RowVector
    """The fraction of the substep by which this impulse precedes the others."""

    def linearize(self, velocity_change: DofVector) -> tuple[RowVector, RowVector]:
        """Return the `offset` and `slope` of the tangent `p ≈ offset - slope·Δu` at `velocity_change`."""
        row_change = apply_jacobian(self.jacobian, velocity_change)
        violation = ((self.target - row_change) / self.softness).clamp(min=MIN_SOFTPLUS_INPUT)
        slope = self.gain * violation.sigmoid()
        impulse = self.gain * self.softness * functional.softplus(violation)
        return torch.addcmul(impulse, slope, row_change), slope


@dataclass(frozen=True)
class ImpulseLaws:
    """The laws of one substep. A law is None if the robot has no row for it."""

    free: FreeImpulses
    stops: StopImpulses | None
    equalities: LinearImpulse | None
    friction: DryFriction | None


def decode_impulse_laws(
    terms: RigidTerms,
    rows: ImpulseRows,
    scales: FeatureScales,
    outputs: NetworkOutputs,
    hardware: HardwareLaws | None,
) -> ImpulseLaws:
    """Convert the network's `outputs` to bounded coefficients, and add the friction of `hardware`."""
    friction_factor = terms.factors.get("friction", 1.0)
    if hardware is not None:
        friction_factor = friction_factor * hardware.contact_friction
    return ImpulseLaws(
        free=_decode_free_impulses(rows.free, scales, outputs.free),
        stops=_decode_stop_impulses(terms, rows, scales, outputs.stops, friction_factor),
        equalities=_decode_equality_impulses(terms, rows, outputs.stops),
        friction=None if hardware is None else hardware.make_friction(terms),
    )


def _decode_free_impulses(
    rows: FreeRows, scales: FeatureScales, outputs: Float[Tensor, "batch free_output free_row"]
) -> FreeImpulses:
    """Zero outputs give no push and almost no drag."""
    push_outputs, drag_outputs = outputs.split(2, 1)
    push_mass, drag_mass = (rows.mass[:, None] * scales.output_gains).split(2, 1)
    # sinh has a fine resolution near zero, where an accurate description puts the outputs, and a wide range.
    push, shift = (push_outputs.clamp(-6, 6).sinh() * (PUSH_SCALE * scales.free_change * push_mass)).unbind(1)
    linear, quadratic = ((3 * drag_outputs - 8).sigmoid() * (MAX_DRAG * drag_mass)).unbind(1)
    return FreeImpulses(rows.jacobian, rows.velocity, push, linear, quadratic / scales.free_velocity, shift)


def _decode_stop_impulses(
    terms: RigidTerms,
    rows: ImpulseRows,
    scales: FeatureScales,
    outputs: StopOutputs,
    friction_factor: Tensor | float,
) -> StopImpulses | None:
    layout = terms.layout
    limited = layout.limited_coordinates
    if rows.contacts is None and not len(limited):
        return None
    edge_coefficients = _decode_stop_coefficients(rows.stops, scales, outputs)
    jacobian = (terms.coordinate_jacobian * rows.limit_side[..., None])[:, limited]
    velocity = rows.stops.velocity[:, limited]
    coefficients = edge_coefficients[..., limited]
    if rows.contacts is not None:
        contact_edges = slice(layout.coordinate_count, None)
        max_friction = MAX_FRICTION * friction_factor
        friction = max_friction * (outputs[:, 7, contact_edges] - 0.7).sigmoid()
        face_slopes = friction[:, None, None] * layout.face_signs
        normal, tangents = rows.contacts.geometry.jacobian.transpose(1, 3)[:, :, None].split([1, 2], 3)
        face_jacobian = torch.addcmul(normal, face_slopes[:, None], tangents).flatten(2).mT
        face_velocity = torch.addcmul(
            rows.stops.velocity[:, None, None, contact_edges], face_slopes, rows.contacts.slip[:, :1].mT
        )
        # Each of the four faces has a quarter of its contact's gain.
        face_factors = edge_coefficients.new_tensor([1, 0.25, 1, 1, 1])[:, None, None]
        face_coefficients = face_factors * edge_coefficients[..., contact_edges]
        jacobian = stack_jacobians(jacobian, face_jacobian)
        velocity = torch.cat([velocity, face_velocity.flatten(1)], 1)
        coefficients = torch.cat([coefficients, face_coefficients.repeat(1, 1, 4)], 2)
    rest_target, gain, softness, time_offset, bounce = coefficients
    return StopImpulses(jacobian, rest_target - bounce * velocity, gain, softness, time_offset)


def _decode_stop_coefficients(
    rows: StopRows, scales: FeatureScales, outputs: StopOutputs
) -> Float[Tensor, "5 batch edge"]:
    """Return `offset - spring·gap/h`, `gain`, `softness`, `time_offset` and `bounce`.

    Zero outputs give a stiff, inelastic stop that removes 30% of a penetration in each substep.
    """
    gap_spring, penetration_spring, bounce, offset, softness, time_offset = outputs[:, :6].sigmoid().unbind(1)
    # A positive gap always lowers the target, so distant surfaces exert no impulse.
    spring = torch.where(rows.clearance > 0, 0.3 + 1.4 * gap_spring, 0.6 * penetration_spring)
    rest_target = (offset - 0.5) * scales.stop_change - spring * rows.clearance
    gain = rows.mass * (scales.min_stop_gain + MAX_STOP_GAIN * (2 * outputs[:, 6] - 3).sigmoid())
    softness = scales.stop_change * MAX_SOFTNESS * (0.01 + softness.square())
    return torch.stack([rest_target, gain, softness, time_offset - 0.5, 2 * bounce])


def _decode_equality_impulses(
    terms: RigidTerms, rows: ImpulseRows, outputs: StopOutputs
) -> LinearImpulse | None:
    """Return `p = gain · (target - Δu)` on each equality, which is already linear."""
    equalities = terms.layout.equalities
    if not len(equalities):
        return None
    spring, bounce, gain = outputs[:, :3, equalities].unbind(1)
    jacobian = terms.coordinate_jacobian[:, equalities] * rows.limit_side[:, equalities, None]
    rest_target = -spring.sigmoid() * rows.stops.clearance[:, equalities]
    target = rest_target - 2 * bounce.sigmoid() * rows.stops.velocity[:, equalities]
    gain = MAX_STOP_GAIN * terms.layout.equality_mass * (2 * gain - 1).sigmoid()
    return LinearImpulse.from_rows(jacobian, gain * target, gain)
