import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gnrl.graph import Graph
from gnrl.nn import SelfAttention
from gnrl.training import TrainConfig
from gnrl_envs.particles import Chain, String
from gnrl_experiments.datasets.graph_problems import make_shortest_path_problem
from gnrl_experiments.harness.learned_physics import (
    compute_energy,
    compute_squared_error,
    compute_velocity_change,
    fit_scenes,
    simulate_scenes,
)


@pytest.mark.parametrize("density", [1, 0.4])
def test_self_attention_matches_masked_multihead_attention(density):
    reference = torch.nn.MultiheadAttention(12, 3, batch_first=True)
    attention = SelfAttention(12, 3)
    torch.nn.init.normal_(reference.in_proj_bias)
    attention.load_state_dict(reference.state_dict())
    adjacency = (torch.rand(6, 6) < density) | torch.eye(6, dtype=torch.bool)
    nodes = torch.randn(2, 6, 12, requires_grad=True)
    receivers, senders = adjacency.nonzero().T
    actual = attention(Graph(nodes, torch.zeros(2, len(senders), 0), senders, receivers))
    expected, weights = reference(nodes, nodes, nodes, attn_mask=~adjacency, average_attn_weights=False)
    assert_close((actual.nodes, actual.edges), (expected, weights[..., receivers, senders].mT))
    assert_close(*(torch.autograd.grad(output.square().sum(), nodes) for output in (actual.nodes, expected)))


@pytest.mark.parametrize(("system", "target"), [(Chain, compute_velocity_change), (String, compute_energy)])
def test_interaction_network_learns_motion_and_energy(system, target):
    model = fit_scenes([system.draw(200, 5)], 50, target, "relations", TrainConfig(200, validations=1))
    test_scenes = simulate_scenes(system.draw(20, 5), 50)
    assert compute_squared_error(model, target, test_scenes) < 0.05 * target(test_scenes).var()


def test_labeled_path_is_shortest():
    for seed in range(20):
        graph, nodes, edges = make_shortest_path_problem(np.random.default_rng(seed), 12)
        distances = torch.where(graph.nodes[:, 3] > 0, 0, torch.inf)
        for _ in range(12):
            distances = distances.scatter_reduce(
                0, graph.receivers, distances[graph.senders] + graph.edges[:, 0], "amin"
            )
        assert graph.edges[edges].sum().item() == pytest.approx(
            distances[graph.nodes[:, 4].argmax()].item(), rel=1e-5
        )
        assert nodes.sum() == edges.sum() + 1 and nodes[graph.senders[edges]].all()
