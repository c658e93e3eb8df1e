"""The options dataclass of each command. These modules do not import torch, so that `--help` is fast.

A field is a flag and a key in `config.json`, and its docstring is the help text.
"""

from gnrl_experiments.cli.options.base import (
    CommandOptions,
    CompileOptions,
    DeviceOptions,
    EnvOptions,
    EpisodeCount,
    ModelName,
    PlannerName,
    Repeat,
    RobotFileOptions,
    RunDirectoryOptions,
    Seed,
    Substeps,
)
from gnrl_experiments.cli.options.control import (
    AgentOptions,
    ControlOptions,
    LearnOptions,
    PlanOptions,
    RunOptions,
    TrainedControlOptions,
    ViewOptions,
)
from gnrl_experiments.cli.options.data import CollectOptions, ImportOptions, InspectOptions
from gnrl_experiments.cli.options.models import EvalOptions, ExportOptions, RelationsOptions, TrainOptions
from gnrl_experiments.cli.options.studies import BenchOptions, ReproduceOptions, RerunOptions

__all__ = [
    "AgentOptions",
    "BenchOptions",
    "CollectOptions",
    "CommandOptions",
    "CompileOptions",
    "ControlOptions",
    "DeviceOptions",
    "EnvOptions",
    "EpisodeCount",
    "EvalOptions",
    "ExportOptions",
    "ImportOptions",
    "InspectOptions",
    "LearnOptions",
    "ModelName",
    "PlanOptions",
    "PlannerName",
    "RelationsOptions",
    "Repeat",
    "ReproduceOptions",
    "RerunOptions",
    "RobotFileOptions",
    "RunDirectoryOptions",
    "RunOptions",
    "Seed",
    "Substeps",
    "TrainOptions",
    "TrainedControlOptions",
    "ViewOptions",
]
