"""A replay buffer that mixes real transitions with imagined ones from model rollouts."""

import copy
from dataclasses import asdict, replace
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import ActionWrapper, ObservationWrapper, RewardWrapper
from gymnasium.wrappers import MaxAndSkipObservation, NormalizeReward, RepeatAction
from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import BaseBuffer, NStepReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import ReplayBufferSamples, RolloutReturn, TrainFreq
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from gnrl.config import STRICT_CONFIG
from gnrl.models import ForceGN
from gnrl_agents.learning.model_fitting import fit_agent_model
from gnrl_agents.sb3.features import RobotFeatures
from gnrl_agents.sb3.model_rollouts import ImaginedEnvs
from gnrl_agents.sb3.recording import EpisodeRecorder
from gnrl_agents.sb3.wrappers import RAW_OBSERVATIONS_KEY, get_env_features

IMAGINED_ENV_COUNT = 128
"""Number of imagined episodes that run in parallel."""
WARMUP_BATCH_COUNT = 16
"""Steps of all imagined episodes that are taken before the first update."""
REFIT_LEARNING_RATE = 8e-3
"""Learning rate for fine-tuning the model on the agent's real steps."""
REFIT_UPDATES = 150
"""Default number of gradient updates in one such refit."""
REFIT_GROWTH_FACTOR = 1.5
"""The model is refitted whenever the number of real steps has grown by this factor."""
DETERMINISTIC_ACTOR_NOISE_STD = 0.3
"""Default `ImagineConfig.noise` for an algorithm without an entropy term, such as TD3."""
UNSUPPORTED_WRAPPERS = (
    ActionWrapper,
    ObservationWrapper,
    RewardWrapper,
    NormalizeReward,
    RepeatAction,
    MaxAndSkipObservation,
)
"""Wrappers whose effect imagined steps would lack. The last three derive from none of the first three."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class ImagineConfig:
    """Configuration of `imagine`. Stable-Baselines3 pickles it with the agent, under this module's name."""

    share: Annotated[float, Field(gt=0, lt=1)] = 0.75
    """Fraction of each batch that is imagined."""
    fresh: Annotated[int, Field(ge=1, le=4096)] = 16
    """Imagined transitions generated per update."""
    length: PositiveInt = 32
    """Maximum number of steps in an imagined episode."""
    capacity: Annotated[int, Field(ge=IMAGINED_ENV_COUNT * WARMUP_BATCH_COUNT, le=10_000_000)] = 30_000
    """Maximum number of stored imagined transitions."""
    noise: Annotated[float, Field(ge=0, le=2)] = 0.0
    """Standard deviation of the noise on imagined actions. SAC's actor is stochastic and needs none."""
    refit_updates: NonNegativeInt = REFIT_UPDATES
    """Model updates whenever the number of real steps has grown by half. 0 keeps the model fixed."""


class ImaginedReplay(BaseBuffer):
    """A replay buffer that wraps the agent's own, and adds imagined transitions to each batch.

    Pickling it saves only the agent's own buffer. Create it with `imagine`.

    Args:
        agent: Supplies the buffer of real transitions, and the policy that acts in imagined episodes.
        features: Those of the agent's env.
        config: The mixing ratio and the rollout settings.

    Attributes:
        real: The agent's own buffer.
        imagined: The buffer of imagined transitions.
        model: The model for rollouts. A refit replaces it, and leaves `features.model` unchanged.
    """

    def __init__(self, agent: OffPolicyAlgorithm, features: RobotFeatures, config: ImagineConfig) -> None:
        assert agent.replay_buffer is not None
        self.real = agent.replay_buffer
        spaces = (agent.observation_space, agent.action_space)
        super().__init__(self.real.buffer_size, *spaces, agent.device, agent.n_envs)
        self.imagined = NStepReplayBuffer(
            config.capacity,
            *spaces,
            agent.device,
            IMAGINED_ENV_COUNT,
            n_steps=agent.n_steps,
            gamma=agent.gamma,
        )
        self.policy = agent.policy
        self.gamma = agent.gamma
        self.features = features
        self.config = config
        self.compile = features.compile_flag
        self.model = features.model
        self.recorder = EpisodeRecorder(features, agent.n_envs)
        self.fitted_step_count = self.recorder.step_count
        self.pending_transition_count = WARMUP_BATCH_COUNT * IMAGINED_ENV_COUNT
        self.rng = np.random.default_rng(agent.seed)
        self.imagined_envs: ImaginedEnvs | None = None

    def size(self) -> int:
        """Return the size of the buffer of real transitions."""
        return self.real.size()

    def reset(self) -> None:
        """Empty the buffer of real transitions."""
        self.real.reset()

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """Store one real transition per env, as `ReplayBuffer.add` does, and record it for model training."""
        self.real.add(obs, next_obs, action, reward, done, infos)
        for env_index, info in enumerate(infos):
            observation, next_observation = info[RAW_OBSERVATIONS_KEY]
            self.recorder.add(env_index, observation, action[env_index], next_observation)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """Refit the model if that is due, generate `config.fresh` transitions on average, and sample a batch.

        Args:
            batch_size: Number of transitions.
            env: Normalizes the observations and the rewards, if given.

        Returns:
            At least one real transition, followed by the imagined ones. All are real until there is a
            recorded segment to start rollouts from.
        """
        if not self.recorder.segments:
            return self.real.sample(batch_size, env)
        if self._should_refit():
            self._refit_model()
        self.pending_transition_count += self.config.fresh
        while self.pending_transition_count >= IMAGINED_ENV_COUNT:
            self._add_imagined_step(env)
            self.pending_transition_count -= IMAGINED_ENV_COUNT
        imagined_count = min(int(self.config.share * batch_size), batch_size - 1)
        real: Any = self.real.sample(batch_size - imagined_count, env)
        imagined: Any = self.imagined.sample(imagined_count, env)
        if real.discounts is None:
            real = real._replace(discounts=torch.full_like(real.rewards, self.gamma))
        return ReplayBufferSamples(*(torch.cat(fields) for fields in zip(real, imagined, strict=True)))

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        return self.real._get_samples(batch_inds, env)

    def _should_refit(self) -> bool:
        return (
            self.config.refit_updates > 0
            and self.recorder.step_count >= REFIT_GROWTH_FACTOR * max(self.fitted_step_count, 1)
            and len(self.recorder.get_episodes()) > 1
        )

    def _refit_model(self) -> None:
        model = fit_agent_model(
            self.recorder.get_episodes(),
            self.model,
            infer=self.model.identifier is not None,
            updates=self.config.refit_updates,
            learning_rate=REFIT_LEARNING_RATE,
            seed=int(self.rng.integers(2**32)),
            compile=self.compile,
        )
        assert isinstance(model, ForceGN)
        self.model = model.on(self.features.robot)
        self.fitted_step_count = self.recorder.step_count

    @torch.no_grad()
    def _add_imagined_step(self, env: VecNormalize | None) -> None:
        if self.imagined_envs is None or self.imagined_envs.has_timed_out:
            self.imagined_envs = ImaginedEnvs(
                self.features, self.recorder.get_episodes(), IMAGINED_ENV_COUNT, self.config.length, self.rng
            )
        observations = self.imagined_envs.observations
        actions = self._sample_actions(observations, env)
        # Model training built the kernel with all gradients. Reusing it avoids a second build.
        with self.model.tuned("all", compile=self.compile):
            step = self.imagined_envs.step(self.model, actions)
        dones = step.terminated | step.truncated
        infos = [{"TimeLimit.truncated": truncated} for truncated in step.truncated]
        self.imagined.add(observations, step.observations, actions, step.rewards, dones, infos)

    def _sample_actions(self, observations: np.ndarray, env: VecNormalize | None) -> np.ndarray:
        inputs = observations if env is None else env.normalize_obs(observations)
        # `policy.predict` would switch the policy to evaluation mode in the middle of the agent's update.
        actions = self.policy(self.to_torch(np.asarray(inputs))).cpu().numpy()
        return (actions + self.config.noise * self.rng.standard_normal(actions.shape, np.float32)).clip(-1, 1)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return copy.copy, (self.real,)


def imagine(agent: BaseAlgorithm, **settings: Any) -> ImaginedReplay:
    """Add model rollouts to the training data of a SAC or TD3 agent, by giving it an `ImaginedReplay`.

    The settings are saved with the agent. After `load` or `load_replay_buffer`, `learn` applies them again.

    Args:
        agent: An off-policy agent whose env comes from `augment` or `with_features`.
        **settings: Fields of `ImagineConfig`.

    Returns:
        The agent's new replay buffer.

    Raises:
        ValueError: If the agent has no replay buffer, or its env has no model, no reward function, or a
            wrapper that changes observations, actions or rewards.
    """
    if not isinstance(agent, OffPolicyAlgorithm):
        raise ValueError(f"{type(agent).__name__} has no replay buffer for imagined steps. Use SAC or TD3.")
    env = agent.get_env()
    features = get_env_features(env)
    assert env is not None
    has_unsupported_wrapper = any(any(env.env_is_wrapped(wrapper)) for wrapper in UNSUPPORTED_WRAPPERS)
    if has_unsupported_wrapper or agent.observation_space.shape != features.observation_space.shape:
        raise ValueError(
            "A wrapper changes the observations, actions or rewards, and would not apply to imagined steps. "
            "Remove it, or give the env your reward as a function. VecNormalize is supported."
        )
    if not features.has_reward:
        raise ValueError("Imagined steps need the reward as a function. Pass it to gnrl_envs.make or wrap.")
    if isinstance(agent.replay_buffer, ImaginedReplay):
        agent.replay_buffer = agent.replay_buffer.real
    default_noise = 0.0 if hasattr(agent, "ent_coef") else DETERMINISTIC_ACTOR_NOISE_STD
    config = replace(ImagineConfig(noise=default_noise), **settings)
    buffer = ImaginedReplay(agent, features, config)
    # `agent.save` stores all instance attributes but the buffer. The other two let `learn` rebuild it.
    vars(agent).update(
        replay_buffer=buffer, imagine_config=config, collect_rollouts=restore_and_collect_rollouts
    )
    return buffer


def restore_and_collect_rollouts(
    env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, replay_buffer: Any, *args: Any, **kwargs: Any
) -> RolloutReturn:
    """Rebuild the `ImaginedReplay` of a loaded agent, and then call its class's `collect_rollouts`.

    `imagine` sets this function as an instance attribute, so saved agents refer to it by module and name.
    It is not bound, because a bound method would pickle the whole agent. The agent is `callback.model`.
    """
    agent: Any = callback.model
    is_plain_buffer = replay_buffer is agent.replay_buffer and not isinstance(replay_buffer, ImaginedReplay)
    if is_plain_buffer and agent.imagine_config is not None:
        replay_buffer = imagine(agent, **asdict(agent.imagine_config))
    return type(agent).collect_rollouts(agent, env, callback, train_freq, replay_buffer, *args, **kwargs)
