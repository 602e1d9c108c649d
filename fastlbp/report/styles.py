"""A method's name and look, which are the same in every figure and table of every run."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from zlib import crc32

_SOLID, _DASHED, _DOTTED, _DASH_DOT = _DASHES = "-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2))


class Style(NamedTuple):
    """No two methods of a report look alike, in colour or in grey."""

    colour: str
    dashes: Any
    marker: str
    filled: bool


Styles = dict[str, Style]  # by label

_BUILT_IN = {
    "lobp": ("LOBP", Style("#0072B2", _SOLID, "o", True)),
    "obp": ("OBP", Style("#56B4E9", _DASHED, "<", False)),
    "cbp": ("CBP", Style("#CC6677", _DOTTED, ">", False)),
    "lbp": ("LBP", Style("#777777", _DOTTED, "v", False)),
    "wld": ("WLD", Style("#999933", _DASH_DOT, "p", False)),
    "wdolbp": ("WDOLBP", Style("#332288", _DASHED, "s", True)),
    "hog": ("HOG", Style("#44AA99", _DASH_DOT, "h", True)),
    "compcode": ("CompCode", Style("#E69F00", _DASH_DOT, "^", False)),
    "ordinal": ("OrdinalCode", Style("#AA4499", _DOTTED, "P", True)),
    "bocv": ("BOCV", Style("#009E73", _DASHED, "s", False)),
    "ebocv": ("EBOCV", Style("#225522", _DOTTED, "X", True)),
    "hoc": ("HOC", Style("#8C510A", _DASHED, "d", False)),
    "drcc": ("DRCC", Style("#7B68EE", _DASH_DOT, "v", True)),
    "elastic": ("Elastic", Style("#D55E00", _SOLID, "D", True)),
    "elastic-wide": ("ElasticWide", Style("#882255", _DASHED, "D", False)),
    "fusion": ("Fusion", Style("#000000", _SOLID, "*", True)),
}
_OTHER_COLOURS = ("#E7298A", "#66A61E", "#6A3D9A", "#B2182B", "#00A0B0", "#A6761D", "#2F4F4F")
_MARKERS = "o^sXpv<P>dh"
# The three lengths share no factor, so the styles differ in every way from their neighbours, and never repeat.
_OTHERS = [Style(_OTHER_COLOURS[k % 7], _DASHES[k % 4], _MARKERS[k % 11], k % 3 == 0) for k in range(7 * 4 * 11)]


class Name(str):
    """A cell that names a method. It stays as typed in CSV and on a terminal, for scripts."""


def _method(label: str) -> str:
    """Without a metric, or the parameters or database of a built-in method."""
    first = re.split(r"[ ,]", label)[0]
    return first if first in _BUILT_IN else label.partition(", ")[0]


def typeset(label: str) -> str:
    """As a paper writes it: "lobp, PCA" is "LOBP, PCA"."""
    method = _method(label)
    return _BUILT_IN[method][0] + label.removeprefix(method) if method in _BUILT_IN else label


def styles(labels: Iterable[str]) -> Styles:
    """The plainest label of a built-in method has its style. Any other goes by its own text, unless that clashes."""
    plain = {label: label.replace(", chi2", "") for label in labels}  # which some figures leave unsaid
    found: Styles = {}
    for label in sorted(set(plain.values()), key=lambda label: (len(label), label)):
        if _method(label) in _BUILT_IN and (own := _BUILT_IN[_method(label)][1]) not in found.values():
            found[label] = own
    for label in sorted(set(plain.values()) - set(found)):
        start = crc32(label.encode(errors="replace")) % len(_OTHERS)
        found[label] = min(_OTHERS[start:] + _OTHERS[:start], key=lambda style: _clashes(style, found))
    return {label: found[key] for label, key in plain.items()}


def _clashes(style: Style, taken: Styles) -> tuple[int, int]:
    """In grey, and in colour."""
    return sum(style[2:] == other[2:] for other in taken.values()), sum(
        style[0] == other[0] for other in taken.values()
    )
