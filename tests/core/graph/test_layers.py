import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gnrl.nn import Normalizer, mlp


def test_mlp_ends_in_linear_layer_unless_activate_last():
    assert [type(layer) for layer in mlp([2, 3, 4])] == [nn.Linear, nn.SiLU, nn.Linear]
    assert [type(layer) for layer in mlp([2, 3], nn.Tanh, activate_last=True)] == [nn.Linear, nn.Tanh]
    with pytest.raises(ValueError, match="an input size and an output size"):
        mlp([2])


def test_normalizer_standardizes_over_leading_axes():
    values = torch.randn(4, 50, 2) * torch.tensor([0.01, 30.0]) + torch.tensor([0.5, -7.0])
    normalizer = Normalizer(2).fit(values)
    standardized = normalizer(values)
    assert_close(standardized.mean((0, 1)), torch.zeros(2))
    assert_close(standardized.std((0, 1), correction=0), torch.ones(2))
    assert_close(normalizer.inverse(standardized), values)


def test_normalizer_does_not_scale_constants_or_rounding_error():
    rounded = 1000 + 1e-4 * torch.randn(100)
    values = torch.stack([torch.full((100,), 0.1), rounded, 1e-8 * torch.randn(100)], -1)
    assert Normalizer(3).fit(values).std.tolist() == [1, 1, 1]


@pytest.mark.parametrize("rows", [0, 1])
def test_normalizer_keeps_unit_std_with_fewer_than_two_rows(rows):
    normalizer = Normalizer(2).fit(torch.zeros(rows, 2))
    assert normalizer(torch.ones(2)).tolist() == [1, 1]


def test_normalizer_statistics_are_in_state_dict():
    values = torch.randn(10, 2)
    fitted = Normalizer(2).fit(values)
    loaded = Normalizer(2)
    loaded.load_state_dict(fitted.state_dict())
    assert_close(loaded(values), fitted(values))


def test_normalizer_rejects_wrong_shape_and_nan():
    with pytest.raises(ValueError, match="Expected 2 features"):
        Normalizer(2).fit(torch.zeros(4, 3))
    with pytest.raises(ValueError, match=r"Columns \[1\] hold NaN"):
        Normalizer(2).fit(torch.tensor([[0.0, torch.nan], [1.0, 2.0]]))
