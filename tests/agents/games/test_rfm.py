from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gnrl_agents.games import (
    RFM,
    Seats,
    compute_prediction_scores,
    fit_rfm,
    train_player,
    train_teammates,
    watch,
)
from gnrl_agents.games.features import PROBABILITY_SCALE, get_game_shape
from gnrl_agents.games.predictor import fit_move_predictor
from gnrl_agents.games.training import make_untrained_rfm
from gnrl_envs.games import make_game
from gnrl_experiments.baselines.move_predictors import BASELINES, make_baseline
from gnrl_experiments.harness.trials import count_parameters

GAME_NAME = "cooperative-navigation"


@pytest.fixture(scope="module")
def teammates():
    return train_teammates(make_game(GAME_NAME, 32), 50_000, teams=1)


@pytest.fixture(scope="module")
def episodes(teammates):
    return watch(make_game(GAME_NAME, 200), teammates, 12_000)[0]


@pytest.fixture(scope="module")
def model(episodes):
    return fit_rfm(make_game(GAME_NAME), episodes[100:], updates=100, batch_size=320)


def test_teammates_learn_the_game_and_rfm_predicts_their_moves(teammates, model):
    test_data, step_count = watch(make_game(GAME_NAME, 100), teammates, 1, seed=1, random_move_probability=0)
    assert step_count == 2000
    assert test_data.returns_to_go[:, 0].mean() > 12
    assert compute_prediction_scores(model, test_data)["accuracy"] > 0.8
    assert compute_prediction_scores(model, test_data[:, :3])["accuracy"] > 0.6, (
        "in the first steps, players move rather than stay"
    )


def test_player_learns_faster_with_trained_than_untrained_rfm(teammates, episodes, model):
    arena = make_game(GAME_NAME, 16)
    untrained_model = make_untrained_rfm(arena, episodes)
    _, curve = train_player(arena, teammates, model, 2560)
    _, baseline_curve = train_player(arena, teammates, untrained_model, 2560)
    assert curve[-1, 0] == 2560
    assert curve[-64:, 1].mean() > baseline_curve[-64:, 1].mean() + 2


def test_correct_run_ends_at_first_wrong_prediction_for_any_player(episodes, model):
    moves = model.predict(episodes[:2]).logits.argmax(-1)
    moves[0, 3, 1] += 1
    assert compute_prediction_scores(model, replace(episodes[:2], moves=moves))["correct_run"] == (3 + 20) / 2


@pytest.mark.parametrize("name", ["gnrl", *BASELINES])
def test_predictor_matches_rfm_size_learns_and_is_causal(name, episodes):
    shape = get_game_shape(make_game(GAME_NAME))
    predictor = RFM(shape) if name == "gnrl" else make_baseline(name, shape)
    assert count_parameters(predictor) == pytest.approx(count_parameters(RFM(shape)), rel=0.06)
    history = fit_move_predictor(predictor, episodes, updates=12, batch_size=100, validations=6)
    assert history[-1]["validation_loss"] < 0.97 * history[0]["validation_loss"]
    assert_close(predictor.predict(episodes[:4, :7]).logits, predictor.predict(episodes[:4]).logits[:, :7])


def test_rfm_is_equivariant_to_item_order(episodes, model):
    swapped = replace(episodes[:4], entities=episodes[:4].entities[:, :, [0, 1, 3, 2]])
    expected = model.predict(episodes[:4])
    actual = model.predict(swapped)
    assert_close(actual.logits, expected.logits, atol=1e-4, rtol=1e-4)
    assert_close(actual.messages[..., [0, 2, 1]], expected.messages, atol=1e-4, rtol=1e-4)


def test_features_depend_only_on_the_current_episode(teammates, model):
    arena = make_game(GAME_NAME, 2)
    env = Seats(arena, teammates, model, ["own-move"])
    env.reset()
    # Env 1 ends after five steps, while env 0 continues.
    arena.elapsed_steps[1] = 15
    steps = []
    for actions in np.random.default_rng(0).integers(5, size=(9, 2)):
        observations, _, dones, infos = env.step(actions)
        steps.append((torch.from_numpy(arena.get_entities()), env.features.previous_moves.clone()))
        assert dones.tolist() == [False, len(steps) == 5]
        if dones[1]:
            assert (infos[1]["terminal_observation"][2], observations[1, 2]) == (1, 0), (
                "feature 2 is the elapsed time"
            )
    entities, previous_moves = (torch.stack(field, 1)[1:, 4:] for field in zip(*steps, strict=True))
    assert (previous_moves[0, 0] == -1).all()
    expected = model(entities, previous_moves).logits[0, -1, 0].softmax(-1).detach()
    assert_close(torch.from_numpy(observations[1, -5:]) / PROBABILITY_SCALE + 0.2, expected)


def test_saved_rfm_round_trips_and_is_rejected_for_another_game(teammates, episodes, model, tmp_path):
    model.save(tmp_path)
    assert_close(RFM.load(tmp_path).predict(episodes[:4]), model.predict(episodes[:4]))
    with pytest.raises(ValueError, match="Fit a model to this game"):
        Seats(make_game("coin-game"), teammates, model)
