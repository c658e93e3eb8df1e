"""The weighted linear regression that one Gauss-Newton step of the inference solves."""

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.models.force.identification.encoder import EncoderInputs

RESIDUAL_FLOOR = 3e-3
"""Residuals below this fraction of a typical velocity change are attributed to the integrator."""
DEGREES_OF_FREEDOM = 3
"""Degrees of freedom of the Student's t likelihood."""
COVARIANCE_SHRINKAGE = 0.05
"""Fraction by which the residual covariance is shrunk toward its diagonal."""
REWEIGHTING_ITERATIONS = 3
"""Number of fixed-point iterations that estimate the residual covariance."""
EFFECTIVE_SAMPLE_FRACTION = 0.25
"""Fraction of the steps that count as independent, because model errors are autocorrelated."""
MAX_EFFECTIVE_STEPS = 150
"""Window length beyond which more steps do not increase the total weight of the likelihood."""


class Regression:
    """Weighted least squares for the relation strengths, with the factors marginalized out.

    Args:
        jacobian: Derivative of the predictions by the factors, and then by the strengths.
        target: Residuals at the prior mean of the factors and with no relations.
        weights: Whitening matrix of each step.
        prior_std: Standard deviation of the Gaussian prior of each log factor.
        relation_shape: (pair count, type count).

    Attributes:
        columns: [batch, row, pair, type] design matrix of the strengths. It has a row for each step and dof,
            and then one for each factor's prior.
        target: [batch, row] right-hand side.
        variances: [batch, factor] posterior variance of the log factors.
        residual_floor: [batch, 1] sum of squares that `RESIDUAL_FLOOR` corresponds to.
    """

    def __init__(
        self,
        jacobian: Float[Tensor, "batch time dof unknown"],
        target: Float[Tensor, "batch time dof"],
        weights: Float[Tensor, "batch time dof dof"],
        prior_std: Float[Tensor, " factor"],
        relation_shape: torch.Size,
    ) -> None:
        self._prior_std = prior_std
        self._observation_shape = target.shape[1:]
        factor_count = len(prior_std)
        system = (weights @ torch.cat([jacobian, target[..., None]], 3)).flatten(1, 2).double()
        factor_columns = system[..., :factor_count] * prior_std
        other_columns = system[..., factor_count:]
        precision = factor_columns.mT @ factor_columns + torch.eye(factor_count).to(system)
        covariance = torch.linalg.inv_ex(precision).inverse
        coefficients = covariance @ (factor_columns.mT @ other_columns)
        projected = torch.cat([other_columns - factor_columns @ coefficients, -coefficients], 1).to(target)
        self._coefficients = coefficients.to(target)
        self.columns = projected[..., :-1].unflatten(2, relation_shape)
        self.target = projected[..., -1]
        self.variances = covariance.diagonal(dim1=1, dim2=2).to(target) * prior_std.square()
        self.residual_floor = (RESIDUAL_FLOOR * weights).square().sum((1, 2, 3))[:, None]

    def solve_factors(self, strengths: Float[Tensor, "batch pair type"]) -> Float[Tensor, "batch factor"]:
        """Return the posterior mean of the log factors given `strengths`, minus their prior mean."""
        relation_effect = (self._coefficients[..., :-1] * strengths.flatten(1)[:, None]).sum(2)
        return self._prior_std * (self._coefficients[..., -1] - relation_effect)

    def make_encoder_inputs(self, body_features: Float[Tensor, "batch time body feature"]) -> EncoderInputs:
        """Return the encoder's inputs, from the rows of the observations."""
        shape = self._observation_shape
        columns = self.columns[:, : shape.numel()].unflatten(1, shape)
        target = self.target[:, : shape.numel()].unflatten(1, shape)
        return EncoderInputs.from_regression(body_features, columns, target)


def compute_robust_weights(residuals: Float[Tensor, "batch time dof"]) -> Float[Tensor, "batch time dof dof"]:
    """Return the whitening matrix of each step, for a Student's t likelihood fitted to `residuals`."""
    _, step_count, dof_count = residuals.shape
    step_weights = torch.ones_like(residuals[..., :1])
    identity = torch.eye(dof_count, dtype=residuals.dtype, device=residuals.device)
    for _ in range(REWEIGHTING_ITERATIONS):
        covariance = (residuals * step_weights).mT @ residuals / step_count
        covariance = (
            covariance.lerp(covariance * identity, COVARIANCE_SHRINKAGE) + RESIDUAL_FLOOR**2 * identity
        )
        cholesky = torch.linalg.cholesky_ex(covariance).L
        whitening = torch.linalg.solve_triangular(cholesky, identity, upper=False)
        squared_distances = (residuals @ whitening.mT).square().sum(2, keepdim=True)
        step_weights = (DEGREES_OF_FREEDOM + dof_count) / (DEGREES_OF_FREEDOM + squared_distances)
    effective_fraction = EFFECTIVE_SAMPLE_FRACTION * min(MAX_EFFECTIVE_STEPS / step_count, 1)
    return whitening[:, None] * (effective_fraction * step_weights[..., None]).sqrt()
