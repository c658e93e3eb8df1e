"""An off-policy actor-critic, whose Q function is trained on a replay buffer.

On recorded steps, `model_steps=1` gives SVG(1) and `model_steps=0` gives SVG(0) (Heess et al., 2015).
"""

import copy
import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from gnrl.policy import Policy
from gnrl.training.control.config import LOSS_SCALE, WEIGHT_DECAY, PolicyTraining, UpdateSettings
from gnrl.training.control.policy_rollouts import PolicyRollouts
from gnrl.training.control.replay_buffer import ReplayBuffer, Transitions
from gnrl.training.optimizers import make_optimizers
from gnrl.training.trainer import apply_update

MODEL_GRADIENT_BATCH_SIZE = 64
"""The number of rollouts through which one update of the actor backpropagates."""
IMAGINED_ENV_COUNT = 128
"""Number of imagined episodes that run in parallel, unless a short training needs fewer."""
ROLLOUT_STEPS = 12
"""Model steps by which one rollout advances each imagined episode."""
WARMUP_BATCH_COUNT = 7
"""Rollout batches generated before the first update. Generation stays this far ahead of the updates."""
TD_STEPS = 3
"""The n of the n-step TD targets on imagined paths."""
TARGET_DECAY = 0.95
"""Decay of the target critic's exponential moving average, per actor update."""
TARGET_NOISE_STD = 0.1
"""Standard deviation of the noise on the moves at which a value is evaluated (target policy smoothing)."""
ACTOR_UPDATE_INTERVAL = 2
"""Critic updates per actor update."""
SATURATION_PENALTY = 0.01
"""Weight of the L2 penalty on the actor's outputs before their tanh, whose gradient would vanish."""


def train_off_policy(
    rollouts: PolicyRollouts, config: PolicyTraining, schedule: Sequence[UpdateSettings], discount: float
) -> None:
    """Update the critic of `rollouts.policy` once for each entry of `schedule`, and its actor less often.

    Raises:
        ValueError: If no transition has a finite state and reward.
    """
    policy = rollouts.policy
    trainer = ActorCriticTrainer(policy)
    buffer = ReplayBuffer(policy, rollouts.task, TD_STEPS if config.imagined else 1, discount)
    episode_count = min(IMAGINED_ENV_COUNT, math.ceil(len(schedule) * config.fresh_steps / ROLLOUT_STEPS))
    if config.imagined:
        rollouts.start_episodes(episode_count)
    else:
        buffer.add_recorded(rollouts.data)
    imagined_count = 0
    for iteration, (learning_rate, noise_std, _) in enumerate(schedule):
        while imagined_count < count_required_transitions(config, iteration, len(schedule)):
            buffer.add(*rollouts.sample_paths(ROLLOUT_STEPS, noise_std))
            imagined_count += episode_count * ROLLOUT_STEPS
        batch = buffer.sample(config.batch_size)
        trainer.update_critic(batch, learning_rate)
        if iteration % ACTOR_UPDATE_INTERVAL:
            continue
        if model_steps := config.get_model_steps():
            actor_loss = compute_model_based_actor_loss(rollouts, model_steps)
        else:
            actor_loss = compute_model_free_actor_loss(policy, batch.features)
        trainer.update_actor(actor_loss, learning_rate)


def count_required_transitions(config: PolicyTraining, iteration: int, updates: int) -> int:
    """Return how many transitions must have been imagined before update `iteration` of `updates`."""
    if not config.imagined:
        return 0
    warmup_count = WARMUP_BATCH_COUNT * IMAGINED_ENV_COUNT * ROLLOUT_STEPS
    return min(iteration * config.fresh_steps + warmup_count, updates * config.fresh_steps)


def compute_model_free_actor_loss(policy: Policy, features: Float[Tensor, "batch feature"]) -> Tensor:
    """Return the negative mean Q value of the actor's moves, plus the saturation penalty."""
    outputs = policy.actor(features)
    q_values = policy.critic(torch.cat([features, outputs.tanh()], 1))
    return SATURATION_PENALTY * outputs.square().mean() - q_values.mean() / (1 - policy.config.discount)


def compute_model_based_actor_loss(rollouts: PolicyRollouts, model_steps: int) -> Tensor:
    """Return the negative mean value of `model_steps`-step rollouts, plus the saturation penalty."""
    policy = rollouts.policy
    starts = rollouts.sample_starts(MODEL_GRADIENT_BATCH_SIZE)
    batch_size, action_size = starts.previous_action.shape
    noise = TARGET_NOISE_STD * torch.randn(batch_size, 1, model_steps, action_size)
    returns = rollouts.make_objective(starts).compute_returns(noise.to(starts.time))
    values = returns / (policy.spread * policy.step_timing.repeat)
    outputs = policy.actor(policy.inputs(starts))
    return SATURATION_PENALTY * outputs.square().mean() - values.mean() / model_steps


class ActorCriticTrainer:
    """The optimizers and the target critic that update the networks of `policy` in place."""

    def __init__(self, policy: Policy) -> None:
        self.actor = policy.actor
        self.critic = policy.critic
        self.target_critic = copy.deepcopy(policy.critic)
        self.actor_optimizers = make_optimizers(self.actor, "soap", WEIGHT_DECAY)
        self.critic_optimizers = make_optimizers(self.critic, "soap", WEIGHT_DECAY)
        self.critic_weights = list[Tensor](self.critic.parameters())
        self.target_weights = list[Tensor](self.target_critic.parameters())
        self.update_moving_average = get_ema_multi_avg_fn(TARGET_DECAY)

    def update_critic(self, batch: Transitions, learning_rate: float) -> None:
        """Take one gradient step on the mean squared TD error of `batch`."""
        with torch.no_grad():
            next_moves = self.actor(batch.next_features).tanh()
            next_moves = (next_moves + TARGET_NOISE_STD * torch.randn_like(next_moves)).clamp(-1, 1)
            next_values = self.target_critic(torch.cat([batch.next_features, next_moves], 1))
            td_target = batch.returns + batch.discounts * next_values
        td_error = self.critic(torch.cat([batch.features, batch.moves], 1)) - td_target
        apply_update(self.critic_optimizers, LOSS_SCALE * td_error.square().mean(), learning_rate)

    def update_actor(self, loss: Tensor, learning_rate: float) -> None:
        """Take one gradient step on the scalar `loss`, and then update the target critic."""
        apply_update(self.actor_optimizers, loss, learning_rate)
        self.update_moving_average(self.target_weights, self.critic_weights, None)
