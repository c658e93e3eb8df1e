import pkgutil
import subprocess
import sys

import pytest

from gnrl_experiments.cli import commands
from gnrl_experiments.cli.main import main
from gnrl_experiments.cli.registry import COMMANDS


@pytest.mark.parametrize("line", ["--debug rerun missing", "rerun missing --debug"])
def test_debug_prints_the_traceback_before_the_message(line, cli):
    message = cli.get_error("rerun missing")
    assert message.count("\n") == 1
    stderr = cli.get_error(line)
    assert stderr.startswith("Traceback (most recent call last):")
    assert "in read_config" in stderr
    assert stderr.endswith(message)


def test_every_command_module_is_registered():
    module_names = {module.name for module in pkgutil.iter_modules(commands.__path__)}
    assert module_names == {command.module_name for command in COMMANDS.values()}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_only_public_flags(name, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main([name, "--help"])
    assert exit_info.value.code == 0
    help_text = capsys.readouterr().out
    assert "--debug" in help_text
    assert "--rerun-source" not in help_text


def test_importing_main_does_not_import_torch():
    script = "import sys, gnrl_experiments.cli.main; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
