"""Cooperative grid games after Tacchetti et al. (2019), and a wrapper for any PettingZoo parallel env."""

from gnrl_envs.games.arena import Arena, make_player_links
from gnrl_envs.games.grid import GridGame
from gnrl_envs.games.parallel import ParallelGame
from gnrl_envs.games.pettingzoo_wrapper import OwnGame, load_game_file
from gnrl_envs.games.rules import GAMES, make_game

__all__ = [
    "GAMES",
    "Arena",
    "GridGame",
    "OwnGame",
    "ParallelGame",
    "load_game_file",
    "make_game",
    "make_player_links",
]
