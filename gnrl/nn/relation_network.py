"""The Relation Network of Santoro et al. (2017)."""

from functools import partial

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from gnrl.graph import Graph, broadcast_to_nodes, from_padded, pool_edges
from gnrl.nn.block import GNBlock
from gnrl.nn.layers import mlp
from gnrl.nn.widths import Widths

CONTRAST_SCALE = 3
"""Scale of the learned features whose squared differences are the contrasts."""


class RelationNetwork(nn.Module):
    """Predicts from the sum, over all ordered pairs of objects, of an MLP of the pair and the question.

    Args:
        features: Features per object.
        outputs: Number of outputs.
        question: Features of the question, or 0 for none.
        pairs: Number of precomputed features per pair, such as a distance.
        width: Hidden layer size.
        depth: Hidden layers per MLP.
        rounds: Message-passing rounds. All but the last update the objects, for multi-hop reasoning.
        contrasts: Squared differences of learned features that are appended to each pair, because an MLP
            learns proximity and equality slowly. If positive, the question also gates the objects.
            0 gives the published network.
        per_pair: Whether to return an output for each pair instead of summing.

    Raises:
        ValueError: If `rounds` is below 1.
    """

    def __init__(
        self,
        features: int,
        outputs: int,
        question: int = 0,
        *,
        pairs: int = 0,
        width: int = 64,
        depth: int = 2,
        rounds: int = 1,
        contrasts: int = 32,
        per_pair: bool = False,
    ) -> None:
        super().__init__()
        if rounds < 1:
            raise ValueError(f"rounds must be at least 1, but is {rounds}.")
        self.embed = nn.Linear(features, width)
        make_block = partial(
            GNBlock,
            Widths(width, pairs + contrasts, question),
            hidden=[width] * depth,
            activation=partial(nn.ReLU, inplace=True),
        )
        self.rounds = nn.ModuleList(make_block(Widths(width, width)) for _ in range(rounds - 1))
        self.contrasts = nn.ModuleList(
            nn.Linear(width, contrasts, bias=False) for _ in range(rounds) if contrasts
        )
        self.gate = nn.Linear(question, width) if question and contrasts else None
        self.relate = make_block(Widths(0, width))
        self.answer = nn.Sequential(nn.LayerNorm(width), mlp([width, 2 * width, outputs]))
        self.norm = nn.RMSNorm(width)
        self.pair_width = pairs
        self.per_pair = per_pair

    def forward(
        self,
        objects: Float[Tensor, "batch object feature"],
        question: Float[Tensor, "batch question"] | None = None,
        present: Bool[Tensor, "batch object"] | None = None,
        pairs: Float[Tensor, "batch object object pair"] | None = None,
    ) -> Float[Tensor, "batch output"] | Float[Tensor, "batch object object output"]:
        """Return the outputs per sample, or per pair if `per_pair` is set.

        Args:
            objects: Object features.
            question: Question features, if the network has them.
            present: Object mask, False for padding. Pairs with padding are skipped, and their outputs are 0.
            pairs: Precomputed pair features, if the network has them.

        Raises:
            ValueError: If `objects` or `pairs` has the wrong shape.
        """
        if objects.ndim != 3 or objects.shape[2] != self.embed.in_features:
            raise ValueError(
                f"objects must be [batch, object, {self.embed.in_features}], but are {list(objects.shape)}."
            )
        batch_size, object_count, _ = objects.shape
        adjacency = objects.new_ones(batch_size, object_count, object_count, dtype=torch.bool)
        if pairs is None:
            pairs = objects.new_zeros(*adjacency.shape, 0)
        expected_shape = [*adjacency.shape, self.pair_width]
        if list(pairs.shape) != expected_shape:
            raise ValueError(f"pairs must be {expected_shape}, but are {list(pairs.shape)}.")
        if present is None:
            senders, receivers = adjacency[0].nonzero().T
            graph = Graph(objects, pairs.flatten(1, 2), senders, receivers, question)
        else:
            adjacency = present[:, :, None] & present[:, None]
            graph = from_padded(objects, present, adjacency, question).replace(edges=pairs[adjacency])
        nodes = self.embed(graph.nodes)
        if self.gate is not None:
            nodes = nodes * (1 + broadcast_to_nodes(graph, self.gate(question)))
        for index, block in enumerate(self.rounds):
            update = block(self._append_contrasts(graph, nodes, index)).nodes
            nodes = self.norm((nodes + update).to(self.embed.weight.dtype))
        graph = self.relate(self._append_contrasts(graph, nodes, -1))
        if not self.per_pair:
            return self.answer(pool_edges(graph))
        answers = self.answer(graph.edges)
        return answers.new_zeros(*adjacency.shape, answers.shape[-1]).masked_scatter(
            adjacency[..., None], answers
        )

    def _append_contrasts(self, graph: Graph, nodes: Tensor, round_index: int) -> Graph:
        """Return `graph` with `nodes`, and with this round's contrasts appended to the edge features."""
        if not self.contrasts:
            return graph.replace(nodes=nodes, edges=graph.edges.to(nodes))
        features = CONTRAST_SCALE * self.contrasts[round_index](nodes)
        differences = features.index_select(-2, graph.senders) - features.index_select(-2, graph.receivers)
        return graph.replace(
            nodes=nodes,
            edges=torch.cat([graph.edges.to(differences), (differences * differences).tanh()], -1),
        )
