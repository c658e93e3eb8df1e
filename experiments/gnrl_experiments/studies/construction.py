"""Four construction tasks: Q-learning with relative and absolute actions, and tree search on top of it."""

import time
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gnrl.files import replacing
from gnrl_agents.construction import Builder, build, greedy, sample_random_blocks, searched, train_builder
from gnrl_agents.construction.rollout import Policy
from gnrl_envs.construction import LARGER, TASKS, Scene, new_scene, picture
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.trials import TEST_SEED, get_seeds
from gnrl_experiments.results import Run

METRIC = "share"
"""The headline metric."""
METHODS = ("gnrl", "search-0", "search-10", "search-50", "absolute", "random")
"""`search-N` is tree search with a budget of N, and `absolute` is Q-learning with absolute actions."""
RENDERED_METHOD = "search-50"
"""The method whose finished scenes are saved as an image."""
TRAINING_STEPS = 80_000
"""The env steps of Q-learning."""
TEST_SCENE_COUNT = 100
"""The test scenes of each level, for the methods without search."""
SEARCH_SCENE_COUNT = 30
"""The test scenes for tree search. `covering-hard` uses four times as many."""
RENDERED_SCENE_COUNT = 4
"""The scenes in the saved image."""


class LevelResult(NamedTuple):
    """The finished scenes of one level, with each one's return and score in percent of its maximum score."""

    scenes: list[Scene]
    returns: np.ndarray
    scores: np.ndarray


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, task and method."""
    for seed in get_seeds(options, 1):
        for task in ["covering-hard"] if options.quick else TASKS:
            for method in METHODS:
                if method.startswith("search"):
                    measure = partial(measure_search, task, method, seed, options.quick, options.out)
                else:
                    measure = partial(measure_policy, task, method, seed, options.quick)
                yield Run(task, method, seed, measure)


@lru_cache(1)
def get_trained_builder(task: str, relative: bool, seed: int, quick: bool) -> Builder:
    """Train a Q-network with relative or absolute actions. The result is cached for the search methods."""
    return train_builder(task, 32 if quick else TRAINING_STEPS, relative, seed)


def evaluate_level(policy: Policy, task: str, level: int, scene_count: int, seed: int) -> LevelResult:
    """Run `policy` on `scene_count` test scenes of `level`, which are the same for every method."""
    rng = np.random.default_rng([TEST_SEED + seed, level - LARGER])
    scenes, returns = build(policy, [new_scene(task, level, rng) for _ in range(scene_count)])
    scores = [TASKS[task].compute_score(scene) for scene in scenes]
    max_scores = [TASKS[task].compute_max_score(scene) for scene in scenes]
    return LevelResult(scenes, 100 * np.array(returns) / max_scores, 100 * np.array(scores) / max_scores)


def measure_search(
    task: str, method: str, seed: int, quick: bool, output_directory: Path | None
) -> dict[str, float]:
    """Return the mean return of tree search on the hardest level, its standard error, and the mean score."""
    search_budget = int(method.removeprefix("search-"))
    policy = partial(searched, get_trained_builder(task, True, seed, quick), search_budget)
    scene_count = 4 * SEARCH_SCENE_COUNT if task == "covering-hard" else SEARCH_SCENE_COUNT
    result = evaluate_level(policy, task, TASKS[task].level_count - 1, 1 if quick else scene_count, seed)
    if output_directory is not None and method == RENDERED_METHOD:
        pixels = np.hstack([picture(scene, 320) for scene in result.scenes[:RENDERED_SCENE_COUNT]])
        with replacing(output_directory / f"{task}-built.png") as temporary_path:
            Image.fromarray(pixels).save(temporary_path)
    return {
        "hardest": result.returns.mean(),
        "hardest_error": result.returns.std() / len(result.returns) ** 0.5,
        "hardest_score": result.scores.mean(),
    }


def measure_policy(task: str, method: str, seed: int, quick: bool) -> dict[str, float]:
    """Return the mean return of a policy without search: overall, by level, and on larger scenes."""
    start_time = time.process_time()
    policy: Policy
    if method == "random":
        policy = partial(sample_random_blocks, np.random.default_rng(seed))
    else:
        policy = partial(greedy, get_trained_builder(task, method == "gnrl", seed, quick))
    cpu_seconds = time.process_time() - start_time
    scene_count = 2 if quick else TEST_SCENE_COUNT
    larger = evaluate_level(policy, task, LARGER, scene_count, seed)
    levels = [
        evaluate_level(policy, task, level, scene_count, seed) for level in range(TASKS[task].level_count)
    ]
    return {
        "share": np.mean([result.returns for result in levels]),
        "hardest_score": levels[-1].scores.mean(),
        "larger": larger.returns.mean(),
        **{f"level_{level}": result.returns.mean() for level, result in enumerate(levels)},
        "cpu_seconds": cpu_seconds,
    }
