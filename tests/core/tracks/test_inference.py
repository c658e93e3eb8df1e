import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gnrl.relations import NRI, NRIConfig
from gnrl.tracks import TrackConfig, fit_tracks
from gnrl.tracks.candidates import Candidates, find_nearest_neighbors
from gnrl.tracks.fitting import create_model
from gnrl.tracks.inference import RegressionTerms, infer_edge_types
from gnrl.training import TrainConfig, fit
from gnrl_envs.particles import simulate

OFF_DIAGONAL = ~np.eye(4, dtype=bool)


def test_edge_type_inference_matches_exhaustive_search():
    messages = torch.randn(100, 4, 3, 30, 1) + 2 * torch.randn(100, 1, 1, 30, 1)
    messages[:, :, 0] = 0
    graphs = torch.eye(3)[torch.tensor(list(itertools.product(range(3), repeat=4)))]
    predictions = torch.einsum("gsk,rskto->rgto", graphs, messages)
    target = predictions[torch.arange(100), torch.randint(81, (100,))] + 0.3 * torch.randn(100, 30, 1)
    expected = graphs[(predictions - target[:, None]).square().sum((2, 3)).argmin(1)].argmax(-1)
    posterior = infer_edge_types(RegressionTerms(target, messages, torch.zeros(100, 4, 3)), None)
    assert (posterior.probabilities.argmax(-1) == expected).float().mean() > 0.98


def test_candidates_are_nearest_neighbors_with_reverse_indices():
    positions = torch.tensor([0.0, 0, 3, 7, 15]).view(1, 1, 5, 1).expand(2, 8, -1, -1)
    assert find_nearest_neighbors(positions, 1)[0, [0, 1, 3, 4], 0].tolist() == [1, 0, 2, 3]
    assert Candidates.from_neighbors(find_nearest_neighbors(positions, 1))[5:9].reverse[:, 0].tolist() == [
        1,
        0,
        -1,
        -1,
    ]


@pytest.mark.parametrize(
    ("system", "config", "settings", "max_error_ratio"),
    [
        ("springs", TrackConfig(dt=0.1, directed=True), {"updates": 150, "polish": 0}, 0.001),
        ("charged", TrackConfig(dt=0.1, silent=False), {"updates": 150, "polish": 10}, 0.3),
        ("kuramoto", TrackConfig("general"), {"updates": 450, "edges": 120, "polish": 10}, 0.3),
    ],
)
def test_fit_tracks_recovers_relations_and_forecasts(system, config, settings, max_error_ratio):
    states, relations = simulate(system, 240, 4, 45, **{"directed": True} if config.directed else {})
    model = fit_tracks(states[40:], config, **settings)
    test_states = states[:40]
    accuracy = (model.infer(test_states[:, :40]).matrix().numpy() == relations[:40])[:, OFF_DIAGONAL].mean()
    assert (accuracy if config.silent else max(accuracy, 1 - accuracy)) > 0.93
    forecast_error = np.square(model.forecast(test_states[:, :40], 5).numpy() - test_states[:, 40:]).mean()
    static_error = np.square(test_states[:, 39:40] - test_states[:, 40:]).mean()
    assert forecast_error < max_error_ratio * static_error
    if system != "kuramoto":
        assert model.decoder.walls.isfinite().all() == (system == "charged")


@pytest.mark.parametrize("config", [TrackConfig(dt=0.1), TrackConfig("general", axes=2)])
def test_rollout_is_permutation_and_translation_equivariant(config):
    states = torch.from_numpy(simulate("springs", 3, 4, 10).states)
    order = [2, 0, 3, 1]
    shift = torch.tensor([1.0, -2, 0, 0])
    transformed = states[:, :, order] + shift
    model = create_model(states, config, 0)
    expected = model.rollout(states, 3, model.infer(states))[:, :, order] + shift
    assert_close(model.rollout(transformed, 3, model.infer(transformed)), expected, atol=1e-4, rtol=1e-3)


def test_nri_recovers_springs():
    adjacency = torch.rand(400, 4, 4).triu(1) > 0.6
    stiffness = (adjacency | adjacency.mT).float()
    position = torch.randn(400, 4, 2)
    velocity = torch.randn(400, 4, 2)
    frames = []
    for _ in range(14):
        frames.append(torch.cat([position, velocity], -1))
        velocity = velocity + 0.3 * (stiffness @ position - stiffness.sum(2, keepdim=True) * position)
        position = position + 0.3 * velocity
    motion = torch.stack(frames, 1)
    model = NRI(motion, NRIConfig("cnn", silent=True, width=24, horizon=2))
    fit(
        model,
        lambda rng: motion[rng.integers(50, 400, size=16)],
        model.loss,
        lambda: 0,
        TrainConfig(300, validations=1),
    )
    assert (model(motion[:50]).argmax(-1) == stiffness[:50, OFF_DIAGONAL]).float().mean() > 0.85


@pytest.mark.parametrize("decoder", ["markov", "recurrent"])
def test_nri_decoder_learns_and_dynamic_graph_reads_forecasts(decoder):
    states = torch.from_numpy(simulate("springs", 16, 3, 10).states)
    model = NRI(states, NRIConfig(decoder=decoder, width=16, horizon=3))
    history = fit(
        model, lambda _: states, model.loss, lambda: 0, TrainConfig(30, learning_rate=0.03, validations=3)
    )
    assert history[-1]["train_loss"] < 0.7 * history[0]["train_loss"]
    encoder_inputs = []
    model.encoder.register_forward_pre_hook(lambda _, inputs: encoder_inputs.append(inputs[0]))
    future = model.forecast(states, 3, dynamic=True)
    assert_close(model.inputs.inverse(encoder_inputs[2]), torch.cat([states[:, 2:], future[:, :2]], 1))
