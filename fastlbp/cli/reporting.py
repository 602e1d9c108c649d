"""`--out` and `--pictures`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastlbp.cli import options
from fastlbp.cli.options import FILE
from fastlbp.errors import InputError

if TYPE_CHECKING:
    from fastlbp.datasets.dataset import Dataset
    from fastlbp.report.document import Section
    from fastlbp.report.sections import Hands
    from fastlbp.store.feature_set import FeatureSet

report_options = options.group(
    click.option("--out", type=FILE, metavar="DIR", help="Write a report, figures and tables, with intervals."),
    click.option("--pictures", is_flag=True, help="Put pictures of the hardest hands in the report."),
)

# These change no result, and a report is passed around.
_UNRECORDED = ("out", "export", "cache", "scheduler")


class Output:
    """Made before the long work, so that what would stop the report stops the run at once."""

    def __init__(self, folder: Path | None, pictures: bool, sources: list[Path]) -> None:
        self._pictures = pictures
        if folder is None:
            if pictures:
                raise InputError("--pictures belongs to --out")
            return
        from fastlbp.report.folder import ReportFolder

        for source in sources:
            if folder.resolve().is_relative_to(source.resolve()):
                raise InputError(f"--out {folder} is inside {source}, where its figures would be read as hands")
        self._folder = ReportFolder(folder)

    def hands(self, data: "FeatureSet", dataset: "Dataset | None") -> "Hands | None":
        if not self._pictures:
            return None
        if dataset is None:
            raise InputError("--pictures needs images as DATA, and a file of features holds none")
        files = {name: row for row, name in enumerate(dataset.names)}
        return lambda rows: dataset.subset([files[data.names[row]] for row in rows]).images()

    def write(self, title: str, sections: "list[Section]", results: dict[str, Any]) -> None:
        from fastlbp.report.document import report_files, versions

        context = click.get_current_context()
        given = {name: _plain(value) for name, value in context.params.items() if name not in _UNRECORDED}
        record = {"command": context.command.name, "versions": versions(), "parameters": given, "seed": given["seed"]}
        self._folder.write(report_files(title, sections, record | results))
        click.echo(f"Wrote {click.format_filename(self._folder.path / 'report.html')}", err=True)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return click.format_filename(value.resolve().name) if isinstance(value, Path) else value
