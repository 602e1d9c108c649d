"""The parts of a report, and the files that they become."""

import platform
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

from fastlbp import __version__
from fastlbp.report.curves import POINTS, points_table
from fastlbp.report.styles import styles
from fastlbp.report.tables import Table
from fastlbp.report.text import as_json

_LIBRARIES = ("numba", "llvmlite", "numpy", "scipy", "opencv-python-headless", "matplotlib")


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
    """All about one database."""

    title: str
    facts: list[str]
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)

    def text(self) -> str:
        return "\n\n".join([*(one.text() for one in self.tables if not one.folded), *self.notes])


def versions() -> dict[str, str]:
    found = {"fastlbp": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # conda and others name some packages differently
            found[name] = version(name)
    return found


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


def report_files(heading: str, sections: list[Section], record: dict[str, Any], title: str | None) -> dict[str, bytes]:
    from jinja2 import Environment, PackageLoader, StrictUndefined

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
    return files | {"report.html": page.encode()}
