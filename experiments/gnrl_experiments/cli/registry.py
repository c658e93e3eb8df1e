"""The command table. To add a command, write its options class and its module, and list both here."""

from typing import Any, NamedTuple

from gnrl_experiments.cli.options import (
    AgentOptions,
    BenchOptions,
    CollectOptions,
    CommandOptions,
    EvalOptions,
    ExportOptions,
    ImportOptions,
    InspectOptions,
    LearnOptions,
    PlanOptions,
    RelationsOptions,
    ReproduceOptions,
    RerunOptions,
    RunOptions,
    TrainOptions,
    ViewOptions,
)
from gnrl_experiments.cli.runtime import import_without_gc


class Command(NamedTuple):
    """A subcommand of `gnrl`.

    Attributes:
        options_class: The dataclass that the command's arguments are parsed into.
        module_name: The module in `gnrl_experiments.cli.commands` whose `main(options)` runs the command.
    """

    options_class: type[CommandOptions]
    module_name: str


COMMANDS = {
    "run": Command(RunOptions, "run"),
    "learn": Command(LearnOptions, "learn"),
    "agent": Command(AgentOptions, "agent"),
    "inspect": Command(InspectOptions, "inspect"),
    "collect": Command(CollectOptions, "collect"),
    "import": Command(ImportOptions, "import_logs"),
    "train": Command(TrainOptions, "train"),
    "eval": Command(EvalOptions, "evaluate"),
    "plan": Command(PlanOptions, "plan"),
    "view": Command(ViewOptions, "view"),
    "relations": Command(RelationsOptions, "relations"),
    "export": Command(ExportOptions, "export"),
    "reproduce": Command(ReproduceOptions, "reproduce"),
    "bench": Command(BenchOptions, "bench"),
    "rerun": Command(RerunOptions, "rerun"),
}


def get_command_name(options: CommandOptions) -> str:
    """Return the key in `COMMANDS` of the command that `options` configures."""
    names = {command.options_class: name for name, command in COMMANDS.items()}
    return names[type(options)]


def run_command(options: CommandOptions) -> dict[str, Any] | None:
    """Run the command that `options` configures, and return the result to print, if any.

    The command's module is imported only here, so that `--help` does not import torch.
    """
    command = COMMANDS[get_command_name(options)]
    return import_without_gc(f"gnrl_experiments.cli.commands.{command.module_name}").main(options)
