"""`gnrl view`: show a controlled robot, or a data file over the model's prediction, in a browser."""

from dataclasses import fields

import gnrl
from gnrl_agents import replay, view
from gnrl_agents.viewer.api import validate_view_extra
from gnrl_experiments.cli.commands.plan import load_control_inputs
from gnrl_experiments.cli.env_factory import make_env, reject_options
from gnrl_experiments.cli.evaluation import make_agent, make_seeded_envs
from gnrl_experiments.cli.options import CompileOptions, RobotFileOptions, ViewOptions
from gnrl_experiments.cli.runtime import configure_torch

REPLAY_OPTIONS = {"model", "env", "data", "transfer", "host", "port"}
"""The options that apply with `--data`, besides those of the device and of a robot file."""


def main(options: ViewOptions) -> None:
    """Serve the page until Ctrl-C."""
    validate_view_extra()
    configure_torch(options)
    if options.data is None:
        serve_control(options)
        return
    base_classes = (CompileOptions, RobotFileOptions) if options.env else (CompileOptions,)
    allowed_names = REPLAY_OPTIONS | {field.name for base in base_classes for field in fields(base)}
    other_names = tuple(field.name for field in fields(options) if field.name not in allowed_names)
    reject_options(options, other_names, "--data replays recorded episodes")
    replay(
        gnrl.load(options.model, options.device),
        gnrl.load_data(options.data),
        make_env(options.env, options, options.seed) if options.env else None,
        transfer=options.transfer,
        compile=options.compile_flag,
        host=options.host,
        port=options.port,
    )


def serve_control(options: ViewOptions) -> None:
    """Serve the robot under the controller of `gnrl plan`, starting with that command's first episode."""
    if not options.env:
        raise ValueError("Name the env to control, as in: gnrl view DIR ENV. Or replay a file with --data.")
    models, _, policy = load_control_inputs(options)
    env = make_seeded_envs(options.env, options, models[0].repeat)[0]
    agent = make_agent(models, env, options, policy)
    view(agent, env, model=models[0], compile=options.compile_flag, host=options.host, port=options.port)
