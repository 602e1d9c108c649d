"""The command line: parse, call the library, print. Commands import the library only once they run."""

import gc
import logging
import sys
from typing import Any

import click

from fastlbp import __version__
from fastlbp.cli import evaluate, everyday, gallery, papers, rates, show, storage
from fastlbp.errors import InputError
from fastlbp.keywords import in_options

_INTERRUPTED = 130


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(in_options(record.getMessage()), err=True)


class _Program(click.Group):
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
            sys.exit(_INTERRUPTED)
        finally:
            log.removeHandler(handler)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="fastlbp")
def main() -> None:
    """Fast, exact palmprint and hand-vein recognition.

    DATA is a folder of images, a manifest, or a feature file from `extract`.
    """


for _module in (evaluate, everyday, gallery, papers, rates, show, storage):
    for _command in _module.COMMANDS:
        main.add_command(_command)


def run() -> None:
    """The program. Importing Numba makes many objects and no garbage, so collecting slows the start and the exit."""
    gc.set_threshold(200_000)
    try:
        main(prog_name="fastlbp")
    finally:
        gc.freeze()
