"""Figures that are fit to print. Curves differ in dashes and markers too, so that they read in grey."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from scipy.special import ndtr, ndtri

from fastlbp.arrays import Array
from fastlbp.evaluation.findings import Degraded
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.rates import Rates
from fastlbp.report import curves
from fastlbp.report.curves import FMR, FNIR, FNMR, FPIR, Style, Styles, least_resolved, thinned
from fastlbp.report.tables import typeset

_STYLE = {
    "text.parse_math": False,  # a name with dollar signs is no formula
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "legend.frameon": False,
    "legend.handlelength": 3.4,
    "legend.fontsize": 8,
    "lines.linewidth": 1.2,
    "grid.color": "0.88",
    "grid.linewidth": 0.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 200,
}
_FMR_AXIS = "False match rate, FMR (%)"
_DET_TICKS = np.array([*10.0 ** np.arange(-12, 0), 0.5, 0.2, 0.05, 0.9, 0.8, 0.99, 0.02, 0.005, 0.002, 5e-4, 2e-4])
_MOST_DET = 0.99
_PERCENT = FuncFormatter(lambda rate, _: np.format_float_positional(100 * rate, 10, trim="-"))


def rendered(draw: Callable[[], Figure], formats: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """Give a figure's files, which are the same whatever the user's Matplotlib settings and the date."""
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        for kind in formats:
            figure.savefig(file := io.BytesIO(), format=kind, metadata={"CreationDate": None} if kind == "pdf" else {})
            figure.set_layout_engine("none")  # laid out once
            files[kind] = file.getvalue()
    return files


def panels(count: int, most_columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def wrapped(title: str, width: int) -> str:
    """Wrap a title here, since Matplotlib's own wrapping would read dollar signs as a formula."""
    return "\n".join(textwrap.fill(line, width) for line in title.splitlines())


def _line(plot: Axes, label: str, style: Style, x: Any, y: Any, **options: Any) -> None:
    face = style.colour if style.filled else "white"
    look = {"color": style.colour, "linestyle": style.dashes, "marker": style.marker, "markerfacecolor": face}
    look["markersize"] = 7 if style.marker == "*" else 4.5
    # Matplotlib leaves a label that starts with _ out of the legend.
    name = "\u200b" * label.startswith("_") + typeset(label)
    plot.plot(x, y, label=name, **look | options)


def _plot(title: str, xlabel: str, ylabel: str, count: int) -> Axes:
    _, (plot,) = panels(1, 1, (6.2, max(4.0, 0.19 * count)))
    plot.set(xlabel=xlabel, ylabel=ylabel)
    plot.set_title(wrapped(title, 64))
    plot.grid()
    return plot


def _spaced(number: int, count: int, x: Array, y: Array) -> dict[str, Any]:
    """Space the markers along a curve, out of step with those of the others."""
    return {"markevery": (0.12 * number / count, 0.12) if len(x) and (np.ptp(x) or np.ptp(y)) else None}


def _figure(plot: Axes) -> Figure:
    plot.legend(loc="upper left", bbox_to_anchor=(1, 1))
    assert isinstance(plot.figure, Figure)
    return plot.figure


def _from_resolved(result: Any, false: Array, missed: Array, known: tuple[Array, Array]) -> tuple[Array, Array]:
    """Give the points from the least resolved rate on, with more on straight stretches for the markers to sit on."""
    if (low := least_resolved(result)) > known[0][-1]:
        return np.empty(0), np.empty(0)
    between = np.geomspace(low, known[0][-1], 80)
    x, y = np.append(false, between), np.append(missed, np.interp(between, *known))
    order = np.lexsort((-y, x))
    return x[order], y[order]


def _errors(rates: Rates) -> tuple[Array, Array]:
    points, finite = curves.roc(rates), abs(rates.roc.thresholds) < np.inf
    fmr, fnmr = np.append(0, rates.roc.fmr[finite]), np.append(1, rates.roc.fnmr[finite])
    return _from_resolved(rates, points[FMR], points[FNMR], (np.append(fmr, 1), np.append(fnmr, fnmr[-1])))


def _hits(title: str, xlabel: str, ylabel: str, errors: Mapping[str, tuple[Array, Array]], styles: Styles) -> Figure:
    plot = _plot(title, xlabel, ylabel, len(errors))
    for number, (label, (x, y)) in enumerate(errors.items()):
        note = "" if len(x) else " (too few pairs)"
        _line(plot, label + note, styles[label], x, 1 - y, **_spaced(number, len(errors), x, y))
    _stretch_towards_100(plot, 1 - max(y.max(initial=0) for _, y in errors.values()))
    low = min(x.min(initial=0.1) for x, _ in errors.values())
    plot.set(xscale="log", xlim=(low / 1.5, 1))
    plot.xaxis.set_minor_locator(NullLocator())
    plot.xaxis.set_major_formatter(_PERCENT)
    return _figure(plot)


def _stretch_towards_100(plot: Axes, lowest: float) -> None:
    """Good methods crowd just under 100%, so the axis is logarithmic in the errors, and linear at the very top."""
    span = max(1 - lowest, 0.01)
    knee = span / 100
    scale = (lambda rate: -np.arcsinh((1 - rate) / knee), lambda height: 1 + knee * np.sinh(height))
    plot.set_yscale("function", functions=scale)
    errors = np.outer(10.0 ** np.arange(-4, 1), [1, 2, 5]).ravel()
    plot.set_yticks([1, *(1 - errors[(errors >= 0.8 * knee) & (errors <= min(1.2 * span, 1))])])
    plot.set_ylim(1 - 1.2 * span, 1 + 0.2 * knee)
    plot.yaxis.set_major_formatter(_PERCENT)


def roc(title: str, results: Mapping[str, Rates], styles: Styles) -> Figure:
    errors = {label: _errors(rates) for label, rates in results.items()}
    return _hits(title, _FMR_AXIS, "Genuine accept rate, 1 − FNMR (%)", errors, styles)


def open_set(title: str, results: Mapping[str, Identification], styles: Styles) -> Figure:
    errors = {}
    for label, result in results.items():
        points = curves.open_set(result)
        errors[label] = _from_resolved(result, points[FPIR], points[FNIR], result.open_set[1:])
    xlabel = "False positive identification rate, FPIR (%)"
    return _hits(title, xlabel, "Identification rate, 1 − FNIR (%)", errors, styles)


def det(title: str, results: Mapping[str, Rates], styles: Styles) -> Figure:
    """The scale has no 0, so a curve ends at its last false non-match. One with none is a mark where the pairs end."""
    plot, drawn, marks = _plot(title, _FMR_AXIS, "False non-match rate, FNMR (%)", len(results)), [], 0
    top = min(max(0.5, *(1.5 * rates.eer for rates in results.values())), _MOST_DET)
    for number, (label, rates) in enumerate(results.items()):
        fmr, fnmr = _errors(rates)
        shown = (fnmr * rates.genuine_pairs > 0.999) & (fnmr <= top) & (fmr <= top)
        x, y = ndtri(fmr[shown]), ndtri(fnmr[shown])
        x, y = x[wanted := thinned(x, y)], y[wanted]
        note, options = "", _spaced(number, len(results), x, y)
        if not len(fmr):
            note = " (too few pairs)"
        elif not len(x) and fnmr[0] > 0:
            note = " (off the scale)"
        elif not len(x):
            x, y = ndtri(np.clip([fmr[:1], [1 / rates.genuine_pairs]], 0, 0.5))
            note = " (no errors)" if rates.eer == 0 else " (FNMR 0)"
            # Several share one place, so each is larger than the last and lies behind it.
            options, marks = {"linestyle": "none", "markersize": 6 + 4 * marks, "zorder": 3 - marks / 100}, marks + 1
        _line(plot, label + note, styles[label], x, y, **options)
        drawn.append((x, y))
    for axis, values, limit in zip((plot.xaxis, plot.yaxis), zip(*drawn, strict=True), ("xlim", "ylim"), strict=True):
        low, high = (deviates.min(), deviates.max()) if len(deviates := np.concatenate(values)) else (-2, 0)
        margin = max(0.04 * (high - low), (1.2 - (high - low)) / 2)
        axis.set_ticks(_det_ticks(low - margin, high + margin))
        axis.set_major_formatter(FuncFormatter(lambda deviate, _: _PERCENT(float(f"{ndtr(deviate):.3g}"))))
        plot.set(**{limit: (low - margin, high + margin)})
    plot.plot([-9, 9], [-9, 9], color="0.7", linewidth=0.6, zorder=1)
    plot.tick_params(labelsize=8)
    return _figure(plot)


def _det_ticks(low: float, high: float) -> list[float]:
    """Choose the roundest rates that have room."""
    ticks: list[float] = []
    for tick in ndtri(_DET_TICKS):
        if low <= tick <= high and all(abs(tick - other) > (high - low) / 10 for other in ticks):
            ticks.append(tick)
    return sorted(ticks)


def _with_legend(figure: Figure, title: str, ylabel: str, columns: int) -> Figure:
    if title:
        figure.suptitle(wrapped(title, 80))
    figure.supylabel(ylabel, fontsize=9)
    if (entries := figure.axes[0].get_legend_handles_labels())[0]:
        figure.legend(*entries, loc="outside lower center", ncols=columns)
    return figure


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    size = (6.2, 3.4) if count == 1 else (3.1, 2.5) if count in (2, 4) else (2.3, 1.9 if count > 3 else 2.4)
    return panels(count, 2 if count == 4 else 3, size)


def _each(title: str, results: Mapping[str, Rates], ylabel: str, draw: Callable[[Axes, Rates], None]) -> Figure:
    """Draw a panel for each result, since their scores have scales of their own."""
    figure, axes = _panels(len(results))
    for plot, (label, rates) in zip(axes, results.items(), strict=True):
        draw(plot, rates)
        plot.set_title(typeset(label))
        plot.xaxis.set_major_locator(MaxNLocator(3))
        plot.tick_params(labelsize=8)
    return _with_legend(figure, title, ylabel, 3)


def distributions(title: str, results: Mapping[str, Rates], styles: Styles) -> Figure:
    def draw(plot: Axes, rates: Rates) -> None:
        starts, ends, genuine, impostor = curves.distributions(rates).values()
        if len(starts):
            edges = np.append(starts, ends[-1])
            widths = np.maximum(np.diff(edges), np.ptp(edges) / 1000 or 1)  # ties have bins of no width
            plot.stairs(impostor / widths, edges, fill=True, color="0.72", label="Impostor")
            plot.stairs(genuine / widths, edges, color="black", linewidth=1.2, label="Genuine")
        plot.set(xlabel="Distance" if rates._sign > 0 else "Similarity", yticks=[])

    return _each(title, results, "Density", draw)


def error_rates(title: str, results: Mapping[str, Rates], styles: Styles) -> Figure:
    def draw(plot: Axes, rates: Rates) -> None:
        thresholds, fmr, fnmr = curves.error_rates(rates).values()
        plot.plot(thresholds, fmr, color="0.55", label="FMR (FAR)")
        plot.plot(thresholds, fnmr, color="black", linestyle="--", label="FNMR (FRR)")
        if len(thresholds):
            plot.plot(rates.eer_threshold, rates.eer, "o", color="black", markerfacecolor="white", label="EER")
            if len(edges := rates.distributions().edges) > 1:
                plot.set_xlim(edges[0], edges[-1])
        plot.set(xlabel="Threshold", ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])
        plot.yaxis.set_major_formatter(_PERCENT)
        plot.grid()

    return _each(title, results, "Error rate (%)", draw)


def _rates_by_count(title: str, xlabel: str, ylabel: str, points: Mapping[str, Any], styles: Styles) -> Figure:
    plot, lines = _plot(title, xlabel, ylabel, len(points)), [list(one.values()) for one in points.values()]
    for label, (x, y) in zip(points, lines, strict=True):
        _line(plot, label, styles[label], x, y)
    counts = sorted({count for x, _ in lines for count in x})
    plot.set_xticks(counts[:: 1 + len(counts) // 11])
    _stretch_towards_100(plot, min(min(y) for _, y in lines))
    return _figure(plot)


def cmc(title: str, results: Mapping[str, Identification], styles: Styles) -> Figure:
    points = {label: curves.cmc(result) for label, result in results.items()}
    return _rates_by_count(title, "Rank", "Identification rate (%)", points, styles)


def accuracy(title: str, results: Mapping[str, Sequence[Identification]], styles: Styles) -> Figure:
    points = {label: curves.accuracy(by_train) for label, by_train in results.items()}
    return _rates_by_count(title, "Training images of each identity", "Rank-1 (%)", points, styles)


def degradation(title: str, results: Mapping[str, Sequence[Degraded]], styles: Styles) -> Figure:
    """Draw a panel for each kind. The levels are evenly spaced, and the scale is logarithmic except near 0."""
    every = [point for points in results.values() for point in points]
    kinds = list(dict.fromkeys(point.kind for point in every))
    top = max(0.01, *(max(point.eer, point.fta) for point in every))
    figure, axes = _panels(len(kinds))
    knee = 10.0 ** math.floor(math.log10(top) - 1.5)
    for plot, kind in zip(axes, kinds, strict=True):
        for label, points in results.items():
            own = [point for point in points if point.kind == kind]
            _line(plot, label, styles[label], range(len(own)), [point.eer for point in own], clip_on=False)
        if any(point.fta for point in every):  # refusals raise every method's EER alike
            plot.bar(range(len(own)), [point.fta for point in own], 0.5, color="0.85", label="Probes refused (%)")
        plot.set_xticks(range(len(own)), ["none" if point.level is None else f"{point.level:g}" for point in own])
        plot.set_yscale("symlog", linthresh=knee, linscale=0.4)
        plot.set(xlabel=f"{'JPEG' if kind == 'jpeg' else kind.capitalize()} ({own[0].unit})", ylim=(0, 1.3 * top))
        plot.yaxis.set_major_formatter(_PERCENT)
        plot.grid()
        plot.set_axisbelow(True)
        plot.tick_params(labelsize=8)
    return _with_legend(figure, title, "EER (%)", 4)
