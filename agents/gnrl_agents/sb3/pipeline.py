"""The training pipeline of an agent on a robot: random data, a model and its features, then the agent."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from gnrl import Episodes, Model
from gnrl_agents.sb3.algorithms import AGENT_FILE, Algorithm, save_policies
from gnrl_agents.sb3.augmentation import (
    MODEL_UPDATES,
    RANDOM_STEPS,
    collect_random_episodes,
    make_robot_features,
)
from gnrl_agents.sb3.curves import EpisodeListener
from gnrl_agents.sb3.features import RobotFeatures
from gnrl_agents.sb3.replay import REFIT_UPDATES
from gnrl_agents.sb3.training import make_vec_env_copies, measure_policy_returns, train_on_robot
from gnrl_envs.base import RobotEnv

MAX_EVALUATION_ENV_COUNT = 16
"""The maximum number of evaluation episodes that run in parallel."""


@dataclass(frozen=True)
class AgentResult:
    """The outcome of a pipeline.

    Attributes:
        returns: The return of each evaluation episode.
        training_episodes: The step count at the end of each training episode, and its return.
        step_counts: Env steps by purpose: `env_steps` for training and `evaluation_steps`, and for a game
            also `team_steps` and `watched_steps`.
    """

    returns: Float[np.ndarray, " episode"]
    training_episodes: Float[np.ndarray, "training_episode 2"]
    step_counts: dict[str, int]


@dataclass(frozen=True)
class RobotPipeline:
    """Trains and evaluates an agent on a robot. With no features and no imagined steps, it uses no model.

    Attributes:
        env: The env, with its action repeat. Only copies of it are stepped.
        steps: The budget of control steps, including the random ones.
        algorithm: The Stable-Baselines3 algorithm.
        feature_names: The model's features to add to the observations, or None for all.
        imagined: Whether to mix model rollouts into the replay buffer, which needs SAC or TD3 and a reward.
        random_steps: Control steps of random actions for the model, capped at half of `steps`.
        model_updates: Gradient updates of the model's initial training.
        refit_updates: Gradient updates of each later refit on the agent's steps.
        infer: Whether the model has memory and system identification.
        episode_count: The number of evaluation episodes.
        compile: Whether to compile the model. None does so on a CPU.
        device: The agent's torch device.
    """

    env: RobotEnv
    steps: int = 30_000
    algorithm: Algorithm = "sac"
    feature_names: tuple[str, ...] | None = None
    imagined: bool = True
    random_steps: int = RANDOM_STEPS
    model_updates: int = MODEL_UPDATES
    refit_updates: int = REFIT_UPDATES
    infer: bool = False
    episode_count: int = 5
    compile: bool | None = None
    device: str = "cpu"

    def run(
        self,
        seed: int,
        directory: Path | None = None,
        label: str | None = None,
        on_episodes: EpisodeListener | None = None,
    ) -> AgentResult:
        """Run all stages. The arguments and errors are those of `train_and_evaluate`."""
        features = self.make_features(self.collect_data(seed), seed)
        return self.train_and_evaluate(features, seed, directory, label, on_episodes)

    def collect_data(self, seed: int) -> Episodes:
        """Return episodes of random actions."""
        return collect_random_episodes(self.env, min(self.random_steps, self.steps // 2), seed)

    def make_features(self, data: Episodes, seed: int, model: Model | None = None) -> RobotFeatures:
        """Return the features of `model`, normalized on `data`. By default a model is trained on `data`."""
        if self.feature_names == () and not self.imagined:
            features = RobotFeatures(self.env, None)
            features.calibrate(data)
            return features
        return make_robot_features(
            self.env,
            model,
            data,
            self.feature_names,
            updates=self.model_updates,
            infer=self.infer,
            seed=seed,
            compile=self.compile,
        )

    def train_and_evaluate(
        self,
        features: RobotFeatures,
        seed: int,
        directory: Path | None = None,
        label: str | None = None,
        on_episodes: EpisodeListener | None = None,
    ) -> AgentResult:
        """Train the agent, and evaluate it on new episodes.

        Args:
            features: From `make_features`.
            seed: Seeds the agent and the envs.
            directory: If given, the policy and the features are saved there for `load_agent`.
            label: The label of a progress bar, or None for no bar.
            on_episodes: Called with the step count and the mean return whenever training episodes end.

        Raises:
            ValueError: If the random data leaves too few of `steps` for the agent.
        """
        policy, training_episodes = train_on_robot(
            self.env,
            features,
            self.steps,
            self.algorithm,
            imagined=self.imagined,
            refit_updates=self.refit_updates,
            seed=seed,
            label=label,
            on_episodes=on_episodes,
            device=self.device,
        )
        if directory is not None:
            features.save(directory)
            save_policies(directory / AGENT_FILE, self.algorithm, [policy])
        envs = make_vec_env_copies(self.env, features, min(self.episode_count, MAX_EVALUATION_ENV_COUNT))
        returns, action_count = measure_policy_returns(policy, envs, self.episode_count, seed)
        step_counts = {"env_steps": self.steps, "evaluation_steps": action_count * self.env.repeat}
        return AgentResult(returns, training_episodes, step_counts)
