"""The constant structure and features of a robot's graph."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from gnrl.robot import WORLD, Robot
from gnrl.robot.cache import KinematicTree, RobotCache
from gnrl.robot.forces import concatenate_rows
from gnrl.robot.jacobian import DofVector
from gnrl.robot.reference import ReferencePoseCache

ANGULAR = 0
"""The index of the angular value in a pair of scales."""
LINEAR = 1
"""The index of the linear value in a pair of scales."""
FREE_OUTPUTS = 4
"""The network's outputs for each free row: push, shift, linear drag and quadratic drag."""
STOP_OUTPUTS = 8
"""The network's outputs for each edge: two springs, bounce, offset, softness, time offset, gain, friction."""


class GraphLayout(RobotCache):
    """Bodies are nodes, with the world last. Each *coordinate* is an edge: the dofs, then the couplings."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        is_slide = KinematicTree.get_or_build(robot, like).is_slide
        reference = ReferencePoseCache.get_or_build(robot, like)
        topology = self.topology
        robot = self.robot
        coupling_count = len(topology.couplings)
        self.body_count = len(topology.bodies)
        self.dof_count = topology.nv
        self.coordinate_count = self.dof_count + coupling_count
        self.identity = torch.eye(self.dof_count, dtype=self.dtype, device=self.device)
        self.face_signs = self.make_float_tensor([1, -1]).view(2, 1, 1)
        """A friction pyramid has a face for each sign of each tangent."""

        child = self.make_index_tensor(topology.dof_body)
        parent = self.make_index_tensor(topology.body_parent)[child]
        coupling_endpoints = self.make_index_tensor(topology.coupling_bodies).view(-1, 2)
        endpoints = torch.cat([torch.stack([parent, child], -1), coupling_endpoints])
        self.joint_endpoints = endpoints % (self.body_count + 1)
        """[coordinate, 2]: the sender and receiver nodes."""

        has_spans = self.make_mask([index in topology.span_coupling for index in range(coupling_count)])
        is_linear = torch.cat([is_slide, has_spans | (robot.coupling_weights[0] * is_slide).any(-1)])
        self.kind = torch.where(is_linear, LINEAR, ANGULAR)
        """[coordinate]: `ANGULAR` or `LINEAR`."""
        body_row_kind = self.make_index_tensor(([ANGULAR] * 3 + [LINEAR] * 3) * self.body_count)
        self.row_kind = torch.cat([body_row_kind, self.kind])
        """The same for each free row."""

        limits = concatenate_rows(robot.limits, robot.coupling_limits)
        is_limited = limits.isfinite().all(-1)
        is_equality = self.make_mask(
            [False] * self.dof_count + [kind == "equality" for kind in topology.coupling_kind]
        )
        self.limited_coordinates = (is_limited.any(0) & ~is_equality).nonzero()[:, 0]
        self.equalities = is_equality.nonzero()[:, 0]
        # The bounds are asymmetric, so that the nearer limit of an unlimited joint is always the lower one.
        self.lower, self.upper = limits.clamp(-1e6, 1e9).unbind(-1)

        self.is_inner = functional.pad(parent != WORLD, (0, coupling_count)).to(self.dtype)
        """[coordinate]: 1 for a dof between two bodies. No force depends on a root's position or heading."""
        is_actuated = (robot.gear != 0).any(1).any(0)
        is_base_slide = is_slide & (parent == WORLD) & ~is_limited.any(0)[: self.dof_count] & ~is_actuated
        self.is_joint = functional.pad(~is_base_slide, (0, coupling_count), value=True).to(self.dtype)
        """[coordinate]: 0 for the slides of a floating base, which are world axes with no joint forces."""
        is_ball = self.make_mask([kind == "ball" for kind in topology.dof_kind])
        self.scalar_joint_dofs = (~is_base_slide & ~is_ball).nonzero()[:, 0]
        """The dofs of hinges and slides, except those of a floating base."""
        self.drive_fractions = robot.gear / robot.gear.abs().sum(1, keepdim=True).clamp(min=1e-20)
        """[batch, actuator, dof]: maps actions to a drive in [-1, 1] on each dof."""
        self.total_mass = robot.mass.sum(-1, keepdim=True)
        self.min_inverse_mass = 0.1 / self.total_mass
        """Added to a row's inverse mass, since an immobile point would have an infinite effective mass."""
        self.equality_mass = self._compute_equality_mass(reference, endpoints)

        # The offsets center typical robots: a body with the mean mass, and a radius of gyration of 8 cm.
        log_mass = (robot.mass * self.body_count / self.total_mass).log()
        log_radii = (robot.inertia / robot.mass[..., None]).clamp(min=1e-12).log() / 2 + 2.5
        self.node_features = concatenate_features(log_mass[..., None], log_radii)
        # A zero axis identifies a coupling, and a zero range identifies an equality.
        axis_in_child = (robot.axis[:, :, None] @ robot.body_pose[:, child, :, :3])[:, :, 0]
        half_range = torch.where(is_limited, self.upper - self.lower, 0) / 2
        scalars = torch.broadcast_tensors(is_linear.to(like), is_limited.to(like), half_range, self.is_inner)
        self.joint_features = concatenate_features(
            functional.pad(axis_in_child, (0, 0, 0, coupling_count)), torch.stack(scalars, -1)
        )

    def pad_to_coordinates(self, values: DofVector) -> Float[Tensor, "batch coordinate"]:
        """Append a zero for each coupling to the dofs' `values`."""
        return functional.pad(values, (0, self.coordinate_count - self.dof_count))

    def _compute_equality_mass(self, reference: ReferencePoseCache, endpoints: Tensor) -> Tensor:
        """Equalities between the same two bodies share one mass, so that an immobile one is not too stiff."""
        jacobian = reference.coupling_rows[:, self.equalities - self.dof_count]
        inverse_mass = reference.compute_inverse_mass(jacobian)
        same_bodies = (endpoints[self.equalities, None] == endpoints[self.equalities]).all(-1).to(self.dtype)
        return (inverse_mass @ same_bodies / same_bodies.sum(0) + self.min_inverse_mass).reciprocal()


def concatenate_features(*parts: Tensor) -> Tensor:
    """Concatenate `parts` on the last axis, broadcasting batch axes of length 1."""
    batch_size = max(len(part) for part in parts)
    return torch.cat(
        [part if len(part) == batch_size else part.expand(batch_size, *part.shape[1:]) for part in parts], -1
    )
