"""Baseline: the forward model of Sanchez-Gonzalez et al. (2018), which predicts each body's motion."""

from collections.abc import Sequence
from typing import Literal

import torch
from jaxtyping import Float
from pydantic import NonNegativeFloat
from pydantic.dataclasses import dataclass
from torch import Tensor
from torch.linalg import cross
from torch.nn import functional

from gnrl.config import STRICT_CONFIG, Count, Width
from gnrl.data import Trajectory
from gnrl.graph import Graph
from gnrl.models.base import Context, StepTiming
from gnrl.models.learned import SingleRobotModel
from gnrl.nn import GNBlock, Normalizer, Widths
from gnrl.robot import RigidBodies, Robot, State
from gnrl.robot.cache import RobotCache
from gnrl.robot.coordinates import compute_safe_norm, integrate_positions
from gnrl.robot.forces import get_actuator_signals, integrate_activations
from gnrl.robot.reference import ReferencePoseCache
from gnrl.robot.rigid import solve_mass_matrix

BodyStates = Float[Tensor, "batch body 6 3"]
"""Each body's three axes, center, angular velocity and velocity, in world coordinates."""
NODE_FEATURES = 23
"""The input size of a body."""
EDGE_FEATURES = 13
"""The input size of a joint."""
NODE_OUTPUTS = 12
"""The output size of a body: a rotation vector, and the changes of its center and two velocities."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class PaperConfig:
    """The options of `PaperGN`."""

    kind: Literal["paper"] = "paper"
    width: Width = 64
    """The size of each latent and hidden layer."""
    depth: Count = 1
    """The number of hidden layers in each MLP."""
    noise: NonNegativeFloat = 0.2
    """The input noise in training, as a fraction of each quantity's change in one step."""


class JointEdges(RobotCache):
    """The static graph, with an edge in each direction for every dof. The world is the last node."""

    def __init__(self, robot: Robot, like: Tensor) -> None:
        super().__init__(robot, like)
        self.gear = ReferencePoseCache.get_or_build(robot, like).actuator_rows
        topology = self.topology
        robot = self.robot
        child = self.make_index_tensor(topology.dof_body)
        parent = self.make_index_tensor(topology.body_parent)[child] % (len(topology.bodies) + 1)
        self.senders = torch.cat([parent, child])
        self.receivers = torch.cat([child, parent])
        is_slide = self.make_float_tensor([[kind == "slide" for kind in topology.dof_kind]])
        self.total_gear = self.gear.abs().sum(1).clamp(min=1e-9)
        scalars = torch.stack([is_slide, robot.damping, robot.stiffness, robot.armature, self.total_gear], -1)
        static = torch.cat([scalars, robot.axis, robot.limits.nan_to_num(posinf=0, neginf=0)], -1)
        directions = self.make_float_tensor([[1, 0]] * topology.nv + [[0, 1]] * topology.nv)[None]
        self.edges = torch.cat([static.repeat(1, 2, 1), directions], -1)
        self.nodes = torch.cat(
            [robot.mass[..., None], robot.inertia, torch.ones_like(robot.mass[..., None])], -1
        )


class PaperGN(SingleRobotModel):
    """Two GN blocks with a skip connection. The bodies' states are carried in `State.memory`.

    Departures: orientations are rotation matrices, the activation and loss are the other models',
    and `qpos` and `qvel` are fitted to the bodies by least squares, which does not feed back.
    """

    varies: Tensor
    """A mask of the outputs that are nonzero in the data, which keeps a planar robot in its plane."""

    def __init__(
        self, config: PaperConfig, robots: Sequence[Robot], step_timings: Sequence[StepTiming]
    ) -> None:
        super().__init__(config, robots, step_timings)
        width = config.width
        hidden = [config.width] * config.depth
        self.nodes = Normalizer(NODE_FEATURES)
        self.edges = Normalizer(EDGE_FEATURES)
        self.changes = Normalizer(NODE_OUTPUTS)
        self.first = GNBlock(Widths(NODE_FEATURES, EDGE_FEATURES), Widths(width, width, width), hidden)
        skipped = Widths(NODE_FEATURES + width, EDGE_FEATURES + width, width)
        self.second = GNBlock(skipped, Widths(NODE_OUTPUTS, width), hidden)
        self.register_buffer("top_speed", torch.ones(2, 3))
        self.register_buffer("varies", torch.ones(NODE_OUTPUTS))

    def calibrate(self, samples: Sequence[Trajectory]) -> None:
        robot = self.robots[0]
        (sample,) = samples
        before, after = _compute_body_trajectories(robot, sample.states).unbind(1)
        graph = self._build_graph(
            robot, before, get_actuator_signals(robot, sample.actions[:, 0], sample.states[:, 0].act)
        )
        self.nodes.fit(graph.nodes)
        self.edges.fit(graph.edges)
        changes = _compute_change(before, after)
        self.changes.fit(changes)
        self.varies.copy_(changes.abs().amax((0, 1)) > 1e-6)
        self.top_speed.copy_(1.5 * after[:, :, 4:].abs().amax((0, 1)))

    def _build_graph(self, robot: Robot, bodies: BodyStates, controls: Tensor) -> Graph:
        layout = JointEdges.get_or_build(robot, controls)
        batch_size = len(controls)
        horizontal_center = functional.pad(bodies[:, :, 3:4, :2].mean(1, keepdim=True), (0, 1, 3, 2))
        nodes = torch.cat(
            [(bodies - horizontal_center).flatten(2), layout.nodes.expand(batch_size, -1, -1)], -1
        )
        control = (controls @ layout.gear[0] / layout.total_gear).repeat(1, 2)
        edges = torch.cat([layout.edges.expand(batch_size, -1, -1), control[..., None]], -1)
        return Graph(functional.pad(nodes, (0, 0, 0, 1)), edges, layout.senders, layout.receivers)

    def _predict_bodies(
        self, robot: Robot, bodies: BodyStates, action: Tensor, act: Tensor | None
    ) -> BodyStates:
        raw = self._build_graph(robot, bodies, get_actuator_signals(robot, action, act))
        graph = raw.replace(nodes=self.nodes(raw.nodes).clamp(-10, 10), edges=self.edges(raw.edges))
        latent = self.first(graph)
        skipped = latent.replace(
            nodes=torch.cat([graph.nodes, latent.nodes], -1), edges=torch.cat([graph.edges, latent.edges], -1)
        )
        return _apply_change(bodies, self.changes.inverse(self.second(skipped).nodes[:, :-1]) * self.varies)

    def loss(self, robot: Robot, truth: Trajectory, scale: Tensor, context: Context | None = None) -> Tensor:
        targets = _compute_body_trajectories(robot, truth.states)
        bodies = targets[:, 0]
        errors = []
        if self.training:
            # The targets have no noise, so the model learns to correct joint separation.
            noise = torch.randn(*bodies.shape[:2], NODE_OUTPUTS, device=bodies.device)
            bodies = _apply_change(bodies, self.config.noise * self.changes.std * self.varies * noise)
        for time, action in enumerate(truth.actions.unbind(1), 1):
            bodies = self._predict_bodies(robot, bodies, action, truth.states[:, time - 1].act)
            errors.append(_compute_change(targets[:, time], bodies) / (time * self.changes.std))
        return self.compute_robust_loss(torch.stack(errors))

    def step(self, robot: Robot, state: State, action: Tensor, context: Context | None = None) -> State:
        bodies = _compute_body_states(robot, state) if state.memory is None else state.memory
        speed_cap = bodies[:, :, 4:].abs().maximum(self.top_speed)
        bodies = self._predict_bodies(robot, bodies, action, state.act)
        bodies = torch.cat([bodies[:, :, :4], bodies[:, :, 4:].clamp(-speed_cap, speed_cap)], 2)
        qpos = state.qpos
        for _ in range(2):
            rigid = RigidBodies(robot, qpos)
            poses = torch.cat([rigid.axes, rigid.centres], 2)
            offsets = _compute_change(poses, bodies[:, :, :4]).unflatten(2, (2, 3))
            # Weighting by inertia gives rotations and translations the same units.
            local = (torch.stack([offsets, bodies[:, :, 4:]], 1) @ rigid.axes[:, None].mT).flatten(2)
            weighted = rigid.jacobian.mT * rigid.tree.row_inertia[:, None]
            ridge = 1e-9 * torch.eye(robot.topology.nv, device=qpos.device)
            displacement, qvel = solve_mass_matrix(
                weighted @ rigid.jacobian + ridge, weighted @ local.mT
            ).unbind(-1)
            qpos = integrate_positions(rigid.tree, qpos, displacement.clamp(-1, 1))
        return State(qpos, qvel, integrate_activations(robot, state.act, action, self.dt, state.qpos), bodies)


def _compute_body_states(robot: Robot, state: State) -> BodyStates:
    rigid = RigidBodies(robot, state.qpos)
    return torch.cat(
        [rigid.axes, rigid.centres, rigid.compute_twists(state.qvel).unflatten(2, (2, 3)) @ rigid.axes], 2
    )


def _compute_body_trajectories(robot: Robot, states: State) -> Float[Tensor, "batch time body 6 3"]:
    flat_states = states.map(lambda values: values.flatten(0, 1))
    return _compute_body_states(robot, flat_states).unflatten(0, states.qpos.shape[:2])


def _apply_change(bodies: BodyStates, change: Tensor) -> BodyStates:
    """Rotate each body by the rotation vector `change[..., :3]`, and add the other components."""
    rotation = change[:, :, None, :3]
    axes = bodies[:, :, :3]
    angle = compute_safe_norm(rotation)
    tangent = cross(rotation / angle, axes)
    axes = axes + angle.sin() * tangent + (1 - angle.cos()) * cross(rotation / angle, tangent)
    return torch.cat([axes, bodies[:, :, 3:] + change[:, :, 3:].unflatten(2, (3, 3))], 2)


def _compute_change(before: Tensor, after: Tensor) -> Tensor:
    """Return the change from `before` to `after`: the inverse of `_apply_change`."""
    axis = cross(before[:, :, :3], after[:, :, :3]).sum(2) / 2
    cosine = ((before[:, :, :3] * after[:, :, :3]).sum((2, 3))[..., None] - 1) / 2
    sine = compute_safe_norm(axis)
    return torch.cat([axis * (torch.atan2(sine, cosine) / sine), (after - before)[:, :, 3:].flatten(2)], -1)
