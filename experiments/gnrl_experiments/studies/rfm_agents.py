"""A new PPO player among trained teammates, with and without a relational forward model's features."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gnrl_agents.games.features import DEFAULT_FEATURES, FEATURE_NAMES
from gnrl_agents.games.training import make_untrained_rfm
from gnrl_agents.sb3.pipeline import AgentResult
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.harness.game_agents import STUDY_GAMES, get_game_pipeline
from gnrl_experiments.harness.trials import get_seeds
from gnrl_experiments.results import Results, Run, measure_agent, summarize_curves
from gnrl_experiments.run_directory import CURVES_FILE

METRIC = "step_ratio"
"""The headline metric."""
METHOD_FEATURES = {
    "plain": (),
    "gnrl": DEFAULT_FEATURES,
    "untrained": DEFAULT_FEATURES,
    "messages": ("messages",),
    "moves": ("moves",),
    "all": FEATURE_NAMES,
}
"""The features of each method. `untrained` computes them with random weights."""


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, game and method."""
    for seed in get_seeds(options, 5):
        for game in STUDY_GAMES[:1] if options.quick else STUDY_GAMES:
            for method in METHOD_FEATURES:
                run_pipeline = partial(run_method, game, method, seed, options.quick)
                yield Run(game, method, seed, partial(measure_agent, run_pipeline))


def run_method(game: str, method: str, seed: int, quick: bool) -> AgentResult:
    """Train and evaluate a player with the features of `method`."""
    pipeline = get_game_pipeline(game, quick)
    model = None
    if method == "untrained":
        episodes, _ = pipeline.get_episodes(seed, None)
        model = make_untrained_rfm(pipeline.make_arena(1), episodes, seed)
    return pipeline.run(seed, feature_names=METHOD_FEATURES[method], model=model)


def conclude(results: Results, output_directory: Path) -> None:
    """Record the step ratios, and plot the learning curves."""
    summarize_curves(results, output_directory / CURVES_FILE)
