"""Lowering rules for elementwise operators. Parameter names follow the ATen schemas."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from gnrl.compiler.lowering.symbolic import Operand, Symbolic


def maximum(first: Symbolic, second: Operand) -> Symbolic:
    """Return NaN where either argument is NaN, as torch does."""
    return first.convert(second).apply("ne", second).select(second, first.apply("max", second))


def minimum(first: Symbolic, second: Operand) -> Symbolic:
    return first.convert(second).apply("ne", second).select(second, first.apply("min", second))


def clamp(values: Symbolic, min: Operand | None = None, max: Operand | None = None) -> Symbolic:
    if min is not None:
        values = values.apply("max", min)
    return values if max is None else values.apply("min", max)


def sigmoid(values: Symbolic) -> Symbolic:
    return 1 / (1 + (-values).apply("exp"))


def log1p(values: Symbolic) -> Symbolic:
    # The second term restores the low bits that the addition rounds off.
    total = 1 + values
    correction = (abs(values) < 0.5).select((values - (total - 1)) / total, 0)
    return total.apply("log") + correction


def softplus(values: Symbolic, beta: float = 1, threshold: float = 20) -> Symbolic:
    scaled = values * beta
    return (scaled > threshold).select(values, log1p(scaled.apply("exp")) * (1 / beta))


def softplus_backward(gradient: Symbolic, values: Symbolic, beta: float, threshold: float) -> Symbolic:
    return gradient * (values * beta > threshold).select(1, sigmoid(values * beta))


def silu_backward(gradient: Symbolic, values: Symbolic) -> Symbolic:
    gate = sigmoid(values)
    return gradient * gate * (1 + values * (1 - gate))


def sinh(values: Symbolic) -> Symbolic:
    # For negative values, growth + 1 loses its precision, so the magnitude is computed instead.
    growth = abs(values).apply("expm1")
    magnitude = 0.5 * growth * (1 + 1 / (growth + 1))
    return (values < 0).select(-magnitude, magnitude)


def cosh(values: Symbolic) -> Symbolic:
    growth = abs(values).apply("expm1") + 1
    return 0.5 * (growth + 1 / growth)


def atan2(y: Symbolic, x: Symbolic) -> Symbolic:
    # Folding signs can turn 0 into -0, whose quotient has the opposite sign.
    x = x.apply("eq", 0).select(0, x)
    angle = y.apply("eq", 0).select(0, y.apply("div", x)).apply("atan")
    return (x < 0).select(angle + (y < 0).select(-math.pi, math.pi), angle)


def compute_cosine(sine: Symbolic) -> Symbolic:
    return ((1 - sine) * (1 + sine)).apply("sqrt")


def truncate(values: Symbolic) -> Symbolic:
    return (values < 0).select(-(-values).apply("floor"), values.apply("floor"))


def divide(first: Symbolic, second: Operand, rounding_mode: str | None = None) -> Symbolic:
    if rounding_mode is None:
        return first / second
    quotient = first.apply("div", second)
    return quotient.apply("floor") if rounding_mode == "floor" else truncate(quotient)


def power(base: Operand, exponent: Operand) -> Symbolic:
    if isinstance(exponent, Symbolic):
        base = exponent.convert(base)
        magnitude = (exponent * abs(base).apply("log")).apply("exp")
        parity = exponent - 2 * (exponent * 0.5).apply("floor")
        negative = parity.apply("eq", 0).select(magnitude, parity.apply("eq", 1).select(-magnitude, math.nan))
        return exponent.apply("eq", 0).select(1, (base < 0).select(negative, magnitude))
    assert isinstance(base, Symbolic)
    if exponent < 0:
        return 1 / power(base, -exponent)
    if exponent == 0.5:
        return base.apply("sqrt")
    if exponent in (0, 1):
        return base if exponent else base.convert(1)
    if exponent % 1:
        return (exponent * base.apply("log")).apply("exp")
    root = power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def nan_to_num(
    values: Symbolic, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Symbolic:
    largest = 3.4028234663852886e38
    values = values.apply("eq", math.inf).select(largest if posinf is None else posinf, values)
    values = values.apply("eq", -math.inf).select(-largest if neginf is None else neginf, values)
    return values.apply("ne", values).select(nan or 0, values)


def erf(values: Symbolic) -> Symbolic:
    """Abramowitz and Stegun, equation 7.1.26, whose absolute error is below 1.5e-7."""
    t = 1 / (1 + 0.3275911 * abs(values))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    magnitude = 1 - series * (-(values * values)).apply("exp")
    return (values < 0).select(-magnitude, magnitude)


def elu(values: Symbolic, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Symbolic:
    return (values > 0).select(values, alpha * (values * input_scale).apply("expm1")) * scale


def gelu(values: Symbolic, approximate: str = "none") -> Symbolic:
    if approximate == "tanh":
        argument = math.sqrt(2 / math.pi) * (values + 0.044715 * power(values, 3))
        return 0.5 * values * (1 + argument.apply("tanh"))
    return 0.5 * values * (1 + erf(values * math.sqrt(0.5)))


def to_boolean(values: Symbolic) -> Symbolic:
    return values.apply("ne", 0)


def apply_primitive(opcode: str, first: Symbolic, *others: Operand) -> Symbolic:
    return first.apply(opcode, *others)


UNARY_PRIMITIVES = ("abs", "floor", "sqrt", "exp", "expm1", "log", "sin", "cos", "atan", "tanh")
RULES: dict[str, Callable[..., Any]] = {
    **{opcode: partial(apply_primitive, opcode) for opcode in (*UNARY_PRIMITIVES, "eq", "ne")},
    **{name: getattr(operator, name) for name in ("mul", "neg", "lt", "le", "gt", "ge")},
    "sub": lambda first, second, alpha=1: first - second * alpha,
    "rsub": lambda first, second, alpha=1: second - first * alpha,
    "addcmul": lambda base, first, second, value=1: base + first * second * value,
    "addcdiv": lambda base, first, second, value=1: base + first / second * value,
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "div": divide,
    "floor_divide": partial(divide, rounding_mode="floor"),
    "remainder": lambda first, second: first - divide(first, second, "floor") * second,
    "fmod": lambda first, second: first - divide(first, second, "trunc") * second,
    "reciprocal": lambda values: 1 / values,
    "rsqrt": lambda values: 1 / values.apply("sqrt"),
    "pow": power,
    "hypot": lambda first, second: (first * first + second * second).apply("sqrt"),
    "ceil": lambda values: -(-values).apply("floor"),
    "round": lambda values, decimals=0: (values * 10**decimals).apply("round") * 10**-decimals,
    "trunc": truncate,
    **dict.fromkeys(("sign", "sgn"), lambda values: (values > 0) - (values < 0)),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": lambda values, max: clamp(values, max=max),
    "hardtanh": lambda values, min_val=-1, max_val=1: clamp(values, min_val, max_val),
    "relu": lambda values: values.apply("max", 0),
    "leaky_relu": lambda values, negative_slope=0.01: (values > 0).select(values, values * negative_slope),
    "threshold_backward": lambda gradient, values, threshold: (values <= threshold).select(0, gradient),
    "elu": elu,
    "gelu": gelu,
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda gradient, result: gradient * (result * (1 - result)),
    "tanh_backward": lambda gradient, result: gradient * (1 - result * result),
    "silu": lambda values: values * sigmoid(values),
    "silu_backward": silu_backward,
    "softplus": softplus,
    "softplus_backward": softplus_backward,
    "log1p": log1p,
    "log2": lambda values: values.apply("log") * (1 / math.log(2)),
    "log10": lambda values: values.apply("log") * (1 / math.log(10)),
    "sinh": sinh,
    "cosh": cosh,
    "erf": erf,
    "tan": lambda values: values.apply("sin") / values.apply("cos"),
    "asin": lambda values: atan2(values, compute_cosine(values)),
    "acos": lambda values: atan2(compute_cosine(values), values),
    "atan2": atan2,
    "where": Symbolic.select,
    "masked_fill": lambda values, mask, value: mask.select(value, values),
    "nan_to_num": nan_to_num,
    "isnan": lambda values: values.apply("ne", values),
    "isinf": lambda values: abs(values).apply("eq", math.inf),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda values: values.apply("eq", 0)),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda first, second: first.select(second, 0)),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda first, second: first.select(1, second)),
    **dict.fromkeys(
        ("logical_xor", "bitwise_xor"),
        lambda first, second: to_boolean(first).apply("ne", to_boolean(second)),
    ),
    **dict.fromkeys(("clone", "to_copy"), lambda values, **options: values),
    **dict.fromkeys(("copy", "fill"), lambda target, source, non_blocking=False: target.convert(source)),
    "zero": lambda target: target.convert(0),
}
