from types import SimpleNamespace

import pytest

from rgbt_tracker_ros.cli import main


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs `rgbt-tracker` in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run_main(*argv):
        try:
            exit_status = main([str(argument) for argument in argv])
        except SystemExit as error:
            exit_status = error.code
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(exit_status=exit_status, stdout=stdout, stderr=stderr)

    return run_main


@pytest.fixture
def run_expecting_error(run_cli):
    """Return a function that runs a command, expects a usage error, and returns its one-line message."""

    def get_error_line(*argv):
        result = run_cli(*argv)
        assert result.exit_status == 2
        (line,) = result.stderr.splitlines()
        return line

    return get_error_line
