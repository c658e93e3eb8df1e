"""The base class, the training loop and the metrics of the models that predict players' moves."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from gnrl.graph import Graph
from gnrl.nn import Normalizer
from gnrl.training import TrainConfig, fit
from gnrl_agents.games.episodes import NO_MOVE, GameEpisodes
from gnrl_envs.games import make_player_links

Entities = Float[Tensor, "batch time entity feature"]
PreviousMoves = Int[Tensor, "batch time player"]

RETURN_LOSS_WEIGHT = 0.1
"""The weight of the squared return error, relative to the cross-entropy of the moves."""
MAX_WINDOW_STEPS = 64
"""Training splits longer episodes into windows of this length."""
STEPS_PER_CHUNK = 2048
"""The approximate number of steps, over all episodes, in one forward pass of `predict`."""
MAX_VALIDATION_STEPS = 4096
"""The approximate limit on the size of the validation set."""
DEFAULT_TRAIN_CONFIG = TrainConfig(
    updates=400, batch_size=512, learning_rate=3e-2, validations=4, validation_share=0.05
)
"""The defaults of `fit_move_predictor`. `batch_size` counts steps, not episodes."""


class GameShape(NamedTuple):
    """The numbers of entities, features per entity, players and moves. The names are file header keys."""

    entities: int
    features: int
    players: int
    moves: int


class MovePrediction(NamedTuple):
    """The output of a `MovePredictor`."""

    logits: Float[Tensor, "batch time player move"]
    returns: Float[Tensor, "batch time player"]
    """Each player's undiscounted return-to-go."""
    messages: Float[Tensor, "batch time player sender"] | None = None
    """The norm of each message to each player, from the other entities in index order."""


class MovePredictor(nn.Module):
    """Base class of causal sequence models for a game of `shape`.

    A subclass's `forward` maps `Entities` and `PreviousMoves` to a `MovePrediction`. The submodules `inputs`
    and `returns` normalize the entity features and the return targets.
    """

    links: Int[Tensor, "edge 2"]
    """The sender and the receiver of each edge."""
    sparsity = 0.0
    """The weight of the mean message norm in the loss."""

    def __init__(self, shape: GameShape) -> None:
        super().__init__()
        self.shape = shape
        self.inputs = Normalizer(shape.features)
        self.returns = Normalizer(1)
        self.node_width = shape.features + shape.moves
        self.edge_width = 3 * shape.features
        links = torch.from_numpy(make_player_links(shape.entities, shape.players))
        self.register_buffer("links", links, persistent=False)

    def build_graph(self, entities: Entities, previous_moves: PreviousMoves) -> Graph:
        """Return the input graph, with the leading axes of `entities`.

        A node holds the normalized entity features and, for a player, its one-hot previous move. An edge
        holds the sender's minus the receiver's features, the absolute value of that, and its soft sign.
        """
        one_hot_moves = functional.one_hot(previous_moves - NO_MOVE, self.shape.moves + 1)[..., 1:]
        one_hot_moves = functional.pad(one_hot_moves, (0, 0, 0, self.shape.entities - self.shape.players))
        nodes = self.inputs(entities)
        senders, receivers = self.links.T.contiguous()
        differences = nodes.index_select(-2, senders) - nodes.index_select(-2, receivers)
        edges = torch.cat([differences, differences.abs(), (8 * differences).tanh()], -1)
        return Graph(torch.cat([nodes, one_hot_moves], -1), edges, senders, receivers)

    def decode_outputs(
        self, outputs: Float[Tensor, "batch time player move+1"], messages: Tensor | None = None
    ) -> MovePrediction:
        """Split `outputs` into move logits and a normalized return, and denormalize the return."""
        return MovePrediction(outputs[..., :-1], self.returns.inverse(outputs[..., -1:])[..., 0], messages)

    def fit_normalizers(self, episodes: GameEpisodes) -> None:
        """Set the input and return statistics from the valid steps of `episodes`."""
        self.inputs.fit(episodes.entities[episodes.valid])
        self.returns.fit(episodes.returns_to_go[episodes.valid][..., None])

    def compute_loss(self, episodes: GameEpisodes, window: slice = slice(None)) -> Tensor:
        """Return the mean of cross-entropy, return error and message penalty over `window`'s valid steps."""
        prediction = self(episodes.entities[:, window], episodes.previous_moves[:, window])
        cross_entropy = functional.cross_entropy(
            prediction.logits.movedim(-1, 1), episodes.moves[:, window], reduction="none"
        )
        return_errors = (prediction.returns - episodes.returns_to_go[:, window]) / self.returns.std
        loss = cross_entropy + RETURN_LOSS_WEIGHT * return_errors.square()
        if prediction.messages is not None:
            loss = loss + self.sparsity * prediction.messages.mean(-1)
        return loss[episodes.valid[:, window]].mean()

    @torch.no_grad()
    def predict(self, episodes: GameEpisodes) -> MovePrediction:
        """Return the prediction for every step of `episodes`, computed in chunks and without gradients."""
        chunk_size = math.ceil(STEPS_PER_CHUNK / episodes.valid.shape[1])
        entity_chunks = episodes.entities.split(chunk_size)
        move_chunks = episodes.previous_moves.split(chunk_size)
        fields = zip(*map(self, entity_chunks, move_chunks, strict=True), strict=True)
        return MovePrediction(*(torch.cat(chunks) for chunks in fields if chunks[0] is not None))


def fit_move_predictor(
    model: MovePredictor, episodes: GameEpisodes, progress: bool = False, **settings: Any
) -> list[dict[str, float]]:
    """Train `model` in place on windows of at most `MAX_WINDOW_STEPS` steps.

    Args:
        model: The model. Its normalizers are fitted too.
        episodes: The data, whose first episodes are the validation set.
        progress: Whether to show a progress bar.
        **settings: Fields of `TrainConfig` that override `DEFAULT_TRAIN_CONFIG`.

    Returns:
        The training history, with one row per validation.

    Raises:
        ValueError: If there are fewer than two episodes, or a setting is invalid.
    """
    config = TrainConfig(**vars(DEFAULT_TRAIN_CONFIG) | settings)
    if len(episodes) < 2:
        raise ValueError(f"Training needs at least two episodes, got {len(episodes)}. Collect more steps.")
    episode_length = episodes.valid.shape[1]
    window_length = min(episode_length, MAX_WINDOW_STEPS)
    validation_count = math.ceil(
        min(config.validation_share * len(episodes), MAX_VALIDATION_STEPS / episode_length)
    )
    validation_data = episodes[:validation_count]
    train_data = episodes[validation_count:]
    model.fit_normalizers(train_data)

    def sample_batch(rng: np.random.Generator) -> tuple[GameEpisodes, slice]:
        batch = train_data[rng.integers(len(train_data), size=math.ceil(config.batch_size / window_length))]
        window_count = math.ceil(batch.valid.sum(1).max() / window_length)
        start = window_length * int(rng.integers(window_count))
        return batch, slice(start, start + window_length)

    return fit(
        model,
        sample_batch,
        lambda batch: model.compute_loss(*batch),
        lambda: model.compute_loss(validation_data).item(),
        config,
        progress=progress,
    )


def compute_prediction_scores(model: MovePredictor, episodes: GameEpisodes) -> dict[str, float]:
    """Evaluate `model` on `episodes`.

    Returns:
        "correct_run", the mean number of steps before the first wrong prediction for any player;
        "accuracy", the fraction of moves predicted correctly; and "return_explained", the coefficient of
        determination of the returns-to-go.
    """
    prediction = model.predict(episodes)
    valid = episodes.valid
    returns = episodes.returns_to_go
    is_correct = prediction.logits.argmax(-1) == episodes.moves
    unexplained_fraction = (prediction.returns - returns)[valid].square().mean() / returns[valid].var()
    return {
        "correct_run": (is_correct.all(-1) & valid).cumprod(1).sum(1).float().mean().item(),
        "accuracy": is_correct[valid].float().mean().item(),
        "return_explained": 1 - unexplained_fraction.item(),
    }
