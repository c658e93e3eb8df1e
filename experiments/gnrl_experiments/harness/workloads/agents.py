"""Workloads for the agents of robots, games and construction."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

import gnrl_envs
from gnrl_agents import construction, games, sb3
from gnrl_envs.construction import ConstructionEnv, new_scene, picture
from gnrl_envs.games import OwnGame, ParallelGame, make_game
from gnrl_experiments.harness.workloads import TimedCalls
from gnrl_experiments.harness.workloads.robots import TASK


def agents(scale: int, directory: Path) -> TimedCalls:
    """Yield calls that train Stable-Baselines3 agents with model features and graph policies."""
    augment = partial(sb3.augment, gnrl_envs.make(TASK, 0), compile=False)
    yield "augment", partial(augment, steps=500 * scale, updates=10 * scale)
    env = augment(steps=500, updates=2)
    yield "SAC-features", partial(SAC("MlpPolicy", env, learning_starts=2).learn, 20 * scale)
    agent = SAC("MlpPolicy", env, learning_starts=2)
    sb3.imagine(agent)
    yield "imagine", partial(agent.learn, 20 * scale)
    graph_env = gnrl_envs.FlatGraphObservation(gnrl_envs.make(TASK, 0))
    for name, policy, policy_kwargs in (
        ("GraphExtractor", "MultiInputPolicy", sb3.graph_kwargs(graph_env)),
        ("JointPolicy", sb3.JointPolicy, sb3.joint_kwargs(graph_env)),
    ):
        yield name, partial(PPO(policy, graph_env, n_steps=64, policy_kwargs=policy_kwargs).learn, 64 * scale)


def teams(scale: int, directory: Path) -> TimedCalls:
    """Yield calls that train players and a relational forward model on a game."""
    arena = make_game("stag-hunt", 16)
    yield "train_teammates", partial(games.train_teammates, arena, 5000 * scale, teams=1)
    teammates = games.train_teammates(arena, 500, teams=1)
    yield "watch", partial(games.watch, arena, teammates, 5000 * scale)
    fit = partial(games.fit_rfm, arena, games.watch(arena, teammates, 5000 * scale)[0])
    yield "fit_rfm", partial(fit, updates=10 * scale)
    seats = games.Seats(arena, teammates, fit(updates=2))
    yield "Seats", partial(PPO("MlpPolicy", seats, n_steps=32).learn, 512 * scale)

    def run_episodes() -> None:
        game = ParallelGame("stag-hunt", graph=True)
        for seed in range(5 * scale):
            game.reset(seed=seed)
            while game.agents:
                game.step(dict.fromkeys(game.agents, 1))

    yield "ParallelGame", run_episodes


def wrappers(scale: int, directory: Path) -> TimedCalls:
    """Yield calls that step the env adapters."""
    yield "wrap", lambda: [gnrl_envs.wrap(gymnasium.make("Pusher-v5")) for _ in range(scale)]
    envs = sb3.VecGraphObservation(DummyVecEnv([partial(gnrl_envs.make, "Swimmer-v5")] * (4 * scale)))
    envs.reset()
    yield "VecGraphObservation", partial(list, map(envs.step, np.zeros((20, 4 * scale, 2), np.float32)))
    game = OwnGame(
        partial(ParallelGame, "stag-hunt"), lambda observations: np.stack([*observations.values()]), 4 * scale
    )
    yield "OwnGame", partial(list, map(game.step, np.ones((20, game.env_count, game.player_count), int)))
    construction_env = ConstructionEnv("covering")
    construction_env.action_space.seed(0)

    def place_first_blocks() -> None:
        for seed in range(10 * scale):
            construction_env.reset(seed=seed)
            construction_env.step(construction_env.action_space.sample())

    yield "ConstructionEnv", place_first_blocks


def building(scale: int, directory: Path) -> TimedCalls:
    """Yield calls that train, run and render construction policies."""
    yield "train_builder", partial(construction.train_builder, "covering", 400 * scale)
    builder = construction.train_builder("covering", 160)
    rng = np.random.default_rng(0)
    scenes = [new_scene("covering", 1, rng) for _ in range(4 * scale)]
    yield "greedy", partial(construction.build, partial(construction.greedy, builder), scenes)
    yield "searched", partial(construction.build, partial(construction.searched, builder, 10), scenes)
    yield "picture", partial(list, map(picture, scenes))
