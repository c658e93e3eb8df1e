from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.distributions import Categorical, kl_divergence
from torch.testing import assert_close

from gnrl.nn import RelationEncoder, TypedMessages
from gnrl.nn.relations import compute_kl_divergence, make_sparse_prior, sample_relations
from gnrl.relations import compute_relaxed_residual, pivot_misfit, refine

PAIRS = torch.triu_indices(4, 4, 1).T
NO_PRIOR = torch.full([1, 2], torch.inf)


@pytest.mark.parametrize("directed", [False, True])
def test_encoder_starts_at_prior_and_is_permutation_equivariant(directed):
    encoder = RelationEncoder(3, 2, 8, make_sparse_prior(3, 0.1), directed=directed)
    entities = torch.randn(2, 5, 4, 3)
    pair_features = torch.randn(2, 5, 6, 2)
    assert_close(encoder(entities, PAIRS, pair_features).softmax(-1)[0, 0], torch.tensor([0.9, 0.05, 0.05]))
    torch.nn.init.normal_(encoder.decode.weight)
    logits = encoder(entities, PAIRS, pair_features)
    order = torch.tensor([2, 0, 3, 1])
    assert_close(encoder(entities[:, :, order], order.argsort()[PAIRS], pair_features), logits)
    assert torch.allclose(encoder(entities, PAIRS.flip(1), pair_features), logits, atol=1e-5) != directed


def test_type_zero_sends_no_message():
    messages = TypedMessages(3, 8, 2, 3)
    features = torch.randn(3, 3)
    outputs = messages(features, torch.eye(3))
    assert not outputs[0].any() and outputs[1:].all()
    assert_close(outputs[2], messages.compute_per_type(features)[2, 1])


def test_samples_and_kl_divergence_match_categorical():
    logits = torch.randn(1, 2, 3)
    prior = make_sparse_prior(3, 0.2)
    expected = kl_divergence(Categorical(logits=logits), Categorical(logits=prior)).sum(1)
    assert_close(compute_kl_divergence(logits, prior), expected)
    frequencies = sample_relations(logits.expand(4000, -1, -1), hard=True).mean(0)
    assert_close(frequencies, logits[0].softmax(-1), atol=0.03, rtol=0)


def make_correlated_problem():
    """Return strongly correlated columns, like those of springs along one chain, and a noisy target."""
    columns = torch.randn(24, 30, 1, 1) + 0.4 * torch.randn(24, 30, 4, 2)
    strengths = torch.eye(3)[torch.randint(3, (24, 4))][..., 1:] * (0.5 + torch.rand(24, 4, 1))
    return columns, torch.einsum("bopt,bpt->bo", columns, strengths) + 0.2 * torch.randn(24, 30)


def test_refine_matches_exhaustive_search():
    columns, target = make_correlated_problem()
    penalty = 0.08
    result = refine(columns, target, torch.zeros(24, 4, 2, dtype=torch.bool), penalty, 4, NO_PRIOR)
    for design, observations, actual in zip(columns.numpy(), target.numpy(), result.strengths, strict=True):
        candidates = []
        for types in product(range(3), repeat=4):
            used = np.eye(3, dtype=bool)[list(types), 1:]
            strengths = np.zeros((4, 2), np.float32)
            strengths[used] = np.linalg.lstsq(design[:, used], observations)[0]
            if (strengths >= 0).all():
                residual = np.square(observations - design[:, used] @ strengths[used]).sum()
                candidates.append((np.log(residual) / 2 + penalty * used.sum(), strengths))
        np.testing.assert_allclose(actual, min(candidates, key=lambda candidate: candidate[0])[1], atol=1e-3)
    assert torch.equal(result.margins > 0, result.strengths > 0)


def test_refine_respects_max_relations_and_handles_zero_inputs():
    columns, target = make_correlated_problem()
    columns[0] = 0
    target[1] = 0
    actual = refine(columns, target, torch.eye(2)[[0] * 4].bool().expand(24, -1, -1), 0.01, 2, NO_PRIOR)
    assert (actual.strengths > 0).sum((1, 2)).max() == 2 and not actual.strengths[:2].any()
    assert actual.strengths.isfinite().all() and not actual.margins.isnan().any()


def test_relaxed_residual_equals_least_squares_for_binary_presence():
    columns, target = (torch.nn.functional.normalize(torch.randn(1, 30, width), dim=1) for width in (4, 1))
    expected = torch.linalg.lstsq(columns[..., ::2], target, driver="gelsd").residuals[:, 0]
    actual = compute_relaxed_residual(
        columns.mT @ columns, (target.mT @ columns)[:, 0], torch.tensor([[1.0, 0, 1, 0]])
    )
    assert_close(actual, expected, atol=1e-3, rtol=0)


def test_pivot_misfit_is_zero_only_for_jointed_bodies():
    rotations = torch.tensor(Rotation.random(60, rng=0).as_matrix()).view(1, 20, 3, 3, 3)
    positions = torch.randn(1, 20, 3, 3, dtype=torch.float64)
    pivot_offsets = rotations @ torch.tensor([0.1, 0.2, -0.3], dtype=torch.float64)
    positions[:, :, 1] = positions[:, :, 0] + pivot_offsets[:, :, 0] - 2 * pivot_offsets[:, :, 1]
    jointed, *free = pivot_misfit(positions, rotations, torch.triu_indices(3, 3, 1).T)[0]
    assert jointed < 1e-9 and min(free) > 0.5
