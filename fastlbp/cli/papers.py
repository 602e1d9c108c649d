"""`reproduce`."""

from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options


@click.command()
@click.argument("paper", type=options.choice("lobp", "wdolbp"))
@click.argument("sources", metavar="DATA...", type=click.Path(exists=True, path_type=Path), nargs=-1, required=True)
@options.report_options
@options.image_options
@options.dataset_options
@options.run_options
@options.scale_options
def reproduce(paper: str, sources: tuple[Path, ...], out: Path | None, pictures: bool, **shared: Any) -> None:
    """Run a paper's experiments on each database, and say which of its claims held."""
    from fastlbp.cli.session import Session
    from fastlbp.workflows.reproducing import reproduce

    session = Session(**shared)
    session.check_report(out, pictures, sources)
    session.report(reproduce(paper, sources, seed=session.seed, **session.keywords), out, pictures)


COMMANDS = (reproduce,)
