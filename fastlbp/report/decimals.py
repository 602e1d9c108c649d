"""Floats as text, in bulk: Python's own formatting would take most of an export's time."""

import numpy as np

from fastlbp.arrays import Array

_LOWEST, _HIGHEST = -280, 280  # powers of ten that scale without overflow
_DIGITS = np.array([b"%04d" % number for number in range(10_000)]).view(np.uint32)
_EXPONENTS = np.array([b"e%+03d\n" % power for power in range(_LOWEST, _HIGHEST + 1)])
_LEADS = np.array([b"%s%d." % (sign, digit) for sign in (b"", b"-") for digit in range(10)])
_SCALES = np.longdouble(10) ** (16 - np.arange(_LOWEST, _HIGHEST + 1))
_LINE = np.dtype([("lead", _LEADS.dtype), ("digits", np.uint32, 4), ("exponent", _EXPONENTS.dtype)])

LINE_TYPE = np.dtype(f"S{_LINE.itemsize}")


def decimal_lines(values: Array) -> Array:
    """A line of 17 significant digits for each float64, with NUL bytes as padding anywhere in it.

    They read back exactly where long double is wider than double, and otherwise to the last bit or two.
    """
    sizes = abs(values)
    odd = np.flatnonzero(~((sizes > 10.0**_LOWEST) & (sizes < 10.0**_HIGHEST)))
    sizes[odd] = 1
    # Erring upwards gives 0.999..., which still has enough digits; erring downwards would give 10.000...
    powers = (np.log10(sizes) + (1e-12 - _LOWEST)).astype(np.intp)
    rest = (sizes * _SCALES[powers] + 0.5).astype(np.int64)
    lines = np.empty(len(values), _LINE)
    for group in reversed(range(4)):
        higher = rest // 10_000
        lines["digits"][:, group] = _DIGITS[rest - higher * 10_000]
        rest = higher
    lines["lead"], lines["exponent"] = _LEADS[rest + 10 * (values < 0)], _EXPONENTS[powers]
    text = lines.view(LINE_TYPE)
    text[odd] = [b"%r\n" % value for value in values[odd].tolist()]
    return text
