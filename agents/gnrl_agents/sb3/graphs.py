"""A graph network over the robot's bodies, as a feature extractor for PPO, SAC and TD3."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor, nn

from gnrl.graph import Graph
from gnrl.models.force.features import squash
from gnrl.nn import GNBlock, Widths
from gnrl.robot.robot import ROBOT_PARAM_PREFIX, extract_robot_overrides
from gnrl_agents.sb3.wrappers import get_inner_env, require_unchanged_observations, select_observation_rows
from gnrl_envs import FlatGraphObservation
from gnrl_envs.graph_features import EDGE_FEATURES, NODE_FEATURES

NODE_WIDTH = sum(NODE_FEATURES.values())
"""Number of features of a node in a graph observation."""
EDGE_WIDTH = sum(EDGE_FEATURES.values())
"""Number of features of an edge in a graph observation."""
DROPPED_NODE_WIDTH = 8
"""Node features that the network does not read: the horizontal position, and two rows of the rotation."""
POINT_WIDTH = 4
"""Node inputs for each task point: its direction in the body's frame, and its distance."""


class VecGraphObservation(VecEnvWrapper):
    """`FlatGraphObservation` for a vectorized robot env, with batched forward kinematics.

    Raises:
        ValueError: If a wrapper inside `venv` changes the observations.
    """

    def __init__(self, venv: VecEnv) -> None:
        self.graph_wrapper = FlatGraphObservation(require_unchanged_observations(venv))
        super().__init__(venv, self.graph_wrapper.observation_space)

    def reset(self) -> dict[str, np.ndarray]:
        """Reset all envs, and return their batched `nodes`, `edges` and `globals`."""
        return self._convert_observations(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        """Finish the step, and convert the observations, including each `terminal_observation`."""
        observations, rewards, dones, infos = self.venv.step_wait()
        for env_index in np.flatnonzero(dones):
            info = infos[env_index]
            info["terminal_observation"] = self.graph_wrapper.observation(info["terminal_observation"])
        return self._convert_observations(observations), rewards, dones, infos

    def _convert_observations(self, observations: Any) -> dict[str, np.ndarray]:
        if not extract_robot_overrides(self.graph_wrapper.global_features):
            return self.graph_wrapper.observation(observations)
        # Each env has its own robot parameters, and so its own kinematics.
        graphs = [
            self.graph_wrapper.observation(select_observation_rows(observations, env_index))
            for env_index in range(self.num_envs)
        ]
        return {name: np.stack([graph[name] for graph in graphs]) for name in graphs[0]}


class GraphExtractor(BaseFeaturesExtractor):
    """A feature extractor that concatenates the node embeddings of a graph network.

    No weight depends on the robot's size. Velocities, gravity and task points are expressed in each body's
    frame, so the observations need no normalization. `graph_kwargs` supplies the arguments.

    Args:
        observation_space: That of a `FlatGraphObservation`.
        links: The [sender, receiver] node indices of each edge.
        points: The first column in `globals` of each task parameter that is a 3D point.
        width: Size of the node and edge embeddings.
        rounds: Number of message-passing blocks.
        weights: A pretrained `state_dict`, as nested lists.

    Raises:
        ValueError: If the observations are not this robot's graph, or `weights` do not match the network.
    """

    links: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        links: list[list[int]],
        points: list[int],
        width: int = 32,
        rounds: int = 2,
        weights: Mapping[str, Any] | None = None,
    ) -> None:
        shapes = {name: box.shape for name, box in getattr(observation_space, "spaces", {}).items()}
        if shapes.keys() != {"nodes", "edges", "globals"} or shapes["edges"] != (len(links), EDGE_WIDTH):
            raise ValueError(
                "A graph network needs this robot's graph as its observation. Wrap the env in "
                "gnrl_envs.FlatGraphObservation, and take the policy's arguments from graph_kwargs(env)."
            )
        super().__init__(observation_space, shapes["nodes"][0] * width)
        # Not persistent, so loading another robot's weights leaves this robot's topology unchanged.
        self.register_buffer("links", torch.tensor(links).T.contiguous(), persistent=False)
        self.points = points
        self.width = width
        # Column 0 is the time, which the network does not read.
        excluded_columns = {0, *(start + axis for start in points for axis in range(3))}
        self.scalar_columns = [
            column for column in range(shapes["globals"][0]) if column not in excluded_columns
        ]
        node_input_size = (
            NODE_WIDTH - DROPPED_NODE_WIDTH + POINT_WIDTH * len(points) + len(self.scalar_columns)
        )
        self.read_nodes = nn.Linear(node_input_size, width)
        self.read_edges = nn.Linear(EDGE_WIDTH, width)
        latent = Widths(width, width)
        self.blocks = nn.Sequential(*(GNBlock(latent, latent, [width], residual=True) for _ in range(rounds)))
        if weights is not None:
            self._load_pretrained_weights(weights)

    def encode_graph(self, observations: Mapping[str, Tensor]) -> Graph:
        """Return the graph of [batch, node, width] and [batch, edge, width] embeddings."""
        node = split_features(observations["nodes"], NODE_FEATURES)
        edge = split_features(observations["edges"], EDGE_FEATURES)
        rotations = node["rotation"].unflatten(-1, (3, 3))
        global_features = observations["globals"][:, None]

        offsets = [global_features[..., start : start + 3] - node["position"] for start in self.points]
        directions = [nn.functional.normalize(offset, dim=-1) for offset in offsets]
        world_vectors = torch.cat([node["velocity"], node["angular_velocity"], node["act"], *directions], -1)
        local_vectors = (world_vectors.unflatten(-1, (-1, 3)) @ rotations).flatten(2)
        local_up = rotations[..., 2, :]
        height = node["position"][..., 2:]
        distances = [offset.norm(dim=-1, keepdim=True) for offset in offsets]
        scalars = global_features[..., self.scalar_columns].expand(-1, rotations.shape[1], -1)
        constants = [node["mass"], node["inertia"], node["is_world"]]
        nodes = squash(torch.cat([local_vectors, local_up, height, *constants, *distances, scalars], -1))

        senders, receivers = self.links
        # The world is the last node, so the lower index selects a body's frame for every edge.
        frame_indices = torch.minimum(senders, receivers)
        edge["axis"] = (edge["axis"][..., None] * rotations.index_select(1, frame_indices)).sum(-2)
        edges = squash(torch.cat(list(edge.values()), -1))
        return self.blocks(Graph(self.read_nodes(nodes), self.read_edges(edges), senders, receivers))

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Return the [batch, node * width] features."""
        return self.encode_graph(observations).nodes.flatten(1)

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Apply `fn` recursively, unless it is PPO's initializer, which would erase pretrained weights."""
        return self if getattr(fn, "func", None) is BasePolicy.init_weights else super().apply(fn)

    def _load_pretrained_weights(self, weights: Mapping[str, Any]) -> None:
        tensors = {name: torch.tensor(values) for name, values in weights.items()}
        expected_shapes = {name: tensor.shape for name, tensor in self.state_dict().items()}
        if {name: tensor.shape for name, tensor in tensors.items()} != expected_shapes:
            raise ValueError(
                "The pretrained weights are for other task parameters, or another width. Leave them out."
            )
        self.load_state_dict(tensors)


def split_features(values: Tensor, widths: Mapping[str, int]) -> dict[str, Tensor]:
    """Split the last axis of `values` into named parts of the given `widths`."""
    return dict(zip(widths, values.split(list(widths.values()), -1), strict=True))


def graph_kwargs(
    env: gymnasium.Env | VecEnv, pretrained: GraphExtractor | None = None, **sizes: int
) -> dict[str, Any]:
    """Return the `policy_kwargs` that give a "MultiInputPolicy" a `GraphExtractor`.

    They hold lists instead of arrays, so that Stable-Baselines3 can save and compare them.

    Args:
        env: A single or vectorized robot env.
        pretrained: An extractor, for a robot of any size, whose sizes and weights are copied.
        **sizes: The `width` and `rounds` of the extractor.

    Raises:
        ValueError: If `env` normalizes its observations.
    """
    if getattr(env, "norm_obs", False):
        raise ValueError("Normalization would erase the graph's geometry. Use VecNormalize(norm_obs=False).")
    graph_wrapper = FlatGraphObservation(get_inner_env(env))
    widths = graph_wrapper.global_features
    starts = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
    points = [
        starts[name] for name in widths if widths[name] == 3 and not name.startswith(ROBOT_PARAM_PREFIX)
    ]
    arguments: dict[str, Any] = {"links": graph_wrapper.edge_links.tolist(), "points": points}
    if pretrained is not None:
        weights = {name: values.tolist() for name, values in pretrained.state_dict().items()}
        arguments |= {"width": pretrained.width, "rounds": len(pretrained.blocks), "weights": weights}
    return {"features_extractor_class": GraphExtractor, "features_extractor_kwargs": arguments | sizes}
