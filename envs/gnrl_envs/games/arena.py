"""The interface of a vectorized multi-agent environment."""

from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

StepResult = tuple[Float[np.ndarray, "env player"], Bool[np.ndarray, " env"], Bool[np.ndarray, " env"]]
"""The rewards, the terminated mask and the truncated mask."""


class Arena(Protocol):
    """A vectorized multi-agent environment: `env_count` episodes of one game that step together."""

    name: str
    env_count: int
    player_count: int
    move_count: int
    """The size of each player's discrete action space."""
    cooperative_rewards_only: bool
    """A curriculum switch that removes the rewards which a player can earn alone. Most games have none."""

    def reset(self, seed: int | None = None) -> None:
        """Start a new episode in every env, after reseeding if `seed` is given."""

    def reset_envs(self, mask: Bool[np.ndarray, " env"]) -> None:
        """Start a new episode in each env where `mask` is true."""

    def step(self, moves: Int[np.ndarray, "env player"]) -> StepResult:
        """Apply one move per player. The caller must reset the envs whose episodes end."""

    def get_observations(self) -> Float[np.ndarray, "env player feature"]:
        """Return each player's observation vector."""

    def get_entities(self) -> Float[np.ndarray, "env entity feature"]:
        """Return the entities as player 0 observes them: players first, each in one row for the episode."""


def make_player_links(entity_count: int, player_count: int) -> Int[np.ndarray, "edge 2"]:
    """Return (sender, receiver) of an edge to each player from every other entity, sorted by receiver."""
    pairs = [
        (sender, player)
        for player in range(player_count)
        for sender in range(entity_count)
        if sender != player
    ]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)
