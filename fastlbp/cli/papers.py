"""`reproduce`."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options
from fastlbp.cli.reporting import Output, report_options


@click.command()
@click.argument("paper", type=options.choice("lobp", "wdolbp"))
@click.argument("sources", metavar="DATA...", type=click.Path(exists=True, path_type=Path), nargs=-1, required=True)
@report_options
@options.image_options
@options.dataset_options
@options.run_options
@options.scale_options
def reproduce(paper: str, sources: tuple[Path, ...], out: Path | None, pictures: bool, **shared: Any) -> None:
    """Run a paper's experiments on each database, and say which of its claims held."""
    from fastlbp.cli.request import Request
    from fastlbp.report.papers import SECTIONS, study_document
    from fastlbp.report.text import as_json

    experiments = import_module(f"fastlbp.evaluation.{paper}_paper")
    shared |= {"method": list(experiments.METHODS), "preset": shared["preset"] or experiments.PRESET}
    output = Output(out, pictures, list(sources))

    def study(source: Path) -> tuple[Any, dict[str, Any]]:
        request = Request(**shared)
        data, dataset = request.load(source)
        hands, summary = output.hands(data, dataset), request.describe(data)
        found = experiments.reproduce(data, request.seed, request.run)
        section = SECTIONS[paper](source, data, found, hands)
        if not request.as_json:
            click.echo(section.text() + "\n")
        return section, {"name": section.title, "dataset": summary, **study_document(found, data)}

    sections, databases = zip(*map(study, sources), strict=True)
    document = {"paper": paper, "databases": databases}
    if shared["as_json"]:
        click.echo(as_json(document))
    if out:
        output.write(f"The {paper.upper()} paper, reproduced", list(sections), document)


COMMANDS = (reproduce,)
