"""Training of a relational forward model, and of a new player that uses its features."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import LinearSchedule

from gnrl.files import read_tensors, wrap_read_errors
from gnrl_agents.games.episodes import GameEpisodes, TeamPolicy
from gnrl_agents.games.features import DEFAULT_FEATURES, get_game_shape
from gnrl_agents.games.predictor import fit_move_predictor
from gnrl_agents.games.rfm import RFM
from gnrl_agents.games.teammates import Teammates
from gnrl_agents.games.vec_env import Seats
from gnrl_agents.sb3.algorithms import AGENT_FILE, load_policies, make_agent, resolve_agent_directory
from gnrl_agents.sb3.curves import EpisodeListener, train_agent
from gnrl_envs.games import Arena

ROLLOUT_STEPS = 16
"""Steps per env in one PPO rollout."""
TARGET_ROLLOUT_COUNT = 50
"""The number of PPO rollouts that `choose_env_count` aims for."""
DISCOUNT = 0.9
"""The new player's discount factor."""


def choose_env_count(steps: int) -> int:
    """Return the env count, from 16 to 128, at which `steps` gives about `TARGET_ROLLOUT_COUNT` rollouts."""
    return min(max(steps // ROLLOUT_STEPS // TARGET_ROLLOUT_COUNT, 16), 128)


def make_untrained_rfm(arena: Arena, episodes: GameEpisodes, seed: int = 0) -> RFM:
    """Return a model of `arena` with random weights from `seed`, and normalizers fitted to `episodes`."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = RFM(get_game_shape(arena))
    model.fit_normalizers(episodes)
    return model.eval()


def fit_rfm(arena: Arena, episodes: GameEpisodes, seed: int = 0, **settings: Any) -> RFM:
    """Train a relational forward model, and return it.

    Args:
        arena: The game, which gives the model's sizes.
        episodes: The training data, from `watch`.
        seed: Seeds the initial weights and the batches.
        **settings: Fields of `TrainConfig`, and `progress`. See `fit_move_predictor`.

    Raises:
        ValueError: If there are fewer than two episodes, or a setting is invalid.
    """
    model = make_untrained_rfm(arena, episodes, seed)
    fit_move_predictor(model, episodes, seed=seed, **settings)
    return model


def train_player(
    arena: Arena,
    teammates: TeamPolicy,
    model: RFM | None,
    steps: int,
    features: Sequence[str] = DEFAULT_FEATURES,
    seed: int = 0,
    label: str | None = None,
    on_episodes: EpisodeListener | None = None,
) -> tuple[BasePolicy, Float[np.ndarray, "episode 2"]]:
    """Train a new player 0 with PPO.

    Args:
        arena: The game.
        teammates: The fixed policy of the other players.
        model: Computes `features`. With None, the player has only the game's observations.
        steps: The budget of env steps, over all envs.
        features: Names from `FEATURE_NAMES`.
        seed: Seeds the policy and the game.
        label: The label of a progress bar, or None for no bar.
        on_episodes: Called with the step count and the mean return whenever training episodes end.

    Returns:
        The policy, and for each training episode the step count at its end and its return.

    Raises:
        ValueError: If a feature is unknown, or `model` is for another game.
    """
    agent = make_agent(
        "ppo",
        Seats(arena, teammates, model, features),
        seed,
        DISCOUNT,
        n_steps=ROLLOUT_STEPS,
        batch_size=ROLLOUT_STEPS * arena.env_count // 2,
        n_epochs=8,
        clip_range=0.3,
        gae_lambda=0.85,
        learning_rate=LinearSchedule(2e-3, 5e-4, 1),
    )
    return agent.policy, train_agent(agent, steps, label=label, on_episodes=on_episodes)


def load_player(directory: str | Path, arena: Arena) -> tuple[BasePolicy, Seats]:
    """Load a player that `gnrl agent` trained on a game.

    Args:
        directory: The output directory of the run.
        arena: The game that the player was trained on.

    Returns:
        The policy, and a `VecEnv` of `arena` with the saved teammates and features.

    Raises:
        ValueError: If a file is missing or invalid, or is for another game.
    """
    path = resolve_agent_directory(directory) / AGENT_FILE
    with wrap_read_errors(path, "agent", "Make one with: gnrl agent GAME --out DIRECTORY"):
        features = read_tensors(path, "agent")[0]["features"]
    teammates = Teammates.load(path.parent, arena)
    model = RFM.load(path.parent) if features else None
    env = Seats(arena, teammates, model, features)
    return load_policies(path, env.observation_space, env.action_space)[0], env
