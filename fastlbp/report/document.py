"""A report: its parts, the record of how it was asked for, the files that they become, and the folder for those."""

import json
import platform
import re
import tempfile
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from fastlbp import __version__
from fastlbp.arrays import Array
from fastlbp.datasets.listing import printable, some
from fastlbp.errors import InputError
from fastlbp.keywords import advice
from fastlbp.report.curves import POINTS, points_table, styles
from fastlbp.report.tables import Table
from fastlbp.report.text import as_json
from fastlbp.resources import require_disk
from fastlbp.store.files import atomic_file
from fastlbp.store.reader import FilePath, Source

Hands = Callable[[Sequence[int]], Array]  # gives the ROIs of some rows

NO_PICTURES = advice("pictures=True needs images as the data, and a file of features holds none")
DIGESTS_FILE = ".fastlbp-report.json"
_LIBRARIES = ("numba", "llvmlite", "numpy", "scipy", "opencv-python-headless", "matplotlib")
# Every name that a report can use, so that a clash is known before there are results.
_FILE_NAMES = re.compile(
    r"report\.html|record\.json"
    r"|(db\d+-)?(roc|det|scores|errors|cmc|open-set|accuracy)(-halves)?(-all|-cross-session|-best-template|-pair-list)?"
    r"(-left|-right)?(-train-\d+|-\d+-folds|-cross-session|-given-gallery)?(\.pdf|\.png|-points\.csv)"
    r"|(db\d+-)?(claims|verification|fnmr|identification|rank1|folds|eer|hardest)\.(csv|tex)"
    r"|(db\d+-)?(failed|fnir|thresholds|differences|sweep|degradation)\.(csv|tex)|degradation\.(pdf|png)",
    re.IGNORECASE,
)


class Chart(NamedTuple):
    name: str  # of its files
    figure: str  # the function in `figures` that draws it
    what: str
    title: str
    results: dict[str, Any]  # by label


class Picture(NamedTuple):
    caption: str
    images: list[tuple[str, bytes]]  # names and PNG files


@dataclass
class Section:
    """The part of a report that is about one database."""

    title: str
    facts: list[str]
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)

    def text(self) -> str:
        return "\n\n".join([*(one.text() for one in self.tables if not one.folded), *self.notes])


def hands_of(source: Source, pictures: bool) -> Hands | None:
    if pictures and source.rois is None:
        raise InputError(NO_PICTURES)
    return source.rois if pictures else None


def recorded(command: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Note how a run was asked for. A report is passed around, so it gets no whole path and no address."""
    private = ("out", "export", "cache", "checkpoint", "scheduler", "client", "on_read")
    given = {name: _plain(value) for name, value in keywords.items() if name not in private}
    return {"command": command, "parameters": given, "seed": keywords.get("seed") or 0}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list | range):
        return [_plain(item) for item in value]
    if isinstance(value, Path) or (isinstance(value, str) and "/" in value and Path(value.partition(":")[0]).exists()):
        return printable(Path(value).resolve().name)
    return value if isinstance(value, str | int | float | None) else getattr(value, "name", type(value).__name__)


def _versions() -> dict[str, str]:
    installed = {"fastlbp": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # conda and others name some packages differently
            installed[name] = version(name)
    return installed


def _chart_files(charts: list[tuple[str, Chart]], title: str | None) -> dict[str, bytes]:
    from fastlbp.report import figures  # only a run that writes figures waits for Matplotlib

    files: dict[str, bytes] = {}
    looks = styles(label for _, chart in charts for label in chart.results)
    several = len({(prefix, chart.title) for prefix, chart in charts if chart.figure in POINTS}) > 1
    for prefix, chart in charts:
        # Figures of different databases or protocols must still be told apart.
        shown = chart.title if title is None else f"{title}\n{chart.title}" if title and several else title
        draw = partial(getattr(figures, chart.figure), shown, chart.results, looks)
        files |= {f"{prefix}{chart.name}.{kind}": data for kind, data in figures.rendered(draw).items()}
        if chart.figure in POINTS:
            points = points_table(f"{chart.name}-points", chart.figure, chart.results)
            files[f"{prefix}{points.name}.csv"] = points.csv().encode()
    return files


class ReportFolder:
    """A folder that can take a report. Only files that are as fastlbp left them are replaced or removed."""

    def __init__(self, path: FilePath, sources: Sequence[Path] = ()) -> None:
        """Check the folder. Do this before the long work too, so that a refusal comes at once."""
        self.path = path = outside(Path(path), sources)
        try:
            nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(f"cannot write a report to {path}: {error.strerror}") from None
        self._own_files()

    def _written(self) -> dict[str, list[str]]:
        """Give the digests that each file of the last report may have."""
        try:
            written = json.loads((self.path / DIGESTS_FILE).read_bytes())
            return {name: list(digests) for name, digests in written.items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"{self.path / DIGESTS_FILE} is damaged: choose another folder for the report") from None

    def _own_files(self) -> dict[str, list[str]]:
        written, own, foreign = self._written(), {}, []
        for file in sorted(self.path.iterdir()) if self.path.exists() else ():
            if not _FILE_NAMES.fullmatch(file.name):
                continue
            listed = file.name in written and file.is_file() and not file.is_symlink()
            if listed and (digest := xxh3_128_hexdigest(file.read_bytes())) in written[file.name]:
                own[file.name] = [digest]
            else:
                foreign.append(file.name)
        if foreign:
            raise InputError(
                f"{self.path} holds files with a report's names that fastlbp did not write, or that were edited "
                f"since: {some(foreign)}. Move them, or choose another folder"
            )
        return own

    def write(self, files: dict[str, bytes]) -> None:
        """Replace the last report with these files."""
        assert all(map(_FILE_NAMES.fullmatch, files)), list(files)
        self.path.mkdir(parents=True, exist_ok=True)
        require_disk(self.path, sum(map(len, files.values())), "the report")
        old, new = self._own_files(), {name: [xxh3_128_hexdigest(data)] for name, data in files.items()}
        # With both versions listed, a run that is killed halfway leaves nothing that looks foreign.
        both = {name: old.get(name, []) + new.get(name, []) for name in old | new}
        self._put(DIGESTS_FILE, json.dumps(both).encode())
        for name, data in files.items():
            self._put(name, data)
        for name in old.keys() - new.keys():
            (self.path / name).unlink(missing_ok=True)
        self._put(DIGESTS_FILE, json.dumps(new).encode())

    def _put(self, name: str, data: bytes) -> None:
        with atomic_file(self.path / name) as file:
            file.write(data)


def outside(folder: Path, sources: Sequence[Path]) -> Path:
    """Refuse a folder for pictures that lies inside a database."""
    for source in sources:
        if folder.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{folder} is inside {source}, where its pictures would be read as hands")
    return folder


def write_report(
    folder: ReportFolder, heading: str, sections: list[Section], record: Mapping[str, Any], title: str | None
) -> Path:
    """Write a report, and give its page. The user's `title` takes the place of `heading` and the figures' titles."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    record = {"command": record["command"], "versions": _versions(), **record}
    files = {"record.json": as_json(record).encode()}
    prefixed = [(f"db{number}-" * (len(sections) > 1), section) for number, section in enumerate(sections, 1)]
    for prefix, section in prefixed:
        for one in section.tables:
            files[f"{prefix}{one.name}.csv"] = one.csv().encode()
            files[f"{prefix}{one.name}.tex"] = one.latex().encode()
    files |= _chart_files([(prefix, chart) for prefix, section in prefixed for chart in section.charts], title)
    pages = Environment(loader=PackageLoader("fastlbp.report", "."), autoescape=True, undefined=StrictUndefined)
    pages.filters["png"] = lambda data: "data:image/png;base64," + b64encode(data).decode()
    page = pages.get_template("page.html.jinja").render(
        title=title or heading, sections=prefixed, files=files, record=record
    )
    folder.write(files | {"report.html": page.encode()})
    return folder.path / "report.html"
