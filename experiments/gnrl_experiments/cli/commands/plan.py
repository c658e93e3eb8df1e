"""`gnrl plan`: control a task by planning with a trained model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gnrl
import gnrl_envs
from gnrl import plot
from gnrl.files import RUN_CONFIG_FILE
from gnrl.hashing import describe_changes, hash_reward
from gnrl.models import LearnedModel
from gnrl.policy import POLICY_FILE
from gnrl_agents import MPC, diagnose, play_real_time
from gnrl_agents.learning.checkpoint import load_ensemble
from gnrl_envs.tasks.user_reward import NoReward
from gnrl_envs.video import validate_video_path
from gnrl_experiments.cli.env_factory import get_input_record, make_env, reject_options
from gnrl_experiments.cli.evaluation import (
    evaluate_mpc,
    make_mpc_settings,
    make_seeded_envs,
    record_video,
)
from gnrl_experiments.cli.formatting import print_message
from gnrl_experiments.cli.options import PlanOptions, TrainedControlOptions
from gnrl_experiments.cli.runtime import configure_torch
from gnrl_experiments.run_directory import read_config
from gnrl_experiments.run_inputs import describe_source_changes


def main(options: PlanOptions) -> dict[str, Any]:
    """Run the evaluation episodes, and return their summary, or the diagnosis with `--diagnose`."""
    configure_torch(options)
    if options.real_time:
        unsupported = ("diagnose", "gif", "video", "probe", "replan_every")
        reject_options(options, unsupported, "--real-time plans continuously, and records no states")
    if options.gif is not None:
        if options.gif.suffix.lower() != ".gif" or options.gif.is_dir():
            raise ValueError(f"--gif needs a file name that ends in .gif, not {options.gif}.")
        options.gif.parent.mkdir(parents=True, exist_ok=True)
    if options.video is not None:
        validate_video_path(options.video)
    learned_models, env, policy = load_control_inputs(options)
    dt = learned_models[0].dt
    models: Sequence[gnrl.Model] = [gnrl_envs.Simulator(env)] if options.simulator else learned_models
    if options.real_time:
        return run_real_time(models, policy, options)
    if options.diagnose:
        return run_diagnosis(models, policy, options)
    evaluation, summary = evaluate_mpc(models, options.env, options, policy)
    if options.gif is not None:
        motions = {env.task.name: evaluation.get_episode_states(0)}
        plot.animate(env.robot, motions, dt, evaluation.get_episode_params(0), path=options.gif)
    return summary | record_video(evaluation, dt, options.env, options)


def load_control_inputs(
    options: TrainedControlOptions,
) -> tuple[list[LearnedModel], gnrl_envs.RobotEnv, gnrl.Policy | None]:
    """Return the ensemble, an unseeded env at its step, and the policy to plan with, if any.

    Raises:
        ValueError: If they do not match each other, or there is no reward to plan for.
    """
    models = load_models(options)
    env = make_env(options.env, options, repeat=models[0].repeat)
    models[0].validate_dt(env.step_seconds * env.repeat)
    policy = load_matching_policy(env, options)
    if isinstance(env.task.reward, NoReward) and (policy is None or policy.reward is None):
        raise ValueError(env.task.reward.message)
    return models, env, policy


def load_models(options: TrainedControlOptions) -> list[LearnedModel]:
    """Return the model and the ensemble's other members, each bound to the env's robot.

    Raises:
        ValueError: If a file is invalid, or a model is for another robot and `options.transfer` is false.
    """
    directories = (options.model, *options.ensemble)
    models = [model for directory in directories for model in load_ensemble(directory, options.device)]
    env = make_env(options.env, options)
    if not options.transfer:
        for model in models:
            model.validate_robot(env.robot)
    return [model.on(env.robot, env.step_seconds * env.task.repeat) for model in models]


def load_matching_policy(env: gnrl_envs.RobotEnv, options: TrainedControlOptions) -> gnrl.Policy | None:
    """Return the policy to plan with, or None.

    A critic for another reward would mislead the planner, so only `--policy on` allows one.

    Raises:
        ValueError: If the options require a policy, and it is missing or does not match `env`.
    """
    is_required = options.policy == "on" or options.planner == "policy"
    if options.policy == "off" or not (is_required or (options.model / POLICY_FILE).exists()):
        return None
    policy = gnrl.load_policy(options.model, options.device)
    if options.policy != "on" and (changes := describe_task_changes(policy, env, options)):
        message = (
            f"The policy may not match this task, reward and --param: {'; '.join(changes)}. "
            "To use it, add --policy on."
        )
        if is_required:
            raise ValueError(message)
        print_message(message)
        return None
    if not options.transfer:
        policy.validate_robot(env.robot)
    return policy


def describe_task_changes(
    policy: gnrl.Policy, env: gnrl_envs.RobotEnv, options: TrainedControlOptions
) -> list[str]:
    """Return a clause for each way in which the task of `env` differs from the policy's."""
    if policy.config.task != env.task.name:
        return [f"its task is {policy.config.task}, not {env.task.name}"]
    if policy.reward_hashes is not None:
        return describe_changes(policy.reward_hashes, hash_reward(env.task.reward))
    if not (options.model / RUN_CONFIG_FILE).exists():
        return ["its file does not record the reward"]
    return describe_source_changes(read_config(options.model), get_input_record(env, options))


def run_real_time(
    models: Sequence[gnrl.Model], policy: gnrl.Policy | None, options: PlanOptions
) -> dict[str, Any]:
    """Return the summary of episodes in which the simulator does not wait for the controller."""
    if options.planner == "policy":
        raise ValueError("--real-time runs a search in the background. Leave out --planner policy.")
    envs = make_seeded_envs(options.env, options, repeat=1)
    settings = make_mpc_settings(options, policy)
    agent = MPC(models, envs[0].robot, envs[0].task, **settings)
    summary = play_real_time(agent, envs, progress=True).summarize()
    return summary | {"planner": settings["planner"], "with_policy": policy is not None}


def run_diagnosis(
    models: Sequence[gnrl.Model], policy: gnrl.Policy | None, options: PlanOptions
) -> dict[str, Any]:
    """Return whether the model, the planner or the reward limits the return, and each trial's return."""
    if options.simulator or options.gif or options.video or options.planner == "policy":
        raise ValueError(
            "--diagnose compares planners. Leave out --simulator, --gif, --video and --planner policy."
        )
    make_envs = partial(make_seeded_envs, options.env, options, models[0].repeat)
    diagnosis = diagnose(models, make_envs, progress=True, **make_mpc_settings(options, policy))
    trials = [{"trial": name, "return_mean": value} for name, value in diagnosis.returns.items()]
    return {
        "return_mean": trials[0]["return_mean"],
        "culprit": diagnosis.culprit,
        "advice": diagnosis.advice,
        "trials": trials,
    }
