"""Robust, bounded Levenberg-Marquardt with a Gaussian prior, and intervals by a block jackknife."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from scipy import stats
from torch import Tensor

from gnrl.training.physical.space import Coordinates, ParameterSpace

Errors = Float[Tensor, "*candidate window time dof"]

DIFFERENCE_STEP = 0.02
"""The step of the finite differences, in standard deviations of the prior, up to 1."""
EXACT_DIFFERENCE_STEP = 1e-6
"""The same for intervals, in float64. A larger step adds false information about confounded parameters."""
DAMPING_FACTORS = (0.03, 0.3, 3, 30)
"""The multiples of the current damping that each iteration tries, in one batch."""
SEARCH_OFFSETS = (-2.5, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2)
"""The shifts of all parameters of a kind that the initial search tries, in standard deviations."""
TOLERANCE = 0.005
"""The relative decrease of the errors in one iteration below which a fit has converged."""
MIN_RELATIVE_SCALE = 0.5
"""The lower bound on a dof's error scale, relative to the mean over the dofs."""
MAX_ERROR = 10.0
"""In rad or m. It replaces the error of a rollout that diverged."""
MAX_BLOCK_COUNT = 20
"""The number of groups of consecutive windows that the jackknife treats as independent."""
CONFIDENCE = 0.9
"""The probability that an interval covers the true value."""


@dataclass(frozen=True)
class Problem:
    """The negative log posterior of some coordinates, with the others held constant."""

    space: ParameterSpace
    simulate: Callable[[Float[Tensor, "candidate coordinate"]], Errors]
    active: Tensor
    """The indices of the coordinates that are fitted."""
    observation_count: float
    """The effective number of independent errors of each dof. The errors of one window are correlated."""
    has_outliers: bool
    """Whether errors are scaled by their median instead of their mean, so that impacts count as outliers."""

    @cached_property
    def precision(self) -> Tensor:
        return self.space.covariance[self.active][:, self.active].inverse()

    def compute_errors(self, candidates: Coordinates) -> Errors:
        return self.simulate(candidates).nan_to_num(MAX_ERROR).clamp(-MAX_ERROR, MAX_ERROR)

    def compute_error_scale(self, errors: Errors) -> Float[Tensor, "time dof"]:
        """Return the typical error, bounded below so that an accurate dof does not dominate a fit."""
        scale = errors.abs().median(0).values if self.has_outliers else errors.abs().mean(0)
        return scale.maximum(MIN_RELATIVE_SCALE * scale.mean(1, keepdim=True)) + 1e-6

    def compute_cost(self, candidates: Coordinates, errors: Errors, scale: Tensor) -> Tensor:
        """Return each candidate's pseudo-Huber loss on `errors / scale`, plus its prior term."""
        loss = ((errors / scale).square() + 1).sqrt().double().mean((1, 2)).sum(1)
        offsets = candidates[:, self.active]
        return self.observation_count * loss + (offsets @ self.precision * offsets).sum(1) / 2

    def linearize(self, coordinates: Coordinates, step: float = DIFFERENCE_STEP) -> Linearization:
        """Return the weighted residuals at `coordinates`, and their Jacobian by forward differences."""
        steps = step * self.space.covariance.diagonal()[self.active].sqrt().clamp(max=1)
        steps = torch.where((self.space.upper - coordinates)[self.active] < steps, -steps, steps)
        candidates = coordinates.repeat(len(steps) + 1, 1)
        candidates[torch.arange(len(steps)) + 1, self.active] += steps
        all_errors = self.compute_errors(candidates)
        errors = all_errors[0]
        scale = self.compute_error_scale(errors)
        weights = ((errors / scale).square() + 1).rsqrt() * self.observation_count / errors[..., 0].numel()
        weights = weights.sqrt() / scale
        jacobian = (all_errors[1:] - errors).mul_(weights).div_(steps.to(errors)[:, None, None, None])
        return Linearization(errors, scale, (errors * weights).flatten(1), jacobian.flatten(2))


@dataclass(frozen=True)
class Linearization:
    """One reweighted least-squares problem."""

    errors: Errors
    scale: Float[Tensor, "time dof"]
    residuals: Float[Tensor, "window row"]
    jacobian: Float[Tensor, "coordinate window row"]

    def compute_normal_equations(self) -> tuple[Tensor, Tensor]:
        """Return `JᵀJ` and `Jᵀr` of each block of consecutive windows."""
        block_count = min(MAX_BLOCK_COUNT, len(self.residuals))
        jacobians = [block.flatten(1).double() for block in self.jacobian.tensor_split(block_count, 1)]
        residuals = [block.flatten().double() for block in self.residuals.tensor_split(block_count)]
        gradients = [jacobian @ residual for jacobian, residual in zip(jacobians, residuals, strict=True)]
        return torch.stack([jacobian @ jacobian.T for jacobian in jacobians]), torch.stack(gradients)


def search_kinds(problem: Problem, coordinates: Coordinates, kinds: tuple[str, ...]) -> Coordinates:
    """Shift all parameters of each of `kinds` together to the best of `SEARCH_OFFSETS`, in turn.

    This leaves the regions with no gradient, such as that of a servo that is always saturated.
    Parameters with a narrow prior stay where they are.
    """
    space = problem.space
    offsets = coordinates.new_tensor(SEARCH_OFFSETS)[:, None]
    stds = space.covariance.diagonal().sqrt()
    for kind in kinds:
        columns = space.select([kind])
        columns = columns[stds[columns] >= 1]
        if not len(columns):
            continue
        candidates = coordinates.repeat(len(offsets), 1)
        candidates[:, columns] += offsets * stds[columns]
        candidates = space.clamp(candidates)
        errors = problem.compute_errors(candidates)
        scale = problem.compute_error_scale(errors[SEARCH_OFFSETS.index(0)])
        coordinates = candidates[problem.compute_cost(candidates, errors, scale).argmin()]
    return coordinates


def minimize(problem: Problem, coordinates: Coordinates, max_iterations: int) -> Coordinates:
    """Return the minimizer of `problem` near `coordinates`."""
    space = problem.space
    active = problem.active
    damping = 1.0
    for _ in range(max_iterations):
        linearization = problem.linearize(coordinates)
        hessians, gradients = linearization.compute_normal_equations()
        hessian = hessians.sum(0) + problem.precision
        gradient = gradients.sum(0) + problem.precision @ coordinates[active]
        bounds = ((space.lower - coordinates)[active], (space.upper - coordinates)[active])
        steps = [torch.zeros_like(gradient)]
        for factor in DAMPING_FACTORS:
            step = solve_bounded(hessian + factor * damping * problem.precision, gradient, *bounds)
            steps += list_step_variants(step, space.is_signed[active])
        candidates = coordinates.repeat(len(steps), 1)
        candidates[:, active] += torch.stack(steps)
        candidates = space.clamp(candidates)
        errors = torch.cat([linearization.errors[None], problem.compute_errors(candidates[1:])])
        costs = problem.compute_cost(candidates, errors, linearization.scale)
        best = int(costs.argmin())
        coordinates = candidates[best]
        factor = DAMPING_FACTORS[(best - 1) * len(DAMPING_FACTORS) // (len(steps) - 1)]
        damping = max(damping * factor, 0.1)
        is_small = costs[0] - costs[best] < TOLERANCE * problem.observation_count * errors.shape[-1]
        if is_small and (factor <= 1 or damping > 1e5):
            break
    return coordinates


def list_step_variants(step: Tensor, is_signed: Tensor) -> list[Tensor]:
    """Return `step`, and two that are straight in the values instead of in their logarithms.

    Parameters with the same effect, such as two dampers, form a valley that is straight in the values.
    The longer variant compensates for reweighting, which underestimates the step of a robust loss.
    """
    return [
        step,
        *(torch.where(is_signed, each, each.clamp(min=-0.8).log1p()) for each in (step, 1.7 * step)),
    ]


def solve_bounded(hessian: Tensor, gradient: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Return a Newton step within the bounds, by fixing the entries that exceed them and solving again."""
    step = torch.zeros_like(gradient)
    is_free = ~(((lower >= 0) & (gradient > 0)) | ((upper <= 0) & (gradient < 0)))
    while True:
        right_side = -(gradient + hessian @ (step * ~is_free))[is_free]
        step[is_free] = torch.linalg.solve(hessian[is_free][:, is_free], right_side)
        is_outside = (step < lower) | (step > upper)
        if not is_outside.any():
            return step
        step = step.clamp(lower, upper)
        is_free &= ~is_outside


def compute_half_widths(problem: Problem, coordinates: Coordinates) -> tuple[Tensor, Tensor]:
    """Return the half width of each active coordinate's interval, and that of its prior.

    The variance has two terms. The jackknife leaves out one block of windows at a time, so it holds for
    errors that are correlated in time. The second term is the prior's, which dominates in the directions
    that the data does not determine. `problem` must simulate in float64.
    """
    linearization = problem.linearize(coordinates, EXACT_DIFFERENCE_STEP)
    hessians, gradients = linearization.compute_normal_equations()
    block_count = len(hessians)
    hessian = hessians.sum(0) + problem.precision
    shifts = torch.linalg.solve(hessian - hessians, gradients - gradients.mean(0))
    sampling_variance = (shifts - shifts.mean(0)).square().sum(0) * (block_count - 1) / block_count
    inverse = hessian.inverse()
    if block_count == 1:
        sampling_variance = inverse.diagonal()
    prior_variance = (inverse @ problem.precision @ inverse).diagonal()
    probability = (1 + CONFIDENCE) / 2
    normal_quantile = stats.norm.ppf(probability)
    student_quantile = stats.t.ppf(probability, max(block_count - 1, 1))
    half_widths = (student_quantile**2 * sampling_variance + normal_quantile**2 * prior_variance).sqrt()
    return half_widths, normal_quantile * problem.space.covariance.diagonal()[problem.active].sqrt()
