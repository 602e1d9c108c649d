"""Runs the command line in this process."""

import json

from click.testing import CliRunner

from fastlbp.cli import main


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def text(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def document(*arguments):
    """Standard output under --json, which must be one object with no NaN or Infinity."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    found = json.loads(text(*arguments, "--json"), parse_constant=refuse)
    assert isinstance(found, dict)
    return found


def refusal(*arguments):
    """The message of a command that must fail. A traceback would be raised here."""
    result = run(*arguments)
    assert result.exit_code != 0, result.output
    return result.stderr
