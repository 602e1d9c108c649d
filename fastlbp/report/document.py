"""The parts of a report, and the files that they become."""

import platform
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any, NamedTuple

from fastlbp import __version__
from fastlbp.report.tables import Table
from fastlbp.report.text import as_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LIBRARIES = ("numba", "llvmlite", "numpy", "scipy", "opencv-python-headless", "matplotlib")


class Chart(NamedTuple):
    name: str  # of its files
    caption: str
    draw: "Callable[[], Figure]"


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


def report_files(title: str, sections: list[Section], record: dict[str, Any]) -> dict[str, bytes]:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from fastlbp.report.figures import rendered

    files = {"record.json": as_json(record).encode()}
    prefixes = [f"db{number}-" if len(sections) > 1 else "" for number in range(1, len(sections) + 1)]
    for prefix, section in zip(prefixes, sections, strict=True):
        for one in section.tables:
            files[f"{prefix}{one.name}.csv"] = one.csv().encode()
            files[f"{prefix}{one.name}.tex"] = one.latex().encode()
        for chart in section.charts:
            files |= {f"{prefix}{chart.name}.{kind}": data for kind, data in rendered(chart.draw).items()}
    pages = Environment(loader=PackageLoader("fastlbp.report", "."), autoescape=True, undefined=StrictUndefined)
    pages.filters["png"] = lambda data: "data:image/png;base64," + b64encode(data).decode()
    page = pages.get_template("page.html.jinja").render(
        title=title, sections=zip(prefixes, sections, strict=True), files=files, record=record
    )
    return files | {"report.html": page.encode()}
