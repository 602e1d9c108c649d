"""The plain metrics by name, and the kernels' terms for them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlbp.errors import InputError, real_number
from fastlbp.kernels.distances import terms

METRICS = ("chi2", "cityblock", "euclidean", "minkowski", "chebyshev", "cosine")
HAMMING = "hamming"  # of packed bits
_ALIASES = {"chi-square": "chi2", "manhattan": "cityblock", "chebychev": "chebyshev"}
_POWERS = {"cityblock": 1.0, "euclidean": 2.0, "minkowski": 3.0}


@dataclass(frozen=True)
class Metric:
    name: str
    power: float | None = None

    @classmethod
    def named(cls, name: str, p: float | None = None) -> "Metric":
        name = _ALIASES.get(str(name).lower(), str(name).lower())
        if name not in (*METRICS, HAMMING):
            raise InputError(f"metric must be one of {', '.join(METRICS)} or {HAMMING}, not {name!r}")
        if p is not None and name != "minkowski":
            raise InputError(f"p belongs to the metric minkowski, not to {name}")
        if p == math.inf:
            return cls("chebyshev")
        return cls(name, _POWERS.get(name) if p is None else real_number("p", p, 0.1, 50))

    def __str__(self) -> str:
        return self.name if self.power == _POWERS.get(self.name) else f"{self.name} p={self.power:g}"

    def term(self, dtype: np.dtype[Any]) -> tuple[Any, type]:
        """The kernel's metric for rows of a type, and the type that it computes in."""
        counts = dtype == np.uint16
        floats = np.float64 if counts else dtype.type
        if self.name == "chi2":
            return (terms.FixedChiSquare(), np.float32) if counts else (float_chi_square(floats), floats)
        if self.name == "chebyshev":
            return (terms.LargestCount(), np.uint16) if counts else (terms.Largest(), floats)
        if counts and self.power == 1:
            return terms.WholePower((0,)), np.int32
        if self.power is None:
            return terms.Product(), floats
        if self.power.is_integer() and self.power <= 8:
            return terms.WholePower((0,) * int(self.power)), floats if self.power <= 2 else np.float64
        return terms.RealPower(self.power), np.float64


def float_chi_square(dtype: type[np.floating[Any]]) -> terms.ChiSquare:
    return terms.ChiSquare(float(np.finfo(dtype).tiny))
