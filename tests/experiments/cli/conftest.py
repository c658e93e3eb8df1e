import json

import pytest

from gnrl_experiments.cli.main import main


class CommandRunner:
    """Runs `gnrl` command lines in this process, and keeps the last one's stderr."""

    def __init__(self, capsys):
        self.capsys = capsys
        self.stderr = ""

    def run(self, line, expected_status=0):
        """Return the stdout of `line`, after checking its exit status."""
        self.capsys.readouterr()
        status = main(line.split())
        stdout, self.stderr = self.capsys.readouterr()
        assert status == expected_status, self.stderr
        return stdout

    def get_result(self, line):
        """Return the JSON result of `line`, which must succeed."""
        return json.loads(self.run(f"{line} --json"))

    def get_error(self, line):
        """Return the stderr of `line`, which must exit with status 2 and print no result."""
        assert self.run(line, expected_status=2) == ""
        return self.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """A `CommandRunner` in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return CommandRunner(capsys)
