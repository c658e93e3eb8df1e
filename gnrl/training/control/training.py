"""The entry point of policy training, which prepares the start states and selects the algorithm."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch

from gnrl.data import Episodes
from gnrl.models import Model
from gnrl.policy import Policy
from gnrl.task import Task
from gnrl.training.control.calibration import widen_reward_scale
from gnrl.training.control.config import PolicyTraining, compute_scheduled_discount
from gnrl.training.control.off_policy import train_off_policy
from gnrl.training.control.on_policy import train_on_policy
from gnrl.training.control.policy_rollouts import PolicyRollouts


def train_policy(
    policy: Policy,
    models: Sequence[Model],
    task: Task,
    data: Episodes,
    updates: int,
    config: PolicyTraining = PolicyTraining(),  # noqa: B008
    *,
    progress_range: tuple[float, float] = (0, 1),
    seed: int = 0,
    compile: bool | None = None,
) -> None:
    """Train the actor and the critic of `policy` in place.

    Args:
        policy: A policy that `fit_input_normalizer` and `calibrate_policy` have prepared.
        models: The ensemble of dynamics models.
        task: Defines the rewards and the termination.
        data: Recorded episodes, which supply start states, or transitions if `config.imagined` is false.
        updates: Number of critic updates.
        config: The hyperparameters.
        progress_range: The part of the learning rate and noise schedules, within [0, 1], that this call runs.
        seed: Seeds all random draws. The global RNG is left unchanged.
        compile: Whether the models run as native kernels. None does so on a CPU.

    Raises:
        ValueError: If no transition has a finite state and reward, or `config` needs another kind of critic
            or gradients that a model lacks.
    """
    if not (config.is_on_policy or policy.config.has_action_critic):
        raise ValueError("With imagined=False or model_steps=0, the policy needs has_action_critic=True.")
    if config.get_model_steps() and not all(model.differentiable for model in models):
        raise ValueError("A model has no gradients, so it needs PolicyTraining(model_steps=0).")
    with torch.random.fork_rng(), ExitStack() as stack:
        torch.manual_seed(seed)
        for model in models:
            stack.enter_context(model.tuned("inputs", compile=compile))
        rollouts = PolicyRollouts(models, policy, task, data)
        if config.imagined and config.searched_fraction:
            rewards = rollouts.search_starts(config.searched_fraction, updates * config.fresh_steps)
            widen_reward_scale(policy, rewards)
        train = train_on_policy if config.is_on_policy else train_off_policy
        discount = compute_scheduled_discount(policy.config.discount, progress_range[1])
        train(rollouts, config, list(config.iterate_schedule(data.robot, updates, progress_range)), discount)
    policy.zero_grad()
