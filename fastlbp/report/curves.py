"""The points of each figure's curves, as far as the pairs resolve them: to be drawn, and to be exported."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.rates import Rates
from fastlbp.report.tables import Number, Table

Points = dict[str, Any]  # columns by their headings. One that ends in (%) holds fractions

FMR, FNMR, FPIR, FNIR = "FMR (%)", "FNMR (%)", "FPIR (%)", "FNIR (%)"
_CELLS = 400  # a curve keeps its points where it enters another of so many cells a side
_RATES = np.geomspace(1e-14, 1, 14_001)
_RANKS = 20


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


def least_resolved(result: Rates | Identification) -> float:
    """The lowest FMR or FPIR of which a result says anything; infinite if there is none."""
    place = bisect_left(_RATES, True, key=result.resolves)
    return float(_RATES[place]) if place < len(_RATES) else np.inf


def _resolved(curve: Sequence[Array], low: float, headings: tuple[str, str]) -> Points:
    thresholds, false, missed = (column[curve[1] >= low] for column in curve)
    wanted = thinned(np.log(false), np.log(missed + 1e-6))
    wanted[1:-1] &= (false[2:] > false[:-2]) | (missed[2:] < missed[:-2])  # thresholds that change nothing
    return {"Threshold": thresholds[wanted], headings[0]: false[wanted], headings[1]: missed[wanted]}


def roc(rates: Rates) -> Points:
    """Not the last point, where even a failed capture would be accepted."""
    finite = abs(rates.roc.thresholds) < np.inf
    return _resolved([column[finite] for column in rates.roc], least_resolved(rates), (FMR, FNMR))


def open_set(result: Identification) -> Points:
    return _resolved(result.open_set, least_resolved(result), (FPIR, FNIR))


def distributions(rates: Rates) -> Points:
    bins = min(max(round(2 * rates.genuine_pairs**0.5), 20), 100)
    edges, genuine, impostor = rates.distributions(bins) if _any_finite(rates) else np.empty((3, 0))
    return {"From": edges[:-1], "To": edges[1:], "Genuine (%)": genuine, "Impostor (%)": impostor}


def _any_finite(rates: Rates) -> bool:
    return bool((abs(rates.roc.thresholds) < np.finfo(float).max).any())


def error_rates(rates: Rates) -> Points:
    finite = abs(rates.roc.thresholds) < np.finfo(float).max
    thresholds, fmr, fnmr = (values[finite] for values in rates.roc)
    wanted = thinned(thresholds, fmr, fnmr)
    return {"Threshold": thresholds[wanted], FMR: fmr[wanted], FNMR: fnmr[wanted]}


def cmc(result: Identification) -> Points:
    return {"Rank": range(1, len(result.cmc[:_RANKS]) + 1), "Identification rate (%)": result.cmc[:_RANKS]}


def accuracy(results: Sequence[Identification]) -> Points:
    return {"Training images": [one.train for one in results], "Rank-1 (%)": [one.rank1 for one in results]}


# By the name of the figure. That of the degradations has a table of its own.
POINTS: dict[str, Callable[[Any], Points]] = {"det": roc} | {
    points.__name__: points for points in (roc, open_set, distributions, error_rates, cmc, accuracy)
}


def points_table(name: str, figure: str, results: Mapping[str, Any]) -> Table:
    def cells(heading: str, values: Iterable[Any]) -> list[Number]:
        plain = np.asarray(values).tolist()
        return [Number(f"{100 * value:.10g}" if heading.endswith("(%)") else repr(value)) for value in plain]

    curves = {label: POINTS[figure](result) for label, result in results.items()}
    rows = [
        [label, *row]
        for label, points in curves.items()
        for row in zip(*(cells(*column) for column in points.items()), strict=True)
    ]
    return Table(name, "", ["Method", *next(iter(curves.values()))], rows)
