"""The learning loop: in each round, collect data, train the models and the policy, and evaluate."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import torch
from tqdm import tqdm

import gnrl_envs
from gnrl import Episodes
from gnrl.data.merging import merge_task_episodes
from gnrl.models import LearnedModel
from gnrl.planning import HybridPlanner, Planner, get_planner
from gnrl.training import RECIPES
from gnrl_agents.base import Agent
from gnrl_agents.evaluation import EvaluationResult, play
from gnrl_agents.learning.checkpoint import CheckpointStore, Learned
from gnrl_agents.learning.config import LearnConfig, choose_repeat
from gnrl_agents.learning.model_fitting import fit_agent_model
from gnrl_agents.learning.policy_fitting import make_policy, train_policy_round
from gnrl_agents.learning.seeds import Phase, derive_seed
from gnrl_agents.mpc.arguments import MAX_HORIZON_STEPS
from gnrl_agents.mpc.controller import MPC
from gnrl_agents.policy_agent import Reflex
from gnrl_envs.backends.robot_file import RobotFileEnv
from gnrl_envs.base import RobotEnv, unwrap_robot_env
from gnrl_envs.tasks.user_reward import NoReward

EXPLORATION_PLANNER = HybridPlanner(samples=16, refinements=0)
"""Collects data. The best of a few noisy plans, executed in full, is both goal-directed and diverse."""
EXPLORATION_NOISE_STD = 0.3
"""Standard deviation of the noise on the policy's moves when it collects data without a planner."""
INTERIM_EPISODE_COUNT = 2
"""Evaluation episodes after each round but the last."""
MAX_COLLECTION_ENVS = 16
"""Maximum number of envs that collect data in parallel."""
MIN_FIRST_ROUND_ACTIONS = 4
"""Minimum number of actions in the first round."""
MODEL_UPDATE_FRACTION = 0.15
"""Default model updates per round, as a fraction of those in the model's recipe."""
FIRST_ROUND_UPDATE_FACTOR = 3
"""The first round has this many times the model updates of a later one."""
FINE_TUNING_RATE_FRACTION = 0.4
"""Model learning rate after the first round, as a fraction of that in the model's recipe."""


def learn(
    env: gymnasium.Env,
    config: LearnConfig = LearnConfig(),  # noqa: B008
    *,
    repeat: int | None = None,
    previous: Learned | None = None,
    checkpoint: str | Path | None = None,
    device: str | torch.device = "cpu",
    compile: bool | None = None,
    progress: bool = False,
    on_round: Callable[[list[dict[str, float]]], None] | None = None,
) -> Learned:
    """Learn a dynamics model, a policy and a value function for the task of `env`.

    Args:
        env: An env from `gnrl_envs.make` or `gnrl_envs.wrap`. Only copies of it are stepped.
        config: The step budget and the hyperparameters.
        repeat: Control steps per action. By default the env's if that is above 1, and otherwise 40 ms.
        previous: A finished run to extend to `config.steps` in total. It is not modified. Its architecture,
            its choice of reward and its value horizon replace those of `config`.
        checkpoint: A directory that stores the last finished round. An interrupted run resumes from it, and
            gives the same result as an uninterrupted one.
        device: The torch device for training and planning.
        compile: Whether to run native kernels. None does so on a CPU.
        progress: Whether to show a progress bar.
        on_round: Called after each round with all rows of the learning curve so far.

    Returns:
        The models, the policy, the collected data, the learning curve and the final evaluation.

    Raises:
        ValueError: If a robot file has no reward, `config.steps` is too small, `config.planner` is unknown,
            or `checkpoint` or `previous` belongs to another or a longer run.
    """
    learner = Learner(unwrap_robot_env(env), config, repeat, device, compile)
    store = None if checkpoint is None else CheckpointStore(Path(checkpoint), learner.env, config)
    learned = store.load_latest(device) if store else None
    if learned is None and previous is not None:
        learned = replace(previous, policy=copy.deepcopy(previous.policy).to(device), evaluation=None)
    round_ends = learner.list_remaining_rounds(learned)
    initial_steps = learner.get_completed_steps(learned)
    with tqdm(
        total=config.steps, initial=initial_steps, desc="learn", unit="step", disable=not progress
    ) as bar:
        for end_steps in round_ends:
            learned = learner.run_round(learned, end_steps)
            if store:
                store.add(learned)
            if on_round:
                on_round(learned.curve)
            bar.set_postfix(policy_return=f"{learned.curve[-1]['policy_return']:.4g}")
            bar.update(end_steps - bar.n)
    assert learned is not None
    if learned.evaluation is None:
        learned.evaluation = learner.evaluate(
            learned, len(learned.curve) - 1, config.episodes, config.planner
        )
    return learned


class Learner:
    """Runs the rounds of `learn`, whose docstring describes the arguments and the errors.

    Each round derives its own seeds, so its result does not depend on where a run was interrupted.
    """

    def __init__(
        self,
        env: RobotEnv,
        config: LearnConfig,
        repeat: int | None,
        device: str | torch.device,
        compile: bool | None,
    ) -> None:
        if isinstance(env, RobotFileEnv) and isinstance(env.task.reward, NoReward):
            raise ValueError(env.task.reward.message)
        self.config = config
        self.device = device
        self.learns_reward = config.learn_reward or isinstance(env.task.reward, NoReward)
        self.env = copy.deepcopy(env)
        self.env.repeat = repeat or (env.repeat if env.repeat > 1 else choose_repeat(env.step_seconds))
        self.env_pool = [self.env]
        self.robot = self.env.robot
        self.task = self.env.task
        self.round_ends = config.get_round_ends()
        self.model_config = config.make_model_config(self.robot, env.step_seconds * self.env.repeat)
        self.compile = compile
        if config.planner is not None:
            get_planner(config.planner)
        min_round_steps = MIN_FIRST_ROUND_ACTIONS * self.env.repeat
        if self.round_ends[0] < min_round_steps:
            raise ValueError(
                f"{config.steps} steps are too few to learn from. Use {2 * min_round_steps} or more."
            )

    def list_remaining_rounds(self, learned: Learned | None) -> list[int]:
        """Return the ends of the rounds after `learned`. Raises ValueError if this run cannot continue it."""
        if learned is None:
            return self.round_ends
        learned.policy.validate_task(self.robot, self.task)
        learned.policy.step_timing.validate_dt(self.env.step_seconds * self.env.repeat)
        if (
            len(learned.models) != self.config.members
            or (learned.policy.reward is None) == self.learns_reward
        ):
            raise ValueError("A run that is extended must keep its `members` and `learn_reward`.")
        completed_steps = self.get_completed_steps(learned)
        if completed_steps > self.config.steps:
            raise ValueError(
                f"The run already has {completed_steps} steps, so `steps` cannot be {self.config.steps}."
            )
        return [end for end in self.round_ends if end > completed_steps]

    def get_completed_steps(self, learned: Learned | None) -> int:
        """Return the scheduled end of the last round. A robot file's data has trial steps beyond it."""
        if learned is None:
            return 0
        # The rows of version 0.1.0 lack it.
        scheduled_end = self.round_ends[: len(learned.curve)][-1]
        return int(learned.curve[-1].get("round_end", min(scheduled_end, learned.data.steps)))

    def run_round(self, previous: Learned | None, end_steps: int) -> Learned:
        """Return the result of the round that ends at `end_steps`. `previous` is None in the first."""
        start_time = time.perf_counter()
        round_index = len(previous.curve) if previous else 0
        start_steps = self.get_completed_steps(previous)
        if previous is None:
            data = self.collect_random_data()
        else:
            data = self.collect_exploration_data(previous, round_index, end_steps)
        models = [
            self.fit_model(data, previous, round_index, member) for member in range(self.config.members)
        ]
        seed = derive_seed(self.config.seed, round_index, Phase.TRAINING)
        if previous is None:
            policy = make_policy(self.task, data, self.config, seed, self.learns_reward).to(self.device)
        else:
            policy = previous.policy
        train_policy_round(
            policy,
            models,
            self.task,
            data,
            self.config,
            progress_range=(start_steps / self.config.steps, end_steps / self.config.steps),
            seed=seed,
            compile=self.compile,
        )
        learned = Learned(models, policy, data, previous.curve if previous else [])
        previous_seconds = previous.curve[-1]["seconds"] if previous else 0
        return self.extend_curve(learned, end_steps, time.perf_counter() - start_time + previous_seconds)

    def collect_random_data(self) -> Episodes:
        """Return the first round's episodes, which have random actions."""
        return gnrl_envs.collect(
            self.env,
            self.round_ends[0],
            seed=derive_seed(self.config.seed, 0, Phase.COLLECTION),
            episode_length=self.config.episode_length,
            rewards=self.learns_reward,
            threads=1,
        )

    def collect_exploration_data(self, learned: Learned, round_index: int, end_steps: int) -> Episodes:
        """Return `learned.data` with new episodes added, up to a total of `end_steps`."""
        data = learned.data
        rng = np.random.default_rng(derive_seed(self.config.seed, round_index, Phase.COLLECTION))
        episode_length = self.config.episode_length
        while (remaining_actions := (end_steps - data.steps) // self.env.repeat) > 0:
            env_count = min(math.ceil(remaining_actions / episode_length), MAX_COLLECTION_ENVS)
            seed = int(rng.integers(2**32))
            envs = self.reset_envs(env_count, seed)
            agent = self.make_exploration_agent(learned, seed)
            result = play(agent, envs, steps=min(remaining_actions // env_count, episode_length))
            new_data = result.to_episodes(self.env)
            if new_data is None:
                dropped = data.dropped + int(result.diverged.sum())
                data = replace(data, dropped=dropped, dropped_steps=data.dropped_steps + result.steps)
            else:
                data = merge_task_episodes([data, new_data])
        return data

    def fit_model(
        self, data: Episodes, previous: Learned | None, round_index: int, member: int
    ) -> LearnedModel:
        """Return ensemble member `member`, trained from scratch or fine-tuned from `previous`."""
        recipe = RECIPES[self.model_config.kind]
        updates = self.config.model_updates or math.ceil(MODEL_UPDATE_FRACTION * (recipe.updates or 0))
        learning_rate = recipe.learning_rate
        if previous is None:
            updates *= FIRST_ROUND_UPDATE_FACTOR
        else:
            learning_rate *= FINE_TUNING_RATE_FRACTION
        model = fit_agent_model(
            data,
            self.model_config if previous is None else previous.models[member],
            infer=self.config.infer,
            device=self.device,
            compile=self.compile,
            updates=updates,
            learning_rate=learning_rate,
            seed=derive_seed(self.config.seed, round_index, Phase.TRAINING, member),
        )
        model.trained_steps = data.steps
        return model

    def extend_curve(self, learned: Learned, end_steps: int, seconds: float) -> Learned:
        """Return `learned` with the round's evaluation and curve row. `seconds` is the learning time."""
        config = self.config
        round_index = len(learned.curve)
        is_last_round = end_steps == config.steps
        episode_count = config.episodes if is_last_round else INTERIM_EPISODE_COUNT
        result = self.evaluate(learned, round_index, episode_count, None)
        row = {
            "env_steps": learned.data.steps,
            "round_end": end_steps,
            "seconds": seconds,
            "policy_return": float(result.returns.mean()),
        }
        evaluation_steps = result.steps
        is_planner_round = is_last_round or end_steps in config.evaluations
        if config.planner is not None and is_planner_round:
            result = self.evaluate(learned, round_index, episode_count, config.planner)
            row["return"] = float(result.returns.mean())
            evaluation_steps += result.steps
        row["evaluation_steps"] = evaluation_steps
        return replace(learned, curve=[*learned.curve, row], evaluation=result)

    def evaluate(
        self, learned: Learned, round_index: int, episode_count: int, planner: str | None
    ) -> EvaluationResult:
        """Run episodes that are never trained on, with `planner`, or with the policy alone if it is None."""
        seed = derive_seed(self.config.seed, round_index, Phase.EVALUATION)
        agent: Agent
        if planner is None:
            agent = Reflex(learned.policy, self.task)
        else:
            agent = self.make_mpc(learned, planner, self.config.replan_every, seed)
        return play(agent, self.reset_envs(episode_count, seed))

    def make_exploration_agent(self, learned: Learned, seed: int) -> Agent:
        """Return the agent that collects data after the first round."""
        if self.config.planner is None:
            return Reflex(learned.policy, self.task, noise=EXPLORATION_NOISE_STD, seed=seed)
        return self.make_mpc(learned, EXPLORATION_PLANNER, MAX_HORIZON_STEPS, seed)

    def make_mpc(self, learned: Learned, planner: str | Planner, replan_every: int, seed: int) -> MPC:
        """Return a controller that replans every `replan_every` actions, or at the end of a shorter plan."""
        agent = learned.agent(
            self.task, planner, lookahead=self.config.lookahead, seed=seed, compile=self.compile
        )
        agent.set_max_replan_interval(replan_every)
        return agent

    def reset_envs(self, env_count: int, seed: int) -> list[RobotEnv]:
        """Return `env_count` copies of the env, reset with seeds derived from `seed`. Copies are reused."""
        self.env_pool += [copy.deepcopy(self.env) for _ in range(env_count - len(self.env_pool))]
        envs = self.env_pool[:env_count]
        env_seeds = np.random.SeedSequence(seed).generate_state(env_count).tolist()
        for env, env_seed in zip(envs, env_seeds, strict=True):
            env.reset(seed=env_seed)
        return envs
