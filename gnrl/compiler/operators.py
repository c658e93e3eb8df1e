"""Operators that give the compiler information which torch's own do not carry."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function


def solve_positive_definite(
    matrix: Float[Tensor, "batch n n"], right: Float[Tensor, "batch n column"]
) -> Float[Tensor, "batch n column"]:
    """Return `matrix⁻¹ right` for a symmetric positive definite `matrix`.

    A kernel reads the lower triangle only and does not pivot. A singular matrix gives non-finite values
    in its own sample, and raises no error.
    """
    if has_torch_function((matrix, right)):
        return handle_torch_function(solve_positive_definite, (matrix, right), matrix, right)
    return torch.linalg.solve_ex(matrix, right).result


LIBRARY = torch.library.Library("gnrl", "DEF")
LIBRARY.define("ldl_solve(Tensor matrix, Tensor right) -> Tensor")
LIBRARY.impl("ldl_solve", lambda matrix, right: torch.linalg.solve_ex(matrix, right).result, "CPU")


class TracedSolve(torch.autograd.Function):
    """`solve_positive_definite` as a single operator, in the forward and the backward pass."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, right: Tensor) -> Tensor:
        solution = torch.ops.gnrl.ldl_solve(matrix, right)
        context.save_for_backward(matrix, solution)
        return solution

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        matrix, solution = context.saved_tensors
        right_gradient = TracedSolve.apply(matrix, gradient)
        return -right_gradient @ solution.mT, right_gradient


TRACED_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    solve_positive_definite: TracedSolve.apply
}


class CholeskySolve(torch.autograd.Function):
    """`solve_positive_definite` without the batched LU of MAGMA, which a CUDA graph cannot capture."""

    @staticmethod
    def forward(context: Any, matrix: Tensor, right: Tensor) -> Tensor:
        factor, error_code = torch.linalg.cholesky_ex(matrix)
        factor.masked_fill_(error_code[..., None, None] != 0, torch.nan)
        solution = solve_factored(factor, right)
        context.save_for_backward(factor, solution)
        return solution

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        factor, solution = context.saved_tensors
        right_gradient = solve_factored(factor, gradient)
        return -right_gradient @ solution.mT, right_gradient


def solve_factored(factor: Tensor, right: Tensor) -> Tensor:
    """Return `(factor factorᵀ)⁻¹ right` for a lower triangular `factor`."""
    intermediate = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, intermediate, upper=True)


CAPTURED_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    solve_positive_definite: CholeskySolve.apply
}
