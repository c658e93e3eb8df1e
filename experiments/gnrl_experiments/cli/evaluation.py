"""Closed-loop evaluation of a controller, as `run` and `plan` configure it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import gnrl
import gnrl_envs
from gnrl.compiler import KernelMonitor
from gnrl.planning import DEFAULT_PLANNER
from gnrl_agents import MPC, Agent, EvaluationResult, Reflex, play
from gnrl_agents.evaluation import summarize_evaluation
from gnrl_experiments.cli.env_factory import make_env
from gnrl_experiments.cli.formatting import print_message
from gnrl_experiments.cli.options import ControlOptions, LearnOptions, PlanOptions


def make_mpc_settings(options: ControlOptions, policy: gnrl.Policy | None) -> dict[str, Any]:
    """Return the keyword arguments of `MPC`. The caller validates the model and the policy for the env."""
    return {
        "planner": options.planner or (DEFAULT_PLANNER if policy is None else "guided"),
        "policy": policy,
        "lookahead": options.lookahead,
        "replan_every": options.replan_every,
        "feedback": isinstance(options, PlanOptions) and options.feedback,
        "probe": options.probe,
        "caution": options.caution,
        "deadline": None if options.deadline_ms is None else options.deadline_ms / 1000,
        "max_rate": options.max_rate,
        "fallback": options.fallback or None,
        "seed": options.seed,
        "transfer": True,
        "compile": options.compile_flag,
    }


def make_agent(
    models: Sequence[gnrl.Model], env: gnrl_envs.RobotEnv, options: ControlOptions, policy: gnrl.Policy | None
) -> Agent:
    """Return an `MPC` for `env`, or a `Reflex` if `options.planner` is `policy`.

    Raises:
        ValueError: If the planner needs a policy and there is none, or an option is invalid.
    """
    if options.planner != "policy":
        return MPC(models, env.robot, env.task, **make_mpc_settings(options, policy))
    if policy is None:
        raise ValueError("--planner policy needs the policy from gnrl learn. Leave out --policy off.")
    return Reflex(policy, env.task, max_rate=options.max_rate, transfer=True)


def make_seeded_envs(
    env_name: str, options: ControlOptions | LearnOptions, repeat: int
) -> list[gnrl_envs.RobotEnv]:
    """Return one env per evaluation episode."""
    return [make_env(env_name, options, seed, repeat) for seed in make_episode_seeds(options)]


def make_episode_seeds(options: ControlOptions | LearnOptions) -> list[int]:
    """Return a seed per evaluation episode. They differ from `options.seed`, which seeds data collection."""
    return np.random.SeedSequence(options.seed).generate_state(options.episodes).tolist()


def evaluate_mpc(
    models: Sequence[gnrl.Model], env_name: str, options: ControlOptions, policy: gnrl.Policy | None = None
) -> tuple[EvaluationResult, dict[str, Any]]:
    """Run the evaluation episodes with MPC, or with `policy` alone if `options.planner` is `policy`.

    Args:
        models: One model, or an ensemble.
        env_name: A task, a Gymnasium id, or the path of a robot file.
        options: The settings of the env and the controller.
        policy: Guides the planner, if given.

    Returns:
        The episodes, and their summary for the command's result.

    Raises:
        ValueError: If the planner needs a policy and there is none, or an option is invalid.
    """
    envs = make_seeded_envs(env_name, options, models[0].repeat)
    settings = make_mpc_settings(options, policy)
    agent = make_agent(models, envs[0], options, policy)
    with KernelMonitor() as monitor:
        evaluation = play(agent, envs, progress=True)
    summary = summarize_evaluation(evaluation, settings["planner"])
    summary["with_policy"] = policy is not None
    summary["compiled"] = monitor.call_count > 0
    if options.deadline_ms is not None:
        summary["missed_deadlines"] = int(
            (1000 * evaluation.decision_seconds[1:] > options.deadline_ms).sum()
        )
    return evaluation, summary


def record_video(
    evaluation: EvaluationResult, dt: float, env_name: str, options: ControlOptions
) -> dict[str, Any]:
    """Render the first episode, whose states are `dt` seconds apart, into `options.video` if that is set.

    Returns:
        The `video` entry of the result, if any. It is None if rendering fails, which is not an error.
    """
    if options.video is None:
        return {}
    env = make_env(env_name, options, make_episode_seeds(options)[0])
    # The reset puts the first episode's targets into the scene.
    env.reset()
    try:
        gnrl_envs.write_video(env, evaluation.get_episode_states(0), dt, options.video)
    except OSError as error:
        print_message(str(error))
        return {"video": None}
    return {"video": options.video}
