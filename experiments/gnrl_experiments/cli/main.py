"""The entry point of `gnrl`: argument parsing, error reporting and printing of the result."""

import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict

import tyro
from pydantic import TypeAdapter, ValidationError

from gnrl_experiments.cli.formatting import format_flag, format_json, format_text, print_message
from gnrl_experiments.cli.options import CommandOptions
from gnrl_experiments.cli.registry import COMMANDS, run_command
from gnrl_experiments.cli.runtime import configure_allocator

USER_ERROR_STATUS = 2
"""The exit status for invalid input."""
INTERRUPTED_STATUS = 130
"""The exit status after Ctrl-C, by the shell's convention for SIGINT."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Its result goes to stdout, and progress and errors go to stderr.

    Args:
        arguments: The command line without the program name. The default is that of the process.

    Returns:
        The exit status: 0, `USER_ERROR_STATUS` or `INTERRUPTED_STATUS`.

    Raises:
        SystemExit: After `--help`, or if the arguments cannot be parsed.
    """
    options = parse_arguments(sys.argv[1:] if arguments is None else arguments)
    configure_allocator()
    try:
        TypeAdapter(type(options)).validate_python(asdict(options))
        with redirect_stdout(sys.stderr):
            result = run_command(options)
    except (ValueError, OSError, ImportError, KeyboardInterrupt) as error:
        if options.debug:
            traceback.print_exc()
        print_message(describe_error(error))
        return INTERRUPTED_STATUS if isinstance(error, KeyboardInterrupt) else USER_ERROR_STATUS
    if result is not None:
        print(format_json(result) if options.json else format_text(result))
    return 0


def parse_arguments(arguments: Sequence[str]) -> CommandOptions:
    """Return the options of the command that `arguments` name. `--debug` may precede the command name."""
    arguments = list(arguments)
    if arguments[:1] == ["--debug"]:
        arguments.insert(1, arguments.pop(0))
    return tyro.extras.subcommand_cli_from_dict(
        {name: command.options_class for name, command in COMMANDS.items()},
        prog="gnrl",
        description="Learn a robot's dynamics as a graph network, and control the robot with that model. "
        "Add --debug to any command to print the traceback of an error.",
        args=arguments,
        config=(tyro.conf.FlagCreatePairsOff,),
    )


def describe_error(error: BaseException) -> str:
    """Return the one-line message for an exception that ended a command."""
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Completed work is saved."
    if isinstance(error, ValidationError):
        details = error.errors()[0]
        flag = format_flag(str(details["loc"][0]))
        return f"{flag} cannot be {details['input']}: {details['msg'].lower()}."
    return str(error)


if __name__ == "__main__":
    sys.exit(main())
