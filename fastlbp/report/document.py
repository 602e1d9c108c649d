"""A report: its parts, the record of how it was asked for, the files that they become, and the folder for those."""

import json
import platform
import re
import tempfile
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from fastlbp import __version__
from fastlbp.arrays import Array
from fastlbp.datasets.listing import printable, some
from fastlbp.errors import InputError, real_number
from fastlbp.keywords import advice, checked
from fastlbp.report.curves import POINTS, points_table, styles
from fastlbp.report.tables import Table
from fastlbp.report.text import as_json
from fastlbp.resources import require_disk
from fastlbp.store.files import atomic_file
from fastlbp.store.reader import FilePath, Source

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Hands = Callable[[Sequence[int]], Array]  # gives the ROIs of some rows

NO_PICTURES = advice("pictures=True needs images as the data, and a file of features holds none")
DIGESTS_FILE = ".fastlbp-report.json"
_INCHES = 2, 30  # the least and the most that a side of a figure may have
_LIBRARIES = ("numba", "llvmlite", "numpy", "scipy", "opencv-python-headless", "matplotlib")
# Every name that a report can use, so that a clash is known before there are results.
_FILE_NAMES = re.compile(
    r"report\.html|record\.json"
    r"|(db\d+-)?(roc|det|scores|errors|cmc|open-set|accuracy)(-halves)?(-all|-cross-session|-best-template|-pair-list)?"
    r"(-left|-right)?(-train-\d+|-\d+-folds|-cross-session|-given-gallery)?(\.pdf|\.png|-points\.csv)"
    r"|(db\d+-)?(claims|verification|fnmr|frr|identification|rank1|folds|eer|hardest)\.(csv|tex)"
    r"|(db\d+-)?(failed|fnir|thresholds|differences|sweep|degradation)\.(csv|tex)|degradation\.(pdf|png)"
    r"|(benchmark|cost)\.(csv|tex)",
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


class Contents(NamedTuple):
    heading: str
    sections: list[Section]
    paths: Sequence[Path] = ()  # of the databases, inside which no report may be written
    overview: Sequence[Table] = ()  # tables of all the databases, which come first

    @property
    def prefixed(self) -> list[tuple[str, Section]]:
        """Each section, with the start of its files' names."""
        return [(f"db{k}-" * (len(self.sections) > 1), section) for k, section in enumerate(self.sections, 1)]

    @property
    def charts(self) -> dict[str, Chart]:
        """The charts by the names of their files."""
        return {prefix + chart.name: chart for prefix, section in self.prefixed for chart in section.charts}

    def draw(self, name: str, title: str | None, inches: tuple[float, float] | None, axes: Any = None) -> "list[Axes]":
        from fastlbp.report import figures  # only a run that draws figures waits for Matplotlib

        chart, looks = self.charts[name], styles(label for chart in self.charts.values() for label in chart.results)
        canvas = figures.Canvas(chart.title if title is None else title, looks, inches, axes)
        return getattr(figures, chart.figure)(canvas, chart.results)


class Report(ABC):
    """The outcome of `evaluate`, `benchmark`, `reproduce` or `rate_files`, which can be saved and plotted.

    Examples
    --------
    >>> fastlbp.evaluate("palms/", "compcode").plot("roc", figure_size=(3.4, 2.5)).get_xscale()
    'log'
    """

    record: dict[str, Any]  # how the run was asked for

    @abstractmethod
    def summary(self) -> dict[str, Any]: ...

    @abstractmethod
    def _contents(self, pictures: bool) -> Contents: ...

    @checked
    def save(
        self,
        folder: FilePath,
        *,
        title: str | None = None,
        pictures: bool = False,
        figure_size: Sequence[float] | None = None,
    ) -> Path:
        """Write the report with its figures and its tables, and give the file of its page.

        Parameters
        ----------
        folder : path
        title : str, optional
            For the page and the figures. "" leaves the figures bare, for a paper's own captions.
        pictures : bool
            Show the hardest hands.
        figure_size : (width, height), optional
            In inches. Text keeps its size in points, so give the size at which the figures will be printed.
        """
        inches, contents = inches_of(figure_size), self._contents(pictures)
        target = ReportFolder(folder, contents.paths)
        target.write(_files(contents, self.record | self.summary(), title, inches))
        return target.path / "report.html"

    @checked
    def plot(
        self, figure: str, *, ax: Any = None, title: str | None = None, figure_size: Sequence[float] | None = None
    ) -> Any:
        """Draw one figure of the report, and give its Matplotlib axes, or a list of them if it has several panels.

        Parameters
        ----------
        figure : str
            The name of its files, such as "db2-roc-all", or enough of the words of that name, such as "roc".
        ax : matplotlib.axes.Axes, optional
            Draw into these axes in place of a new figure.
        title, figure_size
            As in `save`.
        """
        from fastlbp.report import figures

        if ax is not None and (figure_size is not None or not isinstance(ax, figures.Axes)):
            raise InputError("ax must be Matplotlib axes, and does not go with figure_size, since it has its figure")
        contents, wanted = self._contents(False), figure.strip().lower()
        fitting = [name for name in contents.charts if set(wanted.split("-")) <= set(name.split("-"))]
        if wanted not in fitting and len(fitting) != 1:
            raise InputError(f"figure must be one of {', '.join(fitting or contents.charts)}, not {figure!r}")
        with figures.styled():
            plots = contents.draw(wanted if wanted in fitting else fitting[0], title, inches_of(figure_size), ax)
        return plots[0] if len(plots) == 1 else plots


def inches_of(figure_size: Sequence[float] | None) -> tuple[float, float] | None:
    if figure_size is None:
        return None
    if len(figure_size) != 2:
        raise InputError("the size of a figure must be its width and its height, in inches")
    width, height = (real_number("a side of a figure, in inches,", side, *_INCHES) for side in figure_size)
    return width, height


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


def _chart_files(contents: Contents, title: str | None, inches: tuple[float, float] | None) -> dict[str, bytes]:
    from fastlbp.report import figures

    files: dict[str, bytes] = {}
    several = len({chart.title for chart in contents.charts.values() if chart.figure in POINTS}) > 1
    for name, chart in contents.charts.items():
        # Figures of different databases or protocols must still be told apart.
        shown = f"{title}\n{chart.title}" if title and (several or len(contents.sections) > 1) else title

        def draw(name: str = name, shown: str | None = shown) -> Any:
            return contents.draw(name, shown, inches)[0].figure

        files |= {f"{name}.{kind}": data for kind, data in figures.rendered(draw).items()}
        if chart.figure in POINTS:
            files[f"{name}-points.csv"] = points_table(chart.figure, chart.results).csv().encode()
    return files


def _files(
    contents: Contents, record: Mapping[str, Any], title: str | None, inches: tuple[float, float] | None
) -> dict[str, bytes]:
    """Make a report's files. The user's `title` takes the place of the heading and of the figures' titles."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    record = {"command": record["command"], "versions": _versions(), **record}
    files = {"record.json": as_json(record).encode()} | _chart_files(contents, title, inches)
    for prefix, tables in [("", contents.overview), *((prefix, one.tables) for prefix, one in contents.prefixed)]:
        for table in tables:
            files[f"{prefix}{table.name}.csv"] = table.csv().encode()
            files[f"{prefix}{table.name}.tex"] = table.latex().encode()
    pages = Environment(loader=PackageLoader("fastlbp.report", "."), autoescape=True, undefined=StrictUndefined)
    pages.filters["png"] = lambda data: "data:image/png;base64," + b64encode(data).decode()
    page = pages.get_template("page.html.jinja").render(
        title=title or contents.heading, contents=contents, files=files, record=record
    )
    return files | {"report.html": page.encode()}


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
