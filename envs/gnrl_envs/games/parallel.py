"""The grid games as PettingZoo parallel envs."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from gnrl_envs.games.arena import make_player_links
from gnrl_envs.games.rendering import render_game
from gnrl_envs.games.rules import make_game

AgentDict = dict[str, Any]
"""One value per agent name."""


class ParallelGame(ParallelEnv):
    """One env of a grid game, with PettingZoo's parallel API.

    Args:
        name: A key of `GAMES`.
        graph: If true, an observation is a graph of all entities, with an edge from each to each player that
            holds their offset in cells. Otherwise it is the vector of `GridGame.get_observations`.
        render_mode: "rgb_array" or None.

    Raises:
        ValueError: If `name` or `render_mode` is invalid.
    """

    def __init__(self, name: str, *, graph: bool = False, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, got {render_mode!r}.")
        self.game = make_game(name)
        self.graph = graph
        self.render_mode = render_mode
        self.metadata = {"name": name, "render_modes": ["rgb_array"], "render_fps": 4}
        self.possible_agents = [f"player_{player}" for player in range(self.game.player_count)]
        self.agents: list[str] = []
        self._links = make_player_links(self.game.entity_count, self.game.player_count)
        self.action_spaces = {agent: spaces.Discrete(self.game.move_count) for agent in self.possible_agents}
        self.observation_spaces = {
            agent: self._make_observation_space(observation)
            for agent, observation in self._get_observations().items()
        }

    def observation_space(self, agent: str) -> spaces.Space:
        """Return the `Box` or `Graph` space of `agent`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        """Return the `Discrete` space of `agent`: stay, left, right, up and down."""
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[AgentDict, AgentDict]:
        """Start an episode, and return the observations and infos. `options` is unused."""
        self.game.reset(seed)
        self.agents = list(self.possible_agents)
        return self._get_observations(), {agent: {} for agent in self.agents}

    def step(self, actions: AgentDict) -> tuple[AgentDict, AgentDict, AgentDict, AgentDict, AgentDict]:
        """Apply one move per agent. Return the observations, rewards, terminations, truncations and infos.

        Raises:
            gymnasium.error.ResetNeeded: If no episode is running.
            ValueError: If `actions` does not hold exactly one valid move per agent.
        """
        agents = self.agents
        if not agents:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset() before step().")
        if actions.keys() != set(agents):
            raise ValueError(f"actions must have one move for each of {agents}, got keys {list(actions)}.")
        (rewards,), (terminated,), _ = self.game.step(np.array([[actions[agent] for agent in agents]]))
        if terminated:
            self.agents = []
        return (
            self._get_observations(),
            dict(zip(agents, rewards.tolist(), strict=True)),
            dict.fromkeys(agents, bool(terminated)),
            dict.fromkeys(agents, False),
            {agent: {} for agent in agents},
        )

    def render(self) -> np.ndarray | None:
        """Return a [height, width, 3] uint8 image if `render_mode` is "rgb_array", and otherwise None."""
        return render_game(self.game) if self.render_mode else None

    def _make_observation_space(self, observation: Any) -> spaces.Space:
        if not self.graph:
            return spaces.Box(-4, 4, observation.shape)
        size = self.game.grid_size
        return spaces.Graph(spaces.Box(0, size, observation.nodes.shape[1:]), spaces.Box(-size, size, (2,)))

    def _get_observations(self) -> AgentDict:
        if not self.graph:
            return dict(zip(self.possible_agents, self.game.get_observations()[0], strict=True))
        senders, receivers = self._links.T
        observations = {}
        for player, agent in enumerate(self.possible_agents):
            nodes = self.game.get_entities(player)[0]
            edges = nodes[senders, :2] - nodes[receivers, :2]
            observations[agent] = spaces.GraphInstance(nodes, edges, self._links.copy())
        return observations
