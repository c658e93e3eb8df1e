"""The training pipeline of a player in a game: teammates, a model of their moves, then a new player."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from gnrl_agents.games.episodes import GameEpisodes, watch
from gnrl_agents.games.features import DEFAULT_FEATURES
from gnrl_agents.games.predictor import DEFAULT_TRAIN_CONFIG
from gnrl_agents.games.rfm import RFM, RFM_FILE
from gnrl_agents.games.teammates import TEAMMATES_FILE, Teammates, train_teammates
from gnrl_agents.games.training import choose_env_count, fit_rfm, train_player
from gnrl_agents.games.vec_env import Seats
from gnrl_agents.sb3.algorithms import AGENT_FILE, save_policies
from gnrl_agents.sb3.curves import EpisodeListener
from gnrl_agents.sb3.pipeline import AgentResult
from gnrl_agents.sb3.training import measure_policy_returns
from gnrl_envs.games import Arena

PLAYER_STEPS = {
    "cooperative-navigation": 5_000,
    "coin-game": 60_000,
    "stag-hunt": 12_000,
    "stag-hunt-4": 12_000,
}
"""The new player's default step budget, by game."""
TEAM_STEPS = {"cooperative-navigation": 120_000, "coin-game": 120_000}
"""Each team's default step budget, by game."""
MAX_ENV_COUNT = 128
"""The maximum number of parallel envs in the teammates' training and in data collection."""


class GamePipeline:
    """Trains and evaluates a new player. Consecutive runs with one seed share the teammates and the model.

    Args:
        make_arena: Returns the game with a given number of parallel envs.
        steps: The new player's budget of env steps. The default is in `PLAYER_STEPS`, or else 50,000.
        team_count: The number of independently trained teams. The default is 4.
        team_steps: Each team's budget of env steps. The default is in `TEAM_STEPS`, or else 250,000.
        watch_steps: Env steps of the teams' play that the model is trained on. The default is 100,000.
        model_updates: Gradient updates of the model. The default is that of `DEFAULT_TRAIN_CONFIG`.
        episode_count: The number of evaluation episodes. The default is 256.

    Attributes:
        game_name: The name of the game.
        get_teammates: Returns the teammates for `(seed, shared_directory)`, and caches the last result.
        get_episodes: The same for the model's training data and its env step count.
        get_model: The same for the trained model.
    """

    def __init__(
        self,
        make_arena: Callable[[int], Arena],
        *,
        steps: int | None = None,
        team_count: int | None = None,
        team_steps: int | None = None,
        watch_steps: int | None = None,
        model_updates: int | None = None,
        episode_count: int | None = None,
    ) -> None:
        self.make_arena = make_arena
        self.game_name = make_arena(1).name
        self.steps = steps or PLAYER_STEPS.get(self.game_name, 50_000)
        self.team_count = team_count or 4
        self.team_steps = team_steps or TEAM_STEPS.get(self.game_name, 250_000)
        self.watch_steps = watch_steps or 100_000
        self.model_updates = model_updates or DEFAULT_TRAIN_CONFIG.updates
        self.episode_count = episode_count or 256
        self.get_teammates = lru_cache(1)(self._load_or_train_teammates)
        self.get_episodes = lru_cache(1)(self._collect_episodes)
        self.get_model = lru_cache(1)(self._load_or_train_model)

    def run(
        self,
        seed: int,
        directory: Path | None = None,
        label: str | None = None,
        on_episodes: EpisodeListener | None = None,
        *,
        feature_names: Sequence[str] = DEFAULT_FEATURES,
        model: RFM | None = None,
        shared_directory: Path | None = None,
    ) -> AgentResult:
        """Run all stages.

        Args:
            seed: Seeds every stage.
            directory: If given, the policy and the teammates are saved there for `load_player`.
            label: The label of the new player's progress bar, or None for no bar.
            on_episodes: Called with the step count and the mean return whenever training episodes end.
            feature_names: The model's features to add to the observations. If empty, no model is trained.
            model: The model that computes the features. By default one is trained.
            shared_directory: If given, the teammates and the model are loaded from it, or else trained
                with progress bars and saved in it.

        Raises:
            ValueError: If a feature is unknown, or a saved file is invalid or is for another game.
        """
        teammates = self.get_teammates(seed, shared_directory)
        watched_steps = 0
        if feature_names:
            _, watched_steps = self.get_episodes(seed, shared_directory)
            if model is None:
                model = self.get_model(seed, shared_directory)
        arena = self.make_arena(choose_env_count(self.steps))
        # A different seed keeps the player's episodes out of the model's training data.
        player_seed = (seed + 2**31) % 2**32
        policy, training_episodes = train_player(
            arena, teammates, model, self.steps, feature_names, player_seed, label, on_episodes
        )
        if directory is not None:
            teammates.save(directory)
            save_policies(directory / AGENT_FILE, "ppo", [policy], feature_names)
        env = Seats(arena, teammates, model, feature_names)
        returns, evaluation_steps = measure_policy_returns(policy, env, self.episode_count, seed)
        step_counts = {
            "env_steps": self.steps,
            "team_steps": self.team_count * self.team_steps,
            "watched_steps": watched_steps,
            "evaluation_steps": evaluation_steps,
        }
        return AgentResult(returns, training_episodes, step_counts)

    def _load_or_train_teammates(self, seed: int, directory: Path | None) -> Teammates:
        if directory is not None and (directory / TEAMMATES_FILE).exists():
            return Teammates.load(directory, self.make_arena(1))
        arena = self.make_arena(max(min(MAX_ENV_COUNT, self.team_steps // 1600), 1))
        teammates = train_teammates(arena, self.team_steps, self.team_count, seed, directory is not None)
        if directory is not None:
            teammates.save(directory)
        return teammates

    def _collect_episodes(self, seed: int, directory: Path | None) -> tuple[GameEpisodes, int]:
        arena = self.make_arena(max(min(MAX_ENV_COUNT, self.watch_steps // 200), 2))
        return watch(arena, self.get_teammates(seed, directory), self.watch_steps, seed)

    def _load_or_train_model(self, seed: int, directory: Path | None) -> RFM:
        if directory is not None and (directory / RFM_FILE).exists():
            return RFM.load(directory)
        episodes, _ = self.get_episodes(seed, directory)
        model = fit_rfm(
            self.make_arena(1), episodes, seed, updates=self.model_updates, progress=directory is not None
        )
        if directory is not None:
            model.save(directory)
        return model
