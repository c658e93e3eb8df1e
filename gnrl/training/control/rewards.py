"""Supervised training of a reward model on recorded rewards and terminations."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gnrl.data import Episodes, Windows
from gnrl.policy.reward import RewardHead
from gnrl.task_state import TaskState, compute_step_rewards
from gnrl.training.trainer import TrainConfig, fit

BATCH_SIZE = 256
"""Steps per update."""
VALIDATION_FRACTION = 0.1
"""Fraction of the episodes that is held out."""
VALIDATION_STEPS = 2048
"""Held-out steps on which the validation loss is computed."""
MAX_VALIDATIONS = 4
"""Maximum number of validations in one training."""
MAX_UNEXPLAINED_VARIANCE = 0.1
"""Above this validation loss, training is repeated with the time and the absolute pose as further inputs."""


class RewardDataset:
    """Every step of `data`, with its reward per control step and its termination flag, on `device`.

    Raises:
        ValueError: If `data` has no rewards.
    """

    def __init__(self, data: Episodes, device: torch.device) -> None:
        if data.rewards is None:
            raise ValueError("These episodes hold no rewards. Collect them with rewards=True.")
        episode, step = Windows(data, 1).locate(np.arange(len(data.actions)))
        episode_terminated = np.zeros(len(data), bool) if data.terminated is None else data.terminated
        is_last_step = step == data.lengths[episode] - 1
        self.paths = TaskState.from_episodes(data, episode, step, 1).to(device)
        self.rewards = torch.tensor(data.rewards / data.repeat, dtype=torch.float32, device=device)
        self.terminated = torch.tensor(episode_terminated[episode] & is_last_step, device=device)
        self.repeat = data.repeat

    def compute_loss(self, head: RewardHead, indices: np.ndarray) -> Tensor:
        """Return the normalized mean squared reward error, plus the termination's cross-entropy if any."""
        paths = self.paths[indices]
        predicted_rewards = compute_step_rewards(head, paths, self.repeat)[:, 0]
        reward_loss = ((predicted_rewards - self.rewards[indices]) / head.outputs.std).square().mean()
        if not head.has_ends:
            return reward_loss
        logits = head.compute_termination_logits(paths.state[:, 1], paths[:, 1].params)
        labels = self.terminated[indices].float()
        return reward_loss + functional.binary_cross_entropy_with_logits(logits, labels)


def fit_reward(head: RewardHead, data: Episodes, updates: int, seed: int = 0) -> float:
    """Train `head` in place, starting from its current weights.

    Args:
        head: The reward model.
        data: Episodes with rewards.
        updates: Number of gradient steps.
        seed: Seeds the validation split and the batches.

    Returns:
        The validation loss: the unexplained fraction of the reward variance, plus any termination loss.

    Raises:
        ValueError: If `data` has no rewards.
    """
    train_episodes, validation_episodes = data.split(VALIDATION_FRACTION, seed)
    train_data = RewardDataset(train_episodes, head.has_ends.device)
    validation_data = RewardDataset(validation_episodes, head.has_ends.device)
    head.inputs.unmask_heading()
    head.outputs.fit(train_data.rewards[:, None])
    head.changes.fit(train_data.paths.state.qvel.diff(dim=1) / data.repeat)
    head.has_ends.copy_(train_data.terminated.any())
    config = TrainConfig(updates=updates, validations=min(updates, MAX_VALIDATIONS), seed=seed)
    validation_indices = np.linspace(0, len(validation_data.rewards) - 1, VALIDATION_STEPS).astype(int)

    def train_head() -> float:
        history = fit(
            head,
            lambda rng: rng.integers(len(train_data.rewards), size=BATCH_SIZE),
            lambda indices: train_data.compute_loss(head, indices),
            lambda: validation_data.compute_loss(head, validation_indices).item(),
            config,
        )
        return min(row["validation_loss"] for row in history)

    loss = train_head()
    if loss > MAX_UNEXPLAINED_VARIANCE and not head.inputs.reads.all():
        saved_weights = {name: values.clone() for name, values in head.state_dict().items()}
        head.inputs.reads.fill_(1)
        loss_with_all_inputs = train_head()
        if loss_with_all_inputs < loss / 2:
            return loss_with_all_inputs
        head.load_state_dict(saved_weights)
    return loss
