"""The default planner: Adam on a small population, with sampling and selection in every pass."""

from typing import NamedTuple, override

import torch
from jaxtyping import Float
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor

from gnrl.config import STRICT_CONFIG
from gnrl.planning.deadline import DeadlineExceededError
from gnrl.planning.gradient import project_gradients
from gnrl.planning.objective import Actions, Candidates, Values
from gnrl.planning.sampling import compute_softmax_weights, sample_colored_noise
from gnrl.planning.search import Planner, Search

RATE_FACTORS = (0.08, 0.4, 1.5, 4.0)
"""Each parent takes one step with each of these multiples of its learning rate."""
SMOOTHING_WEIGHTS = (0.1, 0.6, 0.95, 1.0)
"""The weight of the population's mean gradient in each of those steps. A long step needs a smooth one."""
MAX_LEARNING_RATE = 1.0
"""Half of the range of an action."""
BETAS = (0.5, 0.9)
"""The decay rates of Adam's first and second moments."""
TEMPERATURE = 0.3
"""The softmax temperature of the population's average, in standard deviations of its values."""
NOISE_EXPONENT = 2.0
"""The power of the noise is proportional to frequency ** -NOISE_EXPONENT."""
NOISE_SKEW = 0.6
"""The initial noise scales are a ramp from 0 to 1 raised to this power, so that most are large."""
STEP_NOISE = 0.7
"""The noise that is added to each step but the last, relative to its learning rate."""


class Population(NamedTuple):
    """The candidates, and the optimizer's state for each."""

    actions: Candidates
    first_moments: Candidates
    second_moments: Float[Tensor, "env plan time 1"]
    learning_rates: Float[Tensor, "env plan 1 1"]


@dataclass(frozen=True, config=STRICT_CONFIG)
class AdamPlanner(Planner):
    """Gradient ascent on a population that fills one SIMD vector, from noisy copies of the guess.

    Each pass gives every candidate's value and gradient, so it is also the line search of the previous step.
    The best candidates and the population's weighted average then take four steps of different lengths each.

    Attributes:
        iterations: The number of gradient steps.
        parents: How many candidates take steps, including the average. The population is four times as large.
        learning_rate: The typical root mean square change of the actions in a step.
        noise: The largest standard deviation of the initial noise.
    """

    iterations: PositiveInt = 2
    parents: PositiveInt = 4
    learning_rate: PositiveFloat = 0.25
    noise: PositiveFloat = 0.8

    @property
    @override
    def needs_gradients(self) -> bool:
        return True

    @property
    @override
    def batch(self) -> int:
        return self.parents * len(RATE_FACTORS)

    @property
    @override
    def pass_count(self) -> int:
        return self.iterations + 1

    @override
    def explore(self, search: Search, guess: Actions, generator: torch.Generator) -> None:
        noise = sample_colored_noise(guess, self.iterations * self.batch, NOISE_EXPONENT, generator)
        initial_noise, *step_noise = noise.split(self.batch, 1)
        scales = self.noise * torch.linspace(0, 1, self.batch).to(guess)[:, None, None] ** NOISE_SKEW
        actions = (guess[:, None] + scales * initial_noise).clamp(-1, 1)
        zeros = torch.zeros_like(actions)
        population = Population(actions, zeros, zeros[..., :1], zeros[..., :1, :1] + self.learning_rate)
        for iteration in range(self.iterations):
            try:
                values, gradients = search.compute_value_and_grad(population.actions)
            except DeadlineExceededError:
                # A forward pass may still fit, and without one the previous step is lost.
                search.evaluate(population.actions)
                raise
            population = self._step(population, values, gradients, iteration + 1)
            actions = population.actions
            if iteration < len(step_noise):
                actions = actions + STEP_NOISE * population.learning_rates * step_noise[iteration]
            population = population._replace(actions=actions.clamp(-1, 1))
        search.evaluate(population.actions)

    def _step(self, population: Population, values: Values, gradients: Candidates, count: int) -> Population:
        """Return the next population, whose actions are in [-1, 1]. `count` is 1 for the first step."""
        directions = normalize_gradients(project_gradients(population.actions, gradients))
        weights = compute_parent_weights(values, self.parents).repeat_interleave(len(RATE_FACTORS), 1)
        parent_directions, *state = (
            (weights @ each.flatten(2)).view_as(each) for each in (directions, *population)
        )
        parents = Population(*state)
        factors, smoothing = values.new_tensor([RATE_FACTORS, SMOOTHING_WEIGHTS]).repeat(1, self.parents)
        directions = parent_directions.lerp(directions.mean(1, keepdim=True), smoothing[:, None, None])
        first_moments = directions.lerp(parents.first_moments, BETAS[0])
        second_moments = directions.square().mean(3, keepdim=True).lerp(parents.second_moments, BETAS[1])
        # The geometric mean lets a successful rate persist without drifting to zero.
        rates = factors[:, None, None] * (self.learning_rate * parents.learning_rates).sqrt()
        rates = rates.clamp(max=MAX_LEARNING_RATE)
        bias_correction = (1 - BETAS[1] ** count) ** 0.5 / (1 - BETAS[0] ** count)
        steps = bias_correction * rates * first_moments / (second_moments.sqrt() + 1e-12)
        return Population((parents.actions + steps).clamp(-1, 1), first_moments, second_moments, rates)


def compute_parent_weights(values: Values, count: int) -> Float[Tensor, "env parent plan"]:
    """Return each parent's weights over the candidates: the best `count - 1`, and their softmax average."""
    identity = torch.eye(values.shape[1]).to(values)
    average = compute_softmax_weights(values, TEMPERATURE)
    return torch.cat([identity[values.topk(count - 1).indices], average[:, None]], 1)


def normalize_gradients(gradients: Candidates) -> Candidates:
    """Give each actuator, and then each time step, unit root mean square.

    The gradients of early actions and of proximal joints are otherwise orders of magnitude larger.
    """
    # Dividing by the largest entry first keeps the squares within the range of float32.
    gradients = gradients / gradients.abs().amax(3, keepdim=True).clamp(min=1e-30)
    for axes in ((3,), (1, 2), (3,)):
        gradients = gradients / gradients.square().mean(axes, keepdim=True).sqrt().clamp(min=1e-9)
    return gradients
