"""`gnrl learn --offline`: learn a policy from a trained model, with no simulator step."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnrl_agents import ModelVectorEnv, OfflineConfig, Reflex, learn_offline, play
from gnrl_agents.learning.checkpoint import load_ensemble, read_curve
from gnrl_agents.learning.offline import hash_models
from gnrl_experiments.cli.env_factory import (
    get_input_record,
    make_directory_name,
    make_env,
    reject_options,
    resolve_option_paths,
)
from gnrl_experiments.cli.evaluation import make_seeded_envs
from gnrl_experiments.cli.formatting import print_message
from gnrl_experiments.cli.options import LearnOptions
from gnrl_experiments.cli.tensorboard_log import TensorBoardLog
from gnrl_experiments.run_directory import (
    ROUNDS_DIRECTORY,
    SUMMARY_FILE,
    TENSORBOARD_DIRECTORY,
    lock_run_directory,
    remove_rounds,
    write_json,
)

ONLINE_OPTIONS = (
    "steps",
    "extend",
    "repeat",
    "infer",
    "members",
    "model_updates",
    "learn_reward",
    "planner",
    "lookahead",
)
"""The options that configure data collection, model training or planning, none of which `--offline` does."""


def run_offline_learning(options: LearnOptions) -> dict[str, Any]:
    """Run or resume offline learning, evaluate the policy in the env's simulator, and return the summary."""
    reject_options(options, ONLINE_OPTIONS, "--offline trains only a policy, at the step of --model")
    if not isinstance(options.model, Path):
        raise ValueError(
            f"--offline needs a trained model, not the architecture {options.model}. Add --model DIR, "
            f"as from gnrl train. For a directory named {options.model}, write ./{options.model}."
        )
    model_path = options.model.resolve()
    models = load_ensemble(model_path, options.device)
    env = ModelVectorEnv(models[0], make_env(options.env, options), 1).source_env
    config = OfflineConfig(
        policy_updates=options.policy_updates,
        seed=options.seed,
        shaped_reward=options.shaped_reward,
    )
    input_record = get_input_record(env, options)
    input_record["hashes"] |= hash_models(models)
    default_path = Path("runs") / f"{make_directory_name(options.env)}-offline-seed{options.seed}"
    if model_path.is_relative_to((options.out or default_path).resolve()):
        raise ValueError(f"The run would replace its input {options.model}. Choose another --out.")
    saved_options = replace(resolve_option_paths(options), model=model_path)
    lock = lock_run_directory(default_path, saved_options, {"learning": config}, input_record=input_record)
    with (
        lock as directory,
        TensorBoardLog(directory.path / TENSORBOARD_DIRECTORY, options.tensorboard) as log,
    ):
        if not directory.is_finished:
            learned = learn_offline(
                env,
                models,
                config,
                checkpoint=directory.path / ROUNDS_DIRECTORY,
                compile=options.compile_flag,
                progress=True,
                on_round=partial(log.write_curve, "policy_updates"),
            )
            learned.write_files(directory.path)
            evaluation = play(
                Reflex(learned.policy, env.task), make_seeded_envs(options.env, options, env.repeat)
            )
            last_round = learned.curve[-1]
            summary = {
                "task": env.task.name,
                "seed": options.seed,
                "model_return_mean": last_round["model_return"],
                "share_outside_training": last_round["share_outside_training"],
                "simulator_return_mean": float(evaluation.returns.mean()),
                "simulator_returns": evaluation.returns.tolist(),
                "env_steps": 0,
                "evaluation_steps": evaluation.steps,
                "learning_seconds": last_round["seconds"],
            }
            write_json(directory.path / SUMMARY_FILE, summary)
            remove_rounds(directory.path)
        log.write_curve("policy_updates", read_curve(directory.path)["rows"])
        print_message(
            f"model_return_mean is the model's prediction. simulator_return_mean is measured in MuJoCo on "
            f"{options.env}, after learning. Neither is measured on the robot that supplied the data."
        )
        return directory.read_summary() | {"out": directory.path}
