"""Collection of the game episodes that a relational forward model is trained on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gnrl_envs.games import Arena

TeamPolicy = Callable[[Float[np.ndarray, "env player feature"]], Int[np.ndarray, "env player"]]
"""Maps the players' observations to their moves."""

NO_MOVE = -1
"""The previous move at the first step of an episode."""
MAX_EPISODE_STEPS = 1000
"""Collection truncates longer episodes."""


@dataclass(frozen=True)
class GameEpisodes:
    """Recorded episodes, padded to one length. Indexing selects along the episode and time axes."""

    entities: Float[Tensor, "episode time entity feature"]
    """The state before each step."""
    moves: Int[Tensor, "episode time player"]
    """The moves that the policy chose, which are the prediction targets."""
    executed_moves: Int[Tensor, "episode time player"]
    """The moves that were applied, which differ from `moves` where a random move replaced one."""
    rewards: Float[Tensor, "episode time player"]
    valid: Bool[Tensor, "episode time"]
    """False after an episode's end."""

    @property
    def previous_moves(self) -> Int[Tensor, "episode time player"]:
        """The executed moves of the preceding step, or `NO_MOVE` at the first step."""
        initial_moves = torch.full_like(self.executed_moves[:, :1], NO_MOVE)
        return torch.cat([initial_moves, self.executed_moves[:, :-1]], 1)

    @property
    def returns_to_go(self) -> Float[Tensor, "episode time player"]:
        """The undiscounted sum of the rewards from each step to the episode's end."""
        return self.rewards.flip(1).cumsum(1).flip(1)

    def __len__(self) -> int:
        return len(self.moves)

    def __getitem__(self, index: object) -> GameEpisodes:
        return GameEpisodes(*(values[index] for values in vars(self).values()))


def watch(
    arena: Arena, team: TeamPolicy, steps: int, seed: int = 0, random_move_probability: float = 0.3
) -> tuple[GameEpisodes, int]:
    """Collect whole episodes, of at most `MAX_EPISODE_STEPS` steps each, in rounds of one per env.

    Args:
        arena: The game.
        team: The policy of all players.
        steps: Collection stops after the round in which the step count, over all envs, reaches this.
        seed: Seeds the game and the random moves.
        random_move_probability: The probability that player 0's move is replaced by a uniform one, so that
            the data covers the states that an untrained player reaches.

    Returns:
        The episodes, and the number of env steps that were taken.
    """
    rounds: list[list[Tensor]] = []
    step_count = 0
    rng = np.random.default_rng([seed, 1])
    arena.reset(seed)
    while step_count < steps:
        transitions: list[tuple[np.ndarray, ...]] = []
        running = np.ones(arena.env_count, bool)
        while running.any() and len(transitions) < MAX_EPISODE_STEPS:
            entities = arena.get_entities()
            moves = team(arena.get_observations())
            executed_moves = moves.copy()
            is_random = rng.random(arena.env_count) < random_move_probability
            executed_moves[is_random, 0] = rng.integers(arena.move_count, size=is_random.sum())
            rewards, terminated, truncated = arena.step(executed_moves)
            transitions.append((entities, moves, executed_moves, rewards * running[:, None], running))
            done = terminated | truncated
            running = running & ~done
            arena.reset_envs(done)
        arena.reset()
        rounds.append([torch.from_numpy(np.stack(field)) for field in zip(*transitions, strict=True)])
        step_count += len(transitions) * arena.env_count
    # Padding gives [time, round, env, ...], which becomes [episode, time, ...].
    padded_fields = (pad_sequence(list(field)) for field in zip(*rounds, strict=True))
    fields = (field.flatten(1, 2).transpose(0, 1).contiguous() for field in padded_fields)
    return GameEpisodes(*fields), step_count
