"""Lowering rules for data movement and indexing. Parameter names follow the ATen schemas.

With constant indices these rules only rearrange ids. Computed indices differ between lanes, and need blocks.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from gnrl.compiler.lowering.elementwise import maximum, minimum
from gnrl.compiler.lowering.symbolic import Symbolic
from gnrl.compiler.lowering.tiles import TILE_COLUMNS, split_range
from gnrl.compiler.scalar_graph import ZERO, ScalarGraph
from gnrl.compiler.tracing import UnsupportedOperationError, map_nested

# With more candidates than this, a load in each lane is faster than comparing the index with each.
MAX_COMPARED_CANDIDATES = 32


def rearrange(operator: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> np.ndarray:
    """Run an operator that only copies elements, or writes zeros, on the ids."""

    def convert(value: Any) -> Any:
        return torch.tensor(value.ids.copy()) if isinstance(value, Symbolic) else value

    return operator(*map_nested(convert, args), **kwargs).numpy()


def pad(values: Symbolic, padding: Sequence[int], value: float = 0) -> np.ndarray:
    return rearrange(torch.constant_pad_nd, values, padding, values.graph.add_constant(value))


def sum_matches(graph: ScalarGraph, keys: list[int], labels: list[int], values: np.ndarray) -> np.ndarray:
    """Return [key, column]: the sum of the rows of `values` [label, column] whose label equals the key."""
    result = np.zeros((len(keys), values.shape[1]), np.int64)
    active_columns = np.flatnonzero(values.any(0))
    for part in split_range(len(active_columns), TILE_COLUMNS):
        columns = active_columns[part]
        tile = values[:, columns]
        terms = np.column_stack([labels, tile])[tile.any(1)].ravel().tolist()
        for rows in split_range(len(keys), graph.tile_rows):
            shape = (len(keys[rows]), len(columns))
            ids = graph.add_block("match", keys[rows] + terms, shape, math.prod(shape))
            result[rows, columns] = np.reshape(ids, shape)
    return result


def group_by_index(index: np.ndarray) -> Iterator[tuple[list[int], list[int]]]:
    """Yield each distinct column of `index` [position, column], with the columns that equal it."""
    groups = defaultdict(list)
    for column, ids in enumerate(index.T.tolist()):
        groups[tuple(ids)].append(column)
    return ((list(ids), columns) for ids, columns in groups.items())


def to_columns(ids: np.ndarray, dim: int, shape: Sequence[int]) -> np.ndarray:
    """Return `ids` as [position along `dim`, column], with the other axes cropped to `shape`."""
    crop = [slice(size) for size in shape]
    crop[dim] = slice(None)
    return np.moveaxis(ids[tuple(crop)], dim, 0).reshape(ids.shape[dim], -1)


def from_columns(columns: np.ndarray, dim: int, shape: Sequence[int]) -> np.ndarray:
    """Invert `to_columns`."""
    others = np.delete(shape, dim)
    return np.moveaxis(columns.reshape(len(columns), *others), 0, dim)


def gather(values: Symbolic, dim: int, index: Symbolic, sparse_grad: bool = False) -> Symbolic:
    graph = values.graph
    shape = index.ids.shape
    candidates = to_columns(values.ids, dim, shape)
    indices = to_columns(index.ids, dim, shape)
    if (constant := index.with_ids(indices).get_constant_indices()) is not None:
        return values.with_ids(from_columns(np.take_along_axis(candidates, constant, 0), dim, shape))
    result = np.broadcast_to(candidates[:1], indices.shape).copy()
    labels = [graph.add_constant(position) for position in range(len(candidates))]
    is_varying = (candidates != candidates[:1]).any(0)
    for keys, group in group_by_index(indices):
        columns = [column for column in group if is_varying[column]]
        if len(candidates) <= MAX_COMPARED_CANDIDATES:
            result[:, columns] = sum_matches(graph, keys, labels, candidates[:, columns])
            continue
        for column in columns:
            result[:, column] = graph.add_block(
                "lookup", keys + candidates[:, column].tolist(), len(keys), len(keys)
            )
    return values.with_ids(from_columns(result, dim, shape))


def scatter(
    target: Symbolic,
    dim: int,
    index: Symbolic,
    source: Symbolic | float,
    reduce: str | None = None,
    include_self: bool = True,
) -> Symbolic:
    if reduce not in COMBINERS or not include_self:
        raise UnsupportedOperationError(f"scatter has no lowering rule for {reduce=} and {include_self=}")
    graph = target.graph
    shape = index.ids.shape
    source_ids = target.convert(source).ids
    source_ids = (
        source_ids[tuple(map(slice, shape))] if source_ids.ndim else np.broadcast_to(source_ids, shape)
    )
    updates = to_columns(source_ids, dim, shape)
    result = to_columns(target.ids, dim, shape).copy()
    positions = Symbolic.from_values(graph, np.arange(len(result)))
    for labels, columns in group_by_index(to_columns(index.ids, dim, shape)):
        previous = target.with_ids(result[:, columns])
        if reduce in ("sum", "add"):
            result[:, columns] = (previous + sum_rows(positions, labels, updates[:, columns])).ids
            continue
        for label, update in zip(labels, updates[:, columns], strict=True):
            is_hit = positions.apply("eq", positions.with_ids(label)).ids
            rows = np.flatnonzero(is_hit != ZERO)
            old = previous.with_ids(previous.ids[rows])
            new = COMBINERS[reduce](old, previous.with_ids(update))
            previous.ids[rows] = previous.with_ids(is_hit[rows, None]).select(new, old).ids
        result[:, columns] = previous.ids
    updated = target.ids.copy()
    cropped = from_columns(result, dim, shape)
    updated[tuple(map(slice, cropped.shape))] = cropped
    return target.with_ids(updated)


def sum_rows(positions: Symbolic, labels: list[int], updates: np.ndarray) -> Symbolic:
    """Return [position, column]: the sum of the rows of `updates` whose label is that position."""
    graph = positions.graph
    totals = np.zeros((len(positions.ids), updates.shape[1]), np.int64)
    rows_by_position = defaultdict(list)
    computed_rows = []
    for row, label in enumerate(labels):
        if label in graph.constants:
            rows_by_position[int(graph.constants[label])].append(row)
        else:
            computed_rows.append(row)
    for position, rows in rows_by_position.items():
        totals[position] = [graph.add(*terms) for terms in updates[rows].T.tolist()]
    computed_labels = [labels[row] for row in computed_rows]
    matches = sum_matches(graph, positions.ids.tolist(), computed_labels, updates[computed_rows])
    return positions.with_ids(totals) + positions.with_ids(matches)


def expand_index(values: Symbolic, dim: int, index: Symbolic) -> Symbolic:
    """Return a one-dimensional `index` along `dim`, repeated over the other axes of `values`."""
    shape = list(values.ids.shape)
    shape[dim] = index.ids.size
    axes = [1] * len(shape)
    axes[dim] = -1
    return index.with_ids(np.broadcast_to(index.ids.reshape(axes), shape))


def flatten_indices(values: Symbolic, indices: Sequence[Symbolic | None]) -> tuple[np.ndarray, Symbolic, int]:
    """Reduce advanced indexing to indexing along one axis.

    Returns:
        The flat positions of `values` with the indexed axes merged into the first, the index along that
        axis, and the axis of the result at which the dimensions of the index start.
    """
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    flat = values.convert(0)
    for axis in axes:
        index = indices[axis]
        size = values.ids.shape[axis]
        assert index is not None
        flat = flat * size + (index < 0).select(index + size, index)
    positions = np.moveaxis(np.arange(values.ids.size).reshape(values.ids.shape), axes, range(len(axes)))
    is_contiguous = axes[-1] - axes[0] == len(axes) - 1
    return positions.reshape(-1, *positions.shape[len(axes) :]), flat, axes[0] if is_contiguous else 0


def index_select(values: Symbolic, dim: int, index: Symbolic) -> Symbolic:
    return gather(values, dim, expand_index(values, dim, index))


def index_tensor(values: Symbolic, indices: Sequence[Symbolic | None]) -> np.ndarray:
    positions, index, start = flatten_indices(values, indices)
    rows = index_select(values.with_ids(values.ids.ravel()[positions]), 0, index).ids
    rows = rows.reshape((*index.ids.shape, *positions.shape[1:]))
    return np.moveaxis(rows, range(index.ids.ndim), range(start, start + index.ids.ndim))


def index_put(
    target: Symbolic,
    indices: Sequence[Symbolic | None],
    source: Symbolic,
    accumulate: bool = False,
) -> np.ndarray:
    positions, index, start = flatten_indices(target, indices)
    others = positions.shape[1:]
    rank = index.ids.ndim
    updates = np.broadcast_to(source.ids, (*others[:start], *index.ids.shape, *others[start:]))
    updates = np.moveaxis(updates, range(start, start + rank), range(rank)).reshape(-1, *others)
    result = target.ids.flatten()
    result[positions] = index_update(
        target.with_ids(result[positions]), 0, index, target.with_ids(updates), "sum" if accumulate else None
    ).ids
    return result


def index_update(
    target: Symbolic, dim: int, index: Symbolic, source: Symbolic | float, reduce: str | None = None
) -> Symbolic:
    if not index.ids.size:
        return target
    return scatter(target, dim, expand_index(target, dim, index), source, reduce)


COMBINERS: dict[str | None, Callable[[Symbolic, Symbolic], Symbolic]] = {
    None: lambda old, new: new,
    "sum": Symbolic.__add__,
    "add": Symbolic.__add__,
    "amax": maximum,
    "amin": minimum,
}
COPYING_OPERATORS = (
    *("cat", "stack", "repeat", "flip", "roll", "diag_embed", "tril", "triu"),
    *("slice_backward", "select_backward", "diagonal_backward", "slice_scatter", "select_scatter"),
)
RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(rearrange, getattr(torch.ops.aten, name)) for name in COPYING_OPERATORS},
    "unsafe_view": partial(rearrange, torch.reshape),
    "constant_pad_nd": pad,
    "gather": gather,
    "index_select": index_select,
    "index": index_tensor,
    "scatter": scatter,
    "scatter_reduce": scatter,
    "scatter_add": partial(scatter, reduce="sum"),
    "index_copy": index_update,
    "index_fill": index_update,
    "index_add": lambda target, dim, index, source, alpha=1: index_update(
        target, dim, index, source * alpha, "sum"
    ),
    "index_put": index_put,
}
