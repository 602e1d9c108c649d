"""Figures that are fit to print. `KINDS` says how each kind is drawn, and which points go into its CSV file."""

import io
import math
import textwrap
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from zlib import crc32

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from scipy.special import ndtr, ndtri

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.rates import Rates
from fastlbp.report.tables import Number, Table, method_in, typeset

Results = dict[str, Any]  # by the label of their curve
Points = Callable[[Any], Sequence[Any]]  # gives the columns of one result's curve

_SETTINGS = {
    "text.parse_math": False,  # a name with dollar signs is not a formula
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
_TITLE_LETTERS_AN_INCH = 10.4
_GRID_CELLS = 400  # on each side of the grid by which a curve is thinned
_RATE_NAMES = {
    "FMR": "False match rate",
    "FNMR": "False non-match rate",
    "FAR": "False accept rate",
    "FRR": "False reject rate",
    "FPIR": "False positive identification rate",
}
# The roundest rates come first.
_DET_TICKS = np.array([*10.0 ** np.arange(-12, 0), 0.5, 0.2, 0.05, 0.9, 0.8, 0.99, 0.02, 0.005, 0.002, 5e-4, 2e-4])
_PERCENT = FuncFormatter(lambda rate, _: np.format_float_positional(100 * rate, 10, trim="-"))


class Style(NamedTuple):
    """The look of a curve. Dashes and markers tell the methods apart in grey too."""

    colour: str
    dashes: Any
    marker: str
    filled: bool


_SOLID, _DASHED, _DOTTED, _DASH_DOT = _DASHES = "-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2))
_BUILT_IN = {
    "lobp": Style("#0072B2", _SOLID, "o", True),
    "obp": Style("#56B4E9", _DASHED, "<", False),
    "cbp": Style("#CC6677", _DOTTED, ">", False),
    "lbp": Style("#777777", _DOTTED, "v", False),
    "wld": Style("#999933", _DASH_DOT, "p", False),
    "wdolbp": Style("#332288", _DASHED, "s", True),
    "hog": Style("#44AA99", _DASH_DOT, "h", True),
    "compcode": Style("#E69F00", _DASH_DOT, "^", False),
    "ordinal": Style("#AA4499", _DOTTED, "P", True),
    "bocv": Style("#009E73", _DASHED, "s", False),
    "ebocv": Style("#225522", _DOTTED, "X", True),
    "hoc": Style("#8C510A", _DASHED, "d", False),
    "drcc": Style("#7B68EE", _DASH_DOT, "v", True),
    "elastic": Style("#D55E00", _SOLID, "D", True),
    "elastic-wide": Style("#882255", _DASHED, "D", False),
    "fusion": Style("#000000", _SOLID, "*", True),
}
_OTHER_COLOURS = ("#E7298A", "#66A61E", "#6A3D9A", "#B2182B", "#00A0B0", "#A6761D", "#2F4F4F")
_MARKERS = "o^sXpv<P>dh"
# As 7, 4 and 11 share no factor, neighbours differ in colour, dashes and marker, and no style repeats.
_OTHERS = [Style(_OTHER_COLOURS[k % 7], _DASHES[k % 4], _MARKERS[k % 11], k % 3 == 0) for k in range(7 * 4 * 11)]


def styles(labels: Iterable[str]) -> dict[str, Style]:
    """Give the shortest label of a built-in method that method's style. Any other label gets one by its text."""
    plain = {label: label.replace(", chi2", "") for label in labels}  # some figures leave the usual metric out
    taken: dict[str, Style] = {}

    def clashes(style: Style) -> tuple[int, int]:
        in_grey = sum((style.marker, style.filled) == (other.marker, other.filled) for other in taken.values())
        return in_grey, sum(style.colour == other.colour for other in taken.values())

    for label in sorted(set(plain.values()), key=lambda label: (len(label), label)):
        if (style := _BUILT_IN.get(method_in(label))) and style not in taken.values():
            taken[label] = style
    for label in sorted(set(plain.values()) - set(taken)):
        start = crc32(label.encode(errors="replace")) % len(_OTHERS)
        taken[label] = min(_OTHERS[start:] + _OTHERS[:start], key=clashes)
    return {label: taken[key] for label, key in plain.items()}


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the same way whatever Matplotlib settings the user has."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def rendered(draw: Callable[[], Figure], formats: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """Give the bytes of a figure in each format. They do not depend on the date."""
    files = {}
    with styled():
        figure = draw()
        for kind in formats:
            figure.savefig(file := io.BytesIO(), format=kind, metadata={"CreationDate": None} if kind == "pdf" else {})
            figure.set_layout_engine("none")  # the next format keeps this layout
            files[kind] = file.getvalue()
    return files


def panels(count: int, most_columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def wrapped(title: str, figure: Any) -> str:
    """Wrap a title to the figure's width. Matplotlib's own wrapping would read dollar signs as a formula."""
    width = round(_TITLE_LETTERS_AN_INCH * figure.bbox.width / figure.dpi)
    return "\n".join(textwrap.fill(line, width) for line in title.splitlines())


class Canvas(NamedTuple):
    """How a figure is drawn, and where."""

    title: str
    styles: dict[str, Style]
    inches: tuple[float, float] | None = None
    axes: Axes | None = None  # the user's own, in place of a new figure

    @property
    def is_narrow(self) -> bool:
        return self.axes is not None or bool(self.inches and self.inches[0] < _NARROW_INCHES)

    def panels(self, count: int, size: tuple[float, float] | None = None) -> list[Axes]:
        """Give `count` empty plots. Each has `size`, unless the user has chosen the size of the figure."""
        if self.axes is not None:
            if count > 1:
                raise InputError(f"this figure has {count} panels, so it cannot be drawn into one ax")
            return [self.axes]
        usual = {1: (6.2, 3.4), 2: (3.1, 2.5), 3: (2.3, 2.4), 4: (3.1, 2.5)}.get(count, (2.3, 1.9))
        figure, plots = panels(count, 2 if count == 4 else 3, size or usual)
        if self.inches:
            figure.set_size_inches(self.inches)
        return plots

    def plot(self, xlabel: str, ylabel: str, lines: int) -> Axes:
        (plot,) = self.panels(1, (6.2, max(4.0, 0.19 * lines)))
        if self.is_narrow:  # "False match rate, FMR (%)" becomes "FMR (%)"
            xlabel, ylabel = (label.rpartition(", ")[2] for label in (xlabel, ylabel))
        plot.set(xlabel=xlabel, ylabel=ylabel, title=wrapped(self.title, plot.figure))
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

    def with_legend(self, plot: Axes) -> list[Axes]:
        if self.is_narrow:
            plot.legend(loc="best", fontsize=7, handlelength=2.6, frameon=True, edgecolor="none").set_in_layout(False)
        else:
            plot.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return [plot]

    def with_shared_legend(self, plots: list[Axes], ylabel: str, columns: int) -> list[Axes]:
        """Add the title, the label and the legend that the panels share."""
        if self.axes is not None:
            self.axes.set(ylabel=ylabel, title=self.title)
            return self.with_legend(self.axes)
        figure = plots[0].figure
        if self.title:
            figure.suptitle(wrapped(self.title, figure))
        figure.supylabel(ylabel, fontsize=9)
        if (entries := plots[0].get_legend_handles_labels())[0]:
            figure.legend(*entries, loc="outside lower center", ncols=2 if self.is_narrow else columns)
        return plots


def _error_names(results: Results) -> tuple[str, str]:
    """Name the two errors. Where failed captures count as rejections, ISO/IEC 19795-1 calls them FAR and FRR."""
    if any(isinstance(result, Identification) for result in results.values()):
        return "FPIR", "FNIR"
    failures = any(isinstance(result, Rates) and result.acquired is not result for result in results.values())
    return ("FAR", "FRR") if failures else ("FMR", "FNMR")


def _axis_label(rate: str) -> str:
    return f"{_RATE_NAMES[rate]}, {rate} (%)"


def _thinned(*coordinates: Array) -> Array:
    """Mark the points at which a curve enters another cell of a grid. Each coordinate must be monotonic."""
    wanted = np.zeros(len(coordinates[0]), bool)
    wanted[:1] = wanted[-1:] = True
    for values in coordinates:
        if len(values) and (span := np.ptp(values)) > 0:
            steps = np.diff(np.floor(values / span * _GRID_CELLS)) != 0
            wanted[1:] |= steps
            wanted[:-1] |= steps
    return wanted


def _least_resolved(result: Rates | Identification) -> float:
    """Give the lowest FMR or FPIR that a result resolves, or infinity if it resolves none."""
    rates = np.append(np.geomspace(1e-14, 1, 14_001), np.inf)
    return float(rates[bisect_left(rates, True, hi=len(rates) - 1, key=result.resolves)])


def _all_errors(result: Rates | Identification) -> Sequence[Array]:
    """Give every threshold with its two error rates, except the last, which would accept even a failed capture."""
    if isinstance(result, Identification):
        return result.open_set
    return [column[abs(result.roc.thresholds) < np.inf] for column in result.roc]


def _error_points(result: Rates | Identification) -> Sequence[Array]:
    """Give the few thresholds that draw the resolved part of the curve, with their two error rates."""
    curve = _all_errors(result)
    thresholds, false, missed = (column[curve[1] >= _least_resolved(result)] for column in curve)
    wanted = _thinned(np.log(false), np.log(missed + 1e-6))
    wanted[1:-1] &= (false[2:] > false[:-2]) | (missed[2:] < missed[:-2])  # drop thresholds that change nothing
    return thresholds[wanted], false[wanted], missed[wanted]


def _error_line(result: Rates | Identification) -> tuple[Array, Array]:
    """Give the line through `_error_points`, with more points on its straight parts to carry the markers."""
    _, all_false, all_missed = _all_errors(result)
    if isinstance(result, Rates):  # its curve runs from rejecting every pair to accepting every pair
        all_false, all_missed = np.r_[0, all_false, 1], np.pad(np.append(1, all_missed), (0, 1), "edge")
    if (low := _least_resolved(result)) > all_false[-1]:
        return np.empty(0), np.empty(0)
    (_, false, missed), between = _error_points(result), np.geomspace(low, all_false[-1], 80)
    x, y = np.append(false, between), np.append(missed, np.interp(between, all_false, all_missed))
    order = np.lexsort((-y, x))
    return x[order], y[order]


def _spaced(number: int, count: int, x: Array, y: Array) -> dict[str, Any]:
    """Space the markers along a curve, so that they do not cover those of the other curves."""
    return {"markevery": (0.12 * number / count, 0.12) if len(x) and (np.ptp(x) or np.ptp(y)) else None}


def _stretch_towards_100(plot: Axes, lowest: float) -> None:
    """Good methods all lie just under 100%, so make the axis logarithmic in the errors, except at the very top."""
    span = max(1 - lowest, 0.01)
    knee = span / 100
    scale = (lambda rate: -np.arcsinh((1 - rate) / knee), lambda height: 1 + knee * np.sinh(height))
    plot.set_yscale("function", functions=scale)
    errors = np.outer(10.0 ** np.arange(-4, 1), [1, 2, 5]).ravel()
    plot.set_yticks([1, *(1 - errors[(errors >= 0.8 * knee) & (errors <= min(1.2 * span, 1))])])
    plot.set_ylim(1 - 1.2 * span, 1 + 0.2 * knee)
    plot.yaxis.set_major_formatter(_PERCENT)


def _draw_roc(canvas: Canvas, results: Results) -> list[Axes]:
    false, missed = _error_names(results)
    hits = "Identification rate" if missed == "FNIR" else "Genuine accept rate"
    plot = canvas.plot(_axis_label(false), f"{hits}, 1 − {missed} (%)", len(results))
    lines = {label: _error_line(result) for label, result in results.items()}
    for number, (label, (x, y)) in enumerate(lines.items()):
        canvas.line(plot, label, x, 1 - y, "" if len(x) else " (too few pairs)", **_spaced(number, len(lines), x, y))
    _stretch_towards_100(plot, 1 - max(y.max(initial=0) for _, y in lines.values()))
    plot.set(xscale="log", xlim=(min(x.min(initial=0.1) for x, _ in lines.values()) / 1.5, 1))
    plot.xaxis.set(minor_locator=NullLocator(), major_formatter=_PERCENT)
    return canvas.with_legend(plot)


def _draw_det(canvas: Canvas, results: Results) -> list[Axes]:
    """The scale has no 0, so a curve ends at its last false non-match. A method that has none gets a single marker."""
    false, missed = _error_names(results)
    plot, lines, markers = canvas.plot(_axis_label(false), _axis_label(missed), len(results)), [], 0
    top = min(max(0.5, *(1.5 * rates.eer for rates in results.values())), 0.99)
    for number, (label, rates) in enumerate(results.items()):
        fmr, fnmr = _error_line(rates)
        shown = (fnmr * rates.genuine_pairs > 0.999) & (fnmr <= top) & (fmr <= top)
        x, y = ndtri(fmr[shown]), ndtri(fnmr[shown])
        x, y = x[wanted := _thinned(x, y)], y[wanted]
        note, options = "", _spaced(number, len(results), x, y)
        if not len(fmr):
            note = " (too few pairs)"
        elif not len(x) and fnmr[0] > 0:
            note = " (off the scale)"
        elif not len(x):
            x, y = ndtri(np.clip([fmr[:1], [1 / rates.genuine_pairs]], 0, 0.5))
            note = " (no errors)" if rates.eer == 0 else f" ({missed} 0)"
            # Such markers share one place, so each is larger than the one before and lies behind it.
            options = {"linestyle": "none", "markersize": 6 + 4 * markers, "zorder": 3 - markers / 100}
            markers += 1
        canvas.line(plot, label, x, y, note, **options)
        lines.append((x, y))
    most_ticks = 7 if canvas.is_narrow else 10
    plot.set_xlim(_fit_det_axis(plot.xaxis, np.concatenate([x for x, _ in lines]), most_ticks))
    plot.set_ylim(_fit_det_axis(plot.yaxis, np.concatenate([y for _, y in lines]), most_ticks))
    plot.plot([-9, 9], [-9, 9], color="0.7", linewidth=0.6, zorder=1)  # the EER lies on this diagonal
    plot.tick_params(labelsize=8)
    return canvas.with_legend(plot)


def _fit_det_axis(axis: Any, deviates: Array, most_ticks: int) -> tuple[float, float]:
    """Put ticks at the roundest rates that have room, and give the limits of the axis."""
    low, high = (deviates.min(), deviates.max()) if len(deviates) else (-2, 0)
    margin = max(0.04 * (high - low), (1.2 - (high - low)) / 2)
    low, high = low - margin, high + margin
    ticks: list[float] = []
    for tick in ndtri(_DET_TICKS):
        if low <= tick <= high and all(abs(tick - other) > (high - low) / most_ticks for other in ticks):
            ticks.append(tick)
    axis.set_ticks(sorted(ticks))
    axis.set_major_formatter(FuncFormatter(lambda deviate, _: _PERCENT(float(f"{ndtr(deviate):.3g}"))))
    return low, high


def _panel_for_each(canvas: Canvas, results: Results) -> list[Axes]:
    """Give each result a panel, since its scores have a scale of their own."""
    plots = canvas.panels(len(results))
    for plot, label in zip(plots, results, strict=True):
        plot.set_title(typeset(label))
        plot.xaxis.set_major_locator(MaxNLocator(3))
        plot.tick_params(labelsize=8)
    return plots


def _score_points(rates: Rates) -> Sequence[Array]:
    bins = min(max(round(2 * rates.genuine_pairs**0.5), 20), 100)
    any_finite = (abs(rates.roc.thresholds) < np.finfo(float).max).any()
    edges, genuine, impostor = rates.distributions(bins) if any_finite else np.empty((3, 0))
    return edges[:-1], edges[1:], genuine, impostor


def _draw_scores(canvas: Canvas, results: Results) -> list[Axes]:
    for plot, rates in zip(plots := _panel_for_each(canvas, results), results.values(), strict=True):
        starts, ends, genuine, impostor = _score_points(rates)
        if len(starts):
            edges = np.append(starts, ends[-1])
            widths = np.maximum(np.diff(edges), np.ptp(edges) / 1000 or 1)  # ties have bins of no width
            plot.stairs(impostor / widths, edges, fill=True, color="0.72", label="Impostor")
            plot.stairs(genuine / widths, edges, color="black", linewidth=1.2, label="Genuine")
        plot.set(xlabel="Distance" if rates._sign > 0 else "Similarity", yticks=[])
    return canvas.with_shared_legend(plots, "Density", 3)


def _threshold_points(rates: Rates) -> Sequence[Array]:
    curve = [column[abs(rates.roc.thresholds) < np.finfo(float).max] for column in rates.roc]
    wanted = _thinned(*curve)
    return [column[wanted] for column in curve]


def _draw_errors(canvas: Canvas, results: Results) -> list[Axes]:
    false, missed = _error_names(results)
    for plot, rates in zip(plots := _panel_for_each(canvas, results), results.values(), strict=True):
        thresholds, fmr, fnmr = _threshold_points(rates)
        plot.plot(thresholds, fmr, color="0.55", label=false)
        plot.plot(thresholds, fnmr, color="black", linestyle="--", label=missed)
        if len(thresholds):
            plot.plot(rates.eer_threshold, rates.eer, "o", color="black", markerfacecolor="white", label="EER")
            if len(edges := rates.distributions().edges) > 1:
                plot.set_xlim(edges[0], edges[-1])
        plot.set(xlabel="Threshold", ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])
        plot.yaxis.set_major_formatter(_PERCENT)
        plot.grid(True)
    return canvas.with_shared_legend(plots, "Error rate (%)", 3)


def _cmc_points(result: Identification) -> Sequence[Any]:
    rates = result.cmc[:20]
    return range(1, len(rates) + 1), rates


def _accuracy_points(results: Sequence[Identification]) -> Sequence[Any]:
    return [result.train for result in results], [result.rank1 for result in results]


def _draw_cmc(canvas: Canvas, results: Results) -> list[Axes]:
    return _draw_by_count(canvas, results, _cmc_points, "Rank", "Identification rate (%)")


def _draw_accuracy(canvas: Canvas, results: Results) -> list[Axes]:
    return _draw_by_count(canvas, results, _accuracy_points, "Training images of each identity", "Rank-1 (%)")


def _draw_by_count(canvas: Canvas, results: Results, points: Points, xlabel: str, ylabel: str) -> list[Axes]:
    plot, lines = canvas.plot(xlabel, ylabel, len(results)), list(map(points, results.values()))
    for label, (x, y) in zip(results, lines, strict=True):
        canvas.line(plot, label, x, y)
    counts = sorted({count for x, _ in lines for count in x})
    plot.set_xticks(counts[:: 1 + len(counts) // 11])
    _stretch_towards_100(plot, min(min(y) for _, y in lines))
    return canvas.with_legend(plot)


def _draw_degradation(canvas: Canvas, results: Results) -> list[Axes]:
    """Draw a panel for each kind. The levels are evenly spaced, and the scale is logarithmic except near 0."""
    every = [point for points in results.values() for point in points]
    kinds = list(dict.fromkeys(point.kind for point in every))
    top = max(0.01, *(max(point.eer, point.fta) for point in every))
    plots = canvas.panels(len(kinds))
    knee = 10.0 ** math.floor(math.log10(top) - 1.5)
    for plot, kind in zip(plots, kinds, strict=True):
        for label, points in results.items():
            own = [point for point in points if point.kind == kind]
            canvas.line(plot, label, range(len(own)), [point.eer for point in own], clip_on=False)
        if any(point.fta for point in every):  # refusals raise every method's EER alike
            plot.bar(range(len(own)), [point.fta for point in own], 0.5, color="0.85", label="Probes refused (%)")
        ticks = range(0, len(own), 1 + len(own) // 8)
        plot.set_xticks(ticks, ["none" if own[tick].level is None else f"{own[tick].level:g}" for tick in ticks])
        plot.set_yscale("symlog", linthresh=knee, linscale=0.4)
        plot.set(xlabel=f"{'JPEG' if kind == 'jpeg' else kind.capitalize()} ({own[0].unit})", ylim=(0, 1.3 * top))
        plot.yaxis.set_major_formatter(_PERCENT)
        plot.grid(True)
        plot.set_axisbelow(True)
        plot.tick_params(labelsize=8)
    return canvas.with_shared_legend(plots, "EER (%)", 4)


class Kind(NamedTuple):
    """A kind of figure."""

    caption: str
    draw: Callable[[Canvas, Results], list[Axes]]
    points: Points | None = None
    headings: Sequence[str] = ()  # of the points. {false} and {missed} stand for the `_error_names`

    def table(self, results: Results) -> Table:
        """Give the points of every curve, in full precision."""
        assert self.points
        false, missed = _error_names(results)
        headings, rows = [heading.format(false=false, missed=missed) for heading in self.headings], []
        for label, result in results.items():
            columns = [
                [f"{100 * value:.10g}" if "%" in heading else repr(value) for value in np.asarray(column).tolist()]
                for heading, column in zip(headings, self.points(result), strict=True)
            ]
            rows += [[label, *map(Number, row)] for row in zip(*columns, strict=True)]
        return Table("points", self.caption, ["Method", *headings], rows)


_ERRORS = ("Threshold", "{false} (%)", "{missed} (%)")
KINDS = {
    "roc": Kind("ROC", _draw_roc, _error_points, _ERRORS),
    "det": Kind("DET", _draw_det, _error_points, _ERRORS),
    "open-set": Kind("Open-set identification", _draw_roc, _error_points, _ERRORS),
    "scores": Kind("Score distributions", _draw_scores, _score_points, ("From", "To", "Genuine (%)", "Impostor (%)")),
    "errors": Kind("FMR and FNMR against threshold", _draw_errors, _threshold_points, _ERRORS),
    "cmc": Kind("CMC", _draw_cmc, _cmc_points, ("Rank", "Identification rate (%)")),
    "accuracy": Kind("Rank-1", _draw_accuracy, _accuracy_points, ("Training images", "Rank-1 (%)")),
    "degradation": Kind("EER", _draw_degradation),
}
