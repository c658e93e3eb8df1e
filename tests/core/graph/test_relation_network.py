import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from gnrl.nn import RelationNetwork
from gnrl.training import TrainConfig, fit


def test_output_without_contrasts_is_function_of_sum_over_pairs():
    network = RelationNetwork(3, 2, 4, contrasts=0)
    objects = torch.randn(1, 5, 3)
    question = torch.randn(1, 4)
    edge_update = network.relate.updates["edges"]
    nodes = network.embed(objects)[0]
    bias = edge_update.from_globals(question) + edge_update.from_edge.bias
    pair_sum = sum(
        edge_update.tail(edge_update.from_sender(sender) + edge_update.from_receiver(receiver) + bias)
        for sender in nodes
        for receiver in nodes
    )
    assert_close(network(objects, question), network.answer(pair_sum))


@pytest.mark.parametrize("rounds", [1, 3])
def test_output_is_invariant_to_permutation_and_padding(rounds):
    objects = torch.randn(3, 6, 4)
    question = torch.randn(3, 2)
    order = torch.randperm(6)
    pooled = RelationNetwork(4, 5, 2, rounds=rounds, per_pair=False)
    per_pair = RelationNetwork(4, 5, 2, rounds=rounds, per_pair=True)
    assert_close(pooled(objects[:, order], question), pooled(objects, question))
    assert_close(per_pair(objects[:, order], question), per_pair(objects, question)[:, order][:, :, order])
    present = torch.arange(6) < torch.tensor([[6], [4], [0]])
    padded = objects.masked_fill(~present[..., None], torch.nan)
    assert_close(pooled(padded, question, present)[1:2], pooled(objects[1:2, :4], question[1:2]))
    assert_close(per_pair(padded, question, present)[1:2, :4, :4], per_pair(objects[1:2, :4], question[1:2]))
    assert pooled(padded, question, present).isfinite().all()


def test_network_learns_to_detect_close_pair():
    network = RelationNetwork(2, 1, width=32)

    def has_close_pair(points):
        return (torch.cdist(points, points) + torch.eye(4)).amin((1, 2)) < 0.6

    def compute_loss(points):
        return binary_cross_entropy_with_logits(network(points)[:, 0], has_close_pair(points).float())

    fit(network, lambda _: torch.randn(64, 4, 2), compute_loss, lambda: 0.0, TrainConfig(300, validations=1))
    test_points = torch.randn(500, 4, 2)
    labels = has_close_pair(test_points)
    assert 0.35 < labels.float().mean() < 0.65
    assert ((network(test_points)[:, 0] > 0) == labels).float().mean() > 0.9


def test_pair_features_are_masked_with_their_objects():
    network = RelationNetwork(3, 2, pairs=1, rounds=2)
    objects = torch.randn(2, 4, 3)
    pairs = torch.randn(2, 4, 4, 1)
    present = torch.tensor([True, False, True, True])
    present_pairs = pairs[:, present][:, :, present]
    expected = network(objects[:, present], pairs=present_pairs)
    assert_close(network(objects, present=present.expand(2, -1), pairs=pairs), expected)
    assert not torch.allclose(network(objects[:, present], pairs=-present_pairs), expected)
    with pytest.raises(ValueError, match=r"pairs must be \[2, 4, 4, 1\]"):
        network(objects)
