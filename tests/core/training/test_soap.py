import torch
from torch import nn
from torch.testing import assert_close

from gnrl.training.optimizers import make_optimizers
from gnrl.training.trainer import apply_update


def fit_linear_layer(kind, inputs, targets):
    layer = nn.Linear(inputs.shape[1], targets.shape[1], bias=False, dtype=inputs.dtype)
    nn.init.zeros_(layer.weight)
    optimizers = make_optimizers(layer, kind, 0)
    for index in range(150):
        apply_update(optimizers, (layer(inputs) - targets).square().mean(), 0.1 * (1 - index / 150))
    return layer(inputs).detach()


def make_correlated_problem():
    rotation = torch.linalg.qr(torch.randn(6, 6).double()).Q
    inputs = torch.randn(64, 6).double() * torch.logspace(0, -3, 6) @ rotation
    return inputs, inputs @ torch.randn(6, 8).double()


def test_soap_fits_correlated_inputs_better_than_adamw():
    inputs, targets = make_correlated_problem()
    soap_error, adamw_error = (
        (fit_linear_layer(kind, inputs, targets) - targets).norm() for kind in ("soap", "adamw")
    )
    assert soap_error < adamw_error / 3


def test_soap_is_invariant_to_a_rotation_of_the_inputs():
    inputs, targets = make_correlated_problem()
    rotation = torch.linalg.qr(torch.randn(6, 6).double()).Q
    expected = fit_linear_layer("soap", inputs, targets)
    assert_close(fit_linear_layer("soap", inputs @ rotation, targets), expected, atol=1e-3, rtol=0)
