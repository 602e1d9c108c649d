"""The curves of the figures: each method's look, which is the same in every run, and the points to draw."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.rates import Rates
from fastlbp.report.tables import Number, Table, method_in

Points = dict[str, Any]  # columns by their headings. One that ends in (%) holds fractions

_FMR, _FNMR = "FMR (%)", "FNMR (%)"
_WITH_FAILURES = {_FMR: "FAR (%)", _FNMR: "FRR (%)"}  # as ISO/IEC 19795-1 names them
_CELLS = 400  # a curve keeps its points where it enters another of so many cells a side
_RATES = np.geomspace(1e-14, 1, 14_001)
_RANKS = 20
_SOLID, _DASHED, _DOTTED, _DASH_DOT = _DASHES = "-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2))


class Style(NamedTuple):
    """No two methods of a report look alike, in colour or in grey."""

    colour: str
    dashes: Any
    marker: str
    filled: bool


Styles = dict[str, Style]  # by label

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
# The three lengths share no factor, so the styles differ in every way from their neighbours, and never repeat.
_OTHERS = [Style(_OTHER_COLOURS[k % 7], _DASHES[k % 4], _MARKERS[k % 11], k % 3 == 0) for k in range(7 * 4 * 11)]


def styles(labels: Iterable[str]) -> Styles:
    """Give the plainest label of a built-in method that method's style. Any other label gets one by its text."""
    plain = {label: label.replace(", chi2", "") for label in labels}  # some figures leave the usual metric unsaid
    taken: Styles = {}
    for label in sorted(set(plain.values()), key=lambda label: (len(label), label)):
        if (style := _BUILT_IN.get(method_in(label))) and style not in taken.values():
            taken[label] = style
    for label in sorted(set(plain.values()) - set(taken)):
        start = crc32(label.encode(errors="replace")) % len(_OTHERS)
        taken[label] = min(_OTHERS[start:] + _OTHERS[:start], key=lambda style: _clashes(style, taken))
    return {label: taken[key] for label, key in plain.items()}


def _clashes(style: Style, taken: Styles) -> tuple[int, int]:
    """Count the taken styles that look like this one in grey, and those that have its colour."""
    in_grey = sum((style.marker, style.filled) == (other.marker, other.filled) for other in taken.values())
    return in_grey, sum(style.colour == other.colour for other in taken.values())


def thinned(*coordinates: Array) -> Array:
    """Mark the few points that draw the same curve. Each coordinate must only rise or only fall."""
    wanted = np.zeros(len(coordinates[0]), bool)
    wanted[:1] = wanted[-1:] = True
    for values in coordinates:
        if len(values) and (span := np.ptp(values)) > 0:
            steps = np.diff(np.floor(values / span * _CELLS)) != 0
            wanted[1:] |= steps
            wanted[:-1] |= steps
    return wanted


def has_failures(results: Mapping[str, Any]) -> bool:
    """Say whether the curves count pairs that have no score as rejections."""
    return any(isinstance(result, Rates) and result.acquired is not result for result in results.values())


def least_resolved(result: Rates | Identification) -> float:
    """Give the lowest FMR or FPIR that a result resolves, or infinity if there is none."""
    place = bisect_left(_RATES, True, key=result.resolves)
    return float(_RATES[place]) if place < len(_RATES) else np.inf


def _resolved(curve: Sequence[Array], low: float, headings: tuple[str, str]) -> Points:
    thresholds, false, missed = (column[curve[1] >= low] for column in curve)
    wanted = thinned(np.log(false), np.log(missed + 1e-6))
    wanted[1:-1] &= (false[2:] > false[:-2]) | (missed[2:] < missed[:-2])  # thresholds that change nothing
    return {"Threshold": thresholds[wanted], headings[0]: false[wanted], headings[1]: missed[wanted]}


def roc(rates: Rates) -> Points:
    """Leave out the last point, where even a failed capture would be accepted."""
    finite = abs(rates.roc.thresholds) < np.inf
    return _resolved([column[finite] for column in rates.roc], least_resolved(rates), (_FMR, _FNMR))


def open_set(result: Identification) -> Points:
    return _resolved(result.open_set, least_resolved(result), ("FPIR (%)", "FNIR (%)"))


def distributions(rates: Rates) -> Points:
    bins = min(max(round(2 * rates.genuine_pairs**0.5), 20), 100)
    any_finite = (abs(rates.roc.thresholds) < np.finfo(float).max).any()
    edges, genuine, impostor = rates.distributions(bins) if any_finite else np.empty((3, 0))
    return {"From": edges[:-1], "To": edges[1:], "Genuine (%)": genuine, "Impostor (%)": impostor}


def error_rates(rates: Rates) -> Points:
    finite = abs(rates.roc.thresholds) < np.finfo(float).max
    thresholds, fmr, fnmr = (values[finite] for values in rates.roc)
    wanted = thinned(thresholds, fmr, fnmr)
    return {"Threshold": thresholds[wanted], _FMR: fmr[wanted], _FNMR: fnmr[wanted]}


def cmc(result: Identification) -> Points:
    return {"Rank": range(1, len(result.cmc[:_RANKS]) + 1), "Identification rate (%)": result.cmc[:_RANKS]}


def accuracy(results: Sequence[Identification]) -> Points:
    return {"Training images": [one.train for one in results], "Rank-1 (%)": [one.rank1 for one in results]}


# By the name of the figure. That of the degradations has a table of its own.
POINTS: dict[str, Callable[[Any], Points]] = {"det": roc} | {
    points.__name__: points for points in (roc, open_set, distributions, error_rates, cmc, accuracy)
}


def points_table(figure: str, results: Mapping[str, Any]) -> Table:
    def cells(heading: str, values: Iterable[Any]) -> list[Number]:
        plain = np.asarray(values).tolist()
        return [Number(f"{100 * value:.10g}" if heading.endswith("(%)") else repr(value)) for value in plain]

    curves = {label: POINTS[figure](result) for label, result in results.items()}
    rows = [
        [label, *row]
        for label, points in curves.items()
        for row in zip(*(cells(*column) for column in points.items()), strict=True)
    ]
    renamed = _WITH_FAILURES if has_failures(results) else {}
    return Table(figure, "", ["Method", *(renamed.get(one, one) for one in next(iter(curves.values())))], rows)
