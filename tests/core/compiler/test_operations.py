"""Each lowering rule against eager torch, in values and gradients."""

import pytest
import torch
from torch.nn import functional

from gnrl.compiler import Stage, scan, solve_positive_definite
from gnrl.compiler.lowering import RULES
from gnrl.compiler.tracing import trace_function

INDEX = torch.tensor([2, 0, 2, 1])
CONSTANT = torch.linspace(-1, 2, 6).view(2, 3)


def get_indices(x, count):
    """Return [batch, 3] computed indices below `count`."""
    return (x.detach().flatten(1)[:, :3].abs() * 1000).floor().long() % count


def get_rows(x):
    return torch.arange(len(x))[:, None]


def assign_in_place(x, y):
    result = torch.ones(len(x), 4, 3)
    result[:, 1:3] = x
    result[:, 0].mul_(y[:, 0]).add_(2)
    result[:, 3, 1:].zero_()
    result[:, 2, 0].fill_(x[:, 0, 0].sum() * 0 + 3)
    result[:, INDEX[:2], 2] = y[..., 0]
    return result


def solve(x, y):
    return solve_positive_definite(x.mT @ x + torch.eye(3), y.mT)


def widen(x, width):
    """Return [batch, width] distinct values."""
    return (x.flatten(1)[:, torch.arange(width) % 6] * torch.linspace(1, 3, width)).sin()


# x and y are [batch, 2, 3].
ELEMENTWISE = {
    **{
        name: lambda x, y, name=name: getattr(torch, name)(x)
        for name in (
            *("abs", "floor", "ceil", "round", "trunc", "sign", "sgn", "neg", "exp", "expm1"),
            *("sin", "cos", "atan", "tanh", "sinh", "cosh", "erf", "sigmoid", "relu"),
        )
    },
    **{
        name: lambda x, y, name=name: getattr(torch, name)(x.abs() + 0.1)
        for name in ("sqrt", "rsqrt", "log", "log1p", "log2", "log10", "reciprocal")
    },
    **{
        name: lambda x, y, name=name: getattr(torch, name)(0.9 * x.tanh()) for name in ("tan", "asin", "acos")
    },
    **{
        name: getattr(torch, name)
        for name in "add sub mul atan2 hypot maximum minimum lt le gt ge eq ne".split()  # noqa: SIM905
    },
    **{
        name: lambda x, y, name=name: getattr(torch, name)(x > 0, y > 0)
        for name in "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor".split()  # noqa: SIM905
    },
    **{
        name: lambda x, y, name=name: getattr(functional, name)(3 * x)
        for name in ("silu", "softplus", "leaky_relu", "hardtanh", "elu", "gelu", "softsign")
    },
    "not": lambda x, y: ~(x > 0) * 1.0 + (y > 0).logical_not(),
    "boolean sum": lambda x, y: (x > 0) + (y > 0),
    "casts": lambda x, y: (3 * x).long() + y.relu().bool(),
    "div": lambda x, y: x / (y.abs() + 0.5) + x / (y[..., :1].abs() + 0.5),
    "floor_divide": lambda x, y: x.detach() // 0.25 + torch.div(y, 0.25, rounding_mode="trunc"),
    "remainder": lambda x, y: x % 0.75 + y.fmod(0.75),
    "rsub": lambda x, y: torch.add(1 - x, y, alpha=3),
    "addcmul": lambda x, y: torch.addcmul(x, x, y, value=2) + torch.addcdiv(x, y, 1 + x * x),
    "lerp": lambda x, y: x.lerp(y, 0.3),
    "pow": lambda x, y: x**3 + x**4 + (1 + y * y) ** -1.5 + 2**x + (1 + x * x) ** y,
    "clamp": lambda x, y: x.clamp(-0.5, 0.3) + x.clamp(min=y) + x.clamp_max(0.1) + y.clamp_min(0),
    "where": lambda x, y: torch.where(x > y, x, CONSTANT).masked_fill(y > 1, 2.0),
    "non-finite": lambda x, y: x.detach().log().isnan() + (1 / y.detach().relu()).isinf() * 2.0,
    "nan_to_num": lambda x, y: x.detach().log().nan_to_num(3) + (1 / y.detach().relu()).nan_to_num(0, 7),
    "atan2 at zero": lambda x, y: (
        torch.atan2(1 + x * x, y.floor() - x.floor()) + (y.floor() - x.floor()).clamp(-0.5, 0.5).acos()
    ),
    "detach": lambda x, y: x * x.detach() + y,
}
REDUCTIONS = {
    "sum": lambda x, y: x.sum(1) + y.sum((1, 2))[:, None] + widen(x, 20).sum(1, keepdim=True),
    "mean": lambda x, y: x.mean(-1),
    "var": lambda x, y: x.var(-1) + y.std(-1, correction=0),
    "prod": lambda x, y: x.prod(2),
    "amax": lambda x, y: x.amax(2) + y.amin(2),
    "max": lambda x, y: x.max(2).values + y.min(2).values + x.max(2).indices,
    "argmax": lambda x, y: x.argmax(2) + 3 * y.argmin(2),
    "any": lambda x, y: (x > 1).any(2) ^ (y > -1).all(2),
    "norm": lambda x, y: x.norm(dim=2) + y.norm(1, dim=2) + torch.linalg.vector_norm(x, torch.inf, 2),
    "normalize": lambda x, y: functional.normalize(x, dim=2),
    "cumsum": lambda x, y: x.cumsum(2),
    "softmax": lambda x, y: x.softmax(2) + y.log_softmax(1),
    "layer_norm": lambda x, y: functional.layer_norm(x, [3], CONSTANT[0], CONSTANT[1]),
    "topk": lambda x, y: widen(x, 40).topk(5, largest=False).values + y.flatten(1).topk(5).indices,
    "sort": lambda x, y: x.sort(2, descending=True).values,
}
INDEXING = {
    "views": lambda x, y: x.mT.reshape(-1, 6)[:, ::2] + y[:, 1] + x[:, :, :2].diagonal(dim1=1, dim2=2)[:, :1],
    "cat": lambda x, y: torch.stack([torch.cat([x, y], 1), x.repeat(1, 2, 1)], 2),
    "flip": lambda x, y: x.flip(2) + y.roll(1, 2) + x.tril() - y.triu(),
    "diag_embed": lambda x, y: x.diag_embed(),
    "pad": lambda x, y: functional.pad(x, (1, 2), value=0.5),
    "constant index": lambda x, y: x[:, :, INDEX] + y.index_select(2, INDEX) + x[:, [1, 0], [2, -1], None],
    "constant mask": lambda x, y: x[:, CONSTANT > 0],
    "computed index": lambda x, y: x.flatten(1)[get_rows(x), get_indices(y, 6)],
    "separated indices": lambda x, y: x[get_rows(x), :, get_indices(y, 3) - 3],
    "small gather": lambda x, y: x.gather(2, get_indices(y, 3)[:, None].expand(-1, 2, -1)),
    "large gather": lambda x, y: widen(x, 50).gather(1, get_indices(y, 50)),
    "index_add": lambda x, y: x.index_add(2, INDEX[:3], y, alpha=2),
    "index_copy": lambda x, y: x.index_copy(2, INDEX[:2], y[..., :2]).index_fill(1, INDEX[3:], 4.0),
    "scatter_add": lambda x, y: x.flatten(1).scatter_add(1, get_indices(y, 6), y[:, 0]),
    "scatter": lambda x, y: x.flatten(1).scatter(1, get_indices(y, 6)[:, :1], y[:, 0, :1]),
    "scatter_reduce": lambda x, y: x[:, 0].scatter_reduce(1, get_indices(y, 3), y[:, 1], "amax"),
    "slice_scatter": lambda x, y: x.slice_scatter(y[..., :1], 2, 1, 2).select_scatter(y[:, 0], 1, 1),
    "in place": assign_in_place,
}
LINEAR_ALGEBRA = {
    "small product": lambda x, y: x @ y.mT + torch.baddbmm(x[..., :2], y, x.mT, beta=2, alpha=3),
    "tiled product": lambda x, y: widen(x, 63).view(-1, 7, 9).tril(4) @ widen(y, 54).view(-1, 9, 6),
    "constant product": lambda x, y: x @ CONSTANT.T + (y @ CONSTANT[0])[..., None],
    "addmm": lambda x, y: functional.linear(x[:, 0], CONSTANT, CONSTANT[:, 0]),
    "cross": lambda x, y: torch.linalg.cross(x, y),
    "solve": solve,
}
GROUPS = {
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "indexing": INDEXING,
    "algebra": LINEAR_ALGEBRA,
}


def make_stage(functions):
    """All functions share one kernel, each with inputs of its own."""
    inputs = [f"{name} {variable}" for name in functions for variable in "xy"]
    return Stage(
        lambda values: {name: f(values[f"{name} x"], values[f"{name} y"]) for name, f in functions.items()},
        inputs,
    )


def run(stage, names, *, compile, double_precision=False):
    generator = torch.Generator().manual_seed(0)
    inputs = {name: torch.randn(19, 1, 2, 3, generator=generator).requires_grad_() for name in stage.inputs}
    results = scan([stage], {}, inputs, names, compile=compile, double_precision=double_precision)
    total = sum((each * torch.randn(each.shape, generator=generator)).sum() for each in results.values())
    gradients = torch.autograd.grad(total, list(inputs.values()), materialize_grads=True)
    return results | dict(zip(inputs, gradients, strict=True))


@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients_match_eager(group, forbid_fallback):
    stage = make_stage(GROUPS[group])
    names = list(GROUPS[group])
    expected = run(stage, names, compile=False)
    torch.testing.assert_close(run(stage, names, compile=True), expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_elementary_functions_are_accurate_over_their_range(dtype, tolerance, forbid_fallback):
    names = ["exp", "expm1", "log", "log1p", "sin", "cos", "atan", "tanh", "sinh", "sigmoid"]
    stage = Stage(lambda values: {name: getattr(values["x"], name)() for name in names}, ["x"])
    magnitudes = torch.cat([torch.logspace(-20, 1.9, 500), torch.linspace(0, 30, 500)])
    x = torch.cat([magnitudes, -magnitudes, torch.tensor([torch.nan, torch.inf, -torch.inf])]).to(dtype)[
        :, None
    ]
    for name, actual in scan([stage], {}, {"x": x}, names).items():
        # Near a zero of these, the error is absolute.
        floor = tolerance if name in ("sin", "cos") else 1e-37
        rows = slice(-2 if name in ("sin", "cos") else None)
        expected = getattr(x.double(), name)()
        torch.testing.assert_close(
            actual.double()[rows],
            expected[rows],
            rtol=tolerance,
            atol=floor,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


def test_every_rule_is_exercised():
    used = set()
    for functions in GROUPS.values():
        stage = make_stage(functions)

        def differentiate(values, stage=stage):
            inputs = {name: value.detach().requires_grad_() for name, value in values.items()}
            total = sum((each * each).sum() for each in stage.function(inputs).values())
            total.backward()
            return {}

        example = {name: torch.randn(1, 2, 3) for name in stage.inputs}
        used |= {call.name for call in trace_function(differentiate, example, {}, RULES)[0].calls}
    assert set(RULES) - used == set()
