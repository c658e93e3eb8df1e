"""`gnrl learn`: learn a task from scratch, in rounds of data collection and training."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import gnrl
from gnrl_agents import LearnConfig, learn
from gnrl_agents.evaluation import summarize_evaluation
from gnrl_agents.learning.checkpoint import read_curve
from gnrl_agents.learning.config import choose_repeat
from gnrl_agents.references import measure_reference_returns
from gnrl_experiments.cli.continuation import (
    load_finished_run,
    read_saved_run,
    resolve_defaults,
    validate_extension,
)
from gnrl_experiments.cli.env_factory import (
    get_input_record,
    make_directory_name,
    make_env,
    resolve_option_paths,
)
from gnrl_experiments.cli.evaluation import make_seeded_envs
from gnrl_experiments.cli.offline_learning import run_offline_learning
from gnrl_experiments.cli.options import LearnOptions, ModelName
from gnrl_experiments.cli.runtime import configure_torch
from gnrl_experiments.cli.tensorboard_log import TensorBoardLog, validate_tensorboard_extra
from gnrl_experiments.report.builder import build_report, get_method_name
from gnrl_experiments.run_directory import (
    REPORT_FILE,
    ROUNDS_DIRECTORY,
    SUMMARY_FILE,
    TENSORBOARD_DIRECTORY,
    lock_run_directory,
    make_config,
    remove_rounds,
    write_config,
    write_json,
)

MAX_REFERENCE_EPISODES = 2
"""The limit on the episodes that measure the returns of doing nothing and of random control."""


def main(options: LearnOptions) -> dict[str, Any]:
    """Run or resume the learning loop, write the report, and return the summary."""
    start_time = time.perf_counter()
    configure_torch(options)
    validate_tensorboard_extra(options.tensorboard)
    options = resolve_defaults(options)
    if options.offline:
        return run_offline_learning(options)
    if isinstance(options.model, Path):
        raise ValueError(
            f"--model {options.model} is none of {', '.join(get_args(ModelName))}. "
            "Add --offline to learn from the trained model in that directory."
        )
    saved_config = read_saved_run(options)
    # A run keeps its action repeat, whatever the default was when it started.
    repeat = options.repeat or saved_config.get("resolved", {}).get("repeat")
    repeat = repeat or choose_repeat(make_env(options.env, options).step_seconds)
    env = make_env(options.env, options, options.seed, repeat)
    default_path = Path("runs") / f"{make_directory_name(options.env)}-learn-seed{options.seed}"
    config = LearnConfig(
        steps=options.steps,
        model=options.model,
        infer=options.infer,
        members=options.members,
        model_updates=options.model_updates,
        policy_updates=options.policy_updates,
        learn_reward=options.learn_reward,
        planner=None if options.planner == "policy" else options.planner,
        lookahead=options.lookahead,
        episodes=options.episodes,
        seed=options.seed,
        shaped_reward=options.shaped_reward,
    )
    resolved = {"repeat": repeat, "learner": {**vars(config), "steps": None}}
    saved_options = replace(resolve_option_paths(options), extend=False)
    saved_steps = saved_config["options"]["steps"] if options.extend else options.steps
    input_record = get_input_record(env, options)
    lock = lock_run_directory(
        default_path, replace(saved_options, steps=saved_steps), resolved, input_record=input_record
    )
    with (
        lock as directory,
        TensorBoardLog(directory.path / TENSORBOARD_DIRECTORY, options.tensorboard) as log,
    ):
        if options.steps != saved_steps:
            validate_extension(directory.path, options.steps)
            # This directory marks the run as unfinished, so it must precede the new configuration.
            (directory.path / ROUNDS_DIRECTORY).mkdir(exist_ok=True)
            write_config(directory.path, make_config(saved_options, resolved, input_record))
        elif directory.is_finished:
            log.write_curve("env_steps", read_curve(directory.path)["rows"])
            return directory.read_summary() | {"report": directory.path / REPORT_FILE}
        learned = learn(
            env,
            config,
            repeat=repeat,
            previous=load_finished_run(directory.path, options.device),
            checkpoint=directory.path / ROUNDS_DIRECTORY,
            device=options.device,
            compile=options.compile_flag,
            progress=True,
            on_round=partial(log.write_curve, "env_steps"),
        )
        log.write_curve("env_steps", learned.curve)
        learned.write_files(directory.path)
        assert learned.evaluation is not None
        method_name = get_method_name(options.model)
        model = learned.models[0]
        last_round = learned.curve[-1]
        test_data = learned.evaluation.to_episodes(env) or learned.data
        errors = gnrl.rollout_errors(model, test_data)
        reference_envs = make_seeded_envs(
            options.env, replace(options, episodes=min(options.episodes, MAX_REFERENCE_EPISODES)), repeat
        )
        summary = {
            "task": env.task.name,
            "seed": options.seed,
            **summarize_evaluation(learned.evaluation, options.planner),
            "policy_return_mean": last_round["policy_return"],
            "reference_returns": measure_reference_returns(reference_envs, options.seed),
            "env_steps": learned.data.steps,
            "evaluation_steps": int(sum(row["evaluation_steps"] for row in learned.curve)),
            "rollout_error": errors.at_horizons(),
            "learning_seconds": last_round["seconds"],
            # After a restart, the elapsed time omits the rounds of the earlier process.
            "seconds": max(time.perf_counter() - start_time, last_round["seconds"]),
        }
        write_json(directory.path / SUMMARY_FILE, summary)
        build_report(
            directory.path,
            summary,
            {method_name: model},
            {method_name: errors},
            test_data,
            learned.evaluation,
            learned.curve,
            is_standard_task=options.reward is None and not options.vary,
        )
        remove_rounds(directory.path)
    return summary | {"report": directory.path / REPORT_FILE}
