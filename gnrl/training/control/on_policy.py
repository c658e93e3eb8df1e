"""Policy gradients by backpropagation through short model rollouts, with a critic for the steps beyond them.

This is a variant of SHAC (Xu et al., 2022). The objective is the λ-return, as in Dreamer (Hafner et
al., 2020). Each move's gradient is normalized, since contacts give them heavy tails. One backward pass
through the model serves several updates of the actor.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from gnrl.models.execution import freeze_weights
from gnrl.training.control.config import (
    LOSS_SCALE,
    WEIGHT_DECAY,
    PolicyTraining,
    UpdateSettings,
    get_size_defaults,
)
from gnrl.training.control.policy_rollouts import NO_FINITE_STEP_MESSAGE, PolicyRollouts
from gnrl.training.optimizers import make_optimizers
from gnrl.training.trainer import apply_update

UPDATES_PER_ROLLOUT = 4
"""Updates of the actor and of the critic after each batch of rollouts."""
CRITIC_ROLLOUT_COUNT = 16
"""The critic is trained on this many of the latest batches."""
EXPECTILE = 0.7
"""The critic fits this expectile of its targets, so it favors the noise that had good results."""
MAX_GRADIENT_RATIO = 6.0
"""The limit on the size of a move's gradient, relative to the median."""
SATURATION_PENALTY = 0.02
"""Weight of the L2 penalty on the actor's outputs before their tanh, relative to a median gradient."""


class LabeledSteps(NamedTuple):
    """Imagined steps with the training targets of the actor and the critic."""

    features: Float[Tensor, "step input"]
    gradients: Float[Tensor, "step action"]
    """The derivative of the λ-return from the step with respect to its move, or 0 if that is not finite."""
    values: Float[Tensor, " step"]
    """The λ-return from the step, in the critic's normalized units."""


def train_on_policy(
    rollouts: PolicyRollouts, config: PolicyTraining, schedule: Sequence[UpdateSettings], discount: float
) -> None:
    """Update the actor and the critic of `rollouts.policy` once for each entry of `schedule`.

    Raises:
        ValueError: If no step has a finite state and reward.
    """
    policy = rollouts.policy
    step_count = config.get_model_steps()
    rollouts.start_episodes(math.ceil(UPDATES_PER_ROLLOUT * config.fresh_steps / step_count))
    actor_optimizers = make_optimizers(policy.actor, "soap", WEIGHT_DECAY)
    critic_optimizers = make_optimizers(policy.critic, "soap", WEIGHT_DECAY)
    recent_steps = deque[LabeledSteps](maxlen=CRITIC_ROLLOUT_COUNT)
    for updates in batched(schedule, UPDATES_PER_ROLLOUT, strict=False):
        steps = sample_labeled_steps(rollouts, step_count, updates[0], discount)
        if len(steps.values) < len(updates):
            continue
        recent_steps.append(steps)
        directions = normalize_gradients(steps.gradients)
        features = torch.cat([each.features for each in recent_steps])
        values = torch.cat([each.values for each in recent_steps])
        actor_batches = torch.randperm(len(directions)).tensor_split(len(updates))
        for (learning_rate, *_), indices in zip(updates, actor_batches, strict=True):
            outputs = policy.actor(steps.features[indices])
            actor_losses = SATURATION_PENALTY * outputs.square() - outputs.tanh() * directions[indices]
            apply_update(actor_optimizers, LOSS_SCALE * actor_losses.mean(), learning_rate)
            indices = torch.randint(len(values), (config.batch_size,))
            errors = policy.compute_normalized_value(features[indices]) - values[indices]
            critic_losses = torch.where(errors < 0, EXPECTILE, 1 - EXPECTILE) * errors.square()
            apply_update(critic_optimizers, LOSS_SCALE * critic_losses.mean(), learning_rate)
    if not recent_steps:
        raise ValueError(NO_FINITE_STEP_MESSAGE)


def sample_labeled_steps(
    rollouts: PolicyRollouts, step_count: int, settings: UpdateSettings, discount: float
) -> LabeledSteps:
    """Advance each episode by `step_count` steps, and return those that are finite and not terminated."""
    policy = rollouts.policy
    defaults = get_size_defaults(policy.robot)
    starts = rollouts.sampler.task_state
    noise = rollouts.sample_noise(step_count, settings.noise_std).requires_grad_()
    with freeze_weights(policy):
        rewards, alive, features, path = rollouts.make_objective(starts).predict_steps(noise[:, None], True)
        assert features is not None
        assert path is not None
        rewards = (rewards / policy.step_timing.repeat - policy.level) / policy.spread
        bonus_weight = settings.bonus_weight * rollouts.low_reward_fraction
        if rollouts.bonus is not None and bonus_weight:
            rewards = rewards + bonus_weight * torch.where(alive, rollouts.bonus(features), 0)
        next_values = torch.where(
            alive, policy.compute_normalized_value(features), -policy.level / policy.spread
        )
        returns = compute_lambda_returns(rewards, next_values, discount, defaults.gradient_lambda)
        (gradients,) = torch.autograd.grad(returns[:, 0].sum(), noise)
    with torch.no_grad():
        # A later move reaches the first return through the return from its own step, with this weight.
        steps = torch.arange(step_count, device=noise.device)
        gradients /= (discount * defaults.gradient_lambda) ** steps[:, None]
        values = compute_lambda_returns(rewards, next_values, discount, defaults.value_lambda)
        features = torch.cat([policy.inputs(starts)[:, None], features[:, :-1]], 1)
        is_valid = (features.sum(2) + values).isfinite() & ~rollouts.find_diverged(path)[:, None]
        is_valid[:, 1:] &= alive[:, :-1]
        rollouts.advance_episodes(path.map(Tensor.detach))
    return LabeledSteps(features[is_valid], gradients[is_valid].nan_to_num(0, 0, 0), values[is_valid])


def compute_lambda_returns(
    rewards: Float[Tensor, "batch time"],
    next_values: Float[Tensor, "batch time"],
    discount: float,
    decay: float,
) -> Float[Tensor, "batch time"]:
    """Return the λ-return from each step, times 1 - `discount`, for a λ of `decay`.

    `next_values` are the values after each step, on that same scale.
    """
    steps = torch.arange(rewards.shape[1], device=rewards.device)
    bootstrap_weights = discount * torch.where(steps == len(steps) - 1, 1, 1 - decay)
    weights = ((discount * decay) ** (steps[:, None] - steps).clamp(min=0)).tril()
    return ((1 - discount) * rewards + bootstrap_weights * next_values) @ weights


def normalize_gradients(gradients: Float[Tensor, "step action"]) -> Float[Tensor, "step action"]:
    """Rescale each row so that its root mean square is 1 for the median, and below `MAX_GRADIENT_RATIO`."""
    # The squares of a chaotic rollout's gradients can overflow in float32.
    sizes = gradients.double().square().mean(1, keepdim=True).sqrt()
    # A move at its limit has no gradient, and does not count towards the median.
    median = sizes.masked_fill(sizes == 0, torch.nan).nanmedian()
    return (gradients / median.lerp(sizes, 1 / MAX_GRADIENT_RATIO)).nan_to_num().to(gradients)
