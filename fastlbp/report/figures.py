"""Figures that are fit to print. Curves differ in dashes and markers too, so that they read in grey."""

import io
import math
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
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.rates import Rates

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
_COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#AA4499", "#997700", "#3399CC", "#666666", "#882255")
_DASHES = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)))
_MARKERS = "os^vDP<X>p*"
_CELLS = 400  # a curve keeps its points where it enters another of so many cells a side
_DET_TICKS = np.array([1e-6, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8])
_PERCENT = FuncFormatter(lambda rate, _: np.format_float_positional(100 * rate, 10, trim="-"))


def rendered(draw: Callable[[], Figure], formats: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """A figure's files, the same whatever the user's Matplotlib settings and the date."""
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


def thinned(*coordinates: Array) -> Array:
    """The mask of the points that draw the same curve, from coordinates that each move one way."""
    wanted = np.zeros(len(coordinates[0]), bool)
    wanted[:1] = wanted[-1:] = True
    for values in coordinates:
        if len(values) and (span := np.ptp(values)) > 0:
            steps = np.diff(np.floor(values / span * _CELLS)) != 0
            wanted[1:] |= steps
            wanted[:-1] |= steps
    return wanted


def _curves(title: str, xlabel: str, ylabel: str, curves: Mapping[str, tuple[Any, Any]], every_point: bool) -> Axes:
    _, (plot,) = panels(1, 1, (6.2, max(4.0, 0.19 * len(curves))))
    for number, (label, (x, y)) in enumerate(curves.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        plot.plot(
            x,
            y,
            label=label,
            color=colour,
            linestyle=_DASHES[number % len(_DASHES)],
            marker=_MARKERS[number % len(_MARKERS)],
            markersize=4.5,
            markerfacecolor="white" if number % 2 else colour,
            markevery=None if every_point else (0.15 * number / len(curves), 0.15),
        )
    plot.set(title=title, xlabel=xlabel, ylabel=ylabel)
    plot.grid()
    plot.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return plot


def _figure(plot: Axes) -> Figure:
    assert isinstance(plot.figure, Figure)
    return plot.figure


def _lowest(trials: int) -> float:
    """The power of ten at which an axis of rates starts."""
    return 10.0 ** -min(max(math.floor(math.log10(trials)), 2), 6)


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


def _to_the_end(rates: Rates) -> tuple[Array, Array]:
    return np.append(rates.roc.fmr, 1), np.append(rates.roc.fnmr, 0)


def roc(title: str, results: Mapping[str, Rates]) -> Figure:
    low, curves = _lowest(min(rates.impostor_pairs for rates in results.values())), {}
    for label, rates in results.items():
        fmr, fnmr = _to_the_end(rates)
        # Markers are spaced along the points, so long straight stretches need some too.
        between = np.geomspace(low, 1, 60)
        x, y = np.append(fmr[fmr >= low], between), np.append(fnmr[fmr >= low], np.interp(between, fmr, fnmr))
        order = np.lexsort((-y, x))
        x, y = x[order], y[order]
        wanted = thinned(np.log(x), np.log(y + 1e-4))
        curves[label] = x[wanted], 1 - y[wanted]
    plot = _curves(title, "False match rate, FMR (%)", "Genuine accept rate, 1 − FNMR (%)", curves, False)
    _stretch_towards_100(plot, min(gar[0] for _, gar in curves.values()))
    plot.set(xscale="log", xlim=(low, 1))
    plot.xaxis.set_minor_locator(NullLocator())
    plot.xaxis.set_major_formatter(_PERCENT)
    return _figure(plot)


def det(title: str, results: Mapping[str, Rates]) -> Figure:
    left = _lowest(min(rates.impostor_pairs for rates in results.values()))
    bottom, curves = _lowest(3 * min(rates.genuine_pairs for rates in results.values())), {}
    for label, rates in results.items():
        x, y = (ndtri(r.clip(low / 3, 0.95)) for r, low in zip(_to_the_end(rates), (left, bottom), strict=True))
        wanted = thinned(x, y)
        visible = ((x >= ndtri(left)) & (y >= ndtri(bottom))).any()
        curves[label if visible else f"{label} (off the scale)"] = x[wanted], y[wanted]
    plot = _curves(title, "False match rate, FMR (%)", "False non-match rate, FNMR (%)", curves, False)
    plot.axline((0, 0), slope=1, color="0.7", linewidth=0.6, zorder=1)
    for axis, low in ((plot.xaxis, left), (plot.yaxis, bottom)):
        axis.set_ticks(ndtri(_DET_TICKS[low * 0.99 <= _DET_TICKS]))
        axis.set_major_formatter(FuncFormatter(lambda deviate, _: _PERCENT(ndtr(deviate))))
    plot.tick_params(labelsize=8)
    plot.set(xlim=ndtri([left, 0.8]), ylim=ndtri([bottom, 0.8]))
    return _figure(plot)


def _each(title: str, results: Mapping[str, Rates], ylabel: str, draw: Callable[[Axes, Rates], None]) -> Figure:
    """A panel for each result, since their distances have scales of their own."""
    size = (6.2, 3.4) if len(results) == 1 else (3.1, 2.5) if len(results) in (2, 4) else (2.3, 1.9)
    figure, axes = panels(len(results), 2 if len(results) == 4 else 3, size)
    for plot, (label, rates) in zip(axes, results.items(), strict=True):
        if (abs(rates.roc.thresholds) < np.finfo(float).max).any():
            draw(plot, rates)
        plot.set_title(label)
        plot.xaxis.set_major_locator(MaxNLocator(4))
    figure.suptitle(title)
    figure.supylabel(ylabel, fontsize=9)
    if (entries := axes[0].get_legend_handles_labels())[0]:
        figure.legend(*entries, loc="outside lower center", ncols=3)
    return figure


def distributions(title: str, results: Mapping[str, Rates]) -> Figure:
    def draw(plot: Axes, rates: Rates) -> None:
        edges, genuine, impostor = rates.distributions(min(max(round(2 * rates.genuine_pairs**0.5), 20), 100))
        if len(edges) > 1:
            widths = np.maximum(np.diff(edges), np.ptp(edges) / 1000 or 1)  # ties have bins of no width
            plot.stairs(impostor / widths, edges, fill=True, color="0.72", label="Impostor")
            plot.stairs(genuine / widths, edges, color="black", linewidth=1.2, label="Genuine")
        plot.set(xlabel="Distance", yticks=[])

    return _each(title, results, "Density", draw)


def error_rates(title: str, results: Mapping[str, Rates]) -> Figure:
    def draw(plot: Axes, rates: Rates) -> None:
        finite = abs(rates.roc.thresholds) < np.finfo(float).max
        thresholds, fmr, fnmr = (values[finite] for values in rates.roc)
        wanted = thinned(thresholds, fmr, fnmr)
        plot.plot(thresholds[wanted], fmr[wanted], color="black", label="FMR (FAR)")
        plot.plot(thresholds[wanted], fnmr[wanted], color=_COLOURS[1], linestyle="--", label="FNMR (FRR)")
        plot.plot(rates.eer_threshold, rates.eer, "o", color="black", markerfacecolor="white", label="EER")
        if len(edges := rates.distributions().edges) > 1:
            plot.set_xlim(edges[0], edges[-1])
        plot.set(xlabel="Threshold", ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])
        plot.yaxis.set_major_formatter(_PERCENT)
        plot.grid()

    return _each(title, results, "Error rate (%)", draw)


def _rates_by_count(title: str, xlabel: str, ylabel: str, curves: Mapping[str, tuple[Any, Any]]) -> Figure:
    plot = _curves(title, xlabel, ylabel, curves, True)
    counts = sorted({count for x, _ in curves.values() for count in x})
    plot.set_xticks(counts[:: 1 + len(counts) // 11])
    _stretch_towards_100(plot, min(min(y) for _, y in curves.values()))
    return _figure(plot)


def cmc(title: str, results: Mapping[str, Identification]) -> Figure:
    curves = {label: (range(1, len(r.cmc[:20]) + 1), r.cmc[:20]) for label, r in results.items()}
    return _rates_by_count(title, "Rank", "Identification rate (%)", curves)


def accuracy(title: str, results: Mapping[str, Sequence[Identification]]) -> Figure:
    curves = {label: ([r.train for r in found], [r.rank1 for r in found]) for label, found in results.items()}
    return _rates_by_count(title, "Training images of each identity", "Rank-1 (%)", curves)
