"""Graph observation wrappers: with Gymnasium's `Graph` space, or with fixed shapes for SB3."""

from typing import Any, override

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import GraphInstance
from torch.nn import functional

from gnrl.graph import Graph
from gnrl.robot import State
from gnrl_envs.base import Observation, unwrap_robot_env
from gnrl_envs.graph_features import EDGE_FEATURES, NODE_FEATURES, edge_links, robot_graph

# Task parameters that describe static geometry. Their thousands of values are omitted from the globals.
EXCLUDED_PARAMS = ("robot_terrain", "robot_geom_pose")


class _GraphWrapper(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.ObservationWrapper.__init__(self, env)
        robot_env = unwrap_robot_env(env)
        if env.observation_space != robot_env.observation_space:
            raise ValueError(
                f"{type(self).__name__} needs the env's own observations, but a wrapper has changed them. "
                "Put that wrapper outside this one."
            )
        self.robot = robot_env.robot
        self.edge_links = edge_links(self.robot.topology).numpy()
        """[edge, 2]: each edge's sender and receiver."""
        params = {
            name: value.numel()
            for name, value in robot_env.task.params.items()
            if name not in EXCLUDED_PARAMS
        }
        self.global_features = {"time": 1} | params
        """The width of each global feature, in column order."""
        self._node_width = sum(NODE_FEATURES.values())
        self._edge_width = sum(EDGE_FEATURES.values())
        self._global_width = sum(self.global_features.values())

    def observation(self, observation: Observation) -> Any:
        """Convert one observation, or a batch if the robot is the same in every episode."""
        tensors = {name: torch.from_numpy(values) for name, values in observation.items()}
        robot = (
            self.robot.apply_overrides({name: tensors[name] for name in self.global_features}) or self.robot
        )
        with torch.no_grad():
            graph = robot_graph(robot, State(tensors["qpos"], tensors["qvel"], tensors.get("act")))
        values = torch.cat(
            [tensors[name].flatten(tensors["time"].ndim - 1) for name in self.global_features], -1
        )
        return self.from_graph(graph.replace(globals=values))

    def from_graph(self, graph: Graph) -> Any:
        """Convert a `Graph` with globals to an observation."""
        raise NotImplementedError


class GraphObservation(_GraphWrapper):
    """Observes a `GraphInstance`, with the globals as extra columns of the world node.

    Args:
        env: An env from `make` or `wrap`.

    Raises:
        ValueError: If another wrapper has changed the observations of `env`.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Graph(
            _make_box(self._node_width + self._global_width), _make_box(self._edge_width)
        )

    @override
    def from_graph(self, graph: Graph) -> GraphInstance:
        global_columns = functional.pad(_get_globals(graph)[None], (0, 0, len(graph.nodes) - 1, 0))
        links = torch.stack([graph.senders, graph.receivers], 1)
        return GraphInstance(
            *(
                _convert_to_array(part)
                for part in (torch.cat([graph.nodes, global_columns], 1), graph.edges, links)
            )
        )

    def to_graph(self, observation: GraphInstance) -> Graph:
        """Convert one observation to a `Graph`."""
        nodes, global_columns = torch.as_tensor(observation.nodes).split(
            [self._node_width, self._global_width], 1
        )
        senders, receivers = torch.as_tensor(observation.edge_links).long().T
        return Graph(nodes, torch.as_tensor(observation.edges), senders, receivers, global_columns[-1])


class FlatGraphObservation(_GraphWrapper):
    """Observes a dict of `nodes`, `edges` and `globals`, which Stable-Baselines3 accepts.

    The topology is in the attribute `edge_links`, since normalization would corrupt it in an observation.

    Args:
        env: An env from `make` or `wrap`.

    Raises:
        ValueError: If another wrapper has changed the observations of `env`.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Dict(
            nodes=_make_box(len(self.robot.topology.bodies) + 1, self._node_width),
            edges=_make_box(len(self.edge_links), self._edge_width),
            globals=_make_box(self._global_width),
        )

    @override
    def from_graph(self, graph: Graph) -> Observation:
        return {
            "nodes": _convert_to_array(graph.nodes),
            "edges": _convert_to_array(graph.edges),
            "globals": _convert_to_array(_get_globals(graph)),
        }

    def to_graph(self, observation: dict[str, Any]) -> Graph:
        """Convert an observation of arrays or tensors, with any leading axes, to a `Graph`."""
        nodes, edges, values = (torch.as_tensor(observation[key]) for key in ("nodes", "edges", "globals"))
        senders, receivers = torch.as_tensor(self.edge_links, device=nodes.device).T
        return Graph(nodes, edges, senders, receivers, values)


def _make_box(*shape: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape)


def _convert_to_array(values: torch.Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()


def _get_globals(graph: Graph) -> torch.Tensor:
    if graph.globals is None:
        raise ValueError("An observation needs globals: the time, and then the task's parameters.")
    return graph.globals
