"""Relational forward models (RFMs) that predict players' moves, and agents that use them as features."""

from gnrl_agents.games.episodes import GameEpisodes, watch
from gnrl_agents.games.predictor import compute_prediction_scores
from gnrl_agents.games.rfm import RFM, RFMConfig
from gnrl_agents.games.teammates import Teammates, train_teammates
from gnrl_agents.games.training import fit_rfm, load_player, train_player
from gnrl_agents.games.vec_env import Seats

__all__ = [
    "RFM",
    "GameEpisodes",
    "RFMConfig",
    "Seats",
    "Teammates",
    "compute_prediction_scores",
    "fit_rfm",
    "load_player",
    "train_player",
    "train_teammates",
    "watch",
]
