"""Double Q-learning with a curriculum over the levels of a construction task."""

import copy
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gnrl.training import TrainConfig, fit
from gnrl_agents.construction.network import Builder, EncodedScene, encode_scene
from gnrl_agents.construction.rollout import build, greedy
from gnrl_envs.construction import Scene, new_scene, step
from gnrl_envs.construction.rules import get_rules

DISCOUNT = 0.9
"""The discount factor per placed block."""
ENV_COUNT = 16
"""The number of episodes that each take one step per update."""
BATCH_SIZE = 64
"""Transitions per update."""
LEARNING_RATE = 3e-3
"""The `learning_rate` of the `TrainConfig`."""
TARGET_UPDATE_INTERVAL = 50
"""Updates between copies of the weights to the target network."""
CURRICULUM_FRACTION = 0.5
"""The fraction of training over which the levels are enabled."""
MAX_VALIDATION_SCENES = 100
"""The size of the validation set, unless there are fewer updates than this."""
TEMPERATURES = torch.logspace(-2, -0.8, ENV_COUNT)[:, None]
"""The Boltzmann exploration temperature of each env. Uniform exploration would end most episodes at once."""


class Transition(NamedTuple):
    """One step of an episode."""

    observation: EncodedScene
    action: int
    reward: float
    next_observation: EncodedScene | None
    """None if the episode ended."""
    return_to_go: float = 0.0
    """The discounted return from this step, set when the episode ends."""


class QLearningTrainer:
    """The envs, the replay buffer and the target network, as the batch sampler and the loss for `fit`.

    Args:
        builder: The online Q-network.
        task: A key of `TASKS`.
        total_updates: The length of training, which sets the curriculum's schedule.
        rng: The generator for the initial scenes.
    """

    def __init__(self, builder: Builder, task: str, total_updates: int, rng: np.random.Generator) -> None:
        self.builder = builder
        self.target_network = copy.deepcopy(builder)
        self.task = task
        self.total_updates = total_updates
        self.update_count = 0
        self.scenes = [self._sample_scene(rng) for _ in range(ENV_COUNT)]
        self.episodes: list[list[Transition]] = [[] for _ in range(ENV_COUNT)]
        """The transitions of each env's current episode."""
        self.replay_buffer: list[Transition] = []
        """The transitions of all finished episodes."""
        self.positive_buffer: list[Transition] = []
        """The transitions of `replay_buffer` that have a positive return-to-go."""

    def sample_batch(self, rng: np.random.Generator) -> list[Transition]:
        """Step the envs and sample a batch. A quarter of it has positive returns, which are rare at first."""
        self._step_envs(rng)
        while not self.replay_buffer:
            self._step_envs(rng)
        if self.update_count % TARGET_UPDATE_INTERVAL == 0:
            self.target_network.load_state_dict(self.builder.state_dict())
        self.update_count += 1
        buffers = [self.replay_buffer] * 3 + [self.positive_buffer or self.replay_buffer]
        # Squaring favors recent transitions, which are closest to the current policy.
        relative_ages = rng.random((len(buffers), BATCH_SIZE // len(buffers))) ** 2
        return [
            buffer[-1 - int(age * len(buffer))]
            for buffer, ages in zip(buffers, relative_ages, strict=True)
            for age in ages
        ]

    def compute_loss(self, batch: list[Transition]) -> Tensor:
        """Return the Huber loss against the double Q-learning target, or the return-to-go if it is higher."""
        observations, actions, rewards, next_observations, returns_to_go = zip(*batch, strict=True)
        td_target = torch.tensor(rewards)
        is_nonterminal = torch.tensor([observation is not None for observation in next_observations])
        next_scenes = [observation for observation in next_observations if observation is not None]
        if next_scenes:
            with torch.no_grad():
                next_actions = self.builder(next_scenes).argmax(1, keepdim=True)
                next_values = self.target_network(next_scenes).gather(1, next_actions)[:, 0]
            td_target[is_nonterminal] += DISCOUNT * next_values
        # The env is deterministic, so an observed return is a lower bound on the optimal Q-value.
        td_target = td_target.maximum(torch.tensor(returns_to_go))
        q_values = self.builder(observations).gather(1, torch.tensor(actions)[:, None])[:, 0]
        return functional.smooth_l1_loss(q_values, td_target)

    def _sample_scene(self, rng: np.random.Generator) -> Scene:
        """Sample an initial scene from the levels that the curriculum has enabled."""
        level_count = get_rules(self.task).level_count
        curriculum_updates = CURRICULUM_FRACTION * self.total_updates
        enabled_count = min(1 + int(level_count * self.update_count / curriculum_updates), level_count)
        return new_scene(self.task, int(rng.integers(enabled_count)), rng)

    @torch.no_grad()
    def _step_envs(self, rng: np.random.Generator) -> None:
        """Take one Boltzmann action in each env, and restart the envs whose episodes end."""
        observations = [
            episode[-1].next_observation if episode else encode_scene(scene)
            for scene, episode in zip(self.scenes, self.episodes, strict=True)
        ]
        cdf = (self.builder(observations) / TEMPERATURES).softmax(1).cumsum(1)
        actions = torch.searchsorted(cdf, cdf[:, -1:] * (1 - torch.rand(ENV_COUNT, 1)))[:, 0].tolist()
        for env_index, (observation, action) in enumerate(zip(observations, actions, strict=True)):
            assert observation is not None
            scene = self.scenes[env_index]
            next_scene, reward, ending = step(scene, self.builder.decode_action(scene, action))
            next_observation = None if ending else encode_scene(next_scene)
            self.episodes[env_index].append(Transition(observation, action, reward, next_observation))
            if ending:
                self._store_episode(self.episodes[env_index])
                self.episodes[env_index] = []
                next_scene = self._sample_scene(rng)
            self.scenes[env_index] = next_scene

    def _store_episode(self, episode: list[Transition]) -> None:
        """Add a finished episode to the buffers, last transition first, with its returns-to-go."""
        return_to_go = 0.0
        for transition in reversed(episode):
            return_to_go = transition.reward + DISCOUNT * return_to_go
            self.replay_buffer.append(transition._replace(return_to_go=return_to_go))
            if return_to_go > 0:
                self.positive_buffer.append(self.replay_buffer[-1])


def train_builder(task: str, steps: int = 100_000, relative: bool = True, seed: int = 0) -> Builder:
    """Train a Q-network on a construction task, and return it.

    Args:
        task: A key of `TASKS`.
        steps: The number of blocks placed in training. It excludes five validations on up to 100 scenes.
        relative: Whether actions are relative or absolute. See `Builder`.
        seed: Seeds the weights, the scenes and the exploration.

    Raises:
        ValueError: If `task` is unknown.
    """
    level_count = get_rules(task).level_count
    total_updates = max(steps // ENV_COUNT, 1)
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        builder = Builder(relative)
    trainer = QLearningTrainer(builder, task, total_updates, rng)
    validation_count = min(MAX_VALIDATION_SCENES, total_updates)
    validation_scenes = [new_scene(task, index % level_count, rng) for index in range(validation_count)]

    def compute_validation_loss() -> float:
        _, returns = build(partial(greedy, builder), validation_scenes)
        return -returns.mean()

    config = TrainConfig(
        total_updates, learning_rate=LEARNING_RATE, validations=min(5, total_updates), seed=seed
    )
    fit(builder, trainer.sample_batch, trainer.compute_loss, compute_validation_loss, config)
    return builder
