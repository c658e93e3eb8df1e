"""Model predictive path integral control (Williams et al., 2017), which needs no gradients."""

from typing import override

import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from gnrl.config import STRICT_CONFIG
from gnrl.planning.objective import Actions
from gnrl.planning.sampling import compute_softmax_average, sample_candidates
from gnrl.planning.search import Planner, Search


@dataclass(frozen=True, config=STRICT_CONFIG)
class MPPI(Planner):
    """Moves the mean to the softmax-weighted average of the samples around it.

    Attributes:
        samples: Candidates per round, including the mean.
        rounds: The number of iterations.
        noise: The standard deviation of the first round's noise. It halves in each round.
        temperature: The softmax temperature, in standard deviations of the samples' values.
        knots: The number of knots of the piecewise-linear noise.
    """

    samples: PositiveInt = 64
    rounds: PositiveInt = 3
    noise: PositiveFloat = 0.6
    temperature: PositiveFloat = 0.3
    knots: PositiveInt = 6

    @property
    @override
    def batch(self) -> int:
        return self.samples

    @property
    @override
    def pass_count(self) -> int:
        return self.rounds + 1

    @override
    def explore(self, search: Search, guess: Actions, generator: torch.Generator) -> None:
        mean = guess
        scales = self.noise * (torch.arange(self.samples) > 0)
        for iteration in range(self.rounds):
            candidates = sample_candidates(mean, scales / 2**iteration, self.knots, generator)
            values = search.evaluate(candidates)
            mean = compute_softmax_average(candidates, values, self.temperature).clamp(-1, 1)
        search.evaluate(mean[:, None])
