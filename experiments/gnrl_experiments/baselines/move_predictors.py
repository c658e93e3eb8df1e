"""Baselines for the relational forward model (RFM), each with about as many parameters."""

from collections.abc import Callable
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from gnrl.graph import aggregate_incoming
from gnrl.nn import RelationEncoder, TypedMessages, mlp
from gnrl.nn.relations import make_sparse_prior, sample_relations
from gnrl_agents.games.predictor import Entities, GameShape, MovePrediction, MovePredictor, PreviousMoves
from gnrl_agents.games.rfm import RFM, RFMConfig
from gnrl_experiments.harness.trials import count_parameters

NRI_TYPE_COUNT = 3
"""NRI's edge types."""
NRI_EDGE_DENSITY = 0.5
"""The density of NRI's prior over edge types."""
NRI_FRAME_COUNT = 2
"""The most recent frames from which NRI infers the edge types."""


class FlatLSTM(MovePredictor):
    """An MLP and an LSTM of size `width` on the concatenation of all node features and edge offsets."""

    def __init__(self, shape: GameShape, width: int) -> None:
        super().__init__(shape)
        # Only an edge's first two features are used, which in the built-in games are the relative position.
        input_size = shape.entities * self.node_width + len(self.links) * 2
        self.encoder = mlp([input_size, width, width])
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.head = mlp([width, width, shape.players * (shape.moves + 1)])

    def forward(self, entities: Entities, previous: PreviousMoves) -> MovePrediction:
        graph = self.build_graph(entities, previous)
        hidden = self.encoder(torch.cat([graph.nodes.flatten(2), graph.edges[..., :2].flatten(2)], -1))
        outputs = self.head(hidden + self.lstm(hidden)[0])
        return self.decode_outputs(outputs.unflatten(-1, (self.shape.players, -1)))


class PlayerGRU(nn.Module):
    """A decoder with a separate GRU state for each player, from its features and aggregated messages."""

    def __init__(self, input_size: int, width: int, move_count: int) -> None:
        super().__init__()
        self.encoder = mlp([input_size, width, width])
        self.gru = nn.GRU(width, width, batch_first=True)
        self.head = mlp([width, width, move_count + 1])

    def forward(
        self,
        players: Float[Tensor, "episode time player feature"],
        messages: Float[Tensor, "episode time player message"],
    ) -> Float[Tensor, "episode time player output"]:
        hidden = self.encoder(torch.cat([players, messages], -1)).transpose(1, 2)
        return self.head(hidden + self.gru(hidden.flatten(0, 1))[0].view_as(hidden)).transpose(1, 2)


class NRI(MovePredictor):
    """Neural relational inference: infers each edge's type from recent frames, and sends a typed message."""

    def __init__(self, shape: GameShape, width: int) -> None:
        super().__init__(shape)
        prior = make_sparse_prior(NRI_TYPE_COUNT, NRI_EDGE_DENSITY)
        self.encoder = RelationEncoder(self.node_width, self.edge_width, width // 2, prior, directed=True)
        self.messages = TypedMessages(self.edge_width + self.node_width, width, width, NRI_TYPE_COUNT)
        self.decoder = PlayerGRU(self.node_width + width, width, shape.moves)

    def forward(self, entities: Entities, previous: PreviousMoves) -> MovePrediction:
        graph = self.build_graph(entities, previous)
        player_count = self.shape.players
        frame_indices = (torch.arange(entities.shape[1])[:, None] - torch.arange(NRI_FRAME_COUNT)).clamp(
            min=0
        )
        node_windows = graph.nodes[:, frame_indices].flatten(0, 1)
        edge_windows = graph.edges[:, frame_indices].flatten(0, 1)
        logits = self.encoder(node_windows, self.links, edge_windows).unflatten(0, entities.shape[:2])
        types = sample_relations(logits) if self.training else logits.mul(2).softmax(-1)
        messages = self.messages(torch.cat([graph.edges, graph.nodes[:, :, graph.receivers]], -1), types)
        aggregated = aggregate_incoming(graph.replace(edges=messages))[:, :, :player_count]
        return self.decode_outputs(self.decoder(graph.nodes[:, :, :player_count], aggregated))


class VAIN(MovePredictor):
    """After Hoshen (2017): each entity broadcasts one message, with attention by the distance of keys."""

    def __init__(self, shape: GameShape, width: int) -> None:
        super().__init__(shape)
        self.encoder = mlp([self.node_width, width, width, 2 * width])
        self.decoder = PlayerGRU(self.node_width + width, width, shape.moves)

    def forward(self, entities: Entities, previous: PreviousMoves) -> MovePrediction:
        nodes = self.build_graph(entities, previous).nodes
        player_count = self.shape.players
        values, keys = self.encoder(nodes).chunk(2, -1)
        # The negative squared distance between keys, up to a constant in each row.
        logits = 2 * keys[:, :, :player_count] @ keys.mT - keys.square().sum(-1)[:, :, None]
        is_self = torch.eye(player_count, self.shape.entities, dtype=torch.bool)
        aggregated = functional.softmax(logits.masked_fill(is_self, -torch.inf), -1) @ values
        return self.decode_outputs(self.decoder(nodes[:, :, :player_count], aggregated))


def make_ablated_rfm(shape: GameShape, width: int, **options: bool) -> RFM:
    """Return an RFM with latent size `width` and the `RFMConfig` flags `options`."""
    return RFM(shape, RFMConfig(hidden=2 * width, latent=width, **options))


BASELINES: dict[str, Callable[[GameShape, int], MovePredictor]] = {
    "no-memory": partial(make_ablated_rfm, memory=False),
    "no-relations": partial(make_ablated_rfm, relations=False),
    "mlp-lstm": FlatLSTM,
    "nri": NRI,
    "vain": VAIN,
}
"""The constructor of each baseline, which takes the game's shape and a width."""


def make_baseline(name: str, shape: GameShape) -> MovePredictor:
    """Return the baseline `name`, at the width whose parameter count is closest to the default RFM's."""
    make_predictor = partial(BASELINES[name], shape)
    with torch.random.fork_rng():
        target_count = count_parameters(RFM(shape))
        best_width = min(
            range(8, 96, 2), key=lambda width: abs(count_parameters(make_predictor(width)) - target_count)
        )
    return make_predictor(best_width)
