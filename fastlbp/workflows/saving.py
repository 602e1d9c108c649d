"""Writing a run's report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.report.document import Section, report_files, versions
from fastlbp.report.folder import ReportFolder
from fastlbp.report.sections import Hands
from fastlbp.store.reader import FilePath, Source

NO_PICTURES = "pictures=True needs images as the data, and a file of features holds none"


def outside(folder: Path, sources: Sequence[Path]) -> Path:
    for source in sources:
        if folder.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{folder} is inside {source}, where its pictures would be read as hands")
    return folder


def report_folder(folder: FilePath, sources: Sequence[Path]) -> ReportFolder:
    """Call it before the long work too, so that what would stop the report stops the run at once."""
    return ReportFolder(outside(Path(folder), sources))


def hands_of(source: Source, pictures: bool) -> Hands | None:
    if pictures and source.rois is None:
        raise InputError(NO_PICTURES)
    return source.rois if pictures else None


def recorded(command: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """How a run was asked for. A report is passed around, so it gets no whole path and no address."""
    private = ("out", "export", "cache", "checkpoint", "scheduler", "client", "on_read")
    given = {name: _plain(value) for name, value in keywords.items() if name not in private}
    return {"command": command, "parameters": given, "seed": keywords.get("seed", 0)}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list | range):
        return [_plain(item) for item in value]
    if isinstance(value, Path) or (isinstance(value, str) and "/" in value and Path(value.partition(":")[0]).exists()):
        return printable(Path(value).resolve().name)
    return value if isinstance(value, str | int | float | None) else getattr(value, "name", type(value).__name__)


def write_report(
    folder: ReportFolder, heading: str, sections: list[Section], record: Mapping[str, Any], title: str | None = None
) -> Path:
    """The user's `title` takes the place of `heading`, and of the figures' own titles."""
    record = {"command": record["command"], "versions": versions(), **record}
    folder.write(report_files(heading, sections, record, title))
    return folder.path / "report.html"
