"""The measurements as Markdown."""

import platform
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import jinja2
from cpuinfo import get_cpu_info

import fastlbp
from bench.case import FASTEST

_LOSSES_NAMED = 3  # for each kind of call
_PACKAGES = (
    "numba",
    "numpy",
    "scipy",
    "opencv-python-headless",
    "scikit-image",
    "scikit-learn",
    "faiss-cpu",
    "simsimd",
)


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


def _fastest(row: dict) -> str | None:
    return min(row["peers"], key=row["peers"].get, default=None)


def _each(row: dict) -> str:
    return (
        f"{duration(row['seconds'] / row['count'])} / {row['unit']}" if row["count"] > 1 else duration(row["seconds"])
    )


def _error(row: dict) -> str:
    return "" if row["error"] is None else f"{row['error']:.0e}" if row["error"] else "0"


def goals(rows: list[dict]) -> str:
    """A win over one peer stands beside the result against the fastest."""
    lines = []
    for row in rows:
        if row["goal"]:
            peer = _fastest(row) if row["goal"][0] == FASTEST else row["goal"][0]
            fastest = "" if _fastest(row) == peer else f"{_against(row, _fastest(row))} {_fastest(row)}"
            lines.append(
                [row["name"], _each(row), peer, _against(row, peer), _ratio(row["goal"][1]), fastest, _error(row)]
            )
    return _table(lines, ["Case", "fastlbp", "Peer", "Ratio", "Aim", "Against a faster peer", "Error"])


def _kind(row: dict) -> str:
    """The shape of a matrix of distances, or else the case's group."""
    shape = row["name"].rpartition(", ")[2]
    return f"{shape} distances" if " × " in shape else row["group"]


def losses(rows: list[dict]) -> str:
    kinds: dict[str, list[dict]] = {}
    for row in rows:
        if row["peers"]:
            kinds.setdefault(_kind(row), []).append(row)
    lines = []
    for kind, cases in kinds.items():
        lost = [row for row in cases if min(row["peers"].values()) < row["seconds"]]
        lost.sort(key=lambda row: min(row["peers"].values()) / row["seconds"])
        worst = [
            f"{row['name'].removesuffix(', ' + kind.removesuffix(' distances'))}: "
            f"{_against(row, _fastest(row))} {_fastest(row)}"
            for row in lost[:_LOSSES_NAMED]
        ]
        if lost:
            lines.append([kind, f"{len(lost)} of {len(cases)}", "; ".join(worst)])
    return _table(lines, ["Kind of call", "Cases lost", "The worst, against the fastest peer"])


def tables(runs: dict[str, list[dict]]) -> str:
    parts = []
    for group, cases in groupby(next(iter(runs.values())), lambda row: row["group"]):
        rows = []
        for row in cases:
            peer = _fastest(row)
            ratios = [_against(run.get(row["name"]), peer) for run in _by_name(runs)]
            theirs = duration(row["peers"][peer]) if peer else ""
            rows.append(
                [
                    row["name"],
                    duration(row["seconds"]),
                    _each(row),
                    peer or "",
                    theirs,
                    *ratios,
                    _error(row),
                    row["notes"],
                ]
            )
        headers = ["Case", "fastlbp", "Each", "Fastest peer", "Its time", *(f"Ratio, {name}" for name in runs)]
        parts.append(f"### {group}\n\n{_table(rows, [*headers, 'Error', 'Notes'])}")
    return "\n\n".join(parts)


def render(runs: dict[str, list[dict]], inputs, target: str, limits, sensors: str) -> str:
    template = jinja2.Template(Path(__file__).with_name("page.md.jinja").read_text("utf-8"), keep_trailing_newline=True)
    return template.render(
        cpu=get_cpu_info(),
        target=target,
        threads=fastlbp.get_num_threads(),
        versions=", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _PACKAGES)]),
        palms=inputs.palms,
        veins=fastlbp.load_dataset(inputs.folder("veins")),
        rows=_by_name(runs)[0],
        limits=limits,
        sensors=sensors,
        goals=goals(first := next(iter(runs.values()))),
        losses=losses(first),
        duration=duration,
    )
