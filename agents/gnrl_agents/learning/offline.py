"""Offline learning: a policy from a trained model alone, with no step of the simulator or the robot."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import gymnasium
from tqdm import tqdm

from gnrl import Episodes
from gnrl.data.merging import merge_task_episodes
from gnrl.hashing import hash_text
from gnrl.models import LearnedModel
from gnrl_agents.learning.checkpoint import CheckpointStore, Learned, hash_weights
from gnrl_agents.learning.config import OfflineConfig
from gnrl_agents.learning.loop import EXPLORATION_NOISE_STD
from gnrl_agents.learning.model_episodes import record_agent_episodes, record_random_episodes
from gnrl_agents.learning.policy_fitting import make_policy, train_policy_round
from gnrl_agents.learning.seeds import Phase, derive_seed
from gnrl_agents.model_env import ModelVectorEnv
from gnrl_agents.policy_agent import Reflex

MODEL_ENV_COUNT = 32
"""Episodes that each round records in the model, once for start states and once for evaluation."""
EPISODE_LENGTH = 100
"""Maximum number of actions in an episode that supplies start states."""


def learn_offline(
    env: gymnasium.Env,
    model: LearnedModel | Sequence[LearnedModel],
    config: OfflineConfig = OfflineConfig(),  # noqa: B008
    *,
    checkpoint: str | Path | None = None,
    compile: bool | None = None,
    progress: bool = False,
    on_round: Callable[[list[dict[str, float]]], None] | None = None,
) -> Learned:
    """Learn a policy and a value function for the task of `env`, from rollouts of a trained model alone.

    Args:
        env: Supplies the robot, the reward, the termination and the start states. It is never stepped.
        model: The dynamics, or an ensemble of them, which stay unchanged. The policy is on the same device.
        config: The training budget and the hyperparameters. For a model without gradients, such as a
            `Simulator`, `policy.model_steps` defaults to 0.
        checkpoint: A directory that stores the last finished round. An interrupted run resumes from it, and
            gives the same result as an uninterrupted one.
        compile: Whether to run native kernels. None does so on a CPU.
        progress: Whether to show a progress bar.
        on_round: Called after each round with all rows of the learning curve so far.

    Returns:
        The models and the policy. `data` holds episodes that the first model predicted. Each row of `curve`
        has `policy_updates`, `seconds`, the policy's mean `model_return` in that model, and the fraction
        `share_outside_training` of those episodes' steps that leave the range of the model's training data.

    Raises:
        ValueError: If `env` has no reward function, its robot or its control step is not the model's, or
            `checkpoint` belongs to another run.
    """
    models = list(model) if isinstance(model, Sequence) else [model]
    if not models:
        raise ValueError("The ensemble is empty. Pass a model, or a list of them.")
    envs = ModelVectorEnv(models[0], env, MODEL_ENV_COUNT, compile=compile)
    for member in models[1:]:
        member.validate_robot(envs.robot)
        member.on(envs.robot).validate_dt(envs.model.dt)
    if config.policy.model_steps is None and not all(member.differentiable for member in models):
        config = replace(config, policy=replace(config.policy, model_steps=0))
    store = None
    if checkpoint is not None:
        store = CheckpointStore(Path(checkpoint), envs.source_env, config, hash_models(models))
    learned = store.load_latest(envs.model.device) if store else None
    first_round = len(learned.curve) if learned else 0
    rounds = range(first_round, config.rounds)
    bar = tqdm(rounds, "learn", config.rounds, initial=first_round, unit="round", disable=not progress)
    for _ in bar:
        learned = run_offline_round(envs, models, learned, config, compile)
        if store:
            store.add(learned)
        if on_round:
            on_round(learned.curve)
        bar.set_postfix(model_return=f"{learned.curve[-1]['model_return']:.4g}")
    assert learned is not None
    return learned


def hash_models(models: Sequence[LearnedModel]) -> dict[str, str]:
    """Return hashes of the weights and identified parameters of `models`, as a run's `hashes`."""
    identifications = [each for model in models for each in model.identifications if each is not None]
    return {
        "model.weights": hash_text(str([hash_weights(model) for model in models])),
        "model.parameters": hash_text(str([each.parameters for each in identifications])),
    }


def run_offline_round(
    envs: ModelVectorEnv,
    models: list[LearnedModel],
    previous: Learned | None,
    config: OfflineConfig,
    compile: bool | None,
) -> Learned:
    """Record start states in `envs`, and train and evaluate the policy. `previous` is None at first."""
    start_time = time.perf_counter()
    curve = previous.curve if previous else []
    round_index = len(curve)
    seeds = {phase: derive_seed(config.seed, round_index, phase) for phase in Phase}
    if previous is None:
        data = record_random_episodes(envs, EPISODE_LENGTH, seeds[Phase.COLLECTION])
        policy = make_policy(envs.task, data, config, seeds[Phase.TRAINING]).to(envs.model.device)
    else:
        policy = previous.policy
        agent = Reflex(policy, envs.task, noise=EXPLORATION_NOISE_STD, seed=seeds[Phase.COLLECTION])
        new_data = record_agent_episodes(envs, agent, seeds[Phase.COLLECTION], EPISODE_LENGTH)
        data = merge_task_episodes([previous.data, new_data])
    updates = train_policy_round(
        policy,
        [model.on(envs.robot) for model in models],
        envs.task,
        data,
        config,
        progress_range=(round_index / config.rounds, (round_index + 1) / config.rounds),
        seed=seeds[Phase.TRAINING],
        compile=compile,
    )
    episodes = record_agent_episodes(envs, Reflex(policy, envs.task), seeds[Phase.EVALUATION])
    row = {
        "policy_updates": (round_index + 1) * updates,
        "seconds": time.perf_counter() - start_time + (curve[-1]["seconds"] if curve else 0),
        **summarize_model_episodes(models[0], episodes),
    }
    return Learned(models, policy, data, [*curve, row])


def summarize_model_episodes(model: LearnedModel, episodes: Episodes) -> dict[str, float]:
    """Return the mean return of `episodes`, and the fraction that is outside the training data of `model`."""
    assert episodes.rewards is not None
    summary = {"model_return": float(episodes.rewards.sum()) / len(episodes)}
    # A `Model` with no training data, such as a `Simulator`, has no range to leave.
    if isinstance(model, LearnedModel):
        summary["share_outside_training"] = model.share_outside(episodes)
    return summary
