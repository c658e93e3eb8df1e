"""Sparse regression by beam search, which corrects an encoder's graph with a decoder linear in its relations.

Each pair has one regression column per nonzero type: that relation's contribution to the prediction.
The cost of a graph is `log(residual) / 2 + penalty * relation_count`, where the residual is the sum of
squared errors after fitting a positive strength to each relation.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

BEAM_WIDTH = 8
"""Graphs kept per iteration."""
ITERATION_COUNT = 6
"""Iterations of the beam search."""
RIDGE = 1e-6
"""Regularizer for unit-norm columns and target, so that duplicate columns do not make a solve singular."""

Graphs = Int[Tensor, "batch beam slot"]
"""Each slot holds the column index of one relation, or the index of the padding column if it is empty."""


class RefinementResult(NamedTuple):
    """The lowest-cost graph that `refine` found. The type axis excludes type 0."""

    strengths: Float[Tensor, "batch pair type"]
    """Regression coefficients: zero where there is no relation."""
    margins: Float[Tensor, "batch pair type"]
    """Cost without each relation minus the cost with it, among the graphs that are one move away."""


def refine(
    columns: Float[Tensor, "batch observation pair type"],
    target: Float[Tensor, "batch observation"],
    initial: Bool[Tensor, "batch pair type"],
    penalty: float,
    max_relations: int,
    prior_std: Float[Tensor, "batch type"],
    noise_floor: Float[Tensor, "batch 1"] | float = 0,
) -> RefinementResult:
    """Select the relations that explain `target`, with at most one type per pair.

    Each move of the beam search adds, removes or swaps one relation.

    Args:
        columns: Contribution of each relation to the prediction, at unit strength.
        target: Values to explain.
        initial: The graph to start from. The search also starts from the empty graph.
        penalty: Cost per relation.
        max_relations: Maximum number of relations in a graph.
        prior_std: Scale of the Gaussian prior: `(strength / prior_std) ** 2` is added to the residual.
        noise_floor: Constant added to the residual, so that reductions below it gain little.

    Returns:
        The strengths and margins of the best graph.
    """
    design = columns.flatten(2).double()
    target_norm = target.double().norm(dim=1, keepdim=True).clamp(min=1e-20)
    prior_precision = prior_std.double().repeat(1, initial.shape[1]) ** -2
    column_norms = (design.square().sum(1) + prior_precision + 1e-40).sqrt()
    # An extra column of zeros represents an empty slot.
    padding_index = design.shape[2]
    search = _BeamSearch(
        columns=functional.pad(design / column_norms[:, None], (0, 1)),
        target=target / target_norm,
        type_count=columns.shape[3],
        penalty=penalty,
        noise_floor=RIDGE + noise_floor / target_norm.square(),
    )

    is_selected, slots = functional.pad(initial.flatten(1).float(), (0, max_relations)).topk(max_relations)
    slots = functional.pad(torch.where(is_selected > 0, slots, padding_index), (0, 1), value=padding_index)
    beam = torch.stack([slots, torch.full_like(slots, padding_index)], 1)
    visited = beam[:, :0]
    visited_costs = target_norm[:, :0]
    for _ in range(ITERATION_COUNT):
        strengths, cost, move_costs = search.evaluate(beam)
        is_negative = (strengths <= 0) & (beam != padding_index)
        is_invalid = is_negative.any(2)
        visited = torch.cat([visited, beam], 1)
        visited_costs = torch.cat([visited_costs, cost.masked_fill(is_invalid, torch.inf)], 1)
        # A relation with a negative strength must be replaced before any other move.
        move_costs = move_costs.masked_fill((is_invalid[..., None] & ~is_negative)[..., None], torch.inf)
        beam = search.select_successors(beam, move_costs, visited)

    best = visited.take_along_dim(visited_costs.argmin(1)[:, None, None], 1)
    strengths, cost, move_costs = (values[:, 0] for values in search.evaluate(best))
    best = best[:, 0]
    # The last slot is always empty, so even a full graph has a margin for each additional relation.
    margins = cost[:, None] - move_costs.amin(1)
    replacement_costs = move_costs.scatter(2, best[..., None], torch.inf).amin(2)
    margins = margins.scatter(1, best, replacement_costs - cost[:, None])
    strengths = torch.zeros_like(margins).scatter(1, best, strengths)[:, :-1] * target_norm / column_norms
    return RefinementResult(
        strengths=strengths.to(target).view(initial.shape),
        margins=margins[:, :-1].to(target).view(initial.shape),
    )


class _BeamSearch:
    """The normal equations of one `refine` call, for unit-norm `columns` and `target`."""

    def __init__(
        self, columns: Tensor, target: Tensor, type_count: int, penalty: float, noise_floor: Tensor
    ) -> None:
        self.penalty = penalty
        self.noise_floor = noise_floor[..., None]
        self.column_pair = torch.arange(columns.shape[2], device=columns.device) // type_count
        self.is_relation = self.column_pair < self.column_pair[-1]
        self.gram = (columns.mT @ columns)[:, None]
        self.moments = target[:, None] @ columns
        # The column norms include the prior precision, so a unit diagonal adds the prior.
        self.gram.diagonal(dim1=2, dim2=3).copy_(self.is_relation)
        # The sum of its columns' keys is a hash of a graph that ignores the slot order.
        keys = torch.randint(1 << 48, self.column_pair.shape, generator=torch.Generator().manual_seed(0))
        self.hash_keys = keys.to(columns.device) * self.is_relation

    def evaluate(self, graphs: Graphs) -> tuple[Tensor, Tensor, Float[Tensor, "batch beam slot column"]]:
        """Return each graph's strengths, its cost, and its cost after putting each column into each slot."""
        is_used = self.is_relation[graphs]
        cross_gram = self.gram.take_along_dim(graphs[..., None], 2)
        gram = cross_gram.take_along_dim(graphs[:, :, None], 3) + (RIDGE + ~is_used).diag_embed()
        inverse_gram = torch.linalg.inv_ex(gram).inverse
        moments = self.moments.take_along_dim(graphs, 2)
        strengths = inverse_gram @ moments[..., None]
        projections = inverse_gram @ cross_gram
        residual = (1 - (strengths[..., 0] * moments).sum(2, keepdim=True)).clamp(min=0) + self.noise_floor

        # Rank-one updates: remove the column in each slot, then add each candidate column.
        schur_complements = inverse_gram.diagonal(dim1=2, dim2=3).reciprocal()[..., None]
        residual_moments = self.moments[:, None] - strengths.mT @ cross_gram
        residual_moments = torch.addcmul(residual_moments, strengths * schur_complements, projections)
        orthogonal_norms = 1 + RIDGE - (cross_gram * projections).sum(2, keepdim=True)
        orthogonal_norms = orthogonal_norms.addcmul(projections.square(), schur_complements)
        move_residuals = residual[..., None] + strengths.square() * schur_complements
        move_residuals = move_residuals.addcdiv(residual_moments.square(), orthogonal_norms, value=-1)

        relation_count = is_used.sum(2, keepdim=True)
        remaining_count = (relation_count - is_used.long())[..., None]
        penalties = self.penalty * remaining_count + self.penalty * self.is_relation
        move_costs = penalties.add(move_residuals.maximum(self.noise_floor[..., None]).log(), alpha=0.5)
        is_same_pair = self.column_pair[graphs][..., None] == self.column_pair
        is_pair_in_other_slot = is_same_pair.sum(2, keepdim=True) > is_same_pair
        is_forbidden = self.is_relation & (is_pair_in_other_slot | (residual_moments <= 0))
        cost = residual.log() / 2 + self.penalty * relation_count
        return strengths[..., 0], cost[..., 0], move_costs.masked_fill(is_forbidden, torch.inf)

    def select_successors(self, beam: Graphs, move_costs: Tensor, visited: Tensor) -> Tensor:
        """Return the lowest-cost graphs that are one move from `beam` and are not in `visited`."""
        column_count = len(self.column_pair)
        slot_count = beam.shape[2]
        is_empty = ~self.is_relation[beam]
        # Skip all empty slots but the first, moves that change nothing, and the last slot.
        is_duplicate_slot = is_empty & (is_empty.cumsum(2) > 1)
        is_redundant = is_duplicate_slot[..., None] | functional.one_hot(beam, column_count).bool()
        move_costs = move_costs.masked_fill(is_redundant, torch.inf)
        move_costs[:, :, -1] = torch.inf

        costs, moves = move_costs.flatten(1).topk(min(4 * BEAM_WIDTH, move_costs[0].numel()), largest=False)
        parent_indices = moves // column_count // slot_count
        slot_indices = moves // column_count % slot_count
        parents = beam.take_along_dim(parent_indices[..., None], 1)
        graphs = parents.scatter(2, slot_indices[..., None], moves[..., None] % column_count)
        graphs = torch.where(costs.isfinite()[..., None], graphs, parents)

        hashes = self.hash_keys[graphs].sum(2)
        is_repeated = (hashes[..., None] == self.hash_keys[visited].sum(2)[:, None]).any(2)
        is_repeated |= (hashes[..., None] == hashes[:, None]).tril(-1).any(2)
        return graphs.take_along_dim(is_repeated.byte().argsort(dim=1, stable=True)[:, :BEAM_WIDTH, None], 1)


def compute_relaxed_residual(
    gram: Float[Tensor, "batch column column"], moments: Float[Tensor, "batch column"], presence: Tensor
) -> Float[Tensor, " batch"]:
    """Return a relaxation of the residual in `refine` that is differentiable in `presence`.

    Args:
        gram: Inner products of the unit-norm columns.
        moments: Inner products of the columns with the unit-norm target.
        presence: `[batch, pair, type]` or `[batch, column]` weights between 0 (absent) and 1 (present).
    """
    weights = presence.flatten(1).clamp(min=1e-8).sqrt()
    system = gram * weights[:, None] * weights[..., None] + (1 + 1e-3 - weights.square()).diag_embed()
    return 1 - (torch.linalg.solve(system, moments * weights) * moments * weights).sum(1)
