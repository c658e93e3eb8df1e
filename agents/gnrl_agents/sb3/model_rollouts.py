"""A batch of imagined episodes with the observations, rewards and terminations of the real env."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float

from gnrl.data import Episodes, Windows
from gnrl.models import Model
from gnrl.task_state import TaskState, compute_step_rewards
from gnrl.training.control.rollout_sampler import ModelRolloutSampler
from gnrl_agents.sb3.features import RobotFeatures


class ImaginedStep(NamedTuple):
    """The result of one step, before ended episodes are reset."""

    observations: Float[np.ndarray, "env feature"]
    rewards: Float[np.ndarray, " env"]
    terminated: Bool[np.ndarray, " env"]
    truncated: Bool[np.ndarray, " env"]


class ImaginedEnvs:
    """Presents a `ModelRolloutSampler` to an agent. An ended episode restarts from its recorded start state.

    Args:
        features: Computes the observations.
        data: The recorded episodes that supply start states.
        env_count: Number of parallel episodes.
        max_steps: All episodes are truncated after this many steps.
        rng: Draws the start states.

    Attributes:
        observations: The [env, feature] observations on which the agent acts next.
    """

    @torch.no_grad()
    def __init__(
        self,
        features: RobotFeatures,
        data: Episodes,
        env_count: int,
        max_steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.features = features
        self.max_steps = max_steps
        self.step_count = 0
        windows = Windows(data, 1)
        episode, step = windows.locate(rng.integers(len(windows), size=env_count))
        starts = TaskState.from_episodes(data, episode, step, 1)[:, 0]
        # The data consists of segments whose clocks start at zero, so the time is drawn uniformly.
        time = features.episode_seconds * torch.from_numpy(rng.random(env_count, np.float32))
        starts = features.init_memory(replace(starts, time=time))
        self.sampler = ModelRolloutSampler(features.task, lambda: starts, resample=False)
        if features.infers_context:
            # The context is constant within an episode, so its first window serves for any of its states.
            window_steps = int(min(features.model.window, data.lengths[episode].min()))
            history = Windows(data, window_steps).get_at(episode, np.zeros_like(episode))
            self.context = replace(features.model.identify(features.robot, history), robot=None)
        else:
            self.context = features.make_prior_context(env_count)
        self.initial_observations = features(starts, self.context).numpy()
        self.observations = self.initial_observations

    @property
    def has_timed_out(self) -> bool:
        """Whether `max_steps` steps have been taken."""
        return self.step_count >= self.max_steps

    @torch.no_grad()
    def step(self, model: Model, actions: Float[np.ndarray, "env action"]) -> ImaginedStep:
        """Apply `actions` in `model`, and reset the episodes that end.

        A step with a non-finite reward or observation is truncated, has a reward of 0, and repeats the
        previous observation.
        """
        features = self.features
        repeat = features.step_timing.repeat
        start = self.sampler.task_state
        action_tensor = torch.from_numpy(actions)
        context = features.apply_robot_overrides(self.context, start)
        next_state = model.step(features.robot, start.state, action_tensor, context)
        end = TaskState(next_state, start.params, start.time + features.step_timing.dt, action_tensor)
        # The memory is that of the features' model, which differs from `model` after a refit.
        end = features.update_memory(start, end)
        path = start.extend_path(end.state[:, None], action_tensor[:, None], features.step_timing.dt)
        rewards = (repeat * compute_step_rewards(features.task.reward, path, repeat)[:, 0]).numpy()
        observations = features(end, self.context).numpy()

        diverged = ~(np.isfinite(rewards) & np.isfinite(observations).all(1))
        observations[diverged] = self.observations[diverged]
        rewards[diverged] = 0
        self.step_count += 1
        ends = self.sampler.advance(path, timed_out=self.has_timed_out, diverged=torch.from_numpy(diverged))
        has_ended = (ends.terminated | ends.truncated).numpy()
        self.observations = np.where(has_ended[:, None], self.initial_observations, observations)
        return ImaginedStep(observations, rewards, ends.terminated.numpy(), ends.truncated.numpy())
