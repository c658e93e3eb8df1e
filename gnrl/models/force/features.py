"""The network's input features, which are invariant to the robot's horizontal position and heading."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from gnrl.models.force.calibration import Calibration
from gnrl.models.force.layout import LINEAR, GraphLayout, concatenate_features
from gnrl.models.force.rows import ImpulseRows
from gnrl.models.force.terms import RigidTerms

NODE_FEATURES = 19
"""The feature count of a body."""
JOINT_FEATURES = 23
"""The feature count of a coordinate."""
CONTACT_FEATURES = 13
"""The feature count of a contact."""
STANDARD_GRAVITY = 9.81
"""The unit of the gravity feature, in m/s²."""
APPROACH_PROJECTION = (
    (100.0, 20.0, 3.0, 0.3, 1.0, 1.0, 0.0, 0.0),
    (0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 0.5, 0.0),
    (0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.5),
)
"""Maps a stop's clearance, velocity and guessed change to eight features.

They are the gap at four scales, since contact laws change within a fraction of a millimeter; the final gap
without and with the guess; and the velocity and its change.
"""


@dataclass(frozen=True)
class FeatureScales:
    """The robot's calibration, expanded to rows."""

    free_velocity: Float[Tensor, " free_row"]
    """The mean speed in the training data."""
    free_change: Float[Tensor, " free_row"]
    """The mean velocity change in one substep."""
    stop_change: Float[Tensor, " edge"]
    """The same for the stop rows."""
    output_gains: Float[Tensor, "output free_row"]
    """The robot's multipliers of the network's outputs."""
    min_stop_gain: Float[Tensor, " 1"]


@dataclass(frozen=True)
class GraphFeatures:
    """The input graph of the network. Its edges are the coordinates, and then the contacts."""

    bodies: Float[Tensor, "batch body node_feature"]
    joints: Float[Tensor, "batch coordinate joint_feature"]
    contacts: Float[Tensor, "batch contact contact_feature"] | None
    endpoints: Int[Tensor, "batch edge 2"]


def compute_feature_scales(layout: GraphLayout, rows: ImpulseRows, calibration: Calibration) -> FeatureScales:
    """Select the angular or linear scale of `calibration` for each of `rows`."""
    change = calibration.change
    contact_count = rows.stops.clearance.shape[1] - layout.coordinate_count
    stop_change = torch.cat([change[layout.kind], change[LINEAR].expand(contact_count)])
    body_gains, joint_gains = calibration.gains.exp().view(2, -1, 1)
    output_gains = torch.cat(
        [body_gains.expand(-1, 6 * layout.body_count), joint_gains.expand(-1, layout.coordinate_count)], 1
    )
    return FeatureScales(
        free_velocity=calibration.speed[layout.row_kind],
        free_change=change[layout.row_kind],
        stop_change=stop_change,
        output_gains=output_gains,
        min_stop_gain=calibration.min_gain,
    )


def compute_features(terms: RigidTerms, rows: ImpulseRows, scales: FeatureScales) -> GraphFeatures:
    """Compute the dimensionless features of the bodies, coordinates and contacts."""
    layout = terms.layout
    coordinate_count = layout.coordinate_count
    free = rows.free
    stops = rows.stops

    motion = squash(
        torch.stack([free.velocity / scales.free_velocity, free.guessed_change / scales.free_change], -1)
    )
    body_motion, joint_motion = motion.split([6 * layout.body_count, coordinate_count], 1)
    gravity = terms.bodies.gravity / STANDARD_GRAVITY
    bodies = concatenate_features(
        layout.node_features, gravity, body_motion.reshape(len(motion), layout.body_count, 12)
    )

    approach = torch.stack([stops.clearance, stops.velocity, stops.guessed_change], -1)
    approach = approach / scales.stop_change[:, None]
    log_mass = (stops.mass / layout.total_mass).log()[..., None] / 3 + 1
    stop_features = torch.cat([(approach @ approach.new_tensor(APPROACH_PROJECTION)).tanh(), log_mass], -1)
    joint_scalars = [
        terms.coordinate_positions.sin() * layout.is_inner,
        terms.coordinate_positions.cos() * layout.is_inner,
        rows.limit_side,
        layout.pad_to_coordinates(terms.damping) / rows.coordinate_mass,
        squash(
            layout.pad_to_coordinates(terms.drive_impulse)
            / (rows.coordinate_mass * scales.stop_change[:coordinate_count])
        ),
    ]
    joints = concatenate_features(
        layout.joint_features,
        joint_motion,
        stop_features[:, :coordinate_count],
        torch.stack(joint_scalars, -1),
    )
    joints = joints * layout.is_joint[:, None]
    if rows.contacts is None:
        return GraphFeatures(bodies, joints, None, stops.endpoints)

    squared_slip = rows.contacts.slip.cumsum(1).square().sum(-1).mT / scales.stop_change[-1].square()
    touches_world = (rows.contacts.geometry.bodies[..., :1] == layout.body_count).to(squared_slip)
    normal_velocity = squash(approach[:, coordinate_count:, 1:2])
    contacts = torch.cat(
        [
            stop_features[:, coordinate_count:],
            normal_velocity,
            (squared_slip + 0.01).log() / 3,
            touches_world,
        ],
        -1,
    )
    return GraphFeatures(bodies, joints, contacts, stops.endpoints)


def squash(values: Tensor) -> Tensor:
    """Return `x / (1 + x²)^¼`: linear near zero and a square root beyond, which limits extrapolation."""
    return values * (1 + values.square()).sqrt().rsqrt()
