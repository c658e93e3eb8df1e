"""MPC for each of the paper's rewards with one model per robot. Each episode is scored on all rewards."""

from collections.abc import Iterator
from functools import partial

import torch

import gnrl
import gnrl_envs
from gnrl.robot import State
from gnrl_agents import MPC
from gnrl_envs.tasks import PAPER_RECIPES, paper_task
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import TEST_SEED, get_default_repeat, get_seeds, limit_if_quick
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "best_on_own_reward"
"""The headline metric: 1 if the episode planned for a reward has the highest value of it, and else 0."""
TASKS = {"cheetah": "cheetah-run", "walker": "walker-run"}
"""The task whose env simulates each robot."""
TRAINING_STEPS = 20_000
"""The size of the training set, in control steps."""
EPISODE_SECONDS = 4.0
"""The simulated duration of an episode."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, robot and reward."""
    for seed in get_seeds(options, 2):
        for robot in limit_if_quick(TASKS, options.quick):
            measure = partial(measure_reward_matrix, robot, seed, options.quick)
            yield from make_shared_runs(robot, PAPER_RECIPES[robot], seed, measure)


def measure_reward_matrix(robot: str, seed: int, quick: bool) -> Scores:
    """Return the mean of each reward (the metric) over the episode planned for each reward (the method)."""
    env = gnrl_envs.make(TASKS[robot], seed, 1 if quick else get_default_repeat(TASKS[robot]))
    data = gnrl_envs.collect(env, 300 if quick else TRAINING_STEPS)
    model = gnrl.train(data, updates=2 if quick else 1000, seed=seed)
    tasks = {name: paper_task(env.robot, name) for name in PAPER_RECIPES[robot]}
    lookahead = 2 * model.dt if quick else None
    step_count = 2 if quick else round(EPISODE_SECONDS / model.dt)
    times = torch.zeros(step_count)
    zero_actions = torch.zeros(step_count, env.robot.topology.nu)
    scores = {}
    for method, planned_task in tasks.items():
        agent = MPC(model, env.robot, planned_task, "quick", lookahead=lookahead, seed=seed)
        observation, _ = env.reset(seed=TEST_SEED + seed)
        states = []
        for _ in range(step_count):
            observation, *_ = env.step(agent.predict(observation)[0])
            states.append(env.state())
        trajectory = State.stack(states)
        scores[method] = {
            name: float(task.reward(trajectory, zero_actions, trajectory, {}, times).mean())
            for name, task in tasks.items()
        }
    for method, metrics in scores.items():
        other_values = [scores[other][method] for other in scores if other != method]
        metrics[METRIC] = float(all(metrics[method] > value for value in other_values))
    return scores
