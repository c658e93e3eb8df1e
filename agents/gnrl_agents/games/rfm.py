"""The relational forward model (RFM), after Tacchetti et al. (2019)."""

from dataclasses import asdict
from pathlib import Path

import torch
from pydantic import NonNegativeFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import nn

from gnrl.config import STRICT_CONFIG
from gnrl.files import load_weights, read_tensors, wrap_read_errors, write_tensors
from gnrl.graph import Graph
from gnrl.nn import GNBlock, GraphGRU, Widths
from gnrl_agents.games.predictor import Entities, GameShape, MovePrediction, MovePredictor, PreviousMoves

RFM_FILE = "rfm.safetensors"
"""The file name of a saved model."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class RFMConfig:
    """The architecture and the regularization of an `RFM`."""

    hidden: PositiveInt = 48
    """The hidden width of the encoder's and the decoder's MLPs."""
    latent: PositiveInt = 24
    """The width of the latent nodes, edges and globals."""
    memory: bool = True
    """Whether the model has a graph GRU."""
    relations: bool = True
    """If false, a player's only edge is a self-loop."""
    sparsity: NonNegativeFloat = 0.05
    """The weight of the mean message norm in the loss, which makes a norm a measure of importance."""


class RFM(MovePredictor):
    """A relational forward model: a GN encoder, a graph GRU with a residual connection, and a GN decoder.

    Args:
        shape: The sizes of the game.
        config: The architecture.
    """

    def __init__(self, shape: GameShape, config: RFMConfig = RFMConfig()) -> None:  # noqa: B008
        super().__init__(shape)
        self.config = config
        self.sparsity = config.sparsity
        if not config.relations:
            self.links = torch.arange(shape.players)[:, None].repeat(1, 2)
        # Without relations there are no globals either, since they would expose the other entities.
        latent_widths = Widths(config.latent, config.latent, config.latent if config.relations else 0)
        input_widths = Widths(self.node_width, self.edge_width)
        self.encoder = GNBlock(input_widths, latent_widths, [config.hidden], aggregate="mean")
        self.gru = GraphGRU(latent_widths, latent_widths) if config.memory else None
        self.decoder = GNBlock(latent_widths, Widths(config.latent, config.latent), [config.hidden])
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(config.latent, shape.moves + 1))

    def forward(self, entities: Entities, previous_moves: PreviousMoves) -> MovePrediction:
        """Return the prediction at each step, starting from an empty memory."""
        return self.advance(entities, previous_moves, None)[0]

    def advance(
        self, entities: Entities, previous_moves: PreviousMoves, memory: Graph | None
    ) -> tuple[MovePrediction, Graph | None]:
        """Continue a sequence from a recurrent state.

        Args:
            entities: The states of the next steps.
            previous_moves: The moves that led to each state, or `NO_MOVE`.
            memory: The GRU state from the previous call. None or zeros start an episode.

        Returns:
            The prediction at each step, and the GRU state after the last.
        """
        player_count = self.shape.players
        graph = self.encoder(self.build_graph(entities.transpose(0, 1), previous_moves.transpose(0, 1)))
        if self.gru is not None:
            states = self.gru.over_time(graph, memory)
            memory = states.replace(**{field: getattr(states, field)[-1] for field in self.gru.cells})
            graph = graph.replace(
                **{field: getattr(graph, field) + getattr(states, field) for field in self.gru.cells}
            )
        graph = self.decoder(graph)
        message_norms = graph.edges.norm(dim=-1).unflatten(-1, (player_count, -1)).transpose(0, 1)
        outputs = self.head(graph.nodes[..., :player_count, :]).transpose(0, 1)
        return self.decode_outputs(outputs, message_norms), memory

    def save(self, directory: str | Path) -> None:
        """Write the shape, the config and the weights to `RFM_FILE` in `directory`."""
        header = {"shape": self.shape._asdict(), "config": asdict(self.config)}
        write_tensors(Path(directory) / RFM_FILE, "rfm", header, self.state_dict())

    @classmethod
    def load(cls, directory: str | Path) -> RFM:
        """Return the model that `save` wrote to `directory`, in evaluation mode.

        Raises:
            ValueError: If the file is missing or invalid.
        """
        path = Path(directory) / RFM_FILE
        with (
            wrap_read_errors(path, "rfm", "Make one with: gnrl agent GAME --out DIRECTORY"),
            torch.random.fork_rng(),
        ):
            header, tensors = read_tensors(path, "rfm")
            model = cls(GameShape(**header["shape"]), RFMConfig(**header["config"]))
            load_weights(model, tensors)
        return model.eval()
