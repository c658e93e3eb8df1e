"""The default planner: global search by sampling, then local refinement by gradient ascent."""

from typing import override

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from gnrl.config import STRICT_CONFIG
from gnrl.planning.gradient import apply_gradient_steps, compute_ascent_directions
from gnrl.planning.objective import Actions, Candidates
from gnrl.planning.sampling import compute_softmax_average, sample_candidates, select_top_indices
from gnrl.planning.search import Planner, Search

TEMPERATURE = 0.3
"""The softmax temperature, in standard deviations of the candidates' values."""
RESAMPLING_NOISE_FRACTION = 0.4
"""The largest noise of the samples around the weighted average, as a fraction of `noise`."""
STEP_LENGTHS = (0.02, 0.07, 0.2, 0.5)
"""The lengths of the line search, as root mean square changes of the actions."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class HybridPlanner(Planner):
    """Samples around the guess, then refines the best samples, their average and new samples around it.

    A refinement is a line search along the gradients of the two best candidates and along the mean
    gradient of all candidates, which is more robust across contacts.

    Attributes:
        samples: Candidates per sampling round.
        rounds: Sampling rounds. Each is centered on the weighted average of the last, with half its noise.
        refinements: Gradient steps after the sampling.
        elites: Candidates per refinement.
        fresh: How many of the first refinement's candidates are new samples around the average.
        noise: The largest standard deviation of the noise. The samples range from 0 to it.
        knots: The number of knots of the piecewise-linear noise.
    """

    samples: PositiveInt = 32
    rounds: PositiveInt = 1
    refinements: NonNegativeInt = 1
    elites: PositiveInt = 16
    fresh: NonNegativeInt = 12
    noise: PositiveFloat = 1.0
    knots: PositiveInt = 6

    @property
    @override
    def needs_gradients(self) -> bool:
        return self.refinements > 0

    @property
    @override
    def batch(self) -> int:
        return self.elites if self.refinements else self.samples

    @property
    @override
    def pass_count(self) -> int:
        return self.rounds + self.refinements + self.needs_gradients

    @override
    def explore(self, search: Search, guess: Actions, generator: torch.Generator) -> None:
        mean = guess
        for iteration in range(self.rounds):
            scales = torch.linspace(0, self.noise / 2**iteration, self.samples)
            candidates = sample_candidates(mean, scales, self.knots, generator)
            values = search.evaluate(candidates)
            mean = compute_softmax_average(candidates, values, TEMPERATURE).clamp(-1, 1)
        if not self.refinements:
            return
        best = select_top_indices(values, max(self.elites - self.fresh - 1, 0))
        candidates = torch.cat([mean[:, None], candidates.take_along_dim(best, 1)], 1)
        if self.fresh:
            scales = torch.linspace(0, RESAMPLING_NOISE_FRACTION * self.noise, self.fresh + 1)[1:]
            candidates = torch.cat([candidates, sample_candidates(mean, scales, self.knots, generator)], 1)
        for _ in range(self.refinements):
            candidates = self._refine_candidates(search, candidates)
        search.evaluate(candidates)

    def _refine_candidates(self, search: Search, candidates: Candidates) -> Candidates:
        values, gradients = search.compute_value_and_grad(candidates)
        best = select_top_indices(values, 2)
        best_candidates = candidates.take_along_dim(best, 1)
        mean = compute_softmax_average(candidates, values, TEMPERATURE)
        mean_direction = compute_ascent_directions(candidates, gradients).mean(1, keepdim=True)
        starts = torch.cat([best_candidates, best_candidates[:, :1], mean[:, None]], 1)
        directions = torch.cat([gradients.take_along_dim(best, 1), mean_direction, mean_direction], 1)
        return apply_gradient_steps(starts, directions, STEP_LENGTHS)[:, : self.elites]
