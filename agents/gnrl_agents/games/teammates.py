"""Teammate policies, trained by self-play."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Float, Int
from stable_baselines3.common.policies import BasePolicy

from gnrl_agents.games.vec_env import Seats
from gnrl_agents.sb3.algorithms import load_policies, make_agent, save_policies
from gnrl_agents.sb3.curves import train_agent
from gnrl_envs.games import Arena

TEAMMATES_FILE = "teammates.safetensors"
"""The file name of saved teammates."""
DISCOUNT = 0.95
"""The discount factor in self-play."""
ROLLOUT_STEPS = 16
"""Steps per env in one PPO rollout."""
CURRICULUM_FRACTION = 0.4
"""The initial fraction of training in which the game gives only cooperative rewards."""


@dataclass(frozen=True)
class Teammates:
    """A deterministic `TeamPolicy`. All players of env `i` follow `policies[i % len(policies)]`."""

    policies: tuple[BasePolicy, ...]

    def __call__(
        self, observations: Float[np.ndarray, "env player feature"]
    ) -> Int[np.ndarray, "env player"]:
        """Return each player's most probable move."""
        moves = np.zeros(observations.shape[:2], np.int64)
        for policy_index, policy in enumerate(self.policies[: len(moves)]):
            envs = slice(policy_index, None, len(self.policies))
            actions, _ = policy.predict(
                observations[envs].reshape(-1, observations.shape[-1]), deterministic=True
            )
            moves[envs] = actions.reshape(moves[envs].shape)
        return moves

    def save(self, directory: str | Path) -> None:
        """Write the policies to `TEAMMATES_FILE` in `directory`."""
        save_policies(Path(directory) / TEAMMATES_FILE, "ppo", self.policies)

    @classmethod
    def load(cls, directory: str | Path, arena: Arena) -> Teammates:
        """Return the teammates that `save` wrote to `directory`.

        Raises:
            ValueError: If the file is missing or invalid, or does not match the spaces of `arena`.
        """
        observation_space = Box(-np.inf, np.inf, arena.get_observations().shape[2:])
        action_space = Discrete(arena.move_count)
        return cls(load_policies(Path(directory) / TEAMMATES_FILE, observation_space, action_space))


def train_teammates(
    arena: Arena, steps: int, teams: int = 4, seed: int = 0, progress: bool = False
) -> Teammates:
    """Train independent teams with PPO in self-play. The players of a team share one policy.

    Args:
        arena: The game. It gives only cooperative rewards in the first 40% of each team's training.
        steps: The budget of env steps per team, over all envs.
        teams: The number of policies.
        seed: Each team's seed is derived from this.
        progress: Whether to show a progress bar per team.
    """

    def update_curriculum(completed_fraction: float) -> None:
        arena.cooperative_rewards_only = completed_fraction < CURRICULUM_FRACTION

    policies = []
    batch_size = ROLLOUT_STEPS * arena.env_count * arena.player_count // 4
    team_seeds = np.random.SeedSequence(seed).generate_state(teams).tolist()
    try:
        for team_number, team_seed in enumerate(team_seeds, 1):
            agent = make_agent(
                "ppo",
                Seats(arena),
                team_seed,
                DISCOUNT,
                n_steps=ROLLOUT_STEPS,
                batch_size=batch_size,
                n_epochs=3,
            )
            label = f"team {team_number}" if progress else None
            train_agent(agent, steps, 1 / arena.player_count, label, update_curriculum)
            policies.append(agent.policy)
    finally:
        arena.cooperative_rewards_only = False
    return Teammates(tuple(policies))
