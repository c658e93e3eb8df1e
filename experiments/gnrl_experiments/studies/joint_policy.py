"""A policy with one head for all joints, trained by PPO on swimmers of 4 to 6 links, and run on 8."""

import copy
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from gnrl_agents.observations import read_task_state
from gnrl_agents.sb3 import JointPolicy, VecGraphObservation, joint_kwargs
from gnrl_agents.sb3.wrappers import require_unchanged_observations
from gnrl_envs.collection.random_actions import sample_spline_actions
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds, make_study_env
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "return_mean"
"""The headline metric."""
TRAINING_LINK_COUNTS = (4, 5, 6)
"""The lengths of the swimmers in training."""
TEST_LINK_COUNT = 8
"""The length of the test swimmer."""
REPEAT = 4
"""The action repeat."""
ITERATION_COUNT = 20
"""The PPO iterations on each training swimmer."""
ENV_COUNT = 16
"""The parallel envs of each training swimmer."""
ROLLOUT_STEPS = 64
"""The actions in each env in one PPO iteration."""
TRAINING_EPISODE_STEPS = 512
"""The length of a training episode, in control steps."""
TEST_EPISODE_COUNT = 48
"""The test episodes of each method."""
LEARNING_RATE = 2e-3
"""The initial learning rate, which decays linearly."""
DISCOUNT = 0.9
"""The discount factor per action."""


class PlanningRewardWrapper(VecEnvWrapper):
    """Replaces the task's reward, which is flat far from the target, with its smooth planning reward."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self.robot_env = require_unchanged_observations(venv)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations: Any
        observations, _, dones, infos = self.venv.step_wait()
        # An env whose episode ended has already been reset, and its last observation is in its info.
        next_observations = {
            name: np.stack(
                [
                    info.get("terminal_observation", {name: row})[name]
                    for row, info in zip(rows, infos, strict=True)
                ]
            )
            for name, rows in observations.items()
        }
        task = self.robot_env.task
        current = read_task_state(self.robot_env.robot, task, next_observations, torch.device("cpu"))
        rewards = task.planning_reward(
            current.state, current.previous_action, current.state, current.params, current.time
        )
        return observations, rewards.numpy(), dones, infos


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run of the policy and of two kinds of random control for each seed."""
    methods = ("gnrl", "white-noise", "splines")
    for seed in get_seeds(options):
        measure = partial(measure_transfer, seed, options.quick)
        yield from make_shared_runs(f"swimmer{TEST_LINK_COUNT}", methods, seed, measure)


def make_swimmer_envs(
    link_count: int, env_count: int, quick: bool, max_episode_steps: int | None = None
) -> DummyVecEnv:
    """Return `env_count` copies of the swimmer with `link_count` links, or 2 copies if `quick`."""
    env = make_study_env(f"swimmer-swimmer{link_count}", quick, REPEAT)
    if max_episode_steps is not None:
        env.episode_steps = min(max_episode_steps, env.episode_steps)
    return DummyVecEnv([partial(copy.deepcopy, env)] * (2 if quick else env_count))


def make_ppo(env: VecEnv, seed: int, quick: bool) -> PPO:
    """Return an untrained PPO agent with a `JointPolicy` for `env`, which has graph observations."""
    rollout_steps = 8 if quick else ROLLOUT_STEPS
    return PPO(
        JointPolicy,
        env,
        learning_rate=LEARNING_RATE,
        n_steps=rollout_steps,
        batch_size=rollout_steps * env.num_envs // 8,
        n_epochs=4,
        gamma=DISCOUNT,
        gae_lambda=0.85,
        policy_kwargs=joint_kwargs(env) | {"log_std_init": -0.3, "optimizer_kwargs": {"fused": True}},
        seed=seed,
        device="cpu",
    )


def train_shared_policy(seed: int, quick: bool) -> tuple[dict[str, torch.Tensor], int]:
    """Train one policy on the swimmers in round-robin order. Return its `state_dict` and the env steps."""
    envs = [
        VecGraphObservation(
            PlanningRewardWrapper(make_swimmer_envs(link_count, ENV_COUNT, quick, TRAINING_EPISODE_STEPS))
        )
        for link_count in TRAINING_LINK_COUNTS
    ]
    agents = [
        make_ppo(VecNormalize(env, norm_obs=False, gamma=DISCOUNT), seed * 1000 + 100 * index, quick)
        for index, env in enumerate(envs)
    ]
    state_dict = agents[0].policy.state_dict()
    iteration_count = 1 if quick else ITERATION_COUNT
    for iteration in range(iteration_count):
        for agent in agents:
            agent.policy.load_state_dict(state_dict)
            agent.lr_schedule = ConstantSchedule(LEARNING_RATE * (1 - iteration / iteration_count))
            state_dict = agent.learn(1, reset_num_timesteps=False).policy.state_dict()
    return state_dict, REPEAT * sum(agent.num_timesteps for agent in agents)


def measure_returns(env: VecEnv, select_actions: Callable[[Any, int], np.ndarray], seed: int) -> np.ndarray:
    """Return the [env] returns of one episode under `select_actions(observations, step)`.

    `seed` determines the initial states and targets, which are the same for every method.
    """
    env.seed(TEST_SEED * (seed + 1))
    observations = env.reset()
    step_rewards: list[np.ndarray] = []
    dones = np.zeros(1, bool)
    while not dones.all():
        observations, rewards, dones, _ = env.step(select_actions(observations, len(step_rewards)))
        step_rewards.append(rewards)
    return np.sum(step_rewards, 0)


def measure_transfer(seed: int, quick: bool) -> Scores:
    """Train the policy, and compare it with random control on the test swimmer."""
    start_time = time.process_time()
    state_dict, env_steps = train_shared_policy(seed, quick)
    training_cost = {"env_steps": env_steps, "cpu_seconds": time.process_time() - start_time}

    env = make_swimmer_envs(TEST_LINK_COUNT, TEST_EPISODE_COUNT, quick)
    graph_env = VecGraphObservation(env)
    agent = make_ppo(graph_env, seed, quick)
    agent.policy.load_state_dict(state_dict)
    policy_returns = measure_returns(
        graph_env, lambda observations, _: agent.predict(observations, deterministic=True)[0], seed
    )

    rng = np.random.default_rng(seed)
    action_size = TEST_LINK_COUNT - 1
    spline_actions = np.stack(
        [sample_spline_actions(rng, 1000 // REPEAT, action_size) for _ in range(env.num_envs)], 1
    )
    baseline_returns = {
        "white-noise": measure_returns(env, lambda *_: rng.uniform(-1, 1, (env.num_envs, action_size)), seed),
        "splines": measure_returns(env, lambda _, step: spline_actions[step], seed),
    }
    scores = {
        method: {METRIC: returns.mean(), "share_lost_to_gnrl": (returns < policy_returns).mean()}
        for method, returns in baseline_returns.items()
    }
    return scores | {"gnrl": {METRIC: policy_returns.mean()} | training_cost}
