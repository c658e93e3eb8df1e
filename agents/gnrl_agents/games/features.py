"""Observation features for player 0, computed by a relational forward model."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from gnrl.graph import Graph
from gnrl_agents.games.episodes import NO_MOVE
from gnrl_agents.games.predictor import GameShape
from gnrl_agents.games.rfm import RFM
from gnrl_envs.games import Arena

FEATURE_NAMES = ("messages", "moves", "own-move")
"""The available features. `GameFeatures` defines them."""
DEFAULT_FEATURES = ("own-move",)
"""The other features are left out because adding them slows learning."""
TOP_MESSAGE_COUNT = 2
"""How many of the largest messages to each player the "messages" feature describes."""
PROBABILITY_SCALE = 10.0
"""Scales the centered move probabilities, so that they vary about as much as the other observations."""


def validate_feature_names(names: Sequence[str]) -> None:
    """Raise `ValueError` if any of `names` is not in `FEATURE_NAMES`."""
    unknown_names = set(names) - set(FEATURE_NAMES)
    if unknown_names:
        raise ValueError(
            f"A game has no feature {min(unknown_names)!r}. Choose from: {', '.join(FEATURE_NAMES)}."
        )


def get_game_shape(arena: Arena) -> GameShape:
    """Return the sizes that a model of `arena` must be built for."""
    _, entity_count, feature_count = arena.get_entities().shape
    return GameShape(entity_count, feature_count, arena.player_count, arena.move_count)


class GameFeatures:
    """Runs `model` along the episodes of `arena`, and holds its recurrent state for each env.

    Args:
        model: A model trained on this game.
        arena: The game.
        names: The features, in output order. "own-move" is the distribution over the move that the recorded
            policy would make as player 0, and "moves" is that of each teammate. "messages" describes the
            largest messages to each player: the fraction of its total message norm, and the sender's features
            relative to its own.

    Raises:
        ValueError: If a name is unknown, or `model` was built for a game of another shape.
    """

    def __init__(self, model: RFM, arena: Arena, names: Sequence[str] = DEFAULT_FEATURES) -> None:
        validate_feature_names(names)
        shape = get_game_shape(arena)
        if model.shape != shape:
            raise ValueError(
                f"The model was trained on a game with {model.shape}, but {arena.name} has {shape}. "
                "Fit a model to this game."
            )
        self.model = model
        self.arena = arena
        self.names = tuple(names)
        self.memory: Graph | None = None
        self.previous_moves = torch.full((arena.env_count, arena.player_count), NO_MOVE)

    def record_moves(self, moves: Int[np.ndarray, "env player"]) -> None:
        """Store the moves of the step just taken, which are an input of the next prediction."""
        self.previous_moves = torch.tensor(moves)

    def reset_envs(self, mask: Bool[np.ndarray, " env"]) -> None:
        """Clear the previous moves and the recurrent state of each env where `mask` is true."""
        self.previous_moves[mask] = NO_MOVE
        if self.model.gru is not None and self.memory is not None:
            for field in self.model.gru.cells:
                getattr(self.memory, field)[mask] = 0

    @torch.no_grad()
    def __call__(self, update_memory: bool = True) -> Float[np.ndarray, "env feature"]:
        """Return the features of the arena's current state. Set `update_memory` exactly once per step."""
        entities = torch.from_numpy(self.arena.get_entities())
        prediction, memory = self.model.advance(entities[:, None], self.previous_moves[:, None], self.memory)
        if update_memory:
            self.memory = memory
        probabilities = prediction.logits[:, 0].softmax(-1)
        scaled_probabilities = PROBABILITY_SCALE * (probabilities - 1 / self.arena.move_count)
        features = {"own-move": scaled_probabilities[:, 0], "moves": scaled_probabilities[:, 1:]}
        if "messages" in self.names and prediction.messages is not None:
            features["messages"] = self._compute_message_features(entities, prediction.messages[:, 0])
        return torch.cat([features[name].flatten(1) for name in self.names], 1).numpy()

    def _compute_message_features(
        self, entities: Float[Tensor, "env entity feature"], norms: Float[Tensor, "env player sender"]
    ) -> Float[Tensor, "env player message feature+1"]:
        nodes = self.model.inputs(entities)
        top_norms, top_indices = norms.topk(min(TOP_MESSAGE_COUNT, norms.shape[-1]))
        senders = self.model.links[:, 0].view(1, *norms.shape[1:]).take_along_dim(top_indices, 2)
        sender_nodes = nodes[torch.arange(len(nodes))[:, None, None], senders]
        differences = sender_nodes - nodes[:, : self.arena.player_count, None]
        fractions = top_norms / norms.sum(-1, keepdim=True).clamp(min=1e-9)
        return torch.cat([fractions[..., None], (4 * differences).tanh() / 2], -1)
