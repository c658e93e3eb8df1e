"""A dense bonus for being near states with a high reward, learned from the reward function alone.

A network predicts the reward of a state from a perturbed copy of it, which blurs the reward over many scales.
The logit of that prediction has a slope far from a sparse reward, where the reward and the critic are flat.
"""

import math
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from gnrl.policy.inputs import PolicyInputs
from gnrl.policy.networks import make_dense_network
from gnrl.task_state import TaskState
from gnrl.training.control.config import WEIGHT_DECAY
from gnrl.training.control.start_states import StatePerturbation
from gnrl.training.optimizers import make_optimizers
from gnrl.training.trainer import apply_update

WIDTH = 32
"""Units per hidden layer. A small network keeps the bonus smooth."""
MIN_STATE_COUNT = 1000
"""With fewer valid states, the network would stay close to its random initialization."""
COPY_COUNT = 4
"""Perturbed copies of each state."""
MIN_STEP_FRACTION = 0.05
"""The smallest perturbation of a copy, as a fraction of each coordinate's range."""
BATCH_SIZE = 256
"""Copies per update. Each copy is used once."""
LEARNING_RATE = 1e-2
"""The initial learning rate, which decays linearly to zero."""
RANGE_QUANTILES = (0.02, 0.98)
"""The bonus is 0 and 1 at these quantiles of its values in the unperturbed states."""
COMPRESSION = 8.0
"""The logit is steep near a reward and flat far from it. An asinh with this input scale evens that out."""

type RewardBonus = Callable[[Float[Tensor, "*batch input"]], Float[Tensor, "*batch"]]


def fit_reward_bonus(
    inputs: PolicyInputs, states: TaskState, rewards: Float[Tensor, " state"], perturbation: StatePerturbation
) -> RewardBonus | None:
    """Return the bonus as a function of the features of `inputs`, using torch's global RNG.

    Args:
        inputs: Computes the features.
        states: [state] examples with low and high rewards.
        rewards: Their rewards. Those that are not finite count as the lowest.
        perturbation: Makes the copies.

    Returns:
        The function, or None if the finite `rewards` are too few or all equal.
    """
    finite_rewards = rewards[rewards.isfinite()]
    if len(finite_rewards) < MIN_STATE_COUNT:
        return None
    lowest, highest = finite_rewards.aminmax()
    if torch.isclose(lowest, highest):
        return None
    labels = ((rewards - lowest) / (highest - lowest)).nan_to_num(0, 0, 0).repeat_interleave(COPY_COUNT)
    with torch.no_grad():
        features = inputs(perturbation.apply(states.repeat_interleave(COPY_COUNT), MIN_STEP_FRACTION))
    network = make_dense_network(inputs.size, WIDTH, 1).to(features)
    network[-1].get_parameter("bias").detach().copy_(labels.mean().logit())
    optimizers = make_optimizers(network, "soap", WEIGHT_DECAY)
    batches = torch.randperm(len(labels)).split(BATCH_SIZE)
    for index, batch in enumerate(batches):
        loss = functional.binary_cross_entropy_with_logits(network(features[batch])[:, 0], labels[batch])
        apply_update(optimizers, loss, LEARNING_RATE * (1 - index / len(batches)))
    network.zero_grad()
    network.requires_grad_(False)
    low, high = network(inputs(states)).nanquantile(features.new_tensor(RANGE_QUANTILES))
    scale = COMPRESSION / (high - low).clamp(min=1e-6)
    return lambda features: (scale * (network(features)[..., 0] - low)).asinh() / math.asinh(COMPRESSION)
