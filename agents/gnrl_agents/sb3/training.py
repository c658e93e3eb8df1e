"""Training, evaluating and loading a Stable-Baselines3 agent for a robot."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import Float
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gnrl import Episodes
from gnrl.policy.policy import compute_discount
from gnrl_agents.sb3.algorithms import (
    AGENT_FILE,
    Algorithm,
    load_policies,
    make_agent,
    resolve_agent_directory,
)
from gnrl_agents.sb3.augmentation import with_features
from gnrl_agents.sb3.curves import EpisodeListener, train_agent
from gnrl_agents.sb3.features import RobotFeatures
from gnrl_agents.sb3.replay import REFIT_UPDATES, imagine
from gnrl_agents.sb3.tracking import FeatureTracker
from gnrl_agents.sb3.wrappers import (
    ModelFeatures,
    VecModelFeatures,
    require_unchanged_observations,
    wrap_mujoco_env,
)
from gnrl_envs.base import Observation, RobotEnv

PPO_ENV_COUNT = 8
"""Number of parallel envs for PPO. An off-policy agent has one."""
DISCOUNT_LOOKAHEADS = 3
"""The effective horizon of the discount, as a multiple of the task's lookahead."""
MAX_BUFFER_SIZE = 1_000_000
"""Maximum number of transitions in an off-policy agent's replay buffer."""


def make_vec_env_copies(env: RobotEnv, features: RobotFeatures, env_count: int) -> VecModelFeatures:
    """Return a vectorized env of `env_count` copies of `env`, whose observations are those of `features`."""
    return VecModelFeatures(DummyVecEnv([partial(copy.deepcopy, env)] * env_count), features)


def train_on_robot(
    env: RobotEnv,
    features: RobotFeatures,
    steps: int,
    algorithm: Algorithm = "sac",
    *,
    imagined: bool = True,
    refit_updates: int = REFIT_UPDATES,
    seed: int = 0,
    label: str | None = None,
    on_episodes: EpisodeListener | None = None,
    **settings: Any,
) -> tuple[BasePolicy, Float[np.ndarray, "episode 2"]]:
    """Train a new agent on copies of `env`.

    An off-policy agent starts with `features.data` in its buffer, and updates once per two control steps.

    Args:
        env: Defines the robot and the task.
        features: Computes the observations.
        steps: The budget of control steps, including those in `features.data`.
        algorithm: Which algorithm to use.
        imagined: Whether to add model rollouts with `imagine`, which needs an off-policy algorithm.
        refit_updates: Gradient updates each time that `imagine` refits the model.
        seed: Seeds the agent and the envs.
        label: The label of a progress bar, or None to show none.
        on_episodes: Called with the step count and the mean return whenever training episodes end.
        **settings: Keyword arguments of the algorithm's class.

    Returns:
        The policy, and for each training episode the step count at its end and its return.

    Raises:
        ValueError: If `features.data` leaves too few steps, or `imagine` rejects the agent.
    """
    used_steps = features.data.steps if features.data else 0
    if steps < used_steps + PPO_ENV_COUNT * env.repeat:
        raise ValueError(
            f"{used_steps} of the {steps} steps go to random motion, which leaves too few. Use more."
        )
    if algorithm != "ppo":
        settings = {
            "buffer_size": min(steps // env.repeat + 1, MAX_BUFFER_SIZE),
            "learning_starts": 0,
            "gradient_steps": max(env.repeat // 2, 1),
        } | settings
    envs = make_vec_env_copies(env, features, PPO_ENV_COUNT if algorithm == "ppo" else 1)
    discount = compute_discount(DISCOUNT_LOOKAHEADS * env.task.lookahead, features.step_timing)
    # The envs get consecutive seeds, which must not overlap between runs.
    agent = make_agent(algorithm, envs, PPO_ENV_COUNT * seed, discount, **settings)
    if isinstance(agent, OffPolicyAlgorithm) and agent.replay_buffer is not None and features.data:
        fill_replay_buffer(agent.replay_buffer, features, features.data)
    if imagined:
        imagine(agent, refit_updates=refit_updates)

    def report_episodes(step_count: float, mean_return: float) -> None:
        if on_episodes:
            on_episodes(used_steps + step_count, mean_return)

    episodes = train_agent(agent, steps - used_steps, env.repeat, label, on_episodes=report_episodes)
    return agent.policy, episodes + np.array([used_steps, 0])


def get_recorded_observations(data: Episodes, step: int) -> Observation:
    """Return the batch of all episodes' observations at `step`. A shorter episode gives its last one."""
    steps = data.lengths.clip(max=step)
    state_fields = {"qpos": data.qpos, "qvel": data.qvel, "act": data.act}
    states = {
        name: values[data.state_starts + steps] for name, values in state_fields.items() if values is not None
    }
    return states | data.params | {"time": data.dt * steps[:, None]}


def fill_replay_buffer(buffer: ReplayBuffer, features: RobotFeatures, data: Episodes) -> None:
    """Add the steps of `data` to `buffer` with the observations of `features`, unless it has no rewards."""
    if data.rewards is None:
        return
    tracker = FeatureTracker(features, len(data))
    observations = [tracker.start(get_recorded_observations(data, 0), np.arange(len(data)))]
    for step in range(data.lengths.max()):
        actions = data.actions[data.action_starts + (data.lengths - 1).clip(max=step)]
        observations.append(tracker.advance(get_recorded_observations(data, step + 1), actions))
    for episode, (start, length) in enumerate(zip(data.action_starts, data.lengths, strict=True)):
        is_truncated = data.terminated is None or not data.terminated[episode]
        for step in range(length):
            is_last_step = step == length - 1
            buffer.add(
                observations[step][episode],
                observations[step + 1][episode],
                data.actions[start + step],
                data.rewards[start + step],
                np.array([is_last_step]),
                [{"TimeLimit.truncated": is_last_step and is_truncated}],
            )


def measure_policy_returns(
    policy: BasePolicy, env: VecEnv, episode_count: int, seed: int
) -> tuple[Float[np.ndarray, " episode"], int]:
    """Evaluate the deterministic `policy`, with env seeds derived from `seed` that training does not use.

    Returns:
        The return of each of the `episode_count` episodes, and their total number of actions.
    """
    env.seed(int(np.random.SeedSequence([seed, 1]).generate_state(1)[0]))
    returns, lengths = evaluate_policy(policy, env, episode_count, return_episode_rewards=True, warn=False)
    return np.array(returns), int(np.sum(lengths))


def load_agent(
    directory: str | Path, env: gymnasium.Env | VecEnv, compile: bool | None = None, transfer: bool = False
) -> tuple[BasePolicy, ModelFeatures | VecModelFeatures]:
    """Load the agent that `gnrl agent` saved for a robot.

    Args:
        directory: One agent's directory, or the run directory, from which the lowest seed is loaded.
        env: A single or vectorized env with the same task and action repeat.
        compile: Whether the features' model runs as a native kernel.
        transfer: Whether to allow a reward or robot parameters that the agent was not trained on.

    Returns:
        The policy, and `env` wrapped with the features that the policy expects.

    Raises:
        ValueError: If a file is missing or invalid, or the agent does not match `env`.
    """
    directory = resolve_agent_directory(directory)
    env = wrap_mujoco_env(env)
    features = RobotFeatures.load(directory, require_unchanged_observations(env), compile, transfer)
    wrapped_env = with_features(env, features)
    policies = load_policies(directory / AGENT_FILE, wrapped_env.observation_space, wrapped_env.action_space)
    return policies[0], wrapped_env
