"""Planning by gradient ascent, with backpropagation through the objective."""

from collections.abc import Sequence
from typing import override

import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from gnrl.config import STRICT_CONFIG
from gnrl.planning.objective import Actions, Candidates
from gnrl.planning.sampling import sample_candidates, select_top_indices
from gnrl.planning.search import Planner, Search


@dataclass(frozen=True, config=STRICT_CONFIG)
class GradientPlanner(Planner):
    """Multi-start projected gradient ascent with a parallel line search, so it has no learning rate.

    Attributes:
        starts: The number of noisy copies of the guess.
        survivors: The number of best candidates that take a gradient step in each round.
        step_lengths: The lengths of the line search, as root mean square changes of the actions.
        rounds: The number of gradient steps.
        noise: The largest standard deviation of the initial noise. The copies range from 0 to it.
        knots: The number of knots of the piecewise-linear noise.
    """

    starts: PositiveInt = 32
    survivors: PositiveInt = 4
    step_lengths: tuple[PositiveFloat, ...] = (0.01, 0.04, 0.15, 0.5)
    rounds: PositiveInt = 1
    noise: PositiveFloat = 1.0
    knots: PositiveInt = 6

    @property
    @override
    def needs_gradients(self) -> bool:
        return True

    @property
    @override
    def batch(self) -> int:
        return self.starts

    @property
    @override
    def pass_count(self) -> int:
        return self.rounds + 1

    @override
    def explore(self, search: Search, guess: Actions, generator: torch.Generator) -> None:
        scales = torch.linspace(0, self.noise, self.starts)
        candidates = sample_candidates(guess, scales, self.knots, generator)
        for _ in range(self.rounds):
            values, gradients = search.compute_value_and_grad(candidates)
            best = select_top_indices(values, self.survivors)
            candidates = apply_gradient_steps(
                candidates.take_along_dim(best, 1), gradients.take_along_dim(best, 1), self.step_lengths
            )
        search.evaluate(candidates)


def project_gradients(candidates: Candidates, gradients: Candidates) -> Candidates:
    """Return `gradients` without the components that point out of [-1, 1] at `candidates`."""
    return torch.where(candidates * gradients.sign() >= 1, 0, gradients)


def compute_ascent_directions(candidates: Candidates, gradients: Candidates) -> Candidates:
    """Scale `gradients` to unit root mean square, without the components that point out of [-1, 1]."""
    gradients = project_gradients(candidates, gradients)
    return gradients / (gradients.square().mean((2, 3), keepdim=True).sqrt() + 1e-12)


def apply_gradient_steps(
    candidates: Candidates, gradients: Candidates, step_lengths: Sequence[float]
) -> Candidates:
    """Move each candidate along its gradient by each of `step_lengths`, and clip to [-1, 1].

    Returns:
        [env, plan * len(step_lengths), time, action] candidates.
    """
    directions = compute_ascent_directions(candidates, gradients)
    steps = candidates.new_tensor(step_lengths)[:, None, None] * directions[:, :, None]
    return (candidates[:, :, None] + steps).flatten(1, 2).clamp(-1, 1)
