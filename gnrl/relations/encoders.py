"""The MLP and CNN encoders of Kipf et al. (2018), from trajectories to edge type logits."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from gnrl.graph import Graph
from gnrl.nn import GNBlock, Widths, mlp

Window = Float[Tensor, "batch time entity feature"]
KERNEL_SIZE = 5
"""Frames per temporal convolution."""
MIN_CNN_FRAMES = 14
"""Receptive field of the CNN encoder: two convolutions with a pooling layer between them."""


class ELUBatchNorm(nn.BatchNorm1d):
    """An ELU followed by batch normalization, which ends each MLP in the paper."""

    def forward(self, input: Tensor) -> Tensor:
        """Normalize `input` `[..., feature]` over all leading axes."""
        return super().forward(nn.functional.elu(input).flatten(0, -2)).view_as(input)


class NormalizedUpdate(nn.Module):
    """A GN update of `attribute` ("nodes" or "edges") to `width` features, followed by `ELUBatchNorm`."""

    def __init__(self, inputs: Widths, attribute: str, width: int) -> None:
        super().__init__()
        outputs = Widths(width, 0) if attribute == "nodes" else Widths(0, width)
        self.attribute = attribute
        self.block = GNBlock(inputs, outputs, [width], aggregate="mean", activation=nn.ELU)
        self.finish = ELUBatchNorm(width)

    def forward(self, graph: Graph) -> Graph:
        """Return `graph` with the attribute updated."""
        features = getattr(self.block(graph), self.attribute)
        return graph.replace(**{self.attribute: self.finish(features)})


class Encoder(nn.Module):
    """Edge-to-node and node-to-edge message passing, on edge embeddings that a subclass computes.

    Args:
        width: Hidden layer size.
        types: Number of edge types.
    """

    def __init__(self, width: int, types: int) -> None:
        super().__init__()
        self.rounds = nn.Sequential(
            NormalizedUpdate(Widths(1, width), "nodes", width),
            NormalizedUpdate(Widths(width, width), "edges", width),
        )
        self.decode = nn.Linear(width, types)

    def embed_edges(
        self, window: Window, senders: Tensor, receivers: Tensor
    ) -> Float[Tensor, "batch edge width"]:
        """Embed the trajectories of each edge's sender and receiver."""
        raise NotImplementedError

    def forward(
        self, window: Window, senders: Int[Tensor, " edge"], receivers: Int[Tensor, " edge"]
    ) -> Float[Tensor, "batch edge type"]:
        """Return the type logits of each edge."""
        nodes = window.new_zeros(len(window), window.shape[2], 1)
        edges = self.embed_edges(window, senders, receivers)
        return self.decode(self.rounds(Graph(nodes, edges, senders, receivers)).edges)


class MLPEncoder(Encoder):
    """An encoder for windows of exactly `frames` frames, with `features` features per entity."""

    def __init__(self, frames: int, features: int, width: int, types: int) -> None:
        super().__init__(width, types)
        self.nodes = nn.Sequential(mlp([frames * features, width, width], nn.ELU), ELUBatchNorm(width))
        self.edges = NormalizedUpdate(Widths(width, 1), "edges", width)

    def embed_edges(self, window: Window, senders: Tensor, receivers: Tensor) -> Tensor:
        """Embed each entity's flattened trajectory, and then each pair of embeddings."""
        nodes = self.nodes(window.transpose(1, 2).flatten(2))
        edges = window.new_zeros(len(window), len(senders), 1)
        return self.edges(Graph(nodes, edges, senders, receivers)).edges


class CNNEncoder(Encoder):
    """A convolutional encoder, with `features` features per entity.

    Raises:
        ValueError: If `frames` is below `MIN_CNN_FRAMES`.
    """

    def __init__(self, frames: int, features: int, width: int, types: int) -> None:
        super().__init__(width, types)
        if frames < MIN_CNN_FRAMES:
            raise ValueError(
                f'The CNN encoder needs at least {MIN_CNN_FRAMES} frames, got {frames}. Use encoder="mlp".'
            )
        self.layers = nn.Sequential(
            nn.Conv1d(2 * features, width, KERNEL_SIZE),
            nn.ReLU(),
            nn.BatchNorm1d(width),
            nn.MaxPool1d(2),
            nn.Conv1d(width, width, KERNEL_SIZE),
            nn.ReLU(),
            nn.BatchNorm1d(width),
            nn.Conv1d(width, width + 1, 1),
        )
        self.edges = nn.Sequential(mlp([width] * 3, nn.ELU), ELUBatchNorm(width))

    def embed_edges(self, window: Window, senders: Tensor, receivers: Tensor) -> Tensor:
        """Convolve each pair's trajectories, and pool over time by attention."""
        series = window.permute(0, 2, 3, 1)
        outputs = self.layers(torch.cat([series[:, senders], series[:, receivers]], 2).flatten(0, 1))
        attention = outputs[:, :1].softmax(-1)
        pooled = (outputs[:, 1:] * attention).sum(-1)
        return self.edges(pooled.unflatten(0, (len(window), -1)))
