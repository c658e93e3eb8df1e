"""Sampling, ranking and averaging of candidate plans."""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from gnrl.planning.objective import Actions, Candidates, Values


def sample_candidates(
    guess: Actions, scales: Float[Tensor, " plan"], knot_count: int, generator: torch.Generator
) -> Candidates:
    """Add piecewise-linear Gaussian noise to copies of `guess`, and clip them to [-1, 1].

    Args:
        guess: The mean of the samples.
        scales: The standard deviation of each copy's noise at the knots.
        knot_count: The number of evenly spaced times at which the noise is independent.
        generator: A CPU generator.
    """
    env_count, step_count, actuator_count = guess.shape
    knot_count = min(knot_count, step_count)
    noise = torch.randn(env_count, len(scales) * actuator_count, knot_count, generator=generator)
    noise = functional.interpolate(noise, step_count, mode="linear", align_corners=True)
    noise = noise.unflatten(1, (len(scales), actuator_count)).mT * scales[:, None, None]
    return (guess[:, None] + noise.to(guess)).clamp(-1, 1)


def sample_colored_noise(
    guess: Actions, count: int, exponent: float, generator: torch.Generator
) -> Candidates:
    """Sample unit-variance noise whose power is proportional to frequency ** -exponent.

    Args:
        guess: Sets the shape, dtype and device of each sample.
        count: Samples per environment.
        exponent: The spectral exponent. 0 gives white noise.
        generator: A CPU generator.
    """
    env_count, step_count, actuator_count = guess.shape
    white_noise = torch.randn(env_count, count, step_count, actuator_count, generator=generator)
    gains = torch.fft.fftfreq(step_count).abs().clamp(min=1 / step_count)[:, None] ** (-exponent / 2)
    spectrum = torch.fft.fft(white_noise, dim=2) * gains / gains.square().mean().sqrt()
    return torch.fft.ifft(spectrum, dim=2).real.to(guess)


def select_top_indices(values: Values, count: int) -> Int[Tensor, "env plan 1 1"]:
    """Return the indices of up to `count` best candidates in descending order, for `take_along_dim`."""
    return values.topk(min(count, values.shape[1])).indices[..., None, None]


def compute_softmax_average(candidates: Candidates, values: Values, temperature: float) -> Actions:
    """Average `candidates` with the weights of `compute_softmax_weights`."""
    return (compute_softmax_weights(values, temperature)[..., None, None] * candidates).sum(1)


def compute_softmax_weights(values: Values, temperature: float) -> Values:
    """Return weights that sum to 1 over the candidates.

    Args:
        values: The candidates' values, with minus infinity for invalid plans.
        temperature: In standard deviations of the finite values, so it is independent of the reward's scale.
    """
    finite_values = torch.where(values.isfinite(), values, torch.nan)
    deviations = finite_values - finite_values.nanmean(1, keepdim=True)
    std = deviations.square().nanmean(1, keepdim=True).sqrt()
    return (values / (temperature * std + 1e-9)).softmax(1).nan_to_num(1 / values.shape[1])
