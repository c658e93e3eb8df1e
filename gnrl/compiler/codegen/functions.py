"""Elementary functions as polynomials, since LLVM would call the C library once for each lane.

Each reduces its argument to a short interval, and evaluates a Taylor series that is accurate there to the
precision of the lanes.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gnrl.compiler.codegen.builder import Vector

# Each constant is split so that the product of an integer with any part but the last is exact.
LN2_PARTS = (0.693359375, -2.1219444005469057e-4)
PI_PARTS = (3.140625, 9.67502593994140625e-4, 1.5099579909783765e-7)
# The number of terms for float32 and for float64.
TERM_COUNTS = {"exp": (6, 13), "log": (5, 11), "sin": (6, 11), "atan": (8, 20)}


def evaluate_series(name: str, variable: Vector, get_coefficient: Callable[[int], float]) -> Vector:
    """Return the sum of `get_coefficient(n) * variable**n` by Horner's rule."""
    term_count = TERM_COUNTS[name][variable.builder.bit_count == 64]
    total = variable.builder.convert(get_coefficient(term_count - 1))
    for exponent in reversed(range(term_count - 1)):
        total = total * variable + get_coefficient(exponent)
    return total


def subtract_multiple(value: Vector, multiple: Vector, parts: Sequence[float]) -> Vector:
    for part in parts:
        value = value - multiple * part
    return value


def get_rounding_offset(value: Vector) -> float:
    """Return the number whose addition rounds a value to an integer, left in the low bits of the sum."""
    return 1.5 * 2.0 ** np.finfo(value.builder.target.dtype).nmant


def split_exponential(value: Vector) -> tuple[Vector, Vector]:
    """Return `scale`, a power of two, and `fraction` such that exp(value) = scale * (1 + fraction)."""
    builder = value.builder
    limits = np.finfo(builder.target.dtype)
    bias = limits.maxexp - 1
    # At these bounds the exponent field of `scale` is that of zero or of infinity.
    lowest = -bias * math.log(2)
    highest = (bias + 1.25) * math.log(2)
    value = builder.choose(value < lowest, lowest, value)
    value = builder.choose(value > highest, highest, value)
    offset = get_rounding_offset(value) + bias
    shifted = value * (1 / math.log(2)) + offset
    remainder = subtract_multiple(value, shifted - offset, LN2_PARTS)
    bits = builder.shl(
        builder.bitcast(shifted.value, builder.integer_type), builder.make_integers(limits.nmant)
    )
    fraction = remainder * evaluate_series("exp", remainder, lambda n: 1 / math.factorial(n + 1))
    return Vector(builder, builder.bitcast(bits, builder.vector_type)), fraction


def emit_exp(value: Vector) -> Vector:
    scale, fraction = split_exponential(value)
    return scale * (fraction + 1)


def emit_expm1(value: Vector) -> Vector:
    scale, fraction = split_exponential(value)
    return value.builder.choose(scale.compare("==", 1), fraction, scale * (fraction + 1) - 1)


def emit_tanh(value: Vector) -> Vector:
    # From 20 up, the result rounds to 1.
    growth = emit_expm1(value.builder.choose(value > 20, 20, value) * 2)
    return growth / (growth + 2)


def emit_log(value: Vector) -> Vector:
    builder = value.builder
    dtype = builder.target.dtype
    mantissa_bits = builder.make_integers(np.finfo(dtype).nmant)
    bits = builder.bitcast(value.value, builder.integer_type)
    # This exponent leaves a mantissa between sqrt(1/2) and sqrt(2).
    lowest = builder.make_integers(int(np.array(math.sqrt(0.5), dtype).view(f"i{dtype.itemsize}")))
    exponent = builder.ashr(builder.sub(bits, lowest), mantissa_bits)
    mantissa_field = builder.sub(bits, builder.shl(exponent, mantissa_bits))
    mantissa = Vector(builder, builder.bitcast(mantissa_field, builder.vector_type))
    ratio = (mantissa - 1) / (mantissa + 1)
    result = ratio * evaluate_series("log", ratio * ratio, lambda n: 2 / (2 * n + 1))
    result = result + Vector(builder, builder.sitofp(exponent, builder.vector_type)) * math.log(2)
    result = builder.choose(value < math.inf, result, value)
    return builder.choose(value > 0, result, builder.choose(value.compare("==", 0), -math.inf, math.nan))


def emit_sine(value: Vector, phase: float) -> Vector:
    """Return sin(value + phase * pi). In float32 it is accurate for magnitudes up to about 1e5."""
    builder = value.builder
    offset = get_rounding_offset(value)
    shifted = (value * (1 / math.pi) + phase) + offset
    angle = subtract_multiple(value, shifted - offset - phase, PI_PARTS)
    # Beyond the accurate range, this keeps the result bounded.
    angle = builder.choose(abs(angle) > 2, 0, angle)
    sine = angle * evaluate_series("sin", angle * angle, lambda n: (-1) ** n / math.factorial(2 * n + 1))
    parity = builder.bitcast(shifted.value, builder.integer_type)
    sign = builder.shl(parity, builder.make_integers(builder.bit_count - 1))
    signed = builder.xor(builder.bitcast(sine.value, builder.integer_type), sign)
    return Vector(builder, builder.bitcast(signed, builder.vector_type))


def emit_atan(value: Vector) -> Vector:
    builder = value.builder
    magnitude = abs(value)
    is_large = magnitude > math.tan(3 * math.pi / 8)
    is_small = magnitude < math.tan(math.pi / 8)
    numerator = builder.choose(is_large, -1, builder.choose(is_small, magnitude, magnitude - 1))
    ratio = numerator / builder.choose(is_large, magnitude, builder.choose(is_small, 1, magnitude + 1))
    angle = ratio * evaluate_series("atan", ratio * ratio, lambda n: (-1) ** n / (2 * n + 1))
    angle = angle + builder.choose(is_large, math.pi / 2, builder.choose(is_small, 0, math.pi / 4))
    return builder.choose(value < 0, -angle, angle)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "exp": emit_exp,
    "expm1": emit_expm1,
    "tanh": emit_tanh,
    "log": emit_log,
    "sin": lambda value: emit_sine(value, 0),
    "cos": lambda value: emit_sine(value, 0.5),
    "atan": emit_atan,
}
