"""Figures that are fit to print. Curves differ in dashes and markers too, so that they read in grey."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from scipy.special import ndtr, ndtri

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.evaluation.findings import Degraded
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.rates import Rates
from fastlbp.report import curves
from fastlbp.report.curves import Styles, has_failures, least_resolved, thinned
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
_NARROW_INCHES = 5  # a narrower figure has no room for a legend beside the curves
_CHARACTERS_AN_INCH = 10.4  # in a title
# The axes of false and of missed matches. Where captures failed, ISO/IEC 19795-1 gives the rates other names.
_ERROR_NAMES = {
    False: ("False match rate", "FMR", "False non-match rate", "FNMR"),
    True: ("False accept rate", "FAR", "False reject rate", "FRR"),
}
_DET_TICKS = np.array([*10.0 ** np.arange(-12, 0), 0.5, 0.2, 0.05, 0.9, 0.8, 0.99, 0.02, 0.005, 0.002, 5e-4, 2e-4])
_MOST_DET = 0.99
_MOST_LEVEL_TICKS = 8
_PERCENT = FuncFormatter(lambda rate, _: np.format_float_positional(100 * rate, 10, trim="-"))


@contextmanager
def styled() -> Iterator[None]:
    """Make what is drawn the same whatever the user's Matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def rendered(draw: Callable[[], Figure], formats: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """Give a figure's files, which do not depend on the date."""
    files = {}
    with styled():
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


class Canvas(NamedTuple):
    """How a figure is drawn, and where."""

    title: str
    styles: Styles
    inches: tuple[float, float] | None = None  # None leaves the size to the figure
    axes: Axes | None = None  # the user's own, in place of a new figure

    @property
    def is_narrow(self) -> bool:
        return self.axes is not None or bool(self.inches and self.inches[0] < _NARROW_INCHES)

    def panels(self, count: int, usual: tuple[float, float] | None = None) -> list[Axes]:
        """Give `count` empty plots. `usual` is the size of each, unless the user has chosen that of the figure."""
        if self.axes is not None:
            if count > 1:
                raise InputError(f"this figure has {count} panels, so it cannot be drawn into one ax")
            return [self.axes]
        usual = usual or (
            (6.2, 3.4) if count == 1 else (3.1, 2.5) if count in (2, 4) else (2.3, 1.9 if count > 3 else 2.4)
        )
        figure, plots = panels(count, 2 if count == 4 else 3, usual)
        if self.inches:
            figure.set_size_inches(self.inches)
        return plots

    def plot(self, xlabel: str, ylabel: str, lines: int) -> Axes:
        (plot,) = self.panels(1, (6.2, max(4.0, 0.19 * lines)))
        if self.is_narrow:  # "False match rate, FMR (%)" becomes "FMR (%)"
            xlabel, ylabel = (label.rpartition(", ")[2] for label in (xlabel, ylabel))
        plot.set(xlabel=xlabel, ylabel=ylabel)
        plot.set_title(_fitted(self.title, plot))
        plot.grid(True)
        return plot

    def line(self, plot: Axes, label: str, x: Any, y: Any, note: str = "", **options: Any) -> None:
        style = self.styles[label]
        face = style.colour if style.filled else "white"
        look = {"color": style.colour, "linestyle": style.dashes, "marker": style.marker, "markerfacecolor": face}
        look["markersize"] = 7 if style.marker == "*" else 4.5
        # Matplotlib leaves a label that starts with _ out of the legend.
        name = "\u200b" * label.startswith("_") + typeset(label) + note
        plot.plot(x, y, label=name, **look | options)

    def finished(self, plot: Axes) -> list[Axes]:
        """Add the legend of a single plot."""
        if self.is_narrow:
            plot.legend(loc="best", fontsize=7, handlelength=2.6, frameon=True, edgecolor="none").set_in_layout(False)
        else:
            plot.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return [plot]

    def finished_panels(self, plots: list[Axes], ylabel: str, columns: int) -> list[Axes]:
        """Add the title, the label and the legend that the panels share."""
        if self.axes is not None:
            self.axes.set(ylabel=ylabel, title=self.title)
            return self.finished(self.axes)
        figure = plots[0].figure
        if self.title:
            figure.suptitle(_fitted(self.title, plots[0]))
        figure.supylabel(ylabel, fontsize=9)
        if (entries := plots[0].get_legend_handles_labels())[0]:
            figure.legend(*entries, loc="outside lower center", ncols=2 if self.is_narrow else columns)
        return plots


def _fitted(title: str, plot: Axes) -> str:
    """Wrap a title to the width of the figure."""
    return wrapped(title, round(_CHARACTERS_AN_INCH * plot.figure.bbox.width / plot.figure.dpi))


def _spaced(number: int, count: int, x: Array, y: Array) -> dict[str, Any]:
    """Space the markers along a curve, out of step with those of the others."""
    return {"markevery": (0.12 * number / count, 0.12) if len(x) and (np.ptp(x) or np.ptp(y)) else None}


def _from_resolved(result: Any, false: Array, missed: Array, known: tuple[Array, Array]) -> tuple[Array, Array]:
    """Give the points from the least resolved rate on, with more on straight stretches for the markers to sit on."""
    if (low := least_resolved(result)) > known[0][-1]:
        return np.empty(0), np.empty(0)
    between = np.geomspace(low, known[0][-1], 80)
    x, y = np.append(false, between), np.append(missed, np.interp(between, *known))
    order = np.lexsort((-y, x))
    return x[order], y[order]


def _errors(rates: Rates) -> tuple[Array, Array]:
    (_, false, missed), finite = curves.roc(rates).values(), abs(rates.roc.thresholds) < np.inf
    fmr, fnmr = np.append(0, rates.roc.fmr[finite]), np.append(1, rates.roc.fnmr[finite])
    return _from_resolved(rates, false, missed, (np.append(fmr, 1), np.append(fnmr, fnmr[-1])))


def _hits(canvas: Canvas, xlabel: str, ylabel: str, errors: Mapping[str, tuple[Array, Array]]) -> list[Axes]:
    plot = canvas.plot(xlabel, ylabel, len(errors))
    for number, (label, (x, y)) in enumerate(errors.items()):
        canvas.line(plot, label, x, 1 - y, "" if len(x) else " (too few pairs)", **_spaced(number, len(errors), x, y))
    _stretch_towards_100(plot, 1 - max(y.max(initial=0) for _, y in errors.values()))
    low = min(x.min(initial=0.1) for x, _ in errors.values())
    plot.set(xscale="log", xlim=(low / 1.5, 1))
    plot.xaxis.set_minor_locator(NullLocator())
    plot.xaxis.set_major_formatter(_PERCENT)
    return canvas.finished(plot)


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


def roc(canvas: Canvas, results: Mapping[str, Rates]) -> list[Axes]:
    false_rate, false, _, missed = _ERROR_NAMES[has_failures(results)]
    errors = {label: _errors(rates) for label, rates in results.items()}
    return _hits(canvas, f"{false_rate}, {false} (%)", f"Genuine accept rate, 1 − {missed} (%)", errors)


def open_set(canvas: Canvas, results: Mapping[str, Identification]) -> list[Axes]:
    errors = {}
    for label, result in results.items():
        _, false, missed = curves.open_set(result).values()
        errors[label] = _from_resolved(result, false, missed, result.open_set[1:])
    return _hits(canvas, "False positive identification rate, FPIR (%)", "Identification rate, 1 − FNIR (%)", errors)


def det(canvas: Canvas, results: Mapping[str, Rates]) -> list[Axes]:
    """The scale has no 0, so a curve ends at its last false non-match. One with none is a mark where the pairs end."""
    false_rate, false, missed_rate, missed = _ERROR_NAMES[has_failures(results)]
    plot, drawn, marks = canvas.plot(f"{false_rate}, {false} (%)", f"{missed_rate}, {missed} (%)", len(results)), [], 0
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
            note = " (no errors)" if rates.eer == 0 else f" ({missed} 0)"
            # Several share one place, so each is larger than the last and lies behind it.
            options, marks = {"linestyle": "none", "markersize": 6 + 4 * marks, "zorder": 3 - marks / 100}, marks + 1
        canvas.line(plot, label, x, y, note, **options)
        drawn.append((x, y))
    for axis, values, limit in zip((plot.xaxis, plot.yaxis), zip(*drawn, strict=True), ("xlim", "ylim"), strict=True):
        low, high = (deviates.min(), deviates.max()) if len(deviates := np.concatenate(values)) else (-2, 0)
        margin = max(0.04 * (high - low), (1.2 - (high - low)) / 2)
        axis.set_ticks(_det_ticks(low - margin, high + margin, 7 if canvas.is_narrow else 10))
        axis.set_major_formatter(FuncFormatter(lambda deviate, _: _PERCENT(float(f"{ndtr(deviate):.3g}"))))
        plot.set(**{limit: (low - margin, high + margin)})
    plot.plot([-9, 9], [-9, 9], color="0.7", linewidth=0.6, zorder=1)
    plot.tick_params(labelsize=8)
    return canvas.finished(plot)


def _det_ticks(low: float, high: float, most: int) -> list[float]:
    """Choose the roundest rates that have room."""
    ticks: list[float] = []
    for tick in ndtri(_DET_TICKS):
        if low <= tick <= high and all(abs(tick - other) > (high - low) / most for other in ticks):
            ticks.append(tick)
    return sorted(ticks)


def _each(canvas: Canvas, results: Mapping[str, Rates], ylabel: str, draw: Callable[[Axes, Rates], None]) -> list[Axes]:
    """Draw a panel for each result, since their scores have scales of their own."""
    axes = canvas.panels(len(results))
    for plot, (label, rates) in zip(axes, results.items(), strict=True):
        draw(plot, rates)
        plot.set_title(typeset(label))
        plot.xaxis.set_major_locator(MaxNLocator(3))
        plot.tick_params(labelsize=8)
    return canvas.finished_panels(axes, ylabel, 3)


def distributions(canvas: Canvas, results: Mapping[str, Rates]) -> list[Axes]:
    def draw(plot: Axes, rates: Rates) -> None:
        starts, ends, genuine, impostor = curves.distributions(rates).values()
        if len(starts):
            edges = np.append(starts, ends[-1])
            widths = np.maximum(np.diff(edges), np.ptp(edges) / 1000 or 1)  # ties have bins of no width
            plot.stairs(impostor / widths, edges, fill=True, color="0.72", label="Impostor")
            plot.stairs(genuine / widths, edges, color="black", linewidth=1.2, label="Genuine")
        plot.set(xlabel="Distance" if rates._sign > 0 else "Similarity", yticks=[])

    return _each(canvas, results, "Density", draw)


def error_rates(canvas: Canvas, results: Mapping[str, Rates]) -> list[Axes]:
    _, false, _, missed = _ERROR_NAMES[has_failures(results)]

    def draw(plot: Axes, rates: Rates) -> None:
        thresholds, fmr, fnmr = curves.error_rates(rates).values()
        plot.plot(thresholds, fmr, color="0.55", label=false)
        plot.plot(thresholds, fnmr, color="black", linestyle="--", label=missed)
        if len(thresholds):
            plot.plot(rates.eer_threshold, rates.eer, "o", color="black", markerfacecolor="white", label="EER")
            if len(edges := rates.distributions().edges) > 1:
                plot.set_xlim(edges[0], edges[-1])
        plot.set(xlabel="Threshold", ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])
        plot.yaxis.set_major_formatter(_PERCENT)
        plot.grid(True)

    return _each(canvas, results, "Error rate (%)", draw)


def _rates_by_count(canvas: Canvas, xlabel: str, ylabel: str, points: Mapping[str, Any]) -> list[Axes]:
    plot, lines = canvas.plot(xlabel, ylabel, len(points)), [list(one.values()) for one in points.values()]
    for label, (x, y) in zip(points, lines, strict=True):
        canvas.line(plot, label, x, y)
    counts = sorted({count for x, _ in lines for count in x})
    plot.set_xticks(counts[:: 1 + len(counts) // 11])
    _stretch_towards_100(plot, min(min(y) for _, y in lines))
    return canvas.finished(plot)


def cmc(canvas: Canvas, results: Mapping[str, Identification]) -> list[Axes]:
    points = {label: curves.cmc(result) for label, result in results.items()}
    return _rates_by_count(canvas, "Rank", "Identification rate (%)", points)


def accuracy(canvas: Canvas, results: Mapping[str, Sequence[Identification]]) -> list[Axes]:
    points = {label: curves.accuracy(by_train) for label, by_train in results.items()}
    return _rates_by_count(canvas, "Training images of each identity", "Rank-1 (%)", points)


def degradation(canvas: Canvas, results: Mapping[str, Sequence[Degraded]]) -> list[Axes]:
    """Draw a panel for each kind. The levels are evenly spaced, and the scale is logarithmic except near 0."""
    every = [point for points in results.values() for point in points]
    kinds = list(dict.fromkeys(point.kind for point in every))
    top = max(0.01, *(max(point.eer, point.fta) for point in every))
    axes = canvas.panels(len(kinds))
    knee = 10.0 ** math.floor(math.log10(top) - 1.5)
    for plot, kind in zip(axes, kinds, strict=True):
        for label, points in results.items():
            own = [point for point in points if point.kind == kind]
            canvas.line(plot, label, range(len(own)), [point.eer for point in own], clip_on=False)
        if any(point.fta for point in every):  # refusals raise every method's EER alike
            plot.bar(range(len(own)), [point.fta for point in own], 0.5, color="0.85", label="Probes refused (%)")
        ticks = range(0, len(own), 1 + len(own) // _MOST_LEVEL_TICKS)
        plot.set_xticks(ticks, ["none" if own[tick].level is None else f"{own[tick].level:g}" for tick in ticks])
        plot.set_yscale("symlog", linthresh=knee, linscale=0.4)
        plot.set(xlabel=f"{'JPEG' if kind == 'jpeg' else kind.capitalize()} ({own[0].unit})", ylim=(0, 1.3 * top))
        plot.yaxis.set_major_formatter(_PERCENT)
        plot.grid(True)
        plot.set_axisbelow(True)
        plot.tick_params(labelsize=8)
    return canvas.finished_panels(axes, "EER (%)", 4)
