"""The base class of the grid games: movement, initial states and observations."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from gnrl_envs.games.arena import StepResult
from gnrl_envs.validation import validate_integer

MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
"""The (x, y) displacement of each move: stay, left, right, up and down."""
MAX_ENV_COUNT = 100_000
"""The largest number of episodes that one game steps together."""
MAX_OBSERVED_PER_KIND = 4
"""How many of the nearest entities of each kind an observation vector includes."""


@dataclass(frozen=True)
class EntityKind:
    """A class of interchangeable entities, of which each episode has `count`."""

    name: str
    count: int
    color: str
    side: int = 1
    """The side of the square that an entity occupies: 1 or 2 cells."""


class GridGame:
    """An `Arena` on a square grid. Players may share a cell, and cannot leave the grid.

    A subclass sets `grid_size`, `episode_length` and `item_kinds`, and implements `apply_rules`.

    Args:
        name: The game's name.
        count: The number of envs, from 1 to `MAX_ENV_COUNT`.
        player_count: The number of players.

    Raises:
        ValueError: If `count` is out of range.
    """

    grid_size: int
    episode_length: int
    item_kinds: tuple[EntityKind, ...]
    move_count = len(MOVES)
    cooperative_rewards_only = False

    def __init__(self, name: str, count: int, player_count: int = 2) -> None:
        self.name = name
        self.env_count = validate_integer("count", count, 1, MAX_ENV_COUNT)
        self.player_count = player_count
        self.kinds = (
            EntityKind("self", 1, "#1d63d8"),
            EntityKind("teammate", player_count - 1, "#8fb8f7"),
            *self.item_kinds,
        )
        self.kind_indices = np.repeat(np.arange(len(self.kinds)), [kind.count for kind in self.kinds])
        """[entity] indices into `kinds`, in ascending order."""
        self.entity_count = len(self.kind_indices)
        self.sides = np.array([kind.side for kind in self.kinds])[self.kind_indices]
        self.cells = np.zeros((count, self.entity_count, 2), np.int64)
        """The x and y of each entity's upper left cell."""
        self.present = np.ones((count, self.entity_count), bool)
        """False for an item that has been collected."""
        self.elapsed_steps = np.zeros(count, np.int64)
        self.rng = np.random.default_rng()
        self.reset()

    def apply_rules(self, on_item: Bool[np.ndarray, "env player item"]) -> Float[np.ndarray, "env player"]:
        """Update `present` and return the rewards. `on_item` marks the present items under each player."""
        raise NotImplementedError

    def get_entity_order(self) -> Int[np.ndarray, "env player entity"]:
        """Return the entity indices in each player's order: itself, its teammates, then the items by kind."""
        entities = np.arange(self.entity_count)
        orders = np.array([[player, *np.delete(entities, player)] for player in range(self.player_count)])
        return np.tile(orders, (self.env_count, 1, 1))

    def reset(self, seed: int | None = None) -> None:
        """Start a new episode in every env, after reseeding if `seed` is given."""
        if seed is not None:
            self.rng = np.random.default_rng(validate_integer("seed", seed, 0))
        self.reset_envs(np.ones(self.env_count, bool))

    def reset_envs(self, mask: Bool[np.ndarray, " env"]) -> None:
        """Start a new episode, with entities at random disjoint cells, in each env where `mask` is true."""
        reset_count = int(mask.sum())
        is_large = self.sides > 1
        cells = np.zeros((reset_count, self.entity_count, 2), np.int64)
        cell_keys = self.rng.random((reset_count, self.grid_size, self.grid_size))
        # Large items occupy aligned 2 x 2 blocks, whose cells are then excluded for the other entities.
        block_keys = self.rng.random((reset_count, self.grid_size // 2, self.grid_size // 2))
        cells[:, is_large] = 2 * _select_smallest_cells(block_keys, int(is_large.sum()))
        for corner in np.ndindex(2, 2):
            x, y = np.moveaxis(cells[:, is_large] + corner, 2, 0)
            cell_keys[np.arange(reset_count)[:, None], x, y] = np.inf
        cells[:, ~is_large] = _select_smallest_cells(cell_keys, int((~is_large).sum()))
        self.cells[mask] = cells
        self.present[mask] = True
        self.elapsed_steps[mask] = 0

    def step(self, moves: Int[np.ndarray, "env player"]) -> StepResult:
        """Apply `moves`, which index `MOVES`. Episodes terminate after `episode_length` steps.

        Raises:
            ValueError: If `moves` has the wrong shape, dtype or range, or an ended episode was not reset.
        """
        moves = np.asarray(moves)
        expected_shape = (self.env_count, self.player_count)
        if (
            moves.shape != expected_shape
            or moves.dtype.kind not in "iu"
            or ((moves < 0) | (moves >= self.move_count)).any()
        ):
            raise ValueError(
                f"moves for {self.name} must be integers from 0 to {self.move_count - 1}, "
                f"with shape {expected_shape}."
            )
        if (self.elapsed_steps >= self.episode_length).any():
            raise ValueError("An episode has ended. Reset it before the next step.")
        player_cells = self.cells[:, : self.player_count]
        np.clip(player_cells + MOVES[moves], 0, self.grid_size - 1, out=player_cells)
        self.elapsed_steps += 1
        dx, dy = self._compute_offsets()[..., self.player_count :]
        rewards = self.apply_rules((dx == 0) & (dy == 0) & self.present[:, None, self.player_count :])
        terminated = self.elapsed_steps >= self.episode_length
        return rewards.astype(np.float32), terminated, np.zeros(self.env_count, bool)

    def get_observations(self) -> Float[np.ndarray, "env player feature"]:
        """Return each player's position, the elapsed fraction of the episode, and its nearest entities.

        For the nearest `MAX_OBSERVED_PER_KIND` entities of each kind, nearest first, the features are:
        presence, the offset, its signs, and the Manhattan distances from the player and from the teammate
        nearest to the entity. Lengths are in units of half the grid.
        """
        dx, dy = self._compute_offsets()
        distance = abs(dx) + abs(dy)
        players = np.arange(self.player_count)
        teammate_distance = np.stack([distance[:, players != player].min(1) for player in players], 1)
        present = np.broadcast_to(self.present[:, None], distance.shape)
        indices = self._select_nearest(dx, dy, distance, present)
        present, dx, dy, distance, teammate_distance = (
            values.take(indices).astype(np.float32)
            for values in (present, dx, dy, distance, teammate_distance)
        )
        unit = self.grid_size / 2
        features = [dx / unit, dy / unit, np.sign(dx), np.sign(dy), distance / unit, teammate_distance / unit]
        position = self.cells[:, : self.player_count] / unit - 1
        time = self.elapsed_steps[:, None, None] / self.episode_length
        time = np.broadcast_to(time, (self.env_count, self.player_count, 1))
        masked_features = [present * values for values in features]
        return np.concatenate([position, time, present, *masked_features], -1, dtype=np.float32)

    def get_entities(self, player: int = 0) -> Float[np.ndarray, "env entity feature"]:
        """Return the entities in the order of `player`.

        The features are the center's x and y in cells, presence, the elapsed fraction of the episode, and
        the one-hot kind.
        """
        envs = np.arange(self.env_count)[:, None]
        order = self.get_entity_order()[:, player]
        features = np.empty((*order.shape, 4 + len(self.kinds)), np.float32)
        features[..., :2] = self.cells[envs, order] + (self.sides[:, None] - 1) / 2
        features[..., 2] = self.present[envs, order]
        features[..., 3] = self.elapsed_steps[:, None] / self.episode_length
        features[..., 4:] = np.eye(len(self.kinds))[self.kind_indices]
        return features

    def _compute_offsets(self) -> Int[np.ndarray, "2 env player entity"]:
        """Return the x and y offsets from each player to the nearest cell of each entity."""
        cells = np.moveaxis(self.cells, 2, 0).astype(np.int16, order="C")
        to_upper_left = cells[:, :, None] - cells[:, :, : self.player_count, None]
        to_lower_right = to_upper_left + (self.sides - 1).astype(np.int16)
        return np.maximum(to_upper_left, np.minimum(to_lower_right, 0))

    def _select_nearest(
        self, dx: np.ndarray, dy: np.ndarray, distance: np.ndarray, present: np.ndarray
    ) -> Int[np.ndarray, "env player observed"]:
        """Return the flat indices, into the [env, player, entity] arguments, of the observed entities."""
        flat_order = self.get_entity_order()
        row_indices = np.arange(self.env_count * self.player_count).reshape(*flat_order.shape[:2], 1)
        flat_order += self.entity_count * row_indices
        # Sort by kind, distance and direction, so that the result is independent of the storage order.
        radix = 2 * self.grid_size
        sort_keys = np.where(present, (distance * radix + dx) * radix + dy, 2**15 - 1).take(flat_order)
        sorted_indices = np.argsort(sort_keys + self.kind_indices * 2**16, axis=-1)
        rank_in_kind = np.arange(self.entity_count) - np.searchsorted(self.kind_indices, self.kind_indices)
        is_observed = (rank_in_kind < MAX_OBSERVED_PER_KIND) & (self.kind_indices > 0)
        return np.take_along_axis(flat_order, sorted_indices[..., is_observed], -1)


def _select_smallest_cells(keys: Float[np.ndarray, "env x y"], count: int) -> Int[np.ndarray, "env count 2"]:
    """Return the x and y of the `count` cells with the smallest `keys` in each env."""
    flat_indices = np.argsort(keys.reshape(len(keys), keys.shape[1] ** 2))[:, :count]
    return np.stack(np.divmod(flat_indices, keys.shape[2]), -1)
