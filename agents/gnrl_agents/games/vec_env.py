"""An `Arena` as a Stable-Baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from gnrl_agents.games.episodes import TeamPolicy
from gnrl_agents.games.features import DEFAULT_FEATURES, GameFeatures
from gnrl_agents.games.rfm import RFM
from gnrl_agents.sb3.vec_envs import BatchedVecEnv
from gnrl_envs.games import Arena


class Seats(BatchedVecEnv):
    """A game `VecEnv`, with one single-agent env per learning player.

    Args:
        arena: The game.
        teammates: The policy of all players but player 0, which is then the only learner. With None, every
            player is a learner, as in self-play.
        model: If given, its `features` are appended to player 0's observations.
        features: Names from `FEATURE_NAMES`.

    Raises:
        ValueError: If `model` is given without `teammates` or is for another game, or a feature is unknown.
    """

    def __init__(
        self,
        arena: Arena,
        teammates: TeamPolicy | None = None,
        model: RFM | None = None,
        features: Sequence[str] = DEFAULT_FEATURES,
    ) -> None:
        if model is not None and teammates is None:
            raise ValueError(
                "model computes features for player 0 only. Pass teammates for the other players."
            )
        self.arena = arena
        self.teammates = teammates
        self.learner_count = 1 if teammates else arena.player_count
        """The number of learning players in each of the arena's envs."""
        self.features = GameFeatures(model, arena, features) if model is not None and features else None
        observation_space = spaces.Box(-np.inf, np.inf, self._observe(update_memory=False).shape[1:])
        action_space = spaces.Discrete(arena.move_count)
        super().__init__(arena.env_count * self.learner_count, observation_space, action_space)

    def reset(self) -> np.ndarray:
        """Start a new episode in every env, and return the [num_envs, feature] observations."""
        self.arena.reset(self._seeds[0])
        self._reset_seeds()
        if self.features:
            self.features.reset_envs(np.ones(self.arena.env_count, bool))
        return self._observe()

    def step_async(self, actions: np.ndarray) -> None:
        """Store the learners' [num_envs] moves for `step_wait`."""
        self._actions = np.reshape(actions, (self.arena.env_count, self.learner_count))

    def step_wait(self) -> VecEnvStepReturn:
        """Step the game and reset ended episodes. Return the observations, rewards, dones and infos."""
        moves = self._actions
        if self.teammates and self.arena.player_count > 1:
            moves = np.concatenate([moves, self.teammates(self._player_observations[:, 1:])], 1)
        rewards, terminated, truncated = self.arena.step(moves)
        if self.features:
            self.features.record_moves(moves)
        done = terminated | truncated
        learner_done = done.repeat(self.learner_count)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if done.any():
            terminal_observations = self._observe(update_memory=False)
            for index in np.flatnonzero(learner_done).tolist():
                infos[index] = {
                    "terminal_observation": terminal_observations[index],
                    "TimeLimit.truncated": bool(truncated[index // self.learner_count]),
                }
            self.arena.reset_envs(done)
            if self.features:
                self.features.reset_envs(done)
        return self._observe(), rewards[:, : self.learner_count].flatten(), learner_done, infos

    def _observe(self, update_memory: bool = True) -> np.ndarray:
        """Return the learners' observations, and cache those of all players for the teammates."""
        self._player_observations = self.arena.get_observations()
        feature_count = self._player_observations.shape[-1]
        observations = self._player_observations[:, : self.learner_count].reshape(-1, feature_count)
        if self.features:
            return np.concatenate([observations, self.features(update_memory)], 1)
        return observations
