"""One-step predictors for the particle systems of `gnrl_envs.particles`, and their training."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from gnrl.graph import Graph
from gnrl.nn import InteractionNetwork, Normalizer, Widths, mlp
from gnrl.training import TrainConfig, fit
from gnrl_envs.particles import Chain, Scenes

EFFECT_PENALTY = 0.01
"""The weight in the loss of the norms of the Interaction Network's effects."""
CLEARANCE_RESOLUTION = 1e-3
"""The smallest clearance that the edge features resolve, in metres."""
CHUNK_SIZE = 2000
"""The scenes in one forward pass outside training."""
EVENT_WINDOW_STEPS = 5
"""The length of the window, centred on a large target, whose steps are sampled more often."""

TargetFunction = Callable[[Scenes], Tensor]
"""Returns what a predictor learns: [scene, object, 2] for each object, or [scene, 1] for the whole scene."""


def compute_velocity_change(scenes: Scenes) -> Float[Tensor, "scene object 2"]:
    """Return the true change of each object's velocity over one step."""
    return scenes.compute_next_velocity() - scenes.velocity


def compute_energy(scenes: Scenes) -> Float[Tensor, "scene 1"]:
    """Return the true potential energy of each scene."""
    return scenes.compute_potential_energy()[:, None]  # type: ignore[attr-defined]


def simulate_scenes(
    initial_scenes: Scenes, steps: int, step_function: Callable[[Scenes], Scenes] | None = None
) -> Scenes:
    """Roll out a batch of scenes.

    Args:
        initial_scenes: The first state of each trajectory.
        steps: The number of states in a trajectory, including the first.
        step_function: The dynamics. The default is the simulator.

    Returns:
        All states as one batch, in step-major order.
    """
    states = [initial_scenes]
    for _ in range(steps - 1):
        states.append(step_function(states[-1]) if step_function else states[-1].step())
    return type(initial_scenes).concatenate(states)


def build_scene_graph(scenes: Scenes, include_absolute_state: bool) -> Graph:
    """Return the input graph of `scenes`. No feature is a force.

    The edge features are geometry and relative velocity, on linear and logarithmic scales. The node features
    are constants, and with `include_absolute_state` also the position and velocity.
    """
    is_free = scenes.inverse_mass > 0
    masses = torch.where(is_free, 1 / scenes.inverse_mass, 1)
    constants = scenes.get_gravity() if isinstance(scenes, Chain) else scenes.constants
    node_features = [scenes.inverse_mass, masses.log(), is_free, scenes.radius]
    if include_absolute_state:
        node_features += [scenes.position, scenes.velocity]
    node_features.append(constants.expand(-1, is_free.shape[1], -1))

    lengths, directions = scenes.compute_edge_geometry()
    relative_velocity = scenes.compute_differences(scenes.velocity)
    clearance = lengths - torch.add(*scenes.gather_endpoints(scenes.radius))
    edge_features = [
        directions,
        lengths,
        (lengths.abs() + CLEARANCE_RESOLUTION).log(),
        (clearance / CLEARANCE_RESOLUTION).asinh(),
        relative_velocity,
        (relative_velocity * directions).sum(-1, keepdim=True),
    ]
    if isinstance(scenes, Chain):
        edge_features.append(scenes.get_spring_parameters())
    return Graph(torch.cat(node_features, -1), torch.cat(edge_features, -1), *scenes.links)


def compress_outliers(values: Tensor) -> Tensor:
    """Compress standardized `values` logarithmically beyond about 3, so an ejected body cannot dominate."""
    return 3 * (values / 3).asinh()


class ScenePredictor(nn.Module):
    """A network that predicts a per-object or a per-scene target.

    Args:
        example: Scenes whose statistics normalize the features and the target.
        compute_target: The quantity to predict.
        kind: "relations" for an Interaction Network, "no-relations" for the same network without edges,
            or "mlp" for an MLP on all features.

    Attributes:
        target_std: The standard deviation of the target in `example`.
        effect_norm: The sum of the effects' norms per object, in the last forward pass.
    """

    def __init__(self, example: Scenes, compute_target: TargetFunction, kind: str) -> None:
        super().__init__()
        target = compute_target(example)
        self.kind = kind
        self.is_per_scene = target.ndim == 2
        # The baselines need absolute positions and velocities, and so does gravitational energy.
        self.include_absolute_state = kind != "relations" or self.is_per_scene
        self.target_std = float(target.std())
        self.target_mean = float(target.mean()) if self.is_per_scene else 0.0
        graph = build_scene_graph(example, self.include_absolute_state)
        self.node_normalizer = Normalizer(graph.nodes.shape[-1]).fit(graph.nodes)
        self.edge_normalizer = Normalizer(graph.edges.shape[-1]).fit(graph.edges)
        self.effect_norm = torch.zeros(())
        self.network: nn.Module
        if kind == "mlp":
            self.network = mlp([graph.nodes[0].numel() + graph.edges[0].numel(), 300, 300, target[0].numel()])
        else:
            self.network = InteractionNetwork(
                Widths(graph.nodes.shape[-1], graph.edges.shape[-1]),
                target.shape[-1],
                summary=self.is_per_scene,
                effect=16,
                relation_hidden=(64,) * 3,
                object_hidden=(64,),
            )

    def forward(self, scenes: Scenes) -> Tensor:
        """Return the predicted target. A per-object prediction is zero for fixed objects."""
        graph = build_scene_graph(scenes, self.include_absolute_state)
        graph = graph.replace(
            nodes=compress_outliers(self.node_normalizer(graph.nodes)),
            edges=compress_outliers(self.edge_normalizer(graph.edges)),
        )
        if self.kind == "no-relations":
            graph = Graph(graph.nodes, graph.edges[:, :0], graph.senders[:0], graph.receivers[:0])
        if isinstance(self.network, InteractionNetwork):
            graph = self.network.relations(graph)
            output = self.network.predict_from_effects(graph)
            self.effect_norm = graph.edges.norm(dim=-1).sum(1).mean() / graph.nodes.shape[1]
        else:
            output = self.network(torch.cat([graph.nodes.flatten(1), graph.edges.flatten(1)], 1))
        prediction = self.target_mean + self.target_std * output
        if self.is_per_scene:
            return prediction
        return prediction.view_as(scenes.velocity) * (scenes.inverse_mass > 0)

    @torch.no_grad()
    def step(self, scenes: Scenes) -> Scenes:
        """Return the next state of `scenes`. The target must be `compute_velocity_change`."""
        return scenes.integrate(scenes.velocity + self(scenes))


@torch.no_grad()
def apply_in_chunks(function: Callable[[Scenes], Tensor], scenes: Scenes) -> Tensor:
    """Return `function(scenes)` without gradients, computed `CHUNK_SIZE` scenes at a time."""
    starts = range(0, len(scenes.position), CHUNK_SIZE)
    return torch.cat([function(scenes[start : start + CHUNK_SIZE]) for start in starts])


def compute_squared_error(
    model: ScenePredictor | None, compute_target: TargetFunction, scenes: Scenes
) -> float:
    """Return the mean squared error of `model`, or of predicting zero if None. Fixed objects are excluded."""
    errors = apply_in_chunks(lambda chunk: (model(chunk) if model else 0) - compute_target(chunk), scenes)
    if errors.ndim > 2:
        errors = errors[scenes.inverse_mass[..., 0] > 0]
    return errors.square().mean().item()


def compute_sampling_cdf(trajectories: Scenes, steps: int, compute_target: TargetFunction) -> np.ndarray:
    """Return the cumulative probability of sampling each state of `trajectories` except the last.

    Events such as collisions are rare, so states with large targets and their neighbours get more weight.
    """
    magnitudes = apply_in_chunks(lambda chunk: compute_target(chunk).flatten(1).abs().amax(1), trajectories)
    magnitudes = magnitudes.view(steps, -1).double()
    window_maxima = functional.max_pool1d(magnitudes.T, EVENT_WINDOW_STEPS, 1, EVENT_WINDOW_STEPS // 2).T
    weights = (
        1
        + magnitudes / magnitudes.mean()
        + window_maxima / window_maxima.mean()
        + magnitudes**2 / magnitudes.square().mean()
    ).flatten()
    return (weights.cumsum(0) / weights.sum()).numpy()[:-1]


def fit_scenes(
    initial_scenes: Sequence[Scenes],
    steps: int,
    compute_target: TargetFunction,
    kind: str,
    config: TrainConfig,
) -> ScenePredictor:
    """Train a `ScenePredictor` on simulated trajectories.

    Args:
        initial_scenes: Batches of initial states. Different batches may have different object counts.
        steps: The number of states in each trajectory.
        compute_target: The quantity to predict.
        kind: The architecture, as in `ScenePredictor`.
        config: The training options.
    """
    datasets = [simulate_scenes(batch, steps) for batch in initial_scenes]
    cdfs = [compute_sampling_cdf(dataset, steps, compute_target) for dataset in datasets]

    def sample_batch(rng: np.random.Generator, batch_size: int = config.batch_size) -> Scenes:
        index = rng.integers(len(datasets))
        return datasets[index][torch.from_numpy(cdfs[index].searchsorted(rng.random(batch_size)))]

    def compute_loss(scenes: Scenes) -> Tensor:
        errors = (model(scenes) - compute_target(scenes)) / model.target_std
        charbonnier_loss = (errors.square() + 0.01).sqrt().mean()
        return charbonnier_loss + EFFECT_PENALTY * model.effect_norm

    example = sample_batch(np.random.default_rng(config.seed), CHUNK_SIZE)
    model = ScenePredictor(example, compute_target, kind)
    fit(model, sample_batch, compute_loss, lambda: compute_loss(example).item(), config)
    return model
