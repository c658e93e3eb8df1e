"""A user's PettingZoo env as an `Arena`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from gnrl_envs.games.arena import StepResult
from gnrl_envs.user_code import format_user_error, run_python_file

EntityExtractor = Callable[[Mapping[str, Any]], ArrayLike]
"""Maps the observations, by agent name, to an [entity, feature] array."""

MAX_ENTITIES = 1000
"""The largest number of rows that an `EntityExtractor` may return."""


class OwnGame:
    """A vectorized wrapper that gives a user's PettingZoo `ParallelEnv` the `Arena` interface.

    An episode lasts until every agent is done. An agent that is done earlier keeps its last observation, and
    its reward is 0.

    Args:
        make: Creates one env. All agents must share one observation space and one `Discrete` action space.
        entities: Maps the observations, by agent name, to a finite [entity, feature] array of fixed shape.
            Its first rows are the agents, in the order of `possible_agents`.
        count: The number of envs.

    Raises:
        ValueError: If the env or the result of `entities` does not meet these requirements.
    """

    cooperative_rewards_only = False

    def __init__(self, make: Callable[[], ParallelEnv], entities: EntityExtractor, count: int = 1) -> None:
        env = make()
        if not isinstance(env, ParallelEnv):
            raise ValueError(
                f"Expected a PettingZoo ParallelEnv, but got {type(env).__name__}. "
                "Use the module's parallel_env, or pettingzoo.utils.aec_to_parallel."
            )
        self.name = str(getattr(env, "metadata", {}).get("name", "game"))
        self.agents = list(env.possible_agents)
        self.env_count = count
        self.player_count = len(self.agents)
        self._observation_space, action_space = get_shared_spaces(env)
        self.move_count = int(action_space.n)
        self._action_start = int(action_space.start)
        self._extract_entities = entities
        self.envs = [env, *(make() for _ in range(count - 1))]
        self._observations: list[dict[str, Any]] = [{} for _ in self.envs]
        self._entity_shape: tuple[int, ...] | None = None
        self.reset()
        # Validates `entities` and records the shape of its result.
        self.get_entities()

    def reset(self, seed: int | None = None) -> None:
        """Start a new episode in every env. If `seed` is given, each env gets a seed derived from it."""
        env_seeds: Sequence[int | None] = [None] * self.env_count
        if seed is not None:
            env_seeds = np.random.SeedSequence(seed).generate_state(self.env_count).tolist()
        for env_index, env_seed in enumerate(env_seeds):
            self._reset_env(env_index, env_seed)

    def reset_envs(self, mask: Bool[np.ndarray, " env"]) -> None:
        """Start a new episode in each env where `mask` is true."""
        for env_index in np.flatnonzero(mask).tolist():
            self._reset_env(env_index, None)

    def step(self, moves: Int[np.ndarray, "env player"]) -> StepResult:
        """Apply `moves`, from 0 to `move_count - 1`. The moves of agents that are done are ignored."""
        rewards = np.zeros((self.env_count, self.player_count), np.float32)
        terminated = np.zeros(self.env_count, bool)
        truncated = np.zeros(self.env_count, bool)
        actions = (moves + self._action_start).tolist()
        for env_index, (env, env_actions) in enumerate(zip(self.envs, actions, strict=True)):
            action_by_agent = dict(zip(self.agents, env_actions, strict=True))
            active_agents = list(env.agents)
            observations, agent_rewards, terminations, truncations, _ = env.step(
                {agent: action_by_agent[agent] for agent in active_agents}
            )
            self._observations[env_index] |= observations
            rewards[env_index] = [agent_rewards.get(agent, 0) for agent in self.agents]
            if not env.agents:
                # Termination takes precedence over truncation, since a terminated agent has no future return.
                truncated[env_index] = any(
                    truncations.get(agent) and not terminations.get(agent) for agent in active_agents
                )
                terminated[env_index] = not truncated[env_index]
        return rewards, terminated, truncated

    def get_observations(self) -> Float[np.ndarray, "env player feature"]:
        """Return each agent's flattened observation."""
        rows = [
            [spaces.flatten(self._observation_space, observations[agent]) for agent in self.agents]
            for observations in self._observations
        ]
        return np.array(rows, np.float32)

    def get_entities(self) -> Float[np.ndarray, "env entity feature"]:
        """Return the result of the `entities` function for each env.

        Raises:
            ValueError: If a result has an invalid shape, changes shape, or is not finite.
        """
        arrays = [
            np.asarray(self._extract_entities(observations), np.float32)
            for observations in self._observations
        ]
        for entities in arrays:
            self._validate_entities(entities)
        return np.stack(arrays)

    def _validate_entities(self, entities: np.ndarray) -> None:
        self._entity_shape = self._entity_shape or entities.shape
        min_entities = max(self.player_count, 2)
        if entities.ndim != 2 or not entities.size or not min_entities <= len(entities) <= MAX_ENTITIES:
            raise ValueError(
                f"entities() returned shape {entities.shape}. Return [entity, feature] with 2 to "
                f"{MAX_ENTITIES} rows, of which the first {self.player_count} are the agents."
            )
        if entities.shape != self._entity_shape or not np.isfinite(entities).all():
            raise ValueError(
                f"entities() must always return finite values of shape {self._entity_shape}. "
                "Keep the row of an absent entity, and mark it with a presence feature."
            )

    def _reset_env(self, env_index: int, seed: int | None) -> None:
        observations = dict(self.envs[env_index].reset(seed=seed)[0])
        self._observations[env_index] = observations
        missing_agents = [agent for agent in self.agents if agent not in observations]
        if missing_agents:
            raise ValueError(
                f"reset() returned no observation for {missing_agents[0]}. "
                "Every agent in possible_agents must be active from the first step."
            )


def load_game_file(path: Path, count: int = 1) -> OwnGame:
    """Create an `OwnGame` from a Python file.

    Args:
        path: A file that defines `parallel_env()` and `entities(observations)`.
        count: The number of envs.

    Raises:
        ValueError: If the file cannot be run, a function is missing or raises, or `OwnGame` rejects the env.
    """
    remedy = "Pass a file that defines the functions parallel_env() and entities(observations)."
    module = run_python_file(path, remedy)

    def wrap_user_function(name: str) -> Callable[..., Any]:
        function = getattr(module, name, None)
        if not callable(function):
            raise ValueError(f"{path} has no function {name!r}. {remedy}")

        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                raise ValueError(f"{name} failed{format_user_error(error, str(path))}") from error

        return call

    return OwnGame(wrap_user_function("parallel_env"), wrap_user_function("entities"), count)


def get_shared_spaces(env: ParallelEnv) -> tuple[spaces.Space, spaces.Discrete]:
    """Return the observation space and the action space that all agents of `env` have.

    Raises:
        ValueError: If actions are not discrete, observations cannot be flattened, or the agents' spaces
            differ, so that they cannot share a policy.
    """
    first_agent, *other_agents = env.possible_agents
    observation_space = env.observation_space(first_agent)
    action_space = env.action_space(first_agent)
    if not isinstance(action_space, spaces.Discrete):
        raise ValueError(
            f"The model predicts discrete moves, but the action space of {first_agent} is {action_space}. "
            "Use a Discrete action space."
        )
    if not observation_space.is_np_flattenable:
        raise ValueError(
            f"Stable-Baselines3 does not support the observation space {type(observation_space).__name__}. "
            "Observe a Box of fixed size, and build the graph in entities()."
        )
    for agent in other_agents:
        if env.observation_space(agent) != observation_space or env.action_space(agent) != action_space:
            raise ValueError(
                f"{agent} and {first_agent} have different spaces, so they cannot share a policy. "
                "Pad them to one size, as SuperSuit's pad_observations_v0 and pad_action_space_v0 do."
            )
    return observation_space, action_space
