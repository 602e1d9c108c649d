"""A report: its parts, the files that they become, and the folder that takes those files."""

import json
import platform
import re
import tempfile
from abc import ABC, abstractmethod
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
from fastlbp.errors import InputError, real_number
from fastlbp.keywords import advice, checked
from fastlbp.report.tables import Table
from fastlbp.report.text import as_json
from fastlbp.resources import require_disk
from fastlbp.store.files import atomic_file
from fastlbp.store.reader import FilePath, Source

Hands = Callable[[Sequence[int]], Array]  # gives the ROIs of some rows

NO_PICTURES = advice("pictures=True needs images as the data, and a file of features holds none")
DIGESTS_FILE = ".fastlbp-report.json"
_LIBRARIES = ("numba", "llvmlite", "numpy", "scipy", "opencv-python-headless", "matplotlib")
# These are all the names that a report can use, so that a clash with a user's file is known before the run.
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
    kind: str  # one of `figures.KINDS`
    name: str  # of its files
    title: str
    results: dict[str, Any]  # by the label of their curve


@dataclass
class Section:
    """The part of a report that is about one database."""

    title: str
    facts: list[str]
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    pictures: list[tuple[str, list[tuple[str, bytes]]]] = field(default_factory=list)  # a caption, and named PNGs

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

    def draw(self, name: str, title: str | None, inches: tuple[float, float] | None, axes: Any = None) -> list[Any]:
        from fastlbp.report import figures  # only a run that draws figures waits for Matplotlib

        chart = self.charts[name]
        styles = figures.styles(label for other in self.charts.values() for label in other.results)
        canvas = figures.Canvas(chart.title if title is None else title, styles, inches, axes)
        return figures.KINDS[chart.kind].draw(canvas, chart.results)


class Report(ABC):
    """The outcome of `evaluate`, `benchmark`, `reproduce` or `rate_files`, which can be saved and plotted.

    Examples
    --------
    >>> fastlbp.evaluate("palms/", "compcode").plot("roc", figure_size=(3.4, 2.5)).get_xscale()
    'log'
    """

    record: dict[str, Any]  # the options of the run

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
        """Write the report with its figures and tables, and return the path of `report.html`.

        Parameters
        ----------
        folder : path
        title : str, optional
            The title of the page and the figures. With "", the figures have none, which suits a paper.
        pictures : bool
            Show the ROIs of the hardest pairs or probes.
        figure_size : (width, height), optional
            In inches. Text keeps its size in points, so give the size at which the figures will be printed.
        """
        inches, contents = inches_of(figure_size), self._contents(pictures)
        check_folder(path := Path(folder), contents.paths)
        write_folder(path, _files(contents, self.record | self.summary(), title, inches))
        return path / "report.html"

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
            raise InputError("ax must be Matplotlib axes, and cannot be combined with figure_size")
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
    width, height = (real_number("a side of a figure, in inches,", side, 2, 30) for side in figure_size)
    return width, height


def hands_of(source: Source, pictures: bool) -> Hands | None:
    if pictures and source.rois is None:
        raise InputError(NO_PICTURES)
    return source.rois if pictures else None


def recorded(command: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Record the options of a run. Reports get shared, so full paths and addresses are left out."""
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


def _files(
    contents: Contents, record: Mapping[str, Any], title: str | None, inches: tuple[float, float] | None
) -> dict[str, bytes]:
    """Make a report's files. The user's `title` takes the place of the heading and of the figures' titles."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from fastlbp.report import figures

    def draw(name: str, title: str | None) -> Any:
        return contents.draw(name, title, inches)[0].figure

    record = {"command": record["command"], "versions": _versions(), **record}
    files = {"record.json": as_json(record).encode()}
    # Figures of different databases or protocols keep their own titles too, or they could not be told apart.
    subjects = {chart.title for chart in contents.charts.values() if chart.kind != "degradation"}
    several = len(subjects) > 1 or len(contents.sections) > 1
    for name, chart in contents.charts.items():
        drawn = figures.rendered(partial(draw, name, f"{title}\n{chart.title}" if title and several else title))
        files |= {f"{name}.{ending}": data for ending, data in drawn.items()}
        if (kind := figures.KINDS[chart.kind]).points:
            files[f"{name}-points.csv"] = kind.table(chart.results).csv().encode()
    for prefix, tables in [("", contents.overview), *((prefix, one.tables) for prefix, one in contents.prefixed)]:
        for table in tables:
            files[f"{prefix}{table.name}.csv"] = table.csv().encode()
            files[f"{prefix}{table.name}.tex"] = table.latex().encode()
    pages = Environment(loader=PackageLoader("fastlbp.report", "."), autoescape=True, undefined=StrictUndefined)
    pages.filters["png"] = lambda data: "data:image/png;base64," + b64encode(data).decode()
    page = pages.get_template("page.html.jinja").render(
        title=title or contents.heading, contents=contents, files=files, record=record, kinds=figures.KINDS
    )
    return files | {"report.html": page.encode()}


def refuse_inside(folder: Path, sources: Sequence[Path]) -> None:
    for source in sources:
        if folder.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{folder} is inside {source}, where its pictures would be read as hands")


def check_folder(folder: Path, sources: Sequence[Path] = ()) -> None:
    """Refuse a folder that cannot take a report on these databases."""
    refuse_inside(folder, sources)
    try:
        nearest = next(one for one in (folder, *folder.absolute().parents) if one.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot write a report to {folder}: {error.strerror}") from None
    _last_report(folder)


def _last_report(folder: Path) -> dict[str, list[str]]:
    """Give the digest of each file of the last report. A file that fastlbp did not leave like this is refused."""
    try:
        written = {name: list(digests) for name, digests in json.loads((folder / DIGESTS_FILE).read_bytes()).items()}
    except FileNotFoundError:
        written = {}
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{folder / DIGESTS_FILE} is damaged: choose another folder for the report") from None
    files = [file for file in sorted(folder.iterdir() if folder.exists() else ()) if _FILE_NAMES.fullmatch(file.name)]
    own = {}
    for file in files:
        listed = file.name in written and file.is_file() and not file.is_symlink()
        if listed and (digest := xxh3_128_hexdigest(file.read_bytes())) in written[file.name]:
            own[file.name] = [digest]
    if foreign := [file.name for file in files if file.name not in own]:
        raise InputError(
            f"a report in {folder} could replace files that fastlbp did not write, or that have been edited: "
            f"{some(foreign)}. Move them, or choose another folder"
        )
    return own


def write_folder(folder: Path, files: dict[str, bytes]) -> None:
    """Replace the last report in a folder with these files."""

    def write(name: str, data: bytes) -> None:
        with atomic_file(folder / name) as file:
            file.write(data)

    assert all(map(_FILE_NAMES.fullmatch, files)), list(files)
    folder.mkdir(parents=True, exist_ok=True)
    require_disk(folder, sum(map(len, files.values())), "the report")
    old, new = _last_report(folder), {name: [xxh3_128_hexdigest(data)] for name, data in files.items()}
    # Both versions are listed first, so that the files of a run that is killed halfway are still known as ours.
    both = {name: old.get(name, []) + new.get(name, []) for name in old | new}
    write(DIGESTS_FILE, json.dumps(both).encode())
    for name, data in files.items():
        write(name, data)
    for name in old.keys() - new.keys():
        (folder / name).unlink(missing_ok=True)
    write(DIGESTS_FILE, json.dumps(new).encode())
