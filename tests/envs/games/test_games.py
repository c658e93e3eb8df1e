from pathlib import Path

import numpy as np
import pytest
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo.test import parallel_api_test, parallel_seed_test

from gnrl_envs.games import GAMES, OwnGame, ParallelGame, load_game_file, make_game

STAY, LEFT, RIGHT, UP, DOWN = range(5)
SPREAD_FILE = Path(__file__).parents[3] / "examples/spread.py"


def arrange_game(name, player_cells, item_cells):
    """Return one env with the given cells. Items that `item_cells` omits are near the far corner."""
    game = make_game(name)
    game.reset(0)
    game.cells[0] = game.grid_size - 2
    game.cells[0, : game.player_count] = player_cells
    for item_index, cell in item_cells.items():
        game.cells[0, game.player_count + item_index] = cell
    return game


def step_game(game, *moves):
    """Return the players' rewards."""
    return game.step(np.array([moves]))[0][0].tolist()


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("name", GAMES)
def test_game_conforms_to_pettingzoo_api_and_its_spaces(name, graph):
    env = ParallelGame(name, graph=graph, render_mode="rgb_array")
    parallel_api_test(env)
    env.reset(seed=0)
    initial_image = env.render()
    step_count = 0
    while env.agents:
        observations = env.step({agent: env.action_space(agent).sample() for agent in env.agents})[0]
        for agent, observation in observations.items():
            assert env.observation_space(agent).contains(observation)
        step_count += 1
    assert step_count == {"cooperative-navigation": 20, "coin-game": 10}.get(name, 32)
    assert initial_image.dtype == np.uint8
    assert initial_image.shape[2] == 3
    assert (initial_image != env.render()).any()
    parallel_seed_test(lambda: ParallelGame(name), 40)


@pytest.mark.parametrize("name", GAMES)
def test_initial_cells_are_disjoint_and_reset_changes_only_masked_envs(name):
    game = make_game(name, 200)
    game.reset(0)
    for cells in game.cells:
        occupied_cells = [
            tuple(cell + offset)
            for cell, side in zip(cells, game.sides, strict=True)
            for offset in np.ndindex(side, side)
        ]
        assert len(set(occupied_cells)) == len(occupied_cells)
        assert np.min(occupied_cells) >= 0
        assert np.max(occupied_cells) < game.grid_size
    initial_entities = game.get_entities()
    mask = np.arange(200) < 50
    game.reset_envs(mask)
    assert ((initial_entities != game.get_entities()).any((1, 2)) == mask).all()


def test_navigation_rewards_only_while_both_tiles_are_covered_and_walls_block_moves():
    game = arrange_game("cooperative-navigation", [(0, 0), (1, 0)], {0: (0, 0), 1: (1, 0)})
    rewards = [step_game(game, *moves) for moves in [(LEFT, UP), (STAY, LEFT), (RIGHT, STAY)]]
    assert rewards == [[1, 1], [0, 0], [1, 1]]


def test_coins_are_rewarded_once_at_the_last_step():
    game = arrange_game("coin-game", [(0, 0), (2, 0)], {0: (1, 0), 4: (1, 1), 5: (2, 0), 8: (0, 0)})
    game.colors[0] = (0, 1, 2)
    move_sequence = [(RIGHT, LEFT), (DOWN, RIGHT), (UP, STAY), (LEFT, STAY), *[(STAY, STAY)] * 6]
    rewards = [step_game(game, *moves) for moves in move_sequence]
    assert rewards == [[0, 0]] * 9 + [[3 - 1, 3 - 1]]


def test_coin_game_observation_reveals_only_the_players_own_color():
    game = make_game("coin-game")
    observations = []
    for colors in ((0, 1, 2), (0, 2, 1), (1, 0, 2)):
        game.colors[0] = colors
        observations.append(np.append(game.get_observations()[0, 0], game.get_entities()))
    assert (observations[0] == observations[1]).all()
    assert (observations[0] != observations[2]).any()


def test_stag_needs_two_players_and_apple_reward_is_split():
    game = arrange_game("stag-hunt-4", [(2, 2), (4, 3), (0, 0), (0, 2)], {0: (2, 2), 3: (0, 1)})
    assert step_game(game, STAY, STAY, STAY, STAY) == [0, 0, 0, 0]
    assert step_game(game, STAY, LEFT, DOWN, UP) == [10, 10, 0.5, 0.5]


def test_stag_hunt_items_respawn_with_five_percent_probability():
    game = make_game("stag-hunt", 1000)
    game.reset(0)
    game.present[:, 2:] = False
    game.step(np.zeros((1000, 2), int))
    assert game.present[:, 2:].mean() == pytest.approx(0.05, abs=0.005)


def test_observations_are_invariant_to_item_order():
    game = make_game("stag-hunt", 100)
    game.present[:, 6] = False
    expected = game.get_observations()
    game.cells[:, 5:] = game.cells[:, :4:-1].copy()
    game.present[:, 5:] = game.present[:, :4:-1].copy()
    assert (expected == game.get_observations()).all()


def test_wrapped_env_matches_source_rewards_truncation_and_positions():
    game = load_game_file(SPREAD_FILE, 2)
    env = simple_spread_v4.parallel_env()
    game.reset(3)
    env.reset(seed=int(np.random.SeedSequence(3).generate_state(2)[1]))
    for moves in np.random.default_rng(0).integers(5, size=(25, 2, 3)):
        rewards, terminated, truncated = game.step(moves)
        expected_rewards = env.step(dict(zip(env.agents, moves[1], strict=True)))[1]
        assert rewards[1] == pytest.approx(list(expected_rewards.values()))
    assert truncated.all()
    assert not terminated.any()
    world = env.unwrapped.world
    positions = [entity.state.p_pos for entity in (*world.agents, *world.landmarks)]
    assert game.get_entities()[1, :, :2] == pytest.approx(np.array(positions), abs=1e-5)


@pytest.mark.parametrize(
    ("make_env", "entities", "message"),
    [
        (simple_spread_v4.env, None, "parallel_env"),
        (lambda: simple_spread_v4.parallel_env(continuous_actions=True), None, "Discrete"),
        (simple_adversary_v3.parallel_env, None, "Pad them"),
        (lambda: ParallelGame("coin-game", graph=True), None, "Observe a Box"),
        (
            simple_spread_v4.parallel_env,
            lambda observations: observations["agent_0"],
            "first 3 are the agents",
        ),
        (simple_spread_v4.parallel_env, lambda observations: np.full((4, 2), np.nan), "finite"),
    ],
)
def test_wrapper_raises_with_remedy_for_unsupported_env(make_env, entities, message):
    with pytest.raises(ValueError, match=message):
        OwnGame(make_env, entities)


@pytest.mark.parametrize("moves", [[[0, 5]], [[-1, 0]], [[0.5, 1]], [0, 1]])
def test_step_raises_for_invalid_moves(moves):
    with pytest.raises(ValueError, match="from 0 to 4"):
        make_game("coin-game").step(moves)


class EarlyExitGame(ParallelGame):
    """Player 0 terminates at step 1. Player 1 is truncated at step 2, and terminates too if so configured."""

    def __init__(self, last_player_terminates):
        super().__init__("coin-game")
        self.last_player_terminates = last_player_terminates

    def step(self, actions):
        assert list(actions) == self.agents
        observations = {agent: self._get_observations()[agent] for agent in actions}
        rewards = dict.fromkeys(actions, 1)
        exiting_agent = self.agents.pop(0)
        is_last = not self.agents
        terminates = self.last_player_terminates or not is_last
        terminations = {agent: agent == exiting_agent and terminates for agent in actions}
        return observations, rewards, terminations, dict.fromkeys(actions, is_last), {}


@pytest.mark.parametrize("terminates", [False, True])
def test_wrapped_episode_ends_with_last_agent_and_termination_overrides_truncation(terminates):
    game = OwnGame(lambda: EarlyExitGame(terminates), lambda observations: list(observations.values()))
    results = [[field[0].tolist() for field in game.step(np.zeros((1, 2), int))] for _ in range(2)]
    assert results == [[[1, 1], False, False], [[0, 1], terminates, not terminates]]
