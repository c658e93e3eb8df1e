"""The rules of each grid game, and their registry."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gnrl_envs.games.grid import EntityKind, GridGame

STAG_REWARD = 10
"""The reward for each player that takes part in capturing a stag."""
RESPAWN_PROBABILITY = 0.05
"""The probability per step that a collected stag or apple reappears."""


class Navigation(GridGame):
    """Cooperative navigation: both players earn 1 for each step on which they cover both tiles."""

    grid_size = 6
    episode_length = 20
    item_kinds = (EntityKind("tile", 2, "#c5cdd8"),)

    def apply_rules(self, on_item: np.ndarray) -> np.ndarray:
        """Return the [env, player] rewards."""
        return np.all(on_item.any(1), 1, keepdims=True).repeat(self.player_count, 1)


class CoinGame(GridGame):
    """Each player observes one of two good colors. Both earn the good minus the bad coins collected."""

    grid_size = 8
    episode_length = 10
    item_kinds = (
        EntityKind("revealed", 4, "#c9a100"),
        EntityKind("second", 4, "#a855b5"),
        EntityKind("third", 4, "#14967f"),
    )

    def __init__(self, name: str, count: int) -> None:
        self.colors = np.zeros((count, 3), np.int64)
        """The color revealed to player 0, the color revealed to player 1, and the bad color."""
        super().__init__(name, count)

    def reset_envs(self, mask: np.ndarray) -> None:
        """Start a new episode, with shuffled color roles, in each env where `mask` is true."""
        super().reset_envs(mask)
        self.colors[mask] = self.rng.permuted(np.tile(np.arange(3), (mask.sum(), 1)), axis=1)

    def get_entity_order(self) -> np.ndarray:
        """List a player's revealed color first. The others follow cyclically, which hides the bad color."""
        order = super().get_entity_order()
        coins_per_color = self.item_kinds[0].count
        coin_count = 3 * coins_per_color
        first_coin = coins_per_color * self.colors[:, :2, None]
        order[..., self.player_count :] = (
            self.player_count + (first_coin + np.arange(coin_count)) % coin_count
        )
        return order

    def apply_rules(self, on_item: np.ndarray) -> np.ndarray:
        """Collect coins, and return the [env, player] rewards, which are 0 before the last step."""
        present = self.present[:, self.player_count :]
        present &= ~on_item.any(1)
        # Kinds 0 and 1 are the players.
        coin_colors = self.kind_indices[self.player_count :] - 2
        coin_values = np.where(coin_colors == self.colors[:, 2:], -1, 1)
        score = (coin_values * ~present).sum(1) * (self.elapsed_steps == self.episode_length)
        return score[:, None].repeat(self.player_count, 1)


class StagHunt(GridGame):
    """An apple's reward of 1 is split among the players on it. A stag needs two or more, who earn 10 each."""

    grid_size = 12
    episode_length = 32
    item_kinds = (EntityKind("stag", 3, "#7a5230", side=2), EntityKind("apple", 12, "#d23c5a"))

    def apply_rules(self, on_item: np.ndarray) -> np.ndarray:
        """Respawn and collect items, and return the [env, player] rewards."""
        is_stag = self.sides[self.player_count :] > 1
        occupant_counts = on_item.sum(1)
        collected = occupant_counts >= np.where(is_stag, 2, 1)
        present = self.present[:, self.player_count :]
        present |= self.rng.random(present.shape) < RESPAWN_PROBABILITY
        present &= ~collected
        apple_reward = 0 if self.cooperative_rewards_only else 1
        item_rewards = collected * np.where(
            is_stag, STAG_REWARD, apple_reward / np.maximum(occupant_counts, 1)
        )
        return (on_item * item_rewards[:, None]).sum(2)


GAMES: dict[str, Callable[[str, int], GridGame]] = {
    "cooperative-navigation": Navigation,
    "coin-game": CoinGame,
    "stag-hunt": StagHunt,
    "stag-hunt-4": partial(StagHunt, player_count=4),
}
"""The constructor of each game, by name."""


def make_game(name: str, count: int = 1) -> GridGame:
    """Create a vectorized grid game.

    Args:
        name: A key of `GAMES`.
        count: The number of envs that step together, from 1 to 100,000.

    Raises:
        ValueError: If `name` is unknown or `count` is out of range.
    """
    if name not in GAMES:
        raise ValueError(f"Unknown game {name!r}. Choose from: {', '.join(GAMES)}.")
    return GAMES[name](name, count)
