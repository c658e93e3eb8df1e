"""Inputs and loss of the encoder that proposes the initial relation graph."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from gnrl.models.force.identification.linearization import BODY_FEATURES
from gnrl.nn.relations import RelationEncoder, compute_kl_divergence, make_sparse_prior, sample_relations
from gnrl.relations import compute_relaxed_residual
from gnrl.tensor_tree import TensorTree

PAIR_FEATURES = 4
"""Number of encoder inputs for each pair and relation type."""
ENCODER_WIDTH = 16
"""Hidden width of the encoder."""
RELATION_PRIOR_PROBABILITY = 0.04
"""Prior probability that a pair of bodies has a relation."""
ELBO_WEIGHT = 0.1
"""Weight of the evidence lower bound (ELBO), relative to the cross-entropy."""


@dataclass(frozen=True)
class EncoderInputs(TensorTree):
    """Encoder features of each window, and the normal equations that score a proposed graph."""

    body_features: Float[Tensor, "batch time body feature"]
    pair_features: Float[Tensor, "batch time pair feature"]
    gram: Float[Tensor, "batch column column"]
    moments: Float[Tensor, "batch column"]

    @classmethod
    def from_regression(
        cls,
        body_features: Float[Tensor, "batch time body feature"],
        columns: Float[Tensor, "batch time dof pair type"],
        target: Float[Tensor, "batch time dof"],
    ) -> EncoderInputs:
        """Return the inputs for a regression of `target` on the effect `columns` of each relation."""
        # eps keeps the columns of a rigidly connected pair, which are only rounding error, near zero.
        unit_columns = functional.normalize(columns.flatten(1, 2), dim=1, eps=1e-2).view_as(columns)
        unit_target = functional.normalize(target.flatten(1)).view_as(target)
        design_matrix = unit_columns.flatten(3).flatten(1, 2)
        gram = design_matrix.mT @ design_matrix
        step_moments = (unit_columns * unit_target[..., None, None]).sum(2)
        step_norms = unit_columns.norm(dim=2)
        moments = step_moments.sum(1)
        ridge = 0.01 * torch.eye(len(gram[0]), device=gram.device)
        ridge_solution = torch.linalg.solve(gram + ridge, moments.flatten(1)).view_as(moments)
        step_scale = target.shape[1] ** 0.5
        features = torch.broadcast_tensors(
            step_scale * step_moments / (step_norms + 1e-9),
            step_scale * step_norms,
            moments[:, None],
            ridge_solution[:, None],
        )
        return cls(body_features, (3 * torch.cat(features, -1)).asinh(), gram, moments.flatten(1))

    def compute_loss(
        self,
        encoder: RelationEncoder,
        pairs: Int[Tensor, "pair 2"],
        strengths: Float[Tensor, "batch pair type"],
    ) -> Tensor:
        """Return the cross-entropy with the graph of `strengths`, minus the weighted ELBO per step."""
        logits = encoder(self.body_features, pairs, self.pair_features)
        residual = compute_relaxed_residual(self.gram, self.moments, sample_relations(logits)[..., 1:])
        log_likelihood = -residual.clamp(min=1e-4).log() / 2
        elbo = log_likelihood - compute_kl_divergence(logits, encoder.prior) / self.body_features.shape[1]
        cross_entropy = functional.cross_entropy(
            logits.flatten(0, 1), get_relation_types(strengths).flatten()
        )
        return cross_entropy - ELBO_WEIGHT * elbo.mean()


def make_relation_encoder(type_count: int) -> RelationEncoder:
    """Return an untrained encoder for `type_count` relation types, excluding "no relation"."""
    prior = make_sparse_prior(type_count + 1, RELATION_PRIOR_PROBABILITY)
    return RelationEncoder(BODY_FEATURES, PAIR_FEATURES * type_count, ENCODER_WIDTH, prior)


def get_relation_types(strengths: Float[Tensor, "batch pair type"]) -> Int[Tensor, "batch pair"]:
    """Return the strongest type of each pair, counted from 1, or 0 where all `strengths` are zero."""
    return functional.pad(strengths, (1, 0), value=1e-30).argmax(-1)
