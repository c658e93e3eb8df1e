"""Lowering rules for reductions, scans and sorting. Parameter names follow the ATen schemas."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from gnrl.compiler.lowering.elementwise import maximum, minimum, power
from gnrl.compiler.lowering.indexing import gather
from gnrl.compiler.lowering.symbolic import Symbolic

type Axes = int | Sequence[int] | None


def flatten_axes(values: Symbolic, dim: Axes) -> np.ndarray:
    """Return the ids with the axes `dim` merged into the first. None or no axes means all."""
    ids = np.atleast_1d(values.ids)
    axes = [dim] if isinstance(dim, int) else list(dim or range(ids.ndim))
    moved = np.moveaxis(ids, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])


def fold(
    function: Callable[[Symbolic, Symbolic], Symbolic], values: Symbolic, dim: Axes = None, *_: Any, **__: Any
) -> Symbolic:
    return reduce(function, map(values.with_ids, flatten_axes(values, dim)))


def compute_sum(values: Symbolic, dim: Axes = None, *_: Any, **__: Any) -> Symbolic:
    first, *others = map(values.with_ids, flatten_axes(values, dim))
    return first.map(values.graph.add, *others)


def compute_mean(values: Symbolic, dim: Axes = None, *_: Any, **__: Any) -> Symbolic:
    return compute_sum(values, dim) * (1 / len(flatten_axes(values, dim)))


def compute_variance(
    values: Symbolic, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False
) -> Symbolic:
    rows = values.with_ids(flatten_axes(values, dim))
    deviations = rows - compute_mean(rows, 0)
    count = len(rows.ids) - (1 if correction is None else correction)
    return compute_sum(deviations * deviations, 0) / count


def compute_norm(values: Symbolic, ord: float = 2, dim: Axes = None, *_: Any, **__: Any) -> Symbolic:
    if math.isinf(ord):
        return fold(maximum if ord > 0 else minimum, abs(values), dim)
    if ord == 0:
        return compute_sum(values.apply("ne", 0), dim)
    return power(compute_sum(power(values if ord == 2 else abs(values), ord), dim), 1 / ord)


def accumulate_axis(
    function: Callable[[Symbolic, Symbolic], Symbolic], values: Symbolic, dim: int, **_: Any
) -> Symbolic:
    totals = accumulate(map(values.with_ids, flatten_axes(values, dim)), function)
    return values.with_ids(np.stack([total.ids for total in totals], dim))


def compute_softmax(values: Symbolic, dim: int, half_to_float: bool, *, log: bool = False) -> Symbolic:
    rows = values.with_ids(flatten_axes(values, dim))
    shifted = rows - fold(maximum, rows, 0)
    total = compute_sum(shifted.apply("exp"), 0)
    result = shifted - total.apply("log") if log else shifted.apply("exp") / total
    return values.with_ids(np.moveaxis(result.ids, 0, dim))


def compute_layer_norm(
    values: Symbolic, shape: Sequence[int], weight: Symbolic | None, bias: Symbolic | None, eps: float
) -> tuple[Symbolic, Symbolic, Symbolic]:
    rows = values.with_ids(flatten_axes(values, range(-len(shape), 0)))
    mean = compute_mean(rows, 0)
    scale = 1 / (compute_variance(rows, 0, correction=0) + eps).apply("sqrt")
    result = values.with_ids(np.moveaxis(((rows - mean) * scale).ids, 0, -1).reshape(values.ids.shape))
    return result * (1 if weight is None else weight) + (0 if bias is None else bias), mean, scale


def select_top(
    values: Symbolic, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Symbolic, Symbolic]:
    """Return the `k` extreme values in order, and their indices. Ties keep their order, and NaN is last."""
    keys = np.moveaxis(-values.ids if largest else values.ids, dim, -1)
    rows = [values.graph.add_block("argsort", row, k, k) for row in keys.reshape(-1, keys.shape[-1]).tolist()]
    indices = values.with_ids(np.moveaxis(np.reshape(rows, (*keys.shape[:-1], k)), -1, dim))
    return gather(values, dim, indices), indices


def sort(values: Symbolic, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return select_top(values, values.ids.shape[dim], dim, descending)


def find_extreme(largest: bool, values: Symbolic, dim: int | None = None, keepdim: bool = False) -> Any:
    rows = values.with_ids(flatten_axes(values, dim))
    return fold(maximum if largest else minimum, rows, 0), select_top(rows, 1, 0, largest)[1]


RULES: dict[str, Callable[..., Any]] = {
    "sum": compute_sum,
    "mean": compute_mean,
    "var": compute_variance,
    "prod": partial(fold, Symbolic.__mul__),
    "amax": partial(fold, maximum),
    "amin": partial(fold, minimum),
    "any": partial(fold, lambda first, second: first.select(1, second)),
    "all": partial(fold, lambda first, second: first.select(second, 0)),
    "linalg_vector_norm": compute_norm,
    "cumsum": partial(accumulate_axis, Symbolic.__add__),
    "cumprod": partial(accumulate_axis, Symbolic.__mul__),
    "softmax": compute_softmax,
    "log_softmax": partial(compute_softmax, log=True),
    "native_layer_norm": compute_layer_norm,
    "topk": select_top,
    "sort": sort,
    "max": partial(find_extreme, True),
    "min": partial(find_extreme, False),
    "argmax": lambda *args, **kwargs: find_extreme(True, *args, **kwargs)[1],
    "argmin": lambda *args, **kwargs: find_extreme(False, *args, **kwargs)[1],
}
