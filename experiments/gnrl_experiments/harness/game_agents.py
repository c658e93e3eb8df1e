"""The games and the pipeline that the `rfm` and `rfm-agents` studies share."""

from functools import lru_cache, partial

from gnrl_agents.games.pipeline import GamePipeline
from gnrl_envs.games import make_game

STUDY_GAMES = ("cooperative-navigation", "coin-game", "stag-hunt")
"""The games of Tacchetti et al. (2019)."""


@lru_cache(1)
def get_game_pipeline(game: str, quick: bool) -> GamePipeline:
    """Return the default pipeline for `game`, cached so that a seed's runs share teammates and a model."""
    make_arena = partial(make_game, game)
    if quick:
        return GamePipeline(
            make_arena,
            steps=400,
            team_count=1,
            team_steps=50,
            watch_steps=1,
            model_updates=1,
            episode_count=1,
        )
    return GamePipeline(make_arena)
