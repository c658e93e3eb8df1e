"""The prior over one robot's context: its distribution before an episode is observed."""

from dataclasses import dataclass
from enum import IntEnum

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gnrl.models.base import Context
from gnrl.models.force.config import ForceConfig
from gnrl.models.force.interactions import get_factor_names
from gnrl.models.force.memory import MEMORY_WIDTH
from gnrl.robot import Robot
from gnrl.robot.pairs import select_candidate_pairs
from gnrl.tensor_tree import TensorTree

PRIOR_LOG_STD = 0.4
"""Standard deviation of a log factor before training."""
REFINEMENT_SCALE = 0.3
"""Scales the learning rate of the prior mean, which least squares has already placed near its optimum."""


class IdentificationMode(IntEnum):
    """How a robot differs from its description, as selected during training."""

    AS_DESCRIBED = 0
    """No difference was found."""
    CORRECTED = 1
    """The difference is the same in every episode."""
    VARIES = 2
    """The difference varies between episodes, so a context is inferred for each."""


@dataclass(frozen=True)
class ContextEstimate(TensorTree):
    """A point estimate of each sample's parameters and relations."""

    factors: Float[Tensor, "batch factor"]
    """Logarithms of the true constants over the described ones, in the order of `get_factor_names`."""
    strengths: Float[Tensor, "batch pair type"]
    """Strength of each relation type between each candidate pair of bodies. Zero is no relation."""

    def expand(self, batch_size: int) -> ContextEstimate:
        """Broadcast a batch of one to `batch_size`."""
        return self.map(lambda values: values.expand(batch_size, *values.shape[1:]))


class ContextPrior(nn.Module):
    """The identification mode of one robot, and the mean and the standard deviation of its context.

    Args:
        robot: Robot that the prior is for.
        config: Config of the model that owns the prior.

    Attributes:
        pairs: [pair, 2] body indices of the candidate relations.
        spread: [factor] standard deviation of the log factors between episodes.
        factors: [factor] mean of the log factors, set by the E-step.
        strengths: [pair, type] median of the relation strengths, set by the E-step.
        found: Integer value of `mode`.
        codes: [1, dof, width] learned embedding of each dof.
        polish: [factor + pair] refinement of `factors` and of the log of `strengths` by gradient descent.
        slot_count: Maximum number of relations in one context.
        identifies_factors: Whether the factors are inferred. If false, they stay at their mean.
    """

    pairs: Tensor
    spread: Tensor
    factors: Tensor
    strengths: Tensor
    found: Tensor

    def __init__(self, robot: Robot, config: ForceConfig) -> None:
        super().__init__()
        pairs = select_candidate_pairs(robot)
        if not config.relations:
            pairs = pairs[:0]
        factor_count = sum(map(len, get_factor_names(robot.topology).values()))
        self.slot_count = min(config.most_relations, len(pairs))
        self.identifies_factors = config.identify
        self.register_buffer("pairs", pairs)
        self.register_buffer("spread", torch.full([factor_count], PRIOR_LOG_STD))
        self.register_buffer("factors", torch.zeros(factor_count))
        self.register_buffer("strengths", torch.zeros(len(pairs), config.relations))
        self.register_buffer("found", torch.tensor(0))
        self.codes = nn.Parameter(torch.zeros(1, robot.topology.nv, MEMORY_WIDTH))
        self.polish = nn.Parameter(torch.zeros(factor_count + len(pairs)))

    @property
    def mode(self) -> IdentificationMode:
        """How the robot differs from its description."""
        return IdentificationMode(int(self.found))

    def get_mean_estimate(self) -> ContextEstimate:
        """Return the estimate for an unobserved episode, as a batch of one."""
        refinement = REFINEMENT_SCALE * self.polish
        factor_offsets, log_strength_scales = refinement.split([len(self.factors), len(self.pairs)])
        factors = self.factors + factor_offsets * self.identifies_factors
        strengths = self.strengths * log_strength_scales.exp()[:, None]
        return ContextEstimate(factors[None], strengths[None])

    def get_nominal_estimate(self) -> ContextEstimate:
        """Return the estimate of a robot that equals its description, as a batch of one."""
        return ContextEstimate(torch.zeros_like(self.factors)[None], torch.zeros_like(self.strengths)[None])

    @torch.no_grad()
    def set_mode(self, mode: IdentificationMode, mean: ContextEstimate) -> None:
        """Set the mode and the `mean`, which is a batch of one, and reset the refinement."""
        self.factors.copy_(mean.factors[0])
        self.strengths.copy_(mean.strengths[0])
        self.found.fill_(mode)
        self.polish.zero_()

    def make_context(self, estimate: ContextEstimate, robot: Robot | None = None) -> Context:
        """Return the `Context` of `estimate`, with `robot` as each sample's own description.

        It holds the `slot_count` strongest pairs, so that all contexts have the shapes of one kernel.
        """
        codes = self.codes.expand(len(estimate.factors), -1, -1)
        if not self.slot_count:
            return Context(robot, estimate.factors, codes)
        pair_indices = estimate.strengths.sum(-1).topk(self.slot_count).indices
        strengths = estimate.strengths.take_along_dim(pair_indices[..., None], 1)
        return Context(robot, estimate.factors, codes, self.pairs[pair_indices], strengths)
