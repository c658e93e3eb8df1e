"""`gnrl agent`: train a Stable-Baselines3 agent on a robot or in a game."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from gnrl.agent_directories import DEFAULT_METHOD, PLAIN_METHOD, format_agent_directory
from gnrl.hashing import hash_source, hash_text
from gnrl_agents.games import features as game_features
from gnrl_agents.games.pipeline import GamePipeline
from gnrl_agents.sb3.curves import EpisodeListener
from gnrl_agents.sb3.features import validate_feature_names
from gnrl_agents.sb3.pipeline import AgentResult, RobotPipeline
from gnrl_envs.games import GAMES, load_game_file, make_game
from gnrl_envs.tasks.user_reward import NoReward
from gnrl_experiments.cli.env_factory import (
    get_input_record,
    make_directory_name,
    make_env,
    reject_options,
    resolve_option_paths,
)
from gnrl_experiments.cli.options import AgentOptions
from gnrl_experiments.cli.runtime import configure_torch
from gnrl_experiments.cli.tensorboard_log import TensorBoardLog, validate_tensorboard_extra
from gnrl_experiments.results import (
    ALL_SEEDS,
    Results,
    measure_agent,
    summarize_curves,
)
from gnrl_experiments.run_directory import (
    CURVES_FILE,
    RESULTS_FILE,
    SUMMARY_FILE,
    TENSORBOARD_DIRECTORY,
    lock_run_directory,
    write_json,
)

STEP_COUNT_METRICS = ("env_steps", "team_steps", "watched_steps", "evaluation_steps")
"""The step counts that the summary averages over seeds."""
GAME_OPTIONS = ("teams", "team_steps", "watch_steps")
"""The options that apply only to a game."""
ROBOT_OPTIONS = (
    *("repeat", "infer", "imagine", "random_steps", "reward", "param", "vary", "device", "compile"),
    *("floor", "floating_base", "step_seconds", "episode_seconds"),
)
"""The options that apply only to a robot."""


@dataclass(frozen=True)
class AgentSetup:
    """What the command needs to know about a robot or a game.

    Attributes:
        task_name: The case in `results.csv`.
        resolved: The settings that the options leave to defaults.
        input_record: The hashes and sources of the inputs, for `config.json`.
        run_pipeline: Trains, saves and evaluates an agent for `(method, seed, directory, on_episodes)`.
    """

    task_name: str
    resolved: dict[str, Any]
    input_record: dict[str, Any]
    run_pipeline: Callable[[str, int, Path, EpisodeListener], AgentResult]


def main(options: AgentOptions) -> dict[str, Any]:
    """Train an agent for each seed that the run directory lacks, and return the summary of all seeds."""
    start_time = time.perf_counter()
    configure_torch(options)
    validate_tensorboard_extra(options.tensorboard)
    setup = make_game_setup(options) if is_game(options.env) else make_robot_setup(options)
    default_path = Path("runs") / f"{make_directory_name(options.env)}-agent"
    seeds = tuple(dict.fromkeys(options.seeds or (options.seed,)))
    methods = (DEFAULT_METHOD, PLAIN_METHOD) if options.compare else (DEFAULT_METHOD,)
    # A run directory holds any number of seeds, so `seed` must not distinguish runs.
    saved_options = replace(resolve_option_paths(options), seed=0, seeds=seeds)
    with lock_run_directory(
        default_path, saved_options, setup.resolved, input_record=setup.input_record
    ) as directory:
        results = Results(directory.path / RESULTS_FILE)
        for seed in seeds:
            for method in methods:
                run_pipeline = partial(run_and_log, setup, method, seed, directory.path, options.tensorboard)
                results.measure(setup.task_name, method, seed, partial(measure_agent, run_pipeline))
        summarize_curves(results, directory.path / CURVES_FILE)
        summary = summarize_seeds(results, setup, time.perf_counter() - start_time)
        write_json(directory.path / SUMMARY_FILE, summary)
    return summary | {"curves": directory.path / CURVES_FILE}


def run_and_log(
    setup: AgentSetup, method: str, seed: int, output_directory: Path, tensorboard: bool
) -> AgentResult:
    """Train and evaluate one agent. If `tensorboard` is true, write its returns as a TensorBoard run."""
    log_directory = get_agent_directory(output_directory / TENSORBOARD_DIRECTORY, method, seed)
    with TensorBoardLog(log_directory, tensorboard) as log:

        def write_episode_return(step_count: float, mean_return: float) -> None:
            log.write_scalars(step_count, {"episode_return": mean_return})

        result = setup.run_pipeline(method, seed, output_directory, write_episode_return)
        log.write_scalars(result.step_counts["env_steps"], {"return_mean": float(result.returns.mean())})
    return result


def is_game(name: str) -> bool:
    """Return whether `name` is a Python file, a built-in game or a near misspelling of one."""
    return name.endswith(".py") or bool(get_close_matches(name.lower(), GAMES, cutoff=0.75))


def make_robot_setup(options: AgentOptions) -> AgentSetup:
    """Return the setup for a robot. Raise ValueError if an option is invalid for it."""
    reject_options(options, GAME_OPTIONS, f"{options.env} is not a game")
    repeat = options.repeat or make_env(options.env, options).task.repeat
    env = make_env(options.env, options, None, repeat)
    algorithm = options.algo or "sac"
    feature_names = options.get_feature_names(None, None)
    validate_feature_names(feature_names or ())
    can_imagine = algorithm != "ppo" and not isinstance(env.task.reward, NoReward)
    if options.imagine == "on" and not can_imagine:
        raise ValueError("--imagine on needs --algo sac or td3, and a reward function. Leave out --imagine.")
    pipeline = RobotPipeline(
        env,
        steps=options.steps or RobotPipeline.steps,
        algorithm=algorithm,
        feature_names=feature_names,
        imagined=can_imagine and options.imagine != "off",
        random_steps=options.random_steps,
        model_updates=options.model_updates or RobotPipeline.model_updates,
        infer=options.infer,
        episode_count=options.episodes or RobotPipeline.episode_count,
        compile=options.compile_flag,
        device=options.device,
    )
    pipelines = {DEFAULT_METHOD: pipeline, PLAIN_METHOD: replace(pipeline, feature_names=(), imagined=False)}

    def run_pipeline(
        method: str, seed: int, output_directory: Path, on_episodes: EpisodeListener
    ) -> AgentResult:
        directory = get_agent_directory(output_directory, method, seed)
        return pipelines[method].run(seed, directory, f"{method}, seed {seed}", on_episodes)

    resolved = {"algo": algorithm, "repeat": repeat, "imagined": pipeline.imagined}
    return AgentSetup(env.task.name, resolved, get_input_record(env, options), run_pipeline)


def make_game_setup(options: AgentOptions) -> AgentSetup:
    """Return the setup for a game. Raise ValueError if an option is invalid for it."""
    reject_options(options, ROBOT_OPTIONS, f"{options.env} is a game")
    if options.algo not in (None, "ppo"):
        raise ValueError(f"--algo {options.algo} does not support a game's discrete actions. Use --algo ppo.")
    is_file = options.env.endswith(".py")
    pipeline = GamePipeline(
        partial(load_game_file, Path(options.env)) if is_file else partial(make_game, options.env.lower()),
        steps=options.steps,
        team_count=options.teams,
        team_steps=options.team_steps,
        watch_steps=options.watch_steps,
        model_updates=options.model_updates,
        episode_count=options.episodes,
    )
    names = options.get_feature_names(game_features.DEFAULT_FEATURES, game_features.FEATURE_NAMES) or ()
    game_features.validate_feature_names(names)
    hashes = {"game.name": hash_text(pipeline.game_name)}
    input_record: dict[str, Any] = {"hashes": hashes}
    if is_file:
        input_record["game_source"] = Path(options.env).read_text("utf-8", "replace")
        hashes["game.source"] = hash_source(input_record["game_source"])

    def run_pipeline(
        method: str, seed: int, output_directory: Path, on_episodes: EpisodeListener
    ) -> AgentResult:
        return pipeline.run(
            seed,
            get_agent_directory(output_directory, method, seed),
            f"{method}, seed {seed}",
            on_episodes,
            feature_names=() if method == PLAIN_METHOD else names,
            shared_directory=get_agent_directory(output_directory, DEFAULT_METHOD, seed),
        )

    return AgentSetup(pipeline.game_name, {"algo": "ppo", "features": names}, input_record, run_pipeline)


def get_agent_directory(output_directory: Path, method: str, seed: int) -> Path:
    """Return the subdirectory of a run directory that holds one agent."""
    return output_directory / format_agent_directory(method, seed)


def summarize_seeds(results: Results, setup: AgentSetup, elapsed_seconds: float) -> dict[str, Any]:
    """Return the content of `summary.json`, over all seeds in `results`."""
    metrics_by_seed = {
        seed: metrics
        for (_, method, seed), metrics in sorted(results.runs.items())
        if method == DEFAULT_METHOD
    }
    step_ratios = metrics_by_seed.pop(ALL_SEEDS, {})
    runs = list(metrics_by_seed.values())
    returns_by_method = results.get_metric_values("return_mean")[setup.task_name]
    returns = returns_by_method[DEFAULT_METHOD]
    summary = {
        "task": setup.task_name,
        **setup.resolved,
        "seeds": list(metrics_by_seed),
        "return_mean": fmean(returns),
        "return_deviation": stdev(returns) if len(returns) > 1 else None,
        "returns": returns,
    }
    if PLAIN_METHOD in returns_by_method:
        summary["plain_return_mean"] = fmean(returns_by_method[PLAIN_METHOD])
    summary |= step_ratios
    for name in STEP_COUNT_METRICS:
        if name in runs[0]:
            summary[name] = round(fmean(run[name] for run in runs))
    # After a restart, `elapsed_seconds` omits the seeds of the earlier process.
    summary["seconds"] = max(elapsed_seconds, sum(run["seconds"] for run in runs))
    return summary
