"""Derivatives of a stage, as functions that are traced like any other.

torch's autograd supplies the rules, so a kernel's derivatives equal the eager ones by construction, at
`detach`, `no_grad` and non-smooth points too.
"""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from gnrl.compiler.stage import Stage, Values

# Prefixes of the names of an output's adjoint, of an input's gradient and of either's tangent.
ADJOINT = "adjoint:"
GRADIENT = "gradient:"
TANGENT = "tangent:"


def pull_back(
    results: Values, adjoints: Values, sources: Values, *, create_graph: bool = False
) -> dict[str, Tensor]:
    """Return the gradients of the sum of `results` times `adjoints`, for the `sources` that it depends on."""
    terms = [
        (result * adjoints[name]).sum()
        for name, result in results.items()
        if name in adjoints and result.requires_grad
    ]
    if not terms or not sources:
        return {}
    gradients = torch.autograd.grad(
        torch.stack(terms).sum(), list(sources.values()), allow_unused=True, create_graph=create_graph
    )
    return {name: gradient for name, gradient in zip(sources, gradients, strict=True) if gradient is not None}


def run_with_sources(stage: Stage, values: Values, active: Collection[str]) -> tuple[Values, Values]:
    """Return the results of `stage`, and the leaf tensors of the `active` inputs and weights."""
    inputs = {
        name: value.detach().requires_grad_(name in active)
        for name, value in stage.select_inputs(values).items()
    }
    sources = {name: value for name, value in {**stage.weights, **inputs}.items() if name in active}
    return stage.function(inputs), sources


def make_reverse_function(stage: Stage, active: Collection[str]) -> Callable[[Values], Values]:
    """Return a function of the inputs and the outputs' adjoints that gives the outputs and the gradients."""

    def compute_gradients(values: Values) -> Values:
        with torch.enable_grad():
            results, sources = run_with_sources(stage, values, active)
            adjoints = {name: values[ADJOINT + name] for name in results if ADJOINT + name in values}
            gradients = pull_back(results, adjoints, sources)
        return {**results, **{GRADIENT + name: gradient for name, gradient in gradients.items()}}

    return compute_gradients


def make_tangent_stage(stage: Stage) -> Stage:
    """Return a stage that also maps the tangents of its inputs to the tangents of its outputs.

    The pull-back is linear in the adjoints, so differentiating it by them gives the push-forward. Nothing of
    the first pull-back remains in a kernel, since no output depends on its values.
    """

    def compute_tangents(values: Values) -> Values:
        tangents = {name: values[TANGENT + name] for name in stage.inputs if TANGENT + name in values}
        with torch.enable_grad():
            results, sources = run_with_sources(stage, values, tangents)
            adjoints = {
                name: torch.zeros_like(result, requires_grad=True)
                for name, result in results.items()
                if result.is_floating_point()
            }
            pushed = pull_back(pull_back(results, adjoints, sources, create_graph=True), tangents, adjoints)
        return {
            **{name: result.detach() for name, result in results.items()},
            **{TANGENT + name: pushed.get(name, zeros.detach()) for name, zeros in adjoints.items()},
        }

    inputs: Sequence[str] = [*stage.inputs, *(TANGENT + name for name in stage.inputs)]
    return Stage(compute_tangents, inputs, stage.weights, stage.kernels.setdefault(TANGENT, {}))
