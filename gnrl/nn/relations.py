"""Neural relational inference (Kipf et al., 2018): the encoder, typed messages and the ELBO terms.

Each candidate pair of entities has one of K types. Type 0 means no relation, and sends no message.
"""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from gnrl.graph import Graph
from gnrl.nn.block import GNBlock
from gnrl.nn.widths import Widths

Logits = Float[Tensor, "batch pair type"]
GUMBEL_TEMPERATURE = 0.5
"""Temperature of the Gumbel-softmax relaxation."""


def make_sparse_prior(types: int, density: float) -> Float[Tensor, " type"]:
    """Return log-probabilities of `types` types, where the nonzero types share the probability `density`."""
    return torch.tensor([math.log1p(-density)] + [math.log(density / (types - 1))] * (types - 1))


def sample_relations(logits: Logits, *, hard: bool = False) -> Logits:
    """Draw a differentiable Gumbel-softmax sample. With `hard`, it is one-hot (straight-through)."""
    return functional.gumbel_softmax(logits, GUMBEL_TEMPERATURE, hard)


def compute_kl_divergence(logits: Logits, prior: Float[Tensor, " type"]) -> Float[Tensor, " batch"]:
    """Return KL(softmax(`logits`) || prior) in nats, summed over pairs. `prior` holds log-probabilities."""
    log_posterior = logits.log_softmax(-1)
    return (log_posterior.exp() * (log_posterior - prior)).sum((1, 2))


class RelationEncoder(nn.Module):
    """Maps a trajectory window of any length to the type logits of each pair. Untrained, it returns `prior`.

    Args:
        entity_features: Features per entity and time step.
        pair_features: Features per pair and time step, or 0 for none.
        width: Hidden layer size.
        prior: `[type]` log-probabilities.
        directed: Whether the order within a pair matters. If not, list each pair once.
    """

    prior: Tensor

    def __init__(
        self, entity_features: int, pair_features: int, width: int, prior: Tensor, *, directed: bool = False
    ) -> None:
        super().__init__()
        self.register_buffer("prior", prior)
        self.directed = directed
        self.read_ends = nn.Linear(entity_features, width * (1 + directed))
        self.read_pairs = nn.Linear(pair_features, width, bias=False) if pair_features else None
        self.mix = nn.Linear(width, width)
        self.pool = nn.Linear(2 * width, width)
        latent = Widths(width, width)
        self.blocks = nn.Sequential(
            GNBlock(latent, latent, [width], aggregate="mean", residual=True),
            GNBlock(latent, Widths(0, width), [width], residual=True),
        )
        self.decode = nn.Linear(width, len(prior))
        nn.init.zeros_(self.decode.weight)
        nn.init.zeros_(self.decode.bias)

    def forward(
        self,
        entities: Float[Tensor, "batch time entity feature"],
        pairs: Int[Tensor, "pair 2"],
        pair_features: Float[Tensor, "batch time pair pair_feature"] | None = None,
    ) -> Logits:
        """Return the type logits of `pairs`, whose rows are (sender, receiver) indices into `entities`."""
        embeddings = self.read_ends(entities).chunk(1 + self.directed, -1)
        senders, receivers = pairs.unbind(1)
        edges = embeddings[0].index_select(2, senders) + embeddings[-1].index_select(2, receivers)
        if self.read_pairs is not None:
            edges = edges + self.read_pairs(pair_features)
        edges = functional.silu(self.mix(functional.silu(edges)))
        # Constancy over time indicates a relation, so pool the mean absolute deviation as well as the mean.
        mean = edges.mean(1)
        edges = self.pool(torch.cat([mean, (edges - mean[:, None]).abs().mean(1)], -1))
        if not self.directed:
            edges = edges.repeat(1, 2, 1)
            senders, receivers = torch.cat([pairs, pairs.flip(1)]).unbind(1)
        graph = self.blocks(Graph(embeddings[-1].mean(1), edges, senders, receivers))
        logits = self.decode(functional.silu(graph.edges))
        return self.prior + logits.unflatten(1, (-1, len(pairs))).mean(1)


class TypedMessages(nn.Module):
    """One message MLP, with one hidden layer, for each relation type except type 0.

    Args:
        inputs: Features per pair.
        width: Hidden layer size.
        outputs: Features per message.
        types: Number of types, including type 0.
        init_scale: Standard deviation of the initial output weights.
    """

    def __init__(self, inputs: int, width: int, outputs: int, types: int, init_scale: float = 1) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, (types - 1) * width)
        self.output = nn.Parameter(init_scale * torch.randn(types - 1, width, outputs))

    def compute_per_type(
        self, features: Float[Tensor, "*pair feature"]
    ) -> Float[Tensor, "*pair type output"]:
        """Return the message of each type from 1 to `types - 1`."""
        hidden = functional.silu(self.hidden(features)).unflatten(-1, self.output.shape[:2])
        return torch.einsum("...kw,kwo->...ko", hidden, self.output) / self.output.shape[1] ** 0.5

    def forward(
        self, features: Tensor, relations: Float[Tensor, "*pair type"]
    ) -> Float[Tensor, "*pair output"]:
        """Return the sum of the messages weighted by `relations`, which covers all types including type 0."""
        return (self.compute_per_type(features) * relations[..., 1:, None]).sum(-2)
