"""The command `rates`, which rates score files."""

from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options
from fastlbp.cli.options import FILE


@click.command()
@click.argument("files", metavar="SCORES...", type=FILE, nargs=-1)
@click.option("--genuine", type=FILE, metavar="FILE", help="A list of genuine scores, whatever its name.")
@click.option("--impostor", type=FILE, metavar="FILE", help="Its list of impostor scores.")
@click.option(
    "--columns", metavar="A,B", help="What each column holds, such as genuine,-,-,score.  [default: by the header]"
)
@click.option(
    "--direction",
    type=options.choice("distance", "similarity"),
    help="For one file alone, write FILE:distance.  [default: by the format]",
)
@click.option("--names", type=options.CommaList(str), help="One for each result.  [default: the files' own]")
@click.option("--intervals", is_flag=True, help="Add 95% intervals.  [default: with several files]")
@options.out_options
@click.option("--threads", type=int, help="[default: one for each core]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the intervals.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def rates(
    files: tuple[Path, ...], intervals: bool, out: Path | None, title: str | None, as_json: bool, **rest: Any
) -> None:
    """The exact EER and FNMR of score files.

    SCORES are exports of `verify`, PyEER's two lists, bob's files, or tables with a header such as genuine,score.
    """
    from fastlbp.cli.session import Session
    from fastlbp.scores.rating import rate_files

    session = Session(as_json=as_json, title=title, threads=rest.pop("threads"), no_cache=True)
    session.check_report(out, False, [])
    given = [options.file_and_word(str(file)) for file in files]
    session.report(rate_files(given, intervals=True if intervals or out else None, **rest), out, False)


COMMANDS = (rates,)
