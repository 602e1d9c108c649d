"""The command line. Each command imports the library only when it runs, so that `--help` is quick."""

import gc
import logging
import sys
from copy import copy
from typing import Any

import click

from fastlbp import __version__
from fastlbp.cli import decisions, experiments
from fastlbp.cli.options import CommaList
from fastlbp.errors import InputError
from fastlbp.keywords import in_options


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(in_options(record.getMessage()), err=True)


def _refuse_two_values(command: click.Command, arguments: list[str]) -> None:
    """Refuse an option that is given twice with different values. Click would silently drop the first."""
    while isinstance(command, click.Group) and arguments and arguments[0] in command.commands:
        command, arguments = command.commands[arguments[0]], arguments[1:]
    options = [copy(option) for option in command.params if isinstance(option, click.Option)]
    single = [option for option in options if not option.multiple]
    for option in single:
        option.multiple = True
    collecting = click.Command(command.name, params=[*options])
    values = collecting.make_parser(click.Context(collecting, resilient_parsing=True)).parse_args(list(arguments))[0]
    for option in single:
        if len(set(values.get(str(option.name), ()))) > 1:
            hint = "; write a list as a,b" if isinstance(option.type, CommaList) else ""
            raise click.UsageError(f"{option.opts[-1]} is given twice with different values{hint}")


class _Program(click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        _refuse_two_values(self, args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("fastlbp"), _Messages()
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            raise click.ClickException(in_options(str(error))) from None
        except MemoryError:
            raise click.ClickException("out of memory; try a lower --memory") from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            sys.exit(130)  # as a shell reports Ctrl-C
        finally:
            log.removeHandler(handler)


@click.group(
    cls=_Program,
    commands=[*decisions.COMMANDS, *experiments.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="fastlbp")
def main() -> None:
    """Fast, exact palmprint and hand-vein recognition.

    Start with `fastlbp demo`. In the commands, DATA is a folder of images, a manifest (a table of paths and
    identities), or a feature file from `extract`.
    """


def run() -> None:
    """Run the program. Importing Numba makes many objects but no garbage, so collect garbage less often."""
    gc.set_threshold(200_000)
    try:
        main(prog_name="fastlbp")
    finally:
        gc.freeze()
