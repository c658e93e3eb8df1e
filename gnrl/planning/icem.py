"""The improved cross-entropy method (Pinneri et al., 2020), which needs no gradients."""

from typing import Annotated, override

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from gnrl.config import STRICT_CONFIG
from gnrl.planning.objective import Actions
from gnrl.planning.sampling import sample_colored_noise, select_top_indices
from gnrl.planning.search import Planner, Search

MOMENTUM = 0.1
"""The weight of the previous mean and standard deviation in each update."""
REUSED_ELITE_FRACTION = 0.3
"""The fraction of the elites that compete again in the next round."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class ICEM(Planner):
    """Fits a Gaussian to the best samples of colored noise, some of which compete again in the next round.

    Unlike in the paper, the population size is constant, and only the best plan carries over to the
    next decision.

    Attributes:
        samples: Candidates per round, including the mean.
        rounds: The number of iterations.
        elites: The number of best candidates that the Gaussian is fitted to.
        noise: The initial standard deviation.
        colour: The spectral exponent: the noise's power is proportional to frequency ** -colour.
    """

    samples: Annotated[int, Field(ge=2)] = 64
    rounds: PositiveInt = 3
    elites: Annotated[int, Field(ge=2)] = 8
    noise: PositiveFloat = 0.5
    colour: NonNegativeFloat = 2.0

    @property
    @override
    def batch(self) -> int:
        return self.samples

    @property
    @override
    def pass_count(self) -> int:
        return self.rounds

    @override
    def explore(self, search: Search, guess: Actions, generator: torch.Generator) -> None:
        mean = guess[:, None]
        std = torch.full_like(mean, self.noise)
        reused_count = round(REUSED_ELITE_FRACTION * self.elites)
        reused = mean[:, :0]
        reused_values = guess.new_zeros(len(guess), 0)
        for _ in range(self.rounds):
            noise = sample_colored_noise(guess, self.samples - 1, self.colour, generator)
            candidates = torch.cat([mean, (mean + std * noise).clamp(-1, 1)], 1)
            values = torch.cat([search.evaluate(candidates), reused_values], 1)
            best = select_top_indices(values, self.elites)
            elites = torch.cat([candidates, reused], 1).take_along_dim(best, 1)
            reused = elites[:, :reused_count]
            reused_values = values.gather(1, best[:, :reused_count, 0, 0])
            mean = elites.mean(1, keepdim=True).lerp(mean, MOMENTUM)
            std = elites.std(1, keepdim=True).lerp(std, MOMENTUM)
