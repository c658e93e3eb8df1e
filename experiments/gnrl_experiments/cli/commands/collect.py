"""`gnrl collect`: collect episodes of random actions into a data file."""

from typing import Any

import gnrl
import gnrl_envs
from gnrl_experiments.cli.env_factory import make_env
from gnrl_experiments.cli.options import CollectOptions
from gnrl_experiments.run_directory import validate_output_path


def main(options: CollectOptions) -> dict[str, Any]:
    """Write the data file, and return a summary of each env's episodes."""
    if not options.envs:
        raise ValueError("Name at least one task, such as cartpole-swingup, or a robot file.")
    validate_output_path(options.out, options.overwrite)
    envs = [make_env(name, options, options.seed + index) for index, name in enumerate(options.envs)]
    groups = [
        gnrl_envs.collect(
            env,
            options.steps // len(envs),
            repeat=options.repeat or env.task.repeat,
            episode_length=options.episode_length,
            progress=True,
        )
        for env in envs
    ]
    gnrl.save_data(options.out, groups)
    return {
        "out": options.out,
        "env_steps": sum(group.steps for group in groups),
        "data": [group.summarize() for group in groups],
    }
