"""The measurements as Markdown."""

import platform
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import jinja2
import psutil
from cpuinfo import get_cpu_info

import fastlbp
from fastlbp.resources import format_size

_PACKAGES = ("numba", "numpy", "scipy", "opencv-python-headless", "scikit-image", "scikit-learn", "faiss-cpu")


def duration(seconds: float) -> str:
    unit, scale = next((pair for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * pair[1] >= 1), ("ns", 1e9))
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:,.0f} {unit}"


def _ratio(value: float) -> str:
    return f"{value:.0f}×" if value >= 20 else f"{value:.1f}×" if value >= 1 else f"{value:.2f}×"


def _against(row: dict | None, peer: str | None) -> str:
    return _ratio(row["peers"][peer] / row["seconds"]) if row and peer else ""


def _table(rows: list[list[str]], headers: list[str]) -> str:
    filled = [column for column in range(len(headers)) if any(row[column] for row in rows)]
    lines = [[row[column] for column in filled] for row in (headers, ["---"] * len(headers), *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _by_name(runs: dict[str, list[dict]]) -> list[dict[str, dict]]:
    return [{row["name"]: row for row in rows} for rows in runs.values()]


def goals(runs: dict[str, list[dict]]) -> str:
    rows = [
        [
            name,
            row["goal"][0],
            _ratio(row["goal"][1]),
            *(_against(run.get(name), row["goal"][0]) for run in _by_name(runs)),
        ]
        for name, row in _by_name(runs)[0].items()
        if row["goal"]
    ]
    return _table(rows, ["Case", "Peer", "Aim", *runs])


def tables(runs: dict[str, list[dict]]) -> str:
    parts = []
    for group, found in groupby(next(iter(runs.values())), lambda row: row["group"]):
        rows = []
        for row in found:
            peer = min(row["peers"], key=row["peers"].get, default=None)
            each = f"{duration(row['seconds'] / row['count'])} / {row['unit']}" if row["count"] > 1 else ""
            ratios = [_against(run.get(row["name"]), peer) for run in _by_name(runs)]
            error = "" if row["error"] is None else f"{row['error']:.0e}" if row["error"] else "0"
            theirs = duration(row["peers"][peer]) if peer else ""
            rows.append([row["name"], duration(row["seconds"]), each, peer or "", theirs, *ratios, error, row["notes"]])
        headers = ["Case", "fastlbp", "Each", "Fastest peer", "Its time", *(f"Ratio, {name}" for name in runs)]
        parts.append(f"### {group}\n\n{_table(rows, [*headers, 'Error', 'Notes'])}")
    return "\n\n".join(parts)


def render(runs: dict[str, list[dict]], inputs, target: str, limits) -> str:
    template = jinja2.Template(Path(__file__).with_name("page.md.jinja").read_text("utf-8"), keep_trailing_newline=True)
    return template.render(
        cpu=get_cpu_info(),
        target=target,
        threads=fastlbp.get_num_threads(),
        memory=format_size(psutil.virtual_memory().total),
        versions=", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _PACKAGES)]),
        palms=inputs.palms,
        veins=fastlbp.load_dataset(inputs.folder("veins")),
        rows=_by_name(runs)[0],
        alone=_by_name(runs)[min(1, len(runs) - 1)],
        limits=limits,
        goals=goals(runs),
        tables=tables(runs),
        duration=duration,
    )
