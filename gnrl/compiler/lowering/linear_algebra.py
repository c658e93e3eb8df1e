"""Lowering rules for matrix products and solves. Parameter names follow the ATen schemas."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gnrl.compiler.lowering.symbolic import Operand, Symbolic
from gnrl.compiler.lowering.tiles import TILE_COLUMNS, split_range
from gnrl.compiler.scalar_graph import ONE, ScalarGraph

# A tile loads each operand once and multiplies zeros too. It is faster than separate dot products if each
# loaded operand serves at least this many nonzero products.
MIN_PRODUCTS_PER_LOAD = 0.9
# Smaller products are faster as fused scalar expressions.
MIN_TILE_PRODUCTS = 40
# A matrix is used through its factors if it has at least this many times their elements.
MIN_FACTOR_SAVING = 2


def multiply_matrices(first: Symbolic, second: Symbolic) -> Symbolic:
    """Return the product of [*batch, row, inner] and [*batch, inner, column]."""
    result = np.zeros((*first.ids.shape[:-1], second.ids.shape[-1]), np.int64)
    for sample in np.ndindex(result.shape[:-2]):
        result[sample] = multiply(first.graph, first.ids[sample], second.ids[sample])
    return first.with_ids(result)


def multiply(graph: ScalarGraph, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if (layout := find_weight_layout(graph, right)) is not None:
        return multiply_by_weights(graph, left, layout)
    if (layout := find_weight_layout(graph, left.T)) is not None:
        return multiply_by_weights(graph, right.T, layout).T
    if (factors := find_factors(graph, left)) is not None:
        return multiply(graph, factors[0], multiply(graph, factors[1], right))
    if (factors := find_factors(graph, right)) is not None:
        return multiply(graph, multiply(graph, left, factors[0]), factors[1])
    result = multiply_variables(graph, left, right)
    record_factors(graph, result, left, right)
    return result


def record_factors(graph: ScalarGraph, matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Record that `matrix` is `left @ right`, if products with it are cheaper through these factors.

    The gradient of a solve by its matrix has rank 1, so this makes the backward pass of the matrix's assembly
    linear in its size instead of quadratic.
    """
    if MIN_FACTOR_SAVING * (left.size + right.size) <= matrix.size:
        graph.factors[len(matrix), matrix.tobytes()] = left, right
        graph.factors[len(matrix.T), matrix.T.tobytes()] = right.T, left.T


def find_factors(graph: ScalarGraph, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    return graph.factors.get((len(matrix), matrix.tobytes()))


def add(first: Symbolic, second: Operand, alpha: float = 1) -> Symbolic:
    """Return the elementwise sum. That of two matrices with known factors has known factors too."""
    graph = first.graph
    other = first.convert(second * alpha)
    total = first + other
    if first.ids.ndim >= 2 and first.ids.shape == other.ids.shape:
        matrices = [each.ids.reshape(-1, each.ids.shape[-1]) for each in (first, other, total)]
        one = find_factors(graph, matrices[0])
        two = find_factors(graph, matrices[1])
        if one is not None and two is not None:
            record_factors(graph, matrices[2], np.hstack([one[0], two[0]]), np.vstack([one[1], two[1]]))
    return total


def find_weight_layout(graph: ScalarGraph, ids: np.ndarray) -> tuple[str, np.ndarray, np.ndarray] | None:
    """Return the weight tensor that the matrix `ids` is a view of, and its row and column offsets."""
    if ids.size < MIN_TILE_PRODUCTS or ids.min() < 0 or graph.nodes[ids[0, 0]].opcode != "weight":
        return None
    # The elements of a weight tensor have consecutive ids.
    name, offset = graph.nodes[ids[0, 0]].attribute
    ends = (graph.nodes[ids.min()], graph.nodes[ids.max()])
    if any(node.opcode != "weight" or node.attribute[0] != name for node in ends):
        return None
    column_offsets = ids[0] - ids[0, 0]
    if not np.array_equal(ids, ids[:, :1] + column_offsets):
        return None
    return name, ids[:, 0] - ids[0, 0] + offset, column_offsets


def multiply_by_weights(
    graph: ScalarGraph, left: np.ndarray, layout: tuple[str, np.ndarray, np.ndarray]
) -> np.ndarray:
    name, row_offsets, column_offsets = layout
    result = np.zeros((len(left), len(column_offsets)), np.int64)
    active_rows = np.flatnonzero(left.any(1))
    for part in split_range(len(active_rows), graph.tile_rows):
        rows = active_rows[part]
        inner = left[rows].any(0)
        attribute = (len(rows), name, tuple(row_offsets[inner].tolist()), tuple(column_offsets.tolist()))
        operands = left[rows][:, inner].T.ravel().tolist()
        ids = graph.add_block("linear", operands, attribute, len(rows) * len(column_offsets))
        result[rows] = np.reshape(ids, (-1, len(rows))).T
    return result


def multiply_variables(graph: ScalarGraph, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    result = np.zeros((len(left), right.shape[1]), np.int64)
    active_rows = np.flatnonzero(left.any(1))
    active_columns = np.flatnonzero(right.any(0))
    for row_part in split_range(len(active_rows), graph.tile_rows):
        rows = active_rows[row_part]
        for column_part in split_range(len(active_columns), TILE_COLUMNS):
            columns = active_columns[column_part]
            result[rows[:, None], columns] = multiply_tile(graph, left[rows], right[:, columns].T)
    return result


def multiply_tile(graph: ScalarGraph, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the dot product of each of `rows` with each of `columns`."""
    product_counts = (abs(rows) > ONE).sum(0) * (abs(columns) > ONE).sum(0)
    is_dense = product_counts >= MIN_PRODUCTS_PER_LOAD * (len(rows) + len(columns))
    if product_counts[is_dense].sum() < MIN_TILE_PRODUCTS:
        is_dense[:] = False
    shape = (len(rows), len(columns))
    result = np.zeros(shape, np.int64)
    if is_dense.any():
        operands = np.concatenate([rows, columns])[:, is_dense].T.ravel().tolist()
        ids = np.reshape(graph.add_block("product", operands, shape, math.prod(shape)), shape)
        result = ids * ((rows[:, is_dense] != 0) @ (columns[:, is_dense] != 0).T)
    is_sparse = ~is_dense & rows.any(0) & columns.any(0)
    if is_sparse.any():
        sparse_columns = columns[:, is_sparse].tolist()
        for index, row in enumerate(rows[:, is_sparse].tolist()):
            result[index] = [
                graph.add(dense, *graph.multiply_pairs(row, column))
                for dense, column in zip(result[index].tolist(), sparse_columns, strict=True)
            ]
    return result


def solve_ldl(matrix: Symbolic, right: Symbolic) -> np.ndarray:
    result = np.zeros_like(right.ids)
    for sample in np.ndindex(result.shape[:-2]):
        # Eliminating the last unknown first creates no fill-in if the sparsity pattern is a tree's.
        factor, inverse_pivots = factorize(matrix.graph, matrix.ids[sample].T[::-1, ::-1].tolist())
        for index, column in enumerate(right.ids[sample][::-1].T.tolist()):
            result[sample][::-1, index] = substitute(matrix.graph, factor, inverse_pivots, column)
    return result


def factorize(graph: ScalarGraph, matrix: list[list[int]]) -> tuple[list[list[int]], list[int]]:
    """Return the rows of the strictly lower L, and 1 / D, such that (I + L) D (I + L)ᵀ is `matrix`."""
    factor: list[list[int]] = []
    inverse_pivots: list[int] = []
    for index, row in enumerate(matrix):
        scaled: list[int] = []
        for column in range(index):
            scaled.append(subtract_dot(graph, row[column], scaled, factor[column]))
        factor.append(graph.multiply_pairs(scaled, inverse_pivots))
        inverse_pivots.append(graph.apply("div", ONE, subtract_dot(graph, row[index], scaled, factor[index])))
    return factor, inverse_pivots


def substitute(
    graph: ScalarGraph, factor: list[list[int]], inverse_pivots: list[int], right: list[int]
) -> list[int]:
    """Return the solution for one column, given the results of `factorize`."""
    solution: list[int] = []
    for row, value in zip(factor, right, strict=True):
        solution.append(subtract_dot(graph, value, row, solution))
    for index in reversed(range(len(right))):
        scaled = graph.multiply(solution[index], inverse_pivots[index])
        column = [row[index] for row in factor[index + 1 :]]
        solution[index] = subtract_dot(graph, scaled, column, solution[index + 1 :])
    return solution


def subtract_dot(graph: ScalarGraph, value: int, first: list[int], second: list[int]) -> int:
    return -graph.add(-value, *graph.multiply_pairs(first, second))


def cross(first: Symbolic, second: Symbolic, dim: int = -1) -> Symbolic:
    def roll(values: Symbolic, shift: int) -> Symbolic:
        return values.with_ids(np.roll(values.ids, shift, dim))

    return roll(first, -1) * roll(second, 1) - roll(first, 1) * roll(second, -1)


def multiply_vector(first: Symbolic, second: Symbolic) -> Symbolic:
    return multiply_matrices(first.with_ids(np.atleast_2d(first.ids)), second.with_ids(second.ids[:, None]))


def add_product(base: Symbolic, first: Symbolic, second: Symbolic, beta: float = 1, alpha: float = 1) -> Any:
    return base * beta + multiply_matrices(first, second) * alpha


RULES: dict[str, Callable[..., Any]] = {
    "add": add,
    "mm": multiply_matrices,
    "bmm": multiply_matrices,
    "mv": multiply_vector,
    "addmm": add_product,
    "baddbmm": add_product,
    "linalg_cross": cross,
    "ldl_solve": solve_ldl,
}
