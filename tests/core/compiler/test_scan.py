"""Loops, weights, differentiation modes, threads and fallbacks of `scan`, against eager execution."""

import random
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

from gnrl.compiler import Stage, get_weights, scan, target
from gnrl.compiler.progress import warn_once


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 11), nn.SiLU(), nn.Linear(11, 5))
        self.gain = nn.Parameter(torch.tensor(0.7))
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, values):
        change = self.layers(torch.cat([values["state"], values["action"]], 1))
        return {"state": values["state"] + self.gain * values["scale"] * change.tanh()}


@pytest.fixture(scope="module")
def cell():
    torch.manual_seed(0)
    return Cell()


@pytest.fixture(scope="module")
def stages(cell):
    update = Stage(cell, ["state", "action", "scale"], get_weights(cell))
    score = Stage(
        lambda values: {"cost": values["state"].square().sum(1), "is_far": values["state"][:, 0] > 1},
        ["state"],
    )
    return [update, update, score]


def make_inputs(batch_size, step_count=3):
    generator = torch.Generator().manual_seed(batch_size)
    shapes = [(batch_size, 5), (batch_size, step_count, 3), (batch_size, 1)]
    return [torch.randn(shape, generator=generator) for shape in shapes]


def run(stages, state, actions, scale, **options):
    outputs = ["state", "cost", "is_far"]
    return scan(stages, {"state": state}, {"action": actions}, outputs, constants={"scale": scale}, **options)


def differentiate(stages, cell, batch_size, **options):
    inputs = [tensor.requires_grad_() for tensor in make_inputs(batch_size)]
    results = run(stages, *inputs, **options)
    loss = results["cost"].mean() + results["state"][:, -1].sin().mean()
    return results, torch.autograd.grad(loss, [*inputs, *cell.parameters()], allow_unused=True)


@pytest.mark.parametrize("batch_size", [1, 16, 37])
def test_values_and_gradients_match_eager(stages, cell, batch_size, forbid_fallback):
    expected = differentiate(stages, cell, batch_size, compile=False)
    torch.testing.assert_close(differentiate(stages, cell, batch_size), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("vector_bytes", "register_count"), [(16, 32), (32, 16)])
def test_other_vector_widths_match_eager(
    stages, cell, vector_bytes, register_count, monkeypatch, forbid_fallback
):
    narrow = replace(
        target.get_host_target("float32"), vector_bytes=vector_bytes, register_count=register_count
    )
    monkeypatch.setitem(scan.__globals__, "get_host_target", lambda dtype_name: narrow)
    fresh = [replace(stage, kernels={}) for stage in stages[1:]]
    expected = differentiate(fresh, cell, 11, compile=False)
    torch.testing.assert_close(differentiate(fresh, cell, 11), expected, rtol=1e-4, atol=1e-5)


def test_new_weight_values_reach_the_kernel(stages, forbid_fallback):
    other = Cell()
    shared = [Stage(other, stages[0].inputs, get_weights(other), stages[0].kernels), stages[2]]
    with torch.no_grad():
        run(stages, *make_inputs(4))
        torch.testing.assert_close(run(shared, *make_inputs(4)), run(shared, *make_inputs(4), compile=False))


def test_float64_gradients_pass_gradcheck(forbid_fallback):
    stage = Stage(
        lambda values: {"state": (values["state"] * values["action"]).sin().exp()}, ["state", "action"]
    )
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 2), (2, 3, 2)]]
    torch.autograd.gradcheck(
        lambda state, actions: scan([stage], {"state": state}, {"action": actions}, ["state"])["state"],
        inputs,
    )


def test_forward_mode_matches_eager(stages, forbid_fallback):
    state, actions, scale = make_inputs(5)

    def push_forward(**options):
        with torch.no_grad(), forward_ad.dual_level():
            results = run(stages, state, forward_ad.make_dual(actions, actions.cos()), scale, **options)
            return [tuple(forward_ad.unpack_dual(results[name])) for name in ("state", "cost")]

    torch.testing.assert_close(push_forward(), push_forward(compile=False), rtol=1e-4, atol=1e-5)


def test_second_derivatives_match_eager(stages, cell, forbid_fallback):
    def differentiate_twice(**options):
        state, actions, scale = make_inputs(3)
        cost = run(stages, state * cell.gain, actions.requires_grad_(), scale.requires_grad_(), **options)[
            "cost"
        ]
        first = torch.autograd.grad(cost.sum(), [actions, cell.gain], create_graph=True)
        return first, torch.autograd.grad(first[0].square().sum() + first[1], [actions, cell.gain])

    torch.testing.assert_close(
        differentiate_twice(), differentiate_twice(compile=False), rtol=1e-3, atol=1e-4
    )


def test_vectorized_jacobian_matches_eager(stages):
    state, actions, scale = make_inputs(2)

    def compute_jacobian(**options):
        return torch.autograd.functional.jacobian(
            lambda actions: run(stages, state, actions, scale, **options)["cost"], actions, vectorize=True
        )

    torch.testing.assert_close(compute_jacobian(), compute_jacobian(compile=False))


def test_results_do_not_depend_on_threads(stages, cell, forbid_fallback):
    expected = differentiate(stages, cell, 100)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        actual = differentiate(stages, cell, 100, chunk=20)
    finally:
        torch.set_num_threads(thread_count)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_nan_stays_in_its_own_sample(stages, forbid_fallback):
    state, actions, scale = make_inputs(9)
    state[4, 0] = torch.nan
    cost = run(stages, state.requires_grad_(), actions.requires_grad_(), scale.requires_grad_())["cost"]
    cost.sum().backward()
    expected = (torch.arange(9) == 4).tolist()
    assert cost.isnan().any(1).tolist() == expected
    assert actions.grad.isnan().flatten(1).any(1).tolist() == expected


def test_constant_that_is_also_an_output_gets_the_gradient_of_every_step(stages):
    state, actions, scale = make_inputs(2)
    results = scan(
        stages, {"state": state}, {"action": actions}, ["scale"], constants={"scale": scale.requires_grad_()}
    )
    results["scale"].sum().backward()
    assert scale.grad.flatten().tolist() == [3, 3]


def test_inference_tensor_is_read_again_as_a_weight(forbid_fallback):
    with torch.inference_mode():
        weight = torch.ones(2)
        stage = Stage(lambda values: {"y": values["x"] * weight.double()}, ["x"], {"weight": weight})
        scan([stage], {}, {"x": torch.ones(1, 1, 2)}, ["y"])
        weight.add_(1)
        assert scan([stage], {}, {"x": torch.ones(1, 1, 2)}, ["y"])["y"].tolist() == [[[2, 2]]]


def test_denormal_mode_is_restored(stages):
    run(stages, *make_inputs(2))
    assert torch.tensor(1e-38) * 1e-3 > 0


def test_backward_refuses_weights_that_changed(stages, cell):
    cost = run(stages, *(tensor.requires_grad_() for tensor in make_inputs(2)))["cost"]
    with torch.no_grad():
        cell.gain.add_(0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        cost.sum().backward()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.lgamma(), "aten.lgamma"),
        (lambda x: x + 0 * torch.rand(1), "aten.rand"),
        (lambda x: x * x.sum().item(), "_local_scalar_dense"),
        (lambda x: torch.from_numpy(x.numpy() + 1), "Tensor.numpy"),
        (lambda x: x.squeeze()[:] + 1, "raised IndexError"),
        (lambda x: x if (x > 0).any() else -x, "depends on the sample"),
    ],
)
def test_unsupported_function_runs_eagerly_and_names_the_cause(function, cause, caplog):
    warn_once.cache_clear()
    stage = Stage(lambda values: {"y": function(values["x"])}, ["x"])
    x = torch.tensor([[0.5], [-1.5]])
    torch.testing.assert_close(scan([stage], {}, {"x": x}, ["y"])["y"][:, 0], function(x[:, 0]))
    assert cause in caplog.text


def make_random_function(seed):
    """Return a random composition of tensor operations on [batch, 4, 4] values."""
    rng = random.Random(seed)
    operations = [
        lambda a, b: a + b,
        lambda a, b: a - b.mT,
        lambda a, b: a * b.tanh(),
        lambda a, b: a / (1 + b.square()),
        lambda a, b: 0.3 * a @ b,
        lambda a, b: torch.where(a > 0.1, b, -a),
        lambda a, b: a.sin() + b.sum(1, keepdim=True).sigmoid(),
        lambda a, b: a.tril() + b.flip(2).clamp(-1, 0.5),
        lambda a, b: torch.cat([a[:, :1], -b[:, 1:] * torch.eye(4)[1:]], 1),
        lambda a, b: a.gather(1, (b + torch.arange(4.0)[:, None] / 100).argsort(1)),
    ]
    steps = [(rng.choice(operations), rng.randrange(-3, 0), rng.randrange(index + 3)) for index in range(14)]

    def function(values):
        results = [values["x"], values["y"], values["x"] * values["y"]]
        for operation, first, second in steps:
            results.append(operation(results[first], results[second]))
        return {"x": results[-1] + results[-2]}

    return function


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_match_eager(seed, forbid_fallback):
    stage = Stage(make_random_function(seed), ["x", "y"])
    torch.manual_seed(seed)
    x, y = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(7, 4, 4), (7, 2, 4, 4)]
    )

    def compute(**options):
        result = scan([stage], {"x": x}, {"y": y}, ["x"], **options)["x"]
        return result, torch.autograd.grad(result.sin().sum(), [x, y])

    torch.testing.assert_close(compute(), compute(compile=False))
