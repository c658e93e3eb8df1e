"""Validation of user-supplied arguments."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray


def validate_finite_array(name: str, value: ArrayLike) -> NDArray[np.float64]:
    """Return a float64 copy of `value`.

    Raises:
        ValueError: If the parameter `name` is empty, not numeric, or not finite in float32.
    """
    try:
        values = np.asarray(value, dtype=np.float64).copy()
    except TypeError, ValueError:
        values = np.array([])
    if not values.size or not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise ValueError(f"The parameter {name} is {value!r}. Pass a finite number, or an array of them.")
    return values


def validate_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an `int`.

    Raises:
        ValueError: Unless the argument `name` is an integer from `minimum` to `maximum`, inclusive.
    """
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= minimum and (maximum is None or number <= maximum):
            return number
    allowed = f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
    raise ValueError(f"{name} is {value!r}. Pass a whole number {allowed}.")
